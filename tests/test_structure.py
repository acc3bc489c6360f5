"""The package's own rules, and the private names that it borrows from other packages."""

import ast
import io
import pkgutil
import sys
import threading
from pathlib import Path

import pytest
import torch

import minductor
from minductor import progress

ROOT = Path(minductor.__file__).parent

# Data flows down this list, so imports may only point up it.
LAYERS = """
    records errors options progress runtime ir frontend lowering
    scheduler codegen compile_fx extend debug conformance widgets course __main__
"""


def test_imports_point_up_the_pipeline():
    rank = LAYERS.split().index
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        imports = (
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)
        )
        for node in imports:
            compares = parts[0] in ("debug", "course") and "inductor" in "".join(parts)
            assert compares or not (node.module or "").startswith("torch._inductor"), path
            if node.level == len(parts) and parts != ("__init__",):
                used = (node.module or node.names[0].name).split(".")[0]
                displays_itself = parts == ("debug", "trace") and used == "widgets"
                assert displays_itself or rank(used) <= rank(parts[0]), f"{path} imports {used}"


# Programs that use these must keep working. Add to them, and never take one away.
PUBLIC_NAMES = {
    "minductor": """
        CompileError OptionError Options Trace backend compare_with_inductor explain extend
        find_divergence get_graphs record
    """,
    "minductor.conformance": """
        GROUPS Report Result check_target
    """,
    "minductor.extend": """
        BAD_INDEX Buffer Decline FloorDiv FusionPolicy Indirect KernelCode KernelPlan Loop LoopBody
        LoopNest Max MemoryDep Min ModularIndexing PatternRewrite Pointwise Reduction Refusal Store
        Target TensorBox Value View ZERO_DIVISION elementwise get_target index_text known_equal
        known_le make_fallback ops raise_fault register_target result_type
    """,
    "minductor.extend:ops": """
        acos acosh add and_ asin asinh atan atan2 atanh bitcast ceil check combine constant copysign
        cos cosh eq erf erfc exp exp2 expm1 fabs floor floordiv fmod ge gt hypot in_range index_expr
        indirect_indexing is_index le lgamma log log10 log1p log2 lshift lt masked maximum minimum
        mod mul ne neg nextafter not_ or_ power rint rshift sin sinh sqrt sub tan tanh to_dtype
        truediv trunc where xor
    """,
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_the_public_names(module):
    namespace = pkgutil.resolve_name(module)
    assert sorted(namespace.__all__) == PUBLIC_NAMES[module].split()
    assert all(hasattr(namespace, name) for name in namespace.__all__)


# Names that are looked up only when first used. Importing the package checks the others.
PRIVATE_NAMES = """
    torch._C:_is_any_autocast_enabled
    torch._C._dynamo.eval_frame:_debug_get_cache_entry_list
    torch._C._dynamo.eval_frame:reset_code
    torch._dynamo.config:accumulated_recompile_limit
    torch._dynamo.config:recompile_limit
    torch._dynamo.eval_frame:innermost_fn
    torch._dynamo.symbolic_convert:InstructionTranslator.current_tx
    torch._guards:TracingContext.get
    torch:Tensor._is_zerotensor
    numba.core.compiler:compile_extra
    numba.core.compiler:Flags.noalias
"""


@pytest.mark.parametrize("name", PRIVATE_NAMES.split())
def test_a_private_name_is_still_there(name):
    assert pkgutil.resolve_name(name) is not None


class Terminal(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal
        self.has_named_lowering = threading.Event()

    def write(self, text):
        if "lowering" in text:
            self.has_named_lowering.set()
        return super().write(text)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal_alone(is_terminal, monkeypatch):
    stderr = Terminal(is_terminal)
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "PATIENCE", 0)

    def slow_lowering(x):
        stderr.has_named_lowering.wait(60 if is_terminal else 0.5)
        return x

    minductor.explain(
        torch.sin, torch.ones(2), options={"lowerings": {torch.ops.aten.sin: slow_lowering}}
    )
    assert ("\rminductor: lowering (" in stderr.getvalue()) == is_terminal
    assert stderr.getvalue().endswith(" \r") == is_terminal


def test_a_short_compile_is_quiet(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal(True))
    monkeypatch.setattr(progress, "PATIENCE", 600)
    minductor.explain(torch.sin, torch.ones(2))
    assert sys.stderr.getvalue() == ""
