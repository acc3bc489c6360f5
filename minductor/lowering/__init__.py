"""Lowering turns a graph of PyTorch's tensor operators into loops over single numbers.

Start with `graph`, which walks the graph and calls one *lowering* for each node. A lowering is a
function that gives the formula for an element of one operator's result. They come in families, such
as `pointwise` and `views`, and importing a family adds it to the `registry`. An operator that has
none, or that `declining` turns away, becomes a call to PyTorch's own kernel, made by `extern`.
`products`, `convolution` and `attention` compete with PyTorch's own kernels, by way of `choices`.
`fakes`, `sizes` and `assumptions` translate what PyTorch learnt while it traced the graph.
A first reading can skip `control_flow`, for branches and loops, and `guards`.
"""

from . import (  # noqa: F401
    attention,
    convolution,
    creation,
    flex_attention,
    indexing,
    joins,
    mutation,
    pointwise,
    products,
    random,
    reductions,
    scans,
    views,
    windows,
)
