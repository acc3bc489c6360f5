"""Keeps whole compiled graphs, so that another process can run them without compiling.

`saving` makes a compiled graph into a value that can be pickled, which has two uses. `lookup` keeps
it in the cache on disk, under a name from `keys`, as long as `originals` finds that nobody has
changed the compiler. `shipping` hands it to PyTorch, which writes it to a file of the user's.

A first reading can skip this directory. Inductor's counterparts are `FxGraphCache`, in
`codecache.py`, and PyTorch's `AOTAutogradCache`.
"""
