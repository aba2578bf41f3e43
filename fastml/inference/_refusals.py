"""The errors for fits that have no standard errors, whatever the kind of model."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from fastml._data.column_names import listed
from fastml._typing import Array

# In standard errors. Rows that add a share s to a fit of p parameters move it by about sqrt(p s).
LONGEST_STEP = 0.01
NULL_EIGENVALUE = 1e-13  # of the largest; so is any within `SPREAD` times the smallest
SPREAD = 100
MIN_PART = 1e-3  # of a column in a dependence: a smaller one goes unnamed
PENALISED = (
    "{} is penalised or constrained. That biases its coefficients, so the usual standard errors "
    "and p-values would be wrong. Use {}, or bootstrap."
)


def not_the_fit() -> ValueError:
    return ValueError(
        "The model is not the fit of these data: pass the X, y and weights that fit was given. "
        "If these are the same, the fit stopped short of the optimum."
    )


def dependence(
    information: Array, norms: Array, names: Sequence[str], noun: str = "column"
) -> ValueError:
    """The error that names the constant columns, or else those in a singular matrix's null space.

    `information` has a row for each of `norms`, and may repeat those rows for further classes.
    """
    if not norms.all():
        fault = f"There is no variation in {listed(np.flatnonzero(norms == 0), names, noun)}"
    else:
        scale = np.sqrt(information.diagonal()).clip(np.finfo(float).tiny ** 0.5)
        values, vectors = linalg.eigh(information / scale / scale[:, None])
        null = vectors[:, values <= max(SPREAD * values[0], NULL_EIGENVALUE * values[-1])]
        parts = np.linalg.norm(null, axis=1).reshape(-1, len(norms)).max(0)[: len(names)]
        columns = np.flatnonzero(parts >= MIN_PART * parts.max())
        fault = f"There is a linear dependence among {listed(columns, names, noun)}"
    return ValueError(f"{fault}, so some coefficients are not identified.")
