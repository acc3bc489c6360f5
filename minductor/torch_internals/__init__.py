"""Gathers the private names of PyTorch that minductor uses, and says what each is for.

A name is private if any part of it starts with an underscore, as in `torch._ops.OpOverload`.
PyTorch may move such a name in any release, so the rest of the package takes it from here, and an
upgrade has one directory to mend. `tests/project/test_private_names.py` checks that each name
still exists, and lists the few other files that may use one.

Inductor is part of PyTorch, so it uses these names freely. A first reading can skip this directory.
"""
