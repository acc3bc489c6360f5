"""All that generated code imports. It depends on no other part of minductor.

`tensors` serves every wrapper. The rest serves Numba kernels: `launcher` holds the decorator,
`intrinsics`, `vector_math` and `library_math` what they call, and the others the plumbing.
"""
