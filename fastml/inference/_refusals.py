"""The errors for fits that have no standard errors, whatever the kind of model."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from fastml._data.column_names import listed
from fastml._typing import Array

# In standard errors. Rows that add a share s to a fit of p parameters move it by about sqrt(p s).
MAX_STEP = 0.01
NULL_EIGENVALUE = 1e-13  # an eigenvalue below this fraction of the largest counts as zero
NULL_RATIO = 100  # so does one within this factor of the smallest
MIN_PART = 1e-3  # a column is named if its part in a dependence is this share of the largest
PENALISED = (
    "{} is penalised or constrained. That biases its coefficients, so the usual standard errors "
    "and p-values would be wrong. Use {}, or bootstrap."
)


def wrong_data_error() -> ValueError:
    return ValueError(
        "The model is not the fit of these data: pass the X, y, weights and any exposure that fit "
        "was given. If these are the same, the fit stopped short of the optimum."
    )


def dependence_error(
    information: Array, norms: Array, names: Sequence[str], noun: str = "column"
) -> ValueError:
    """Return an error that names the constant columns, or else the linearly dependent ones.

    `information` has a row for each of `norms`, and may repeat those rows for further classes.
    """
    remedy = ""
    if not norms.all():
        warning = f"There is no variation in {listed(np.flatnonzero(norms == 0), names, noun)}"
    else:
        scale = np.sqrt(information.diagonal()).clip(np.finfo(float).tiny ** 0.5)
        values, vectors = linalg.eigh(information / scale / scale[:, None])
        null = vectors[:, values <= max(NULL_RATIO * values[0], NULL_EIGENVALUE * values[-1])]
        parts = np.linalg.norm(null, axis=1).reshape(-1, len(norms)).max(0)[: len(names)]
        columns = np.flatnonzero(parts >= MIN_PART * parts.max())
        warning = f"There is a linear dependence among {listed(columns, names, noun)}"
        remedy = " If they encode one factor, leave out one of its levels." * (noun == "column")
    return ValueError(f"{warning}, so some coefficients are not identified.{remedy}")
