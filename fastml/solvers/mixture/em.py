"""Gaussian mixtures by expectation-maximisation (Dempster, Laird and Rubin, 1977).

The objective is the weighted mean of log sum_c weight_c N(x | mean_c, covariance_c) over the rows.
One pass over the rows takes an E-step and sums the moments for the next M-step. No iteration lowers
the objective, except through the floor that is added to the variances.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.blocks import MIN_WORK, UNWEIGHTED, Blocks, summarise_weights
from fastml._data.gaps import blocks_have_gaps
from fastml._data.sources import dense_table
from fastml._runtime.pool import map_reduce
from fastml._runtime.progress import Advance, progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import InvalidParameterError, warn_unconverged
from fastml.solvers.mixture.collapse import warn_of_collapse
from fastml.solvers.mixture.covariances import from_precisions
from fastml.solvers.mixture.incomplete import IncompleteMStep, without_empty_rows
from fastml.solvers.mixture.init import STARTS, Start
from fastml.solvers.mixture.m_step import MStep
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    checked_mixture,
    checked_weights,
    covariance_shape,
)
from fastml.solvers.mixture.passes import e_step_seconds, mixture_blocks, pass_work
from fastml.solvers.mixture.tiles import Tiles

# A fit holds this many arrays of the covariances' size: the covariances before and after a step,
# their factors, and a block's sums.
COPIES = 5
# Runs may go side by side up to this work in a pass, and this many rows and covariance entries.
# Each then needs only a few MB.
MAX_SMALL_WORK, MAX_SMALL_VALUES = 128 * MIN_WORK, 1 << 17


class MixtureResult(NamedTuple):
    """The mixture of the best run, and the history of its fit.

    Attributes
    ----------
    mixture : Mixture
        The fitted parameters, in float64.
    lower_bound : float
        The mean log-likelihood before the last M-step, or -inf if there was none.
    lower_bounds : list of float
        The mean log-likelihood before each M-step.
    converged : bool
        Whether the run reached `tol`.
    """

    mixture: Mixture
    lower_bound: float
    lower_bounds: list[float]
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
    """Fit a mixture of Gaussians by expectation-maximisation.

    It warns if `max_iter` is reached before convergence, and if a component collapses onto one
    value of a column. `fastml.mixture.GaussianMixture` describes the options in more detail.

    Parameters
    ----------
    X : array, memory map or Dask array of shape (n_samples, n_features)
        The rows, which must be dense. NaN marks a missing value.
    n_components : int
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The form of the covariances.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.
    reg_covar : "auto" or float, default="auto"
        The floor that is added to every variance. "auto" follows the units of each column.
    tol : float, default=1e-3
        A run ends when the mean log-likelihood changes by less than this.
    max_iter : int, default=100
        The largest number of iterations in a run.
    n_init : int, default=1
        The number of runs. The one with the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How a run starts.
    weights_init, means_init, precisions_init : array-like, optional
        These replace the weights, means and inverse covariances of the start.
    resume : MixtureResult, optional
        An earlier result, from which a single run continues. It takes the place of `warm_start`.
    random_state : int, RandomState or None, default=None
        Seeds the starts.
    verbose : int, default=0
        Above zero, each run shows a progress bar.
    verbose_interval : int, default=10
        The number of iterations between updates of the figures beside the bar.
    column_names : sequence, optional
        The names by which the warning of a collapse calls the columns, instead of their indices.

    Returns
    -------
    MixtureResult
        The mixture of the best run, and the history of its fit.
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
    _check_memory(kind, k, X.shape[1])
    blocks = mixture_blocks(X, kind, k, sample_weight)
    if has_gaps := blocks_have_gaps(blocks):
        _check_memory("full" if kind == "tied" else kind, k, X.shape[1])
        blocks = without_empty_rows(blocks)
    blocks, total_weight = _normalised_weights(blocks)
    if total_weight == 0:
        raise ValueError("X has no values, or none in the rows that have weight: all are NaN.")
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
    n_runs = 1 if complete else n_init
    min_passes = n_runs * (max_iter if tol == 0 else min(max_iter, 2))

    def run(start: Start) -> MixtureResult:
        with progress("EM", max_iter, verbose) as advance:
            mixture = start()._replace(**given)
            return _iterate(m_step, mixture, bound, tol, max_iter, advance, interval)

    with backend_for(min_passes * e_step_seconds(n, d, k, kind)):
        m_step = (
            IncompleteMStep(blocks, kind, reg_covar, column_names)
            if has_gaps
            else MStep(blocks, kind, reg_covar)
        )
        first_step = m_step if complete else m_step.for_starts(k, rng)
        starts = (
            partial(Mixture, **given) if complete else draw_start(first_step, k, rng)
            for _ in range(n_runs)
        )
        if not verbose and choose_route(blocks, kind, k, n_runs) == "side_by_side":
            best = map_reduce(run, starts, _better)
        else:
            best = reduce(_better, map(run, starts))
    if max_iter > 0 and not best.converged:
        warn_unconverged(
            f"Best performing initialization did not converge in max_iter={max_iter} iterations: "
            "raise max_iter or tol."
        )
    if max_iter > 0:
        variances, n_rows = m_step.columns.variance, max(n, total_weight)
        warn_of_collapse(
            best.mixture, m_step.floor, variances, n_rows, column_names, m_step.observed
        )
    return best


def choose_route(blocks: Blocks, covariance_type: str, k: int, n_runs: int) -> str:
    """Return whether the runs go "side_by_side", or "in_turn" with each on all threads."""
    n, d = blocks.shape
    work = n * pass_work(covariance_type, k, d)
    is_small = max(n, math.prod(covariance_shape(covariance_type, k, d))) <= MAX_SMALL_VALUES
    # The threads that one run keeps busy grow as the root of its work. A very short pass holds the
    # GIL for most of its time, so that runs would only wait for each other.
    max_work = min(min(n_runs, thread_count()) ** 2 * MIN_WORK, MAX_SMALL_WORK)
    is_quicker = MIN_WORK < work <= max_work
    return "side_by_side" if blocks.in_memory and is_small and is_quicker else "in_turn"


def _check_memory(kind: str, k: int, d: int) -> None:
    _checks.check_memory(
        f"Fitting {k:,} {kind!r} covariances of {d:,} columns",
        8 * COPIES * max(math.prod(covariance_shape(kind, k, d)), k * d),
    )


def _better(earlier: MixtureResult, later: MixtureResult) -> MixtureResult:
    """Return the run with the higher likelihood, or the earlier one if they tie."""
    return later if later.lower_bound > earlier.lower_bound else earlier


def _iterate(
    m_step: MStep,
    mixture: Mixture,
    bound: float,
    tol: float,
    max_iter: int,
    advance: Advance,
    interval: int,
) -> MixtureResult:
    """Alternate E-steps and M-steps from `mixture`, whose last known log-likelihood is `bound`."""
    bounds: list[float] = []
    converged, figures, tiles = False, {}, Tiles()
    while len(bounds) < max_iter and not converged:
        previous, (mixture, bound) = bound, m_step(m_step.e_step(mixture, tiles), mixture.means)
        bounds.append(bound)
        converged = abs(bound - previous) < tol
        if len(bounds) % interval == 0 or converged:
            figures = {"lower_bound": bound, "change": bound - previous}
        advance(1, **figures)
    return MixtureResult(mixture, bound, bounds, converged)


def _normalised_weights(blocks: Blocks) -> tuple[Blocks, float]:
    """Scale the weights to at most one, or drop equal ones. Also return their original total."""
    weights = summarise_weights(blocks)
    if weights.minimum < weights.maximum:
        blocks = blocks.derived(
            lambda block: replace(block, weights=block.weights / weights.maximum)
        )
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
    """Return the fields of the starting mixture that the caller has fixed."""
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
