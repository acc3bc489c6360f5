"""The runtime holds what generated code imports. It depends on no stage of the compiler.

`tensors` allocates and checks tensors for every generated module. `pools` keeps the memory of large
ones between calls, as `heap` does for a kernel's own arrays. For a kernel on the CPU, `launcher`
has the `@kernel` decorator, which compiles with `jit`, saves the result in `cache` and runs it on
`threads`. Such a kernel calls `intrinsics`, `vector_math` and `library_math`, which are
written with `scalars`. `gpu/` serves Triton kernels. Inductor's is also called `runtime/`.
"""
