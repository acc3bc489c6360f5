"""From ATen operators to the loop IR.

`graph` walks an FX graph and calls one lowering for each node. Importing a family of lowerings
adds it to the `registry`. An operator that has none, or that `declining` turns away, becomes a
call to ATen, made by `extern`.
"""

from . import creation, indexing, joins, mutation, pointwise, random, reductions, views, windows  # noqa: F401
