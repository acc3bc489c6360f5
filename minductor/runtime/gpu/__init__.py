"""This package holds what generated Triton kernels import. Its modules need Triton installed.

Inductor keeps the same things in `runtime/`.
"""
