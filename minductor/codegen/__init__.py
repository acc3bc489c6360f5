"""Code generation turns a schedule into a Python module, which holds kernels and a wrapper.

A `target` turns each kernel plan into a kernel: `interpreter` does it in the simplest way, `cpu`
with Numba and `gpu` with Triton. The last two first reshape the plan's loops, with the tools in
`rewriting`. `wrapper` lists the statements that allocate buffers and call the kernels,
`wrapper_printer` spells those as Python, and `module` puts it all together, with the checks of
the inputs from `guards`.
"""
