"""Kernels as machine code: how it is made, stored and loaded. Only making it needs numba."""
