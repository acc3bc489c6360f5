"""Gathers all that an extension imports. These names keep working, though the rest may change.

Each kind of extension is given as an option, and lasts for that compile. book/extending.md has an
example of each.
"""

from .caching.originals import importing_stages

with importing_stages():  # so that importing these names does not switch the graph cache off
    from .codegen.target import KernelCode, Target
    from .codegen.targets import get_target, register_target
    from .frontend.opaque import make_fallback
    from .frontend.patterns import PatternRewrite
    from .ir import ops
    from .ir.bounds import known_equal, known_le
    from .ir.instructions import Instruction
    from .ir.layout import Buffer
    from .ir.scans import MultiOutputReduction, Scan
    from .ir.symbols import FloorDiv, Max, Min, ModularIndexing, index_text, loop_var
    from .ir.tensors import Pointwise, Reduction, TensorBox, View
    from .ir.values import Indirect, LoopBody, Store, Value
    from .lowering.pointwise import elementwise
    from .lowering.registry import Decline, result_type
    from .runtime.faults import BAD_INDEX, ZERO_DIVISION, raise_fault
    from .scheduler.accesses import MemoryDep
    from .scheduler.builders import map_loops, map_values, new_local, substitute
    from .scheduler.contractions import Contraction
    from .scheduler.legality import Refusal
    from .scheduler.nests import LoopNest
    from .scheduler.plan import KernelPlan, Loop, map_bodies
    from .scheduler.policy import FusionPolicy

__all__ = [  # noqa: RUF022 (they are in the order of the pipeline)
    # Graph passes
    "PatternRewrite",
    "make_fallback",
    # Lowerings
    "Decline",
    "MultiOutputReduction",
    "Pointwise",
    "Reduction",
    "Scan",
    "TensorBox",
    "Value",
    "View",
    "elementwise",
    "ops",
    "result_type",
    # Indices
    "FloorDiv",
    "Indirect",
    "Max",
    "Min",
    "ModularIndexing",
    "index_text",
    "known_equal",
    "known_le",
    # Fusion
    "FusionPolicy",
    "LoopNest",
    "MemoryDep",
    "Refusal",
    # Plan passes, which also use the classes below
    "loop_var",
    "map_bodies",
    "map_loops",
    "map_values",
    "new_local",
    "substitute",
    # Targets
    "BAD_INDEX",
    "ZERO_DIVISION",
    "Buffer",
    "Contraction",
    "Instruction",
    "KernelCode",
    "KernelPlan",
    "Loop",
    "LoopBody",
    "Store",
    "Target",
    "get_target",
    "raise_fault",
    "register_target",
]
