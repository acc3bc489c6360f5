"""Chooses which operators are rewritten as simpler ones while a program is traced, and how.

A *decomposition* is a PyTorch function that computes one operator with others, as `mean` below does
with a sum and a division. The tracer calls it in place of the operator, so the graph holds only the
pieces. That saves teaching the compiler the operator, and the pieces fuse with their neighbours. A
decomposition may return `NotImplemented`, and then that one call is kept *whole*.

A *table* maps operators to their decompositions. The first half of this file builds one, mostly
from PyTorch's table for Core ATen, a standard subset of the operators. The second half holds the
decompositions that we write ourselves. Inductor's table is in `decomposition.py`.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..ir.dtypes import BOOL, FLOATS, HALVES, INTEGERS, SUPPORTED
from ..options import Options
from ..torch_internals.decompositions import (
    core_aten_decompositions,
    every_decomposition,
    get_decompositions,
    reference_index_fill,
)
from ..torch_internals.operators import (
    OpOverloadPacket,
    has_kernel,
    is_dispatched,
    overload_of,
    schema_of,
)
from ..torch_internals.pytrees import tree_leaves
from .rejected import why_eager_may_reject
from .strides import with_eager_strides

aten = torch.ops.aten

Decomposition = Callable[..., Any]
Table = dict[Any, Decomposition]
Dims = list[int] | None  # the dimensions to reduce; none given means all of them

# Core ATen keeps these whole. We want to see inside them.
ALSO_DECOMPOSED = """
    _softmax _log_softmax gelu elu hardtanh leaky_relu native_layer_norm native_group_norm
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional
    batch_norm_backward linalg_vector_norm dist addmv narrow_copy permute_copy view_copy unbind_copy
"""

# These are decomposed for float32 and float64 alone. For narrower types, eager rounds their
# weights and coordinates in ways of its own.
DECOMPOSED_IF_WIDE = "upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d grid_sampler_2d"

# Eager rounds each step of these to 16 bits, where their decompositions would work in float32.
WHOLE_FOR_HALVES = "soft_margin_loss _unsafe_masked_index_put_accumulate"

# Core ATen takes these apart, but we do better with them whole.
KEPT_WHOLE = """
    _scaled_dot_product_flash_attention_for_cpu baddbmm _euclidean_dist
    index_add index_copy roll select_scatter floor_divide empty_like
    isin take max_unpool2d max_unpool3d bernoulli
"""

# PyTorch's decompositions of these write to a tensor or hide a constant, which tracing forbids.
NOT_TO_PRIMS = "constant_pad_nd diagonal_scatter complex polar _chunk_cat lift_fresh"

# The operators that have a `_foreach_` form, for lists of tensors, which we decompose.
FOR_EACH = "abs add addcdiv addcmul copy div lerp mul neg pow reciprocal sign sqrt sub"

# Uniform float32s are 6e-8 apart, which is too coarse to compare with a chance below this.
SMALL_CHANCE = 1e-4

OURS: Table = {}  # `@decomposes` fills this in


def overloads(*operators: Any) -> Iterator[Any]:
    """Yield what a graph may call for each operator: for `aten.add`, `aten.add.Tensor` and so on.

    An *overload* is one signature of an operator. Those with an `out=` are not in traced graphs.
    """
    for operator in operators:
        if isinstance(operator, OpOverloadPacket):
            for name in operator.overloads():
                overload = getattr(operator, name)
                if not any(parameter.is_out for parameter in schema_of(overload).arguments):
                    yield overload
        elif getattr(operator, "namespace", None) in ("aten", "prims"):
            yield operator
        else:  # a custom operator
            if isinstance(operator, torch.library.CustomOpDef):
                operator = overload_of(operator)
            # When a notebook defines an operator again, PyTorch may make a second object for it.
            current = attrgetter(str(operator))(torch.ops)  # `torch.ops.mine.f.default`
            yield from {operator, current}


def decomposition_table(options: Options) -> Table:
    """The table for one compile: that of the chosen operator set, with the user's changes."""
    table = dict(_operator_set(options.operator_set))
    for operator, function in options.decompositions.items():
        for overload in overloads(operator):
            table.pop(overload, None)
            if function is not None:  # None asks for the operator to be kept whole
                table[overload] = function
    _warn_of_unreachable_extensions(options)
    # A user's lowering would never be reached if its operator were decomposed first.
    whole = set(overloads(*options.lowerings)) - set(overloads(*options.decompositions))
    if options.fallback_random:
        whole.add(aten.native_dropout.default)
    return _without(table, whole)


def _warn_of_unreachable_extensions(options: Options) -> None:
    for operator in [*options.decompositions, *options.lowerings]:
        if all(map(_is_composite, overloads(operator))):
            warnings.warn(
                f"PyTorch takes {operator} apart before any graph is made, so an extension "
                "for it is never used. See the 'aten' stage",
                stacklevel=1,
            )


def _is_composite(operator: Any) -> bool:
    """Whether PyTorch always runs it as other operators, because it has no kernel of its own."""
    if not is_dispatched(operator):
        return True
    return has_kernel(operator, "CompositeImplicitAutograd") and not has_kernel(operator, "CPU")


@functools.cache
def _operator_set(name: str) -> Table:
    """The decompositions that leave only the operators of this set, as far as any exist."""
    if name == "aten":
        return {}
    if name == "core_aten":
        return _unless_rejected(dict(core_aten_decompositions().items()))
    if name == "prims":
        unusable = set(overloads(*_operators(NOT_TO_PRIMS)))
        return _only_for(SUPPORTED, _without(every_decomposition, unusable))
    return _default_table()


def _default_table() -> Table:
    """Core ATen's table, with the changes that the lists at the top of this file make to it."""
    whole = set(overloads(*_operators(KEPT_WHOLE)))
    general = _without(core_aten_decompositions(), whole)
    general |= get_decompositions(_operators(ALSO_DECOMPOSED))
    general |= OURS
    if_wide = get_decompositions(_operators(DECOMPOSED_IF_WIDE))
    unless_half = get_decompositions(_operators(WHOLE_FOR_HALVES))

    table = _only_for(SUPPORTED, with_eager_strides(general))
    table |= _only_for(FLOATS, if_wide)
    table |= _only_for((*BOOL, *INTEGERS, *FLOATS), unless_half)
    return table


def _operators(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split()]


def _without(table: Table, operators: set[Any]) -> Table:
    return {op: function for op, function in table.items() if op not in operators}


def _only_for(dtypes: Sequence[torch.dtype], table: Table) -> Table:
    """Make a table keep a call whole unless its tensors are all dense, and of these dtypes.

    Our kernels could not compute the pieces of a complex or a sparse operator, for instance.
    """

    def decompose(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if all(t.dtype in dtypes and t.layout == torch.strided for t in tensors):
            return table[operator](*args, **kwargs)
        return NotImplemented

    return _unless_rejected({op: functools.partial(decompose, op) for op in table})


def _unless_rejected(table: Table) -> Table:
    """Make a table keep a call whole if the operator might raise where its pieces would not."""

    def decompose(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        if why_eager_may_reject(operator, args, kwargs):
            return NotImplemented
        return table[operator](*args, **kwargs)

    return {op: functools.partial(decompose, op) for op in table}


# Our own decompositions. Each has the signature of the operator that it replaces.


def decomposes(*operators: Any) -> Callable[[Decomposition], Decomposition]:
    """A decorator that enters a function in `OURS`, for each of these operators."""

    def register(function: Decomposition) -> Decomposition:
        for operator in operators:
            OURS[operator] = function
        return function

    return register


def _count(x: Tensor, dims: Dims) -> int:
    """How many elements go into each result of a reduction."""
    if dims and x.ndim:
        return math.prod(x.shape[d] for d in dims)
    return x.numel()


@decomposes(aten.mean.default, aten.mean.dim)
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if dtype is not None and dtype.is_complex:
        return NotImplemented
    wide = torch.promote_types(dtype or x.dtype, torch.float32)
    return (x.to(wide).sum(dim, keepdim) / _count(x, dim)).to(dtype or x.dtype)


def _moments(x: Tensor, dim: Dims, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Return the variance and the mean, in at least 32 bits.

    This reads `x` twice. The one-pass formula, mean(x*x) - mean(x)**2, subtracts nearly equal
    numbers and loses digits. The second read finds its row in the cache.
    """
    wide = x.float() if x.dtype in HALVES else x
    count = _count(x, dim)
    centre = wide.sum(dim, keepdim=True) / count
    deviation = wide - centre
    if correction is None:
        correction = 1  # by default the divisor is count - 1
    divisor = torch.sym_max(count - correction, 0)
    variance = (deviation * deviation).sum(dim, keepdim) / divisor
    if not keepdim:
        centre = centre.view(variance.shape)
    return variance, centre


@decomposes(aten.var_mean.correction)
def var_mean(x: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    variance, centre = _moments(x, dim, correction, keepdim)
    return variance.to(x.dtype), centre.to(x.dtype)


@decomposes(aten.std_mean.correction)
def std_mean(x: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    variance, centre = _moments(x, dim, correction, keepdim)
    return variance.sqrt().to(x.dtype), centre.to(x.dtype)


@decomposes(aten.var.correction)
def var(*args: Any, **kwargs: Any) -> Tensor:
    return var_mean(*args, **kwargs)[0]


@decomposes(aten.std.correction)
def std(*args: Any, **kwargs: Any) -> Tensor:
    return std_mean(*args, **kwargs)[0]


@decomposes(aten.native_dropout.default)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Zero each element with chance `p`, and scale the others up. Return which were kept, too."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if not 0 <= p <= 1:
        return NotImplemented
    is_extreme = 0 < min(p, 1 - p) < SMALL_CHANCE
    kept = torch.rand_like(x, dtype=torch.float64 if is_extreme else torch.float32) >= p
    scale = 0.0 if p == 1 else 1 / (1 - p)
    return x * kept * scale, kept  # unlike `where`, a product keeps a NaN, as eager does


def assert_within(x: Tensor, low: Any, high: Any, message: str) -> None:
    """Put a check into the graph, which raises at run time unless `low <= x <= high`."""
    aten._assert_async.msg(((x >= low) & (x <= high)).all(), message)


@decomposes(aten.binary_cross_entropy.default)
def binary_cross_entropy(x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Add eager's range checks to PyTorch's decomposition, which would quietly give NaN."""
    assert_within(x, 0, 1, "all elements of input should be between 0 and 1")
    assert_within(target, 0, 1, "all elements of target should be between 0 and 1")
    return every_decomposition[aten.binary_cross_entropy.default](x, target, *args, **kwargs)


@decomposes(aten.take.default)
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.reshape(-1)[index.reshape(-1)].view(index.shape)


@decomposes(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """Count negative indices from the end first, since PyTorch's decomposition rejects them."""
    length = x.size(dim) if x.ndim else 1
    wrapped = torch.where(index < 0, index + length, index)
    return reference_index_fill(x, dim, wrapped, value)


@decomposes(aten.scatter_reduce.two)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Write a mean, or a reduction that ignores the old values, with plainer scatters.

    Each element of `source` is combined into the slot of `x` that `index` names.
    """
    is_plain = include_self and reduce != "mean"
    if is_plain or x.dtype == torch.bool or not x.ndim:
        return NotImplemented
    if not include_self:  # start each slot that is written from a value that changes nothing
        if reduce in ("amax", "amin"):
            x = x.scatter(dim, index, source)
        else:
            x = x.scatter(dim, index, 1 if reduce == "prod" else 0)
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce)
    counts = torch.full_like(x, include_self).scatter_add(dim, index, torch.ones_like(source))
    totals = x.scatter_add(dim, index, source)
    divisors = counts + (counts == 0)  # a slot that nothing was written to is divided by 1
    return totals.div(divisors, rounding_mode=None if x.is_floating_point() else "floor")


@decomposes(aten.index_put.default)
def masked_assignment(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """Write `x[mask] = number` as `where(mask, number, x)`, which needs no list of positions."""
    mask = indices[0]
    if len(indices) > 1 or mask is None or mask.dtype != torch.bool or values.ndim:
        return NotImplemented
    fits = statically_known_true(sym_eq(tuple(mask.shape), tuple(x.shape[: mask.ndim])))
    if not fits or values.dtype != x.dtype or mask.device != x.device:
        return NotImplemented
    # The mask covers the first dimensions of `x`, and is broadcast along the others.
    ones = [1] * (x.ndim - mask.ndim)
    mask = mask.view(list(mask.shape) + ones)
    if accumulate:
        values = x + values
    return aten.copy(x, torch.where(mask, values, x))  # `copy` gives it the strides of `x`


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Write `_foreach_add([a, b], 1)` as `[add(a, 1), add(b, 1)]`. Optimisers use such calls."""
    lists = [arg for arg in args if isinstance(arg, Sequence)]
    # Each argument is a list with an entry for each call, or else one value for them all.
    columns = [arg if isinstance(arg, Sequence) else [arg] * len(lists[0]) for arg in args]
    results = []
    for arguments in zip(*columns, strict=True):
        match name, arguments:
            case "addcmul" | "addcdiv", (x, a, b, value):  # these take `value` by keyword alone
                results.append(getattr(torch, name)(x, a, b, value=value))
            case _:
                results.append(getattr(aten, name)(*arguments, **kwargs))
    return results


def _register_for_each() -> None:
    # These two take the `value`s of all their calls packed in one tensor.
    packed = (aten._foreach_addcmul.Tensor, aten._foreach_addcdiv.Tensor)
    for name in FOR_EACH.split():
        for operator in overloads(getattr(aten, f"_foreach_{name}")):
            if operator not in packed:
                OURS[operator] = functools.partial(_for_each, name)


_register_for_each()


@decomposes(*overloads(aten.max_pool2d_with_indices_backward, aten.adaptive_max_pool2d_backward))
def max_pool2d_backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return _max_pool_backward(grad, x, winners=rest[-1], pooled_dims=2)


@decomposes(*overloads(aten.max_pool3d_with_indices_backward, aten.adaptive_max_pool3d_backward))
def max_pool3d_backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return _max_pool_backward(grad, x, winners=rest[-1], pooled_dims=3)


def _max_pool_backward(grad: Tensor, x: Tensor, winners: Tensor, pooled_dims: int) -> Tensor:
    """Add each gradient to the element of `x` that was the largest in its window.

    `winners` gives that element's position in its plane: the last `pooled_dims` dimensions, as one.
    """
    planes = torch.zeros_like(x, memory_format=torch.contiguous_format).flatten(-pooled_dims)
    positions = winners.flatten(-pooled_dims)
    return planes.scatter_add(-1, positions, grad.flatten(-pooled_dims)).view(x.shape)
