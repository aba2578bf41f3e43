"""Numba kernels for reinforcement learning."""
