"""What generated Triton kernels import. Nothing else in minductor needs Triton to be installed."""
