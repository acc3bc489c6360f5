"""Lists the cases that are PyTorch functions.

A report prints the function that failed, so its docstring is advice to whoever fails that case.
Sizes are odd and all different, so that a kernel cannot mix two up and be right by luck.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ir.dtypes import HALVES, SUPPORTED, dtype_name
from ..runtime.faults import BAD_INDEX, ZERO_DIVISION
from .program_case import ProgramCase

PROGRAMS: list[ProgramCase] = []

_generator = torch.Generator("cpu").manual_seed(0)


def case(group: str, *inputs: Tensor, name: str = "", **settings: Any) -> Callable[..., Any]:
    """Make a decorator that adds a function to `PROGRAMS`. `settings` are `ProgramCase`'s."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        full_name = f"{group}/{name or function.__name__}"
        PROGRAMS.append(ProgramCase(full_name, function, inputs, **settings))
        return function

    return add


def floats(*size: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(size, generator=_generator, dtype=torch.float32, device="cpu").to(dtype)


def integers(*size: int, low: int = -9, high: int = 9) -> Tensor:
    return torch.randint(low, high + 1, size, generator=_generator, device="cpu")


def exactly(*numbers: float) -> Tensor:
    dtype = torch.float32 if isinstance(numbers[0], float) else torch.int64
    return torch.tensor(numbers, dtype=dtype, device="cpu")


def parameter(*size: int) -> Tensor:
    return floats(*size).requires_grad_()


@case("pointwise", floats(7), floats(7))
def add(x: Tensor, y: Tensor) -> Any:
    """One outer loop, and a body with two loads and a store."""
    return x + y


@case("pointwise", floats(3, 5), floats(3, 5))
def chain(x: Tensor, y: Tensor) -> Any:
    """Constants, a value that is used twice, and brackets that matter."""
    difference = x - (y - 2)
    return -difference * torch.exp(x) / (difference * difference + 0.5)


@case("pointwise", floats(7), floats(7))
def two_results(x: Tensor, y: Tensor) -> Any:
    """A body with two stores, one of them to a bool tensor, and a `where`."""
    return torch.where(x > y, x, y * 2), x <= 0


@case("pointwise", floats(), floats())
def no_loops(x: Tensor, y: Tensor) -> Any:
    """With no outer loops, the steps run once. A tensor of no dimensions has element 0."""
    return x * y + 1


@case("views", floats(3, 1, 5), floats(7, 1))
def broadcast(x: Tensor, y: Tensor) -> Any:
    """Several outer loops, and indices that leave some of them out."""
    return x * y


@case("views", floats(5, 3).t(), floats(3, 5))
def transposed(x: Tensor, y: Tensor) -> Any:
    """An index counts elements of memory, so a kernel must not flatten a tensor by copying it."""
    return x + y


@case("views", floats(5, 9))
def sliced(x: Tensor) -> Any:
    """Indices with offsets and negative terms."""
    return x[1:, 2::3].flip(0) + x[:4, :3]


@case("views", floats(3, 5), floats(15))
def reshaped(x: Tensor, y: Tensor) -> Any:
    """`FloorDiv` and `ModularIndexing` in an index."""
    return x.t().reshape(15).roll(4) + y


@case("views", floats(3, 5))
def positions(x: Tensor) -> Any:
    """`index_expr` makes a value of an index, and `to_dtype` converts it."""
    return x + torch.arange(3, -7, -2, device=x.device)


@case("reductions", floats(3, 7))
def rows(x: Tensor) -> Any:
    """A local with no dimensions is a variable. A store with a mode adds to what is there."""
    return x.sum(1)


@case("reductions", floats(7, 3, 5))
def columns(x: Tensor) -> Any:
    """An inner loop that steps across memory, and two inner loops, one inside the other."""
    return x.sum(0), x.sum((0, 2))


@case("reductions", floats(5, 7))
def everything(x: Tensor) -> Any:
    """Inner loops with no outer ones."""
    return x.mean()


@case("reductions", floats(3, 7).abs() + 0.5)
def modes(x: Tensor) -> Any:
    """The modes "prod", "max" and "min". The plan itself stores each starting value."""
    return x.prod(1), (-x).amax(1), x.amin(1)


@case("reductions", exactly(math.nan, *range(9), math.nan, *range(9), math.nan).view(3, 7))
def not_a_number(x: Tensor) -> Any:
    """A NaN wins a "max" or a "min", wherever it comes. Python's and C's functions drop it."""
    return x.amax(1), x.amin(1)


@case("passes", floats(3, 7))
def softmax(x: Tensor) -> Any:
    """Three passes, with a row of scratch. A load of a local must be made again in each body."""
    return torch.softmax(x, 1)


@case("passes", floats(7, 3))
def column_softmax(x: Tensor) -> Any:
    """Each outer iteration has locals of its own, even if several run at once."""
    return torch.softmax(x, 0)


@case("passes", floats(3, 7), floats(7), floats(7))
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    """Passes with steps between them, which run once for each outer iteration."""
    return F.layer_norm(x, (7,), weight, bias)


@case("passes", integers(5, 7, low=0, high=3).float())
def argmax(x: Tensor) -> Any:
    """A second pass that uses the first one's result, and an integer local."""
    return x.argmax(1)


@case("masks", floats(3, 5))
def padding(x: Tensor) -> Any:
    """`nonnegative`, and a load with a mask. Where that is false, the index is out of bounds."""
    return F.pad(x, (1, 2, 2, 1), value=1.5)


@case("masks", floats(3, 5), floats(3, 2))
def cat(x: Tensor, y: Tensor) -> Any:
    """Several masked loads in one body."""
    return torch.cat([x, y, x * 2], 1)


@case("masks", floats(11), floats(3))
def every_third(x: Tensor, y: Tensor) -> Any:
    """`ModularIndexing` in a mask. Take care over the brackets in `-(i % 3) >= 0`."""
    return torch.slice_scatter(x, y, 0, 4, None, 3)


@case("gathers", floats(7, 3), exactly(6, 0, 2, 2, 5))
def embedding(table: Tensor, ids: Tensor) -> Any:
    """An `Indirect` in an index stands for its `value`. A `check` gives its first operand."""
    return F.embedding(ids, table)


@case("gathers", floats(5, 7), exactly(-1, 0, 3), exactly(2, -7, 6))
def two_indices(x: Tensor, rows: Tensor, columns: Tensor) -> Any:
    """Two `Indirect`s in one index."""
    return x[rows, columns]


@case("gathers", floats(7), exactly(1, 7, 2), fault=BAD_INDEX)
def bad_index(x: Tensor, ids: Tensor) -> Any:
    """If a `check` fails in any iteration, the launch must pass its `detail` to `raise_fault`."""
    return x[ids]


@case("gathers", exactly(7, -7, 7), exactly(2, 0, -2), fault=ZERO_DIVISION)
def zero_division(x: Tensor, y: Tensor) -> Any:
    """Each `check` says which fault it stands for."""
    return x // y


@case("scatters", floats(7, 3), exactly(5, 0, 3), floats(3, 3))
def assign(x: Tensor, ids: Tensor, source: Tensor) -> Any:
    """A store whose index holds an `Indirect`, to a buffer that an earlier kernel has filled."""
    return x.index_copy(0, ids, source)


@case("scatters", floats(3, 5), integers(3, 37, low=0, high=4), floats(3, 37))
def collisions(x: Tensor, ids: Tensor, source: Tensor) -> Any:
    """Iterations of an inner loop may store to the same element, and each must count."""
    return x.scatter_add(1, ids, source)


@case("scatters", floats(5), integers(11, low=0, high=4), floats(11))
def scatter_modes(x: Tensor, ids: Tensor, source: Tensor) -> Any:
    """A store to a tensor may have any mode."""
    return [x.scatter_reduce(0, ids, source, mode) for mode in ("prod", "amax", "amin")]


@case("scatters", floats(7), exactly(2, 7, 4), floats(3), fault=BAD_INDEX)
def bad_place(x: Tensor, ids: Tensor, source: Tensor) -> Any:
    """One kernel checks the indices and another writes, so a fault leaves an input as it was."""
    return x.index_copy_(0, ids, source)


@case("overwriting", floats(3, 5), floats(5))
def in_place(x: Tensor, y: Tensor) -> Any:
    """A buffer that is both read and written is passed once."""
    return x.mul_(y)


@case("overwriting", floats(7), exactly(5, 0, 3), floats(3))
def old_value(x: Tensor, ids: Tensor, source: Tensor) -> Any:
    """A body computes all its values, and only then makes its stores."""
    finished_with = x.index_copy(0, ids, source)
    return finished_with + 1, finished_with * 2


@case("overwriting", floats(5, 7), exactly(3), floats(1, 7))
def cache_write(cache: Tensor, position: Tensor, row: Tensor) -> Any:
    """The elements that a kernel does not store to keep their values."""
    return cache.index_copy_(0, position, row)


@case("overwriting", floats(3, 7), options={"fusion": False})
def reused(x: Tensor) -> Any:
    """A result may take over the memory of an operand that is finished with."""
    return torch.softmax(x, 1)


@case("dynamic", floats(3, 5), floats(5), then=[(floats(7, 2), floats(2))])
def sizes(x: Tensor, y: Tensor) -> Any:
    """Each of `plan.sizes` is an argument. It may be in a loop's limit, an index or a value."""
    return (x + y) * x.size(0)


@case("dynamic", floats(3, 7), then=[(floats(2, 150),), (floats(5, 2),)])
def long_rows(x: Tensor) -> Any:
    """The length of a local may be known only at run time."""
    return torch.softmax(x, 1)


@case("dynamic", floats(7), then=[(floats(12),)])
def size_arithmetic(x: Tensor) -> Any:
    """The name of a size may be a whole expression. `plan.scalar_parameters` has a plain one."""
    return x[x.size(0) // 2 :] + x.size(0) * 3


@case("dynamic", floats(7), floats(), floats() > 9, then=[(floats(5), floats(), floats() < 9)])
def host_scalars(x: Tensor, scale: Tensor, flag: Tensor) -> Any:
    """A `host_scalar` is a Python float or bool, passed after the sizes."""
    return x.clamp(min=scale.item() / 3) + flag.item()


@case("dynamic", floats(7), exactly(5), then=[(floats(7), exactly(0))])
def empty_loops(x: Tensor, count: Tensor) -> Any:
    """A size that comes from data may be 0, so a loop may have no iterations."""
    n: Any = count.item()
    torch._check(n >= 0)
    torch._check(n <= x.size(0))
    return x[:n] * 2, x[:n].sum()


def every_mode(x: Tensor, ids: Tensor) -> Any:
    """Stores of each mode. For bools, "sum" and "max" mean `or`, and the others `and`."""
    reduced = x.sum(1, dtype=x.dtype), x.prod(1, dtype=x.dtype), x.amax(1), x.amin(1)
    return reduced, x[0].scatter_add(0, ids, x[1]), x[0].scatter_reduce(0, ids, x[1], "amax")


for _dtype in SUPPORTED:
    _x = integers(3, 7, low=-3, high=3)
    if not _dtype.is_floating_point:
        _x *= 41  # up to 123, so an element fits in 8 bits but sums and products wrap round
    _inputs = _x.to(_dtype), exactly(0, 5, 5, 2, 5, 0, 1)
    case("dtypes", *_inputs, name=f"modes_{dtype_name(_dtype)}")(every_mode)


def rounding(x: Tensor, y: Tensor) -> Any:
    """A conversion to 16 bits and back rounds the value, so it must not be optimised away."""
    return F.pad((x * y + x) * y, (1, 1))


for _dtype in HALVES:
    _inputs = floats(37, dtype=_dtype), floats(37, dtype=_dtype)
    case("dtypes", *_inputs, name=f"rounding_{dtype_name(_dtype)}", tolerance=0)(rounding)


def _statistics(sample: Tensor) -> Tensor:
    neighbours = (sample[1:] * sample[:-1]).mean()
    return torch.stack([sample.mean(), sample.std(), neighbours])


@case("random", floats(10_007), summary=_statistics, tolerance=0.08)
def distributions(x: Tensor) -> Any:
    """Compared by mean, deviation and the product of neighbours. The seed is a buffer."""
    return torch.rand_like(x), torch.randn_like(x), F.dropout(torch.ones_like(x), 0.25)


@case("large", floats(100_003))
def long_vector(x: Tensor) -> Any:
    """More iterations than fit in a block or on one thread, with some left over."""
    return x * 2 + 1


@case("large", floats(301, 353), floats(353, 301))
def transpose(x: Tensor, y: Tensor) -> Any:
    """Tiles, if the target makes them, that do not divide the loops."""
    return x + y.t()


@case("large", floats(3, 5003), floats(1031, 67))
def long_passes(x: Tensor, y: Tensor) -> Any:
    """Inner loops that are longer than a block."""
    return torch.log_softmax(x, 1), torch.log_softmax(y, 0)


@case("large", floats(300_007).abs() / 1000 + 0.1)
def long_sum(x: Tensor) -> Any:
    """A float32 total that grows one term at a time drifts. Sum in blocks, or in float64."""
    return x.sum()


@case("backward", parameter(3, 7), parameter(7))
def bias_gelu(x: Tensor, bias: Tensor) -> Any:
    """The gradient of a broadcast is a sum."""
    return F.gelu(x + bias)


@case("backward", parameter(5, 7), parameter(7), parameter(7), exactly(6, 0, 2, 2, 5))
def loss(x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Any:
    """A forward kernel also stores what the backward graph will need."""
    return F.cross_entropy(F.layer_norm(x, (7,), weight, bias), labels, reduction="none")


@case("backward", parameter(7, 3), exactly(6, 0, 2, 2, 5))
def lookup(table: Tensor, ids: Tensor) -> Any:
    """The gradient of a gather is a scatter that adds."""
    return F.embedding(ids, table).tanh()


@case("backward", parameter(1, 3, 5, 7))
def pooling(x: Tensor) -> Any:
    """Windows that hang over the edge, so masks inside a reduction."""
    return F.max_pool2d(x, 3, stride=2, padding=1)
