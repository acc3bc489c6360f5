"""Walks over *pytrees*: values nested in any mixture of lists, tuples and dicts.

An operator's arguments are such a tree, and so are its results.
"""

from torch.utils import _pytree

# tree_leaves((x, [y, 2], {"dim": 0})) is [x, y, 2, 0].
tree_leaves = _pytree.tree_leaves
# tree_map_only(Tensor, f, (x, [y, 2])) is (f(x), [f(y), 2]).
tree_map_only = _pytree.tree_map_only
