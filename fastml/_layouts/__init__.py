"""Records of arrays that solvers build and that the kernels of both backends read."""
