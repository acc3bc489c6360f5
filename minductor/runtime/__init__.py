"""All that generated code imports. It depends on no other part of minductor.

`tensors` serves every wrapper. The rest serves Numba kernels: `launcher` holds the decorator,
`intrinsics` and `vector_math` what they call, and `jit`, `cache` and `threads` the plumbing.
"""
