"""Defines the statements of a wrapper as data, before they are spelled as Python.

The wrapper is the function `call` of a generated module, which allocates buffers and runs kernels.
`wrapper.py` chooses its statements, and `wrapper_printer.py` spells them. In between, a tool can
read them or add to them, as the profiler adds a stopwatch. Each docstring shows how one is printed.
Inductor's are the subclasses of `WrapperLine`, in `codegen/wrapper.py`.
"""

from dataclasses import dataclass

from sympy import Expr

from ..ir.layout import Buffer
from ..ir.program import ExternKernel, Program, SizeCheck
from ..records import GraphKind, Origin
from ..scheduler.schedule import Schedule
from .kernel import Kernel
from .target import Allocator


@dataclass(frozen=True)
class InputsLine:
    """`x, y, = args`, and then `args.clear()`, so that the caller no longer keeps them alive."""


@dataclass(frozen=True)
class BindLine:
    """`s0 = x.size(0)`: gives a symbolic size its value for this call."""

    symbol: str
    source: str


@dataclass(frozen=True)
class CheckLine:
    """`require(s0 <= s1, "...")`"""

    check: SizeCheck


@dataclass(frozen=True)
class ConformLine:
    """`x = conform(x, ...)`: makes sure that an input has the strides that kernels expect."""

    buffer: Buffer


@dataclass(frozen=True)
class AllocateLine:
    """`buf0 = empty_cpu(size, stride, dtype)`"""

    buffer: Buffer
    origins: tuple[Origin, ...]  # of the task that will fill it
    allocator: Allocator | None = None  # the target's own, to call in place of `empty_cpu`


@dataclass(frozen=True)
class TakePoolLine:
    """`pool = take_pool(size, empty_cpu)`: gets memory that an earlier call has left."""

    size: Expr  # in bytes


@dataclass(frozen=True)
class AllocFromPoolLine:
    """`buf0 = alloc_from_pool(pool, offset, size, stride, dtype)`"""

    buffer: Buffer
    offset: Expr  # in bytes
    origins: tuple[Origin, ...]


@dataclass(frozen=True)
class KeepPoolLine:
    """`keep_pool(pool)`: leaves that memory for a later call."""


@dataclass(frozen=True)
class ReuseLine:
    """`buf2 = buf0`, and then `del buf0`: a new buffer takes over the memory of a dead one."""

    buffer: Buffer
    dead: Buffer
    origins: tuple[Origin, ...]


@dataclass(frozen=True)
class KernelCallLine:
    """`fused_sin_0(x, buf0, steps=4)`: launches a generated kernel."""

    kernel: Kernel


@dataclass(frozen=True)
class ExternKernelLine:
    """`buf1 = torch.ops.aten.digamma.default(buf0)`: calls ATen, or else runs subgraphs."""

    call: ExternKernel
    checked: frozenset[Buffer]  # the results that go through `conform`


@dataclass(frozen=True)
class FreeLine:
    """`del buf0, buf1`"""

    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class ReturnLine:
    """`return (buf2,)`"""


@dataclass(frozen=True)
class PythonLine:
    """Any line of Python. The compiler makes none; they are for tools to add."""

    text: str


WrapperLine = (
    InputsLine
    | BindLine
    | CheckLine
    | ConformLine
    | AllocateLine
    | TakePoolLine
    | AllocFromPoolLine
    | KeepPoolLine
    | ReuseLine
    | KernelCallLine
    | ExternKernelLine
    | FreeLine
    | ReturnLine
    | PythonLine
)


@dataclass(frozen=True)
class Wrapper:
    """It has one `KernelCallLine` or `ExternKernelLine` for each task of the schedule, in order."""

    kind: GraphKind
    schedule: Schedule
    statements: tuple[WrapperLine, ...]
    subgraphs: tuple["Wrapper", ...] = ()  # all that it runs, at any depth, each once

    @property
    def kernels(self) -> list[Kernel]:
        """Those that it launches itself."""
        return [line.kernel for line in self.statements if isinstance(line, KernelCallLine)]


def is_guarded(program: Program, kind: GraphKind) -> bool:
    """Whether Dynamo checks a graph's inputs. It does not for a backward graph or a subgraph."""
    return kind != "backward" and not program.name
