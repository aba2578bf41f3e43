"""The hot loops in Cython: the twins of `_kernels`, with the same names and arguments."""
