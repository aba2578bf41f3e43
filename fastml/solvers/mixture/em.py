"""Gaussian mixtures by expectation-maximisation (Dempster, Laird and Rubin 1977).

The objective is the weighted mean of log sum_c weight_c N(x | mean_c, covariance_c) over the rows.
One pass over the rows is both an E-step and the sums of the next M-step. No iteration lowers the
objective, but for the floor that is added to the variances.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fastml import _checks
from fastml._data.blocks import UNWEIGHTED, Blocks, weigh
from fastml._data.sources import dense_table
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import InvalidParameterError, warn_unconverged
from fastml.solvers.mixture.collapse import warn_of_collapse
from fastml.solvers.mixture.covariances import from_precisions
from fastml.solvers.mixture.e_step import densities_of, expected_moments, mixture_blocks
from fastml.solvers.mixture.init import STARTS
from fastml.solvers.mixture.m_step import Maximiser
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    checked_mixture,
    checked_weights,
    covariance_shape,
)

COPIES = 5  # of the covariances: those before and after a step, their factors, and a block's sums


class MixtureResult(NamedTuple):
    """The mixture of the best start, and the course of its fit."""

    mixture: Mixture  # float64
    lower_bound: float  # the mean log-likelihood before the last M-step; -inf if there was none
    lower_bounds: list[float]  # the same for each iteration
    converged: bool


def fit_mixture(
    X: Matrix,
    n_components: int,
    *,
    covariance_type: str = "full",
    sample_weight: Any = None,
    reg_covar: float | str = "auto",
    tol: float = 1e-3,
    max_iter: int = 100,
    n_init: int = 1,
    init_params: str = "kmeans",
    weights_init: Any = None,
    means_init: Any = None,
    precisions_init: Any = None,
    resume: MixtureResult | None = None,
    random_state: Seed = None,
    verbose: int = 0,
    verbose_interval: int = 10,
    column_names: Sequence[Any] | None = None,
) -> MixtureResult:
    """Fit a mixture of Gaussians to the rows of a dense array, a memory map or a Dask array.

    The parameters are those of `fastml.mixture.GaussianMixture`. The best of `n_init` runs is
    kept; `resume` makes one run that goes on from an earlier result. A run ends when the mean
    log-likelihood changes by less than `tol`. It warns if `max_iter` comes first, and if a
    component sits on one value of a column, which it calls by its number or by `column_names`.
    """
    k = _checks.integer("n_components", n_components, 1)
    kind = _checks.choice("covariance_type", covariance_type, COVARIANCE_TYPES)
    reg_covar, tol = _checked_reg_covar(reg_covar), _checks.real("tol", tol, 0)
    max_iter = _checks.integer("max_iter", max_iter, 0)
    n_init = _checks.integer("n_init", n_init, 1)
    draw_start = STARTS[_checks.choice("init_params", init_params, STARTS)]
    rng, verbose = _checks.random_state(random_state), _checks.verbosity(verbose)
    interval = _checks.integer("verbose_interval", verbose_interval, 1)
    X = dense_table(X)
    _checks.affordable(
        f"Fitting {k:,} {kind!r} covariances of {X.shape[1]:,} columns",
        8 * COPIES * max(math.prod(covariance_shape(kind, k, X.shape[1])), k * X.shape[1]),
    )
    blocks, total_weight = _in_proportion(mixture_blocks(X, kind, k, sample_weight))
    n, d = blocks.shape
    if column_names is not None and len(column_names) != d:
        raise ValueError(f"column_names must hold {d} names; got {len(column_names)}.")
    if n < k:
        raise ValueError(f"Expected n_samples >= n_components; got {n} rows for {k} components.")
    given = _given_parameters(kind, k, d, weights_init, means_init, precisions_init)
    bound = -math.inf
    if resume is not None:
        given, bound = _resumed_parameters(resume.mixture, kind, k, d), float(resume.lower_bound)
    complete = len(given) == len(Mixture._fields)

    maximise, best = Maximiser(blocks, kind, reg_covar), None
    for _ in range(1 if complete else n_init):
        with progress("EM", max_iter, verbose) as advance:
            start = Mixture(**given) if complete else draw_start(maximise, k, rng)._replace(**given)
            run = _iterate(maximise, start, bound, tol, max_iter, advance, interval)
        if best is None or run.lower_bound > best.lower_bound:
            best = run
    assert best is not None
    if max_iter > 0 and not best.converged:
        warn_unconverged(
            f"Best performing initialization did not converge in max_iter={max_iter} iterations: "
            "raise max_iter or tol."
        )
    if max_iter > 0:
        variances, n_rows = maximise.columns.variance, max(n, total_weight)
        warn_of_collapse(best.mixture, maximise.floor, variances, n_rows, column_names)
    return best


def _iterate(
    maximise: Maximiser,
    mixture: Mixture,
    bound: float,
    tol: float,
    max_iter: int,
    advance: Advance,
    interval: int,
) -> MixtureResult:
    bounds: list[float] = []
    converged, figures = False, {}
    while len(bounds) < max_iter and not converged:
        expect = partial(expected_moments, maximise.blocks, densities_of(mixture))
        previous, (mixture, bound) = bound, maximise(expect, mixture.means)
        bounds.append(bound)
        converged = abs(bound - previous) < tol
        if len(bounds) % interval == 0 or converged:
            figures = {"lower_bound": bound, "change": bound - previous}
        advance(1, **figures)
    return MixtureResult(mixture, bound, bounds, converged)


def _in_proportion(blocks: Blocks) -> tuple[Blocks, float]:
    """The blocks with weights of at most one, or none if they are equal; and the former total."""
    weights = weigh(blocks)
    if weights.least < weights.most:
        blocks = blocks.derived(lambda block: replace(block, weights=block.weights / weights.most))
    elif blocks.is_weighted:
        blocks = blocks.derived(lambda block: replace(block, weights=UNWEIGHTED), weighted=False)
    return blocks, weights.total


def _checked_reg_covar(value: object) -> float | str:
    if not isinstance(value, str):
        return _checks.real("reg_covar", value, 0)
    if value != "auto":
        raise InvalidParameterError(f"reg_covar must be 'auto' or a number >= 0; got {value!r}.")
    return value


def _given_parameters(
    kind: str, k: int, d: int, weights: Any, means: Any, precisions: Any
) -> dict[str, Any]:
    """The fields of the starting mixture that the caller has fixed."""
    given: dict[str, Array] = {}
    if weights is not None:
        given["weights"] = checked_weights("weights_init", weights, k).copy()
    if means is not None:
        given["means"] = _checks.array("means_init", means, (k, d)).copy()
    if precisions is not None:
        given["covariances"], given["precisions_cholesky"] = from_precisions(kind, precisions, k, d)
    return {"covariance_type": kind, **given}


def _resumed_parameters(mixture: Mixture, kind: str, k: int, d: int) -> dict[str, Any]:
    try:
        if mixture.covariance_type != kind:
            raise ValueError(f"it has covariance_type={mixture.covariance_type!r}.")
        return checked_mixture(mixture, d, k)._asdict()
    except ValueError as error:
        raise ValueError(f"A warm start cannot go on from the earlier fit: {error}") from None
