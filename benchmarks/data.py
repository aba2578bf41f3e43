"""Seeded synthetic tables for the cases."""

import numpy as np

Array = np.ndarray  # not fastml's name for it, since a first run must time that import


def clusters(n: int, d: int, k: int, spread: float, dtype: type = np.float64) -> Array:
    """Rows about k centres, which overlap unless `spread` is well above one."""
    rng = np.random.default_rng(0)
    centres = (spread * rng.standard_normal((k, d))).astype(dtype)
    return centres[rng.integers(k, size=n)] + rng.standard_normal((n, d), dtype)


def curved_response(n: int, d: int, dtype: type = np.float64) -> tuple[Array, Array]:
    """Normal columns and a noisy, non-linear response, whose sign makes two classes."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d), dtype)
    directions = rng.standard_normal((d, 3)) / np.sqrt(d)
    return X, np.sin(1.5 * X @ directions).sum(1) + 0.3 * rng.standard_normal(n)
