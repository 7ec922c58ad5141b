"""One family of kernels in each module. After adding a kernel, run `tools/generate_ops.py`."""
