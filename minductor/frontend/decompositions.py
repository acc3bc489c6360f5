"""Which operators are rewritten as simpler ones while AOTAutograd traces, and how.

Each decomposition is a lowering that nobody has to write, and its pieces fuse with their
neighbours. Most come from PyTorch. Inductor's table is in `decomposition.py`.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._decomp import decomposition_table as every_decomposition
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from ..ir.dtypes import BOOL, FLOATS, INTEGERS, SUPPORTED
from ..options import Options
from .rejected import why_eager_may_reject
from .strides import with_eager_strides

aten = torch.ops.aten

Table = dict[Any, Callable[..., Any]]

# Core ATen keeps these whole. We want to see inside them.
ALSO_DECOMPOSED = """
    _softmax _log_softmax gelu elu hardtanh leaky_relu native_layer_norm native_group_norm
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional
    batch_norm_backward linalg_vector_norm dist addmv narrow_copy permute_copy view_copy unbind_copy
"""

# For narrower types, eager rounds these operators' weights and coordinates in ways of its own.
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

FOR_EACH = "abs add addcdiv addcmul copy div lerp mul neg pow reciprocal sign sqrt sub"

OURS: Table = {}


def overloads(*operators: Any) -> Iterator[Any]:
    """`aten.add` stands for `aten.add.Tensor`, `aten.add.Scalar` and the rest."""
    for operator in operators:
        if isinstance(operator, torch._ops.OpOverloadPacket):
            every = (getattr(operator, name) for name in operator.overloads())
            yield from (op for op in every if not any(a.is_out for a in op._schema.arguments))
        elif getattr(operator, "namespace", None) in ("aten", "prims"):
            yield operator
        else:
            operator = getattr(operator, "_opoverload", operator)  # a `custom_op` function's
            # When a notebook defines an operator again, PyTorch may make a second object for it.
            yield from {operator, functools.reduce(getattr, str(operator).split("."), torch.ops)}


def decomposition_table(options: Options) -> Table:
    table = dict(_operator_set(options.operator_set))
    for operator, function in options.decompositions.items():
        for overload in overloads(operator):
            table.pop(overload, None)
            if function is not None:
                table[overload] = function
    for operator in (*options.decompositions, *options.lowerings):
        if all(map(_is_composite, overloads(operator))):
            message = f"PyTorch takes {operator} apart before any graph is made, so an extension "
            warnings.warn(message + "for it is never used. See the 'aten' stage", stacklevel=1)
    # A user's lowering would never be reached if its operator were decomposed first.
    whole = set(overloads(*options.lowerings)) - set(overloads(*options.decompositions))
    if options.fallback_random:
        whole |= {aten.native_dropout.default}
    return {operator: function for operator, function in table.items() if operator not in whole}


def _is_composite(operator: Any) -> bool:
    """Whether it is only ever other operators, with no kernel of its own."""
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    is_known = torch._C._dispatch_has_kernel(operator.name())  # TorchScript adds some of its own
    return not is_known or (has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"))


@functools.cache
def _operator_set(name: str) -> Table:
    """The decompositions that leave only the operators of this set, as far as any exist."""
    if name == "aten":
        return {}
    if name == "core_aten":
        return _unless_rejected(dict(core_aten_decompositions().items()))
    if name == "prims":
        unusable = set(overloads(*_operators(NOT_TO_PRIMS)))
        table = {op: f for op, f in every_decomposition.items() if op not in unusable}
        return _only_for(SUPPORTED, table)
    whole = set(overloads(*_operators(KEPT_WHOLE)))
    core = {op: f for op, f in core_aten_decompositions().items() if op not in whole}
    table = core | get_decompositions(_operators(ALSO_DECOMPOSED)) | OURS
    if_wide = get_decompositions(_operators(DECOMPOSED_IF_WIDE))
    unless_half = get_decompositions(_operators(WHOLE_FOR_HALVES))
    return (
        _only_for(SUPPORTED, with_eager_strides(table))
        | _only_for(FLOATS, if_wide)
        | _only_for((*BOOL, *INTEGERS, *FLOATS), unless_half)
    )


def _operators(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split()]


def _only_for(dtypes: Sequence[torch.dtype], table: Table) -> Table:
    """Where kernels could not hold the pieces, as of a complex operator, ATen is better whole."""

    def decompose(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if all(t.dtype in dtypes and t.layout == torch.strided for t in tensors):
            return table[operator](*args, **kwargs)
        return NotImplemented

    return _unless_rejected({op: functools.partial(decompose, op) for op in table})


def _unless_rejected(table: Table) -> Table:
    """The pieces of an operator may accept arguments that it would not, so leave those to ATen."""

    def decompose(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        if why_eager_may_reject(operator, args, kwargs):
            return NotImplemented
        return table[operator](*args, **kwargs)

    return {op: functools.partial(decompose, op) for op in table}


def decomposes(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OURS.update(dict.fromkeys(operators, function))
        return function

    return register


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _count(x: Tensor, dims: Sequence[int] | None) -> int:
    return math.prod(x.shape[d] for d in dims) if dims and x.ndim else x.numel()


@decomposes(aten.mean.default, aten.mean.dim)
def mean(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if dtype is not None and dtype.is_complex:
        return NotImplemented
    wide = torch.promote_types(dtype or x.dtype, torch.float32)
    return (x.to(wide).sum(dim, keepdim) / _count(x, dim)).to(dtype or x.dtype)


def _moments(x: Tensor, dim: Any, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Two passes, because E[x*x] - E[x]**2 cancels. The second finds its row in cache."""
    wide, count = _widened(x), _count(x, dim)
    centre = wide.sum(dim, keepdim=True) / count
    deviation = wide - centre
    freedom = torch.sym_max(count - (1 if correction is None else correction), 0)
    variance = (deviation * deviation).sum(dim, keepdim) / freedom
    return variance, centre if keepdim else centre.view(variance.shape)


@decomposes(aten.var_mean.correction)
def var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return tuple(moment.to(x.dtype) for moment in _moments(x, dim, correction, keepdim))


@decomposes(aten.std_mean.correction)
def std_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    variance, centre = _moments(x, dim, correction, keepdim)
    return variance.sqrt().to(x.dtype), centre.to(x.dtype)


decomposes(aten.var.correction)(lambda *args, **kwargs: var_mean(*args, **kwargs)[0])
decomposes(aten.std.correction)(lambda *args, **kwargs: std_mean(*args, **kwargs)[0])


@decomposes(aten.native_dropout.default)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if not 0 <= p <= 1:
        return NotImplemented
    # Uniform float32s are 6e-8 apart, which is too coarse to compare with a very small chance.
    is_extreme = 0 < min(p, 1 - p) < 1e-4
    kept = torch.rand_like(x, dtype=torch.float64 if is_extreme else torch.float32) >= p
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


def assert_within(x: Tensor, low: Any, high: Any, message: str) -> None:
    aten._assert_async.msg(((x >= low) & (x <= high)).all(), message)


@decomposes(aten.binary_cross_entropy.default)
def binary_cross_entropy(x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """PyTorch's, with the checks that it leaves out. Without them, logits give a quiet NaN."""
    assert_within(x, 0, 1, "all elements of input should be between 0 and 1")
    assert_within(target, 0, 1, "all elements of target should be between 0 and 1")
    return every_decomposition[aten.binary_cross_entropy.default](x, target, *args, **kwargs)


@decomposes(aten.take.default)
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.reshape(-1)[index.reshape(-1)].view(index.shape)


@decomposes(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """PyTorch's uses `index_copy`, which unlike `index_fill` rejects a negative index."""
    wrapped = torch.where(index < 0, index + (x.size(dim) if x.ndim else 1), index)
    return torch._refs.index_fill(x, dim, wrapped, value)


@decomposes(aten.scatter_reduce.two)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if (include_self and reduce != "mean") or x.dtype == torch.bool or not x.ndim:
        return NotImplemented
    if not include_self:  # start each slot that is written from a value that changes nothing
        if reduce in ("amax", "amin"):
            x = x.scatter(dim, index, source)
        else:
            x = x.scatter(dim, index, int(reduce == "prod"))
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce)
    counts = torch.full_like(x, include_self).scatter_add(dim, index, torch.ones_like(source))
    rounding = None if x.is_floating_point() else "floor"
    return x.scatter_add(dim, index, source).div(counts + (counts == 0), rounding_mode=rounding)


@decomposes(aten.index_put.default)
def masked_assignment(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """`x[mask] = number` needs no count of the mask's elements."""
    mask = indices[0]
    if len(indices) > 1 or mask is None or mask.dtype != torch.bool or values.ndim:
        return NotImplemented
    fits = statically_known_true(sym_eq(tuple(mask.shape), tuple(x.shape[: mask.ndim])))
    if not fits or values.dtype != x.dtype or mask.device != x.device:
        return NotImplemented
    mask = mask.view(*mask.shape, *[1] * (x.ndim - mask.ndim))
    return aten.copy(x, torch.where(mask, x + values if accumulate else values, x))


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    """`_foreach_add(xs, ys)` is `add` for each pair. Optimisers are written with these."""
    count = next(len(arg) for arg in args if isinstance(arg, Sequence))
    calls = zip(*(arg if isinstance(arg, Sequence) else [arg] * count for arg in args), strict=True)
    if name in ("addcmul", "addcdiv") and len(args) == 4:
        return [getattr(torch, name)(*call[:3], value=call[3]) for call in calls]
    return [getattr(aten, name)(*call, **kwargs) for call in calls]


for _name in FOR_EACH.split():
    for _operator in overloads(getattr(aten, f"_foreach_{_name}")):
        if _operator not in (aten._foreach_addcmul.Tensor, aten._foreach_addcdiv.Tensor):
            decomposes(_operator)(functools.partial(_for_each, _name))


def _max_pool_backward(spatial: int, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """Each gradient goes to the element that won its window. The last argument says which."""
    planes = torch.zeros_like(x, memory_format=torch.contiguous_format).flatten(-spatial)
    winners = rest[-1].flatten(-spatial)
    return planes.scatter_add(-1, winners, grad.flatten(-spatial)).view(x.shape)


for _spatial, _backwards in (
    (2, (aten.max_pool2d_with_indices_backward, aten.adaptive_max_pool2d_backward)),
    (3, (aten.max_pool3d_with_indices_backward, aten.adaptive_max_pool3d_backward)),
):
    decomposes(*overloads(*_backwards))(functools.partial(_max_pool_backward, _spatial))
