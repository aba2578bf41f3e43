"""A linear model's scores for dense rows: in float64, so that an offset in X cannot cancel them."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.design import strided
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array

PADDING = 8  # the targets are padded to whole tiles, and to whole vectors of any width
SCRATCH = 4096  # values of a band's panel and sums, which should stay in the L1 cache
# A panel's maximum columns and minimum strips, chosen to read X in long runs.
BY_ROW, BY_COLUMN = (128, 1), (32, 4)
TASK_WORK = 1 << 23  # multiply-adds, which take a quarter of a millisecond


def linear_scores(X: Array, coef: Array, intercept: Any, dtype: np.dtype[Any]) -> Array:
    """Return X @ coef.T + intercept as float32 or float64, without a float64 copy of X."""
    X = _checks.matrix("X", X, any_order=True, scan=False)
    (n, d), lines = X.shape, _checks.array("coef_", np.atleast_2d(coef), (None, X.shape[1]))
    starts = np.zeros(-(-len(lines) // PADDING) * PADDING)
    starts[: len(lines)] = intercept
    strip, scores = kernels.linear.scores.STRIP, np.empty((n, len(lines)), dtype)
    depth, min_strips = BY_ROW if X.flags.c_contiguous else BY_COLUMN
    depth = min(depth, d)
    band = strip * max(SCRATCH // (depth + len(starts)) // strip, min_strips)

    def are_finite(rows: slice) -> bool:
        scratch = aligned_zeros((depth + len(starts), band))
        panel, sums = scratch[:depth], scratch[depth:]
        kernels.linear.scores.write_scores(
            strided(X[rows]), lines, starts, panel, sums, scores[rows].ravel()
        )
        return bool(np.isfinite(scores[rows, 0]).all())

    # NaN or infinity in a row spoils its every score, even where the coefficient is zero.
    row_work = (d + PADDING) * len(starts)
    if not all(run_tasks(are_finite, spans(n, band * (TASK_WORK // (row_work * band) + 1)))):
        _checks.finite("X", X)
    return scores if coef.ndim > 1 else scores[:, 0]
