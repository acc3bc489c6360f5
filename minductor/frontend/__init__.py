"""The front end turns a Python function into a flat graph of simple ATen operators.

PyTorch's Dynamo and AOTAutograd do the capturing and differentiating, and `capture` drives them.
What is ours is the choice of `decompositions`, and the `passes` that simplify the result. Read
those three first. `user_passes`, `patterns` and `opaque` let a user edit the graphs, and
`input_checks` runs before every call. Inductor's graph passes are in `fx_passes/`.
"""
