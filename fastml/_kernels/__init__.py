"""The hot loops in Numba. Serial and free of the GIL, with no checks: solvers make those."""
