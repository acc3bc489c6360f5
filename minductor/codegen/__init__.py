"""From a schedule to a Python module.

A `target` turns each kernel plan into a kernel: `interpreter` does it in the simplest way, `cpu`
with Numba and `gpu` with Triton. `wrapper` writes the function that allocates buffers and calls
them all.
"""
