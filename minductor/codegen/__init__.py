"""From a schedule to a Python module.

A `target` turns each kernel plan into a kernel: `interpreter` does it in the simplest way, and
`cpu` in the fastest. `wrapper` writes the function that allocates buffers and calls them all.
"""
