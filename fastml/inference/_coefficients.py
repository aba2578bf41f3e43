"""Wald's standard errors: the covariance of the estimates is the inverse of the information.

That matrix is taken on centred columns, and for least squares from their QR factor, so that neither
an offset nor a unit costs any digits.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.inputs import naming_columns, target
from fastml._linalg.design_matrix import Design
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Linearisation
from fastml.exceptions import InvalidParameterError, warn
from fastml.inference._glm import GLMFit, logistic_fit, poisson_fit
from fastml.inference._least_squares import linearise, uncertainty
from fastml.inference._refusals import PENALISED
from fastml.inference._sandwich import Sampling, sandwich_root
from fastml.inference._table import CoefficientTable
from fastml.inference._terms import Term, encoded
from fastml.linear_model import LogisticRegression, PoissonRegressor
from fastml.linear_model._base import LinearModel
from fastml.metrics._counts import event_index

INTERCEPT = Term("intercept")
MIN_GROUPS = 20  # with fewer, clustered errors are known to be too small


@partial(naming_columns, place=1)
def coefficient_table(
    model: Any,
    X: Matrix,
    y: Any,
    confidence: float = 0.95,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    robust: bool = False,
    event: Any = None,
    reference: Any = None,
    exposure: Any = None,
) -> CoefficientTable:
    """Compute standard errors, tests and confidence intervals for a fitted model's coefficients.

    Without `groups` or `robust` they assume independent rows, a correct model, and for least
    squares a constant variance. For all other cases they hold as the sample grows.

    Parameters
    ----------
    model : estimator
        A fitted `LinearRegression`, `LogisticRegression(C=np.inf)`, `PoissonRegressor(alpha=0)` or
        curve of `fastml.curves`, or a pipeline that ends in one. `Ridge`, `Lasso` and `ElasticNet`
        are accepted with `alpha=0`.
    X, y : arrays
        The data that it was fitted to.
    confidence : float, default=0.95
    sample_weight : array of shape (n_samples,), optional
        The weights that it was fitted with. They count as repeated rows, unless `groups` or
        `robust` is given, which make them sampling weights whose scale does not matter.
    groups : array of shape (n_samples,), optional
        Each row's subject or cluster. The errors then allow for any dependence within one. There is
        a warning for fewer than 20, whose errors tend to be too small.
    robust : bool, default=False
        Give the sandwich errors of independent rows, which unequal variances, overdispersed counts
        and inverse-probability weights need. Clustered errors are always robust.
    event : label, optional
        The class whose odds a logistic model's table gives; by default, all but `reference`.
    reference : label, optional
        The class that they are the odds against; by default, the first that is not `event`.
    exposure : array of shape (n_samples,), optional
        The exposure that a Poisson model was fitted with.

    Returns
    -------
    CoefficientTable
        An exact fit has standard errors of zero, and NaN for its statistics and p-values.

    Raises
    ------
    ValueError
        If the fit is penalised, is not that of these data, or leaves a coefficient undetermined,
        or if a step of the pipeline learnt from y.

    Notes
    -----
    A linear model has a row for the intercept and each column, a polynomial for each power, and a
    `CurveRegressor` for each parameter. A broken line has rows for its first intercept, its slopes
    and any breakpoints that were found. Least squares uses Student's t, whose degrees of freedom
    are the total weight less the number of parameters. Logistic and Poisson models use the normal
    distribution.

    For n rows, k parameters and G groups, the clustered covariance is multiplied by
    G / (G - 1) * (n - 1) / (n - k), and tests use Student's t on G - 1 degrees of freedom. The
    robust one is multiplied by n / (n - k) for least squares, and is otherwise left as it is. These
    are statsmodels' `cov_type="cluster"` with `use_t=True`, and its "HC1".

    The model counts as the fit of these data if one Newton step would move it by at most 0.01
    standard errors, beyond what rounding explains. A logistic model's `tol` can raise that limit
    to 0.5. Breakpoints that were found are held fixed during the step.

    An exponential's `a` that lies beyond float64 has a standard error of NaN.
    """
    confidence = _checks.real("confidence", confidence, 0, 1, ends="()")
    robust = _checks.boolean("robust", robust)
    last = model
    while isinstance(last, Pipeline):
        last = last[-1]
    if not isinstance(last, LinearModel | Curve):
        raise TypeError(f"model must be a linear model or a curve of fastml; got {last!r}.")
    if is_classifier(last) and not isinstance(last, LogisticRegression):
        raise ValueError(PENALISED.format(last, "LogisticRegression(C=np.inf)"))
    if not isinstance(last, LogisticRegression) and not (event is None and reference is None):
        raise InvalidParameterError("event and reference apply only to a logistic model.")
    if not isinstance(last, PoissonRegressor) and exposure is not None:
        raise InvalidParameterError("exposure applies only to a Poisson model.")
    check_is_fitted(last)
    _checks.not_lazy(X=X, y=y)
    model, X, terms = encoded(model, X)

    if not isinstance(model, LogisticRegression | PoissonRegressor):
        linearised = linearise(model, X)
        if isinstance(model, Curve):
            terms = list(map(Term, linearised.names))
        else:
            terms = [INTERCEPT] * linearised.has_intercept + terms
        linearised = linearised._replace(names=[term.name for term in terms])
        sampling = Sampling.of(len(linearised.fitted), sample_weight, groups, robust)
        return _least_squares(model, linearised, y, terms, sampling, confidence)
    X, names = model._checked_rows(X), [term.name for term in terms]
    sampling = Sampling.of(X.shape[0], sample_weight, groups, robust)
    if isinstance(model, LogisticRegression):
        fit = logistic_fit(model, X, y, sampling.weights, names)
    else:
        fit = poisson_fit(model, X, y, sampling.weights, names, exposure)
    if sampling.units is not None:
        root = sandwich_root(fit.root, X, fit.data, fit.residuals, sampling)
        fit = fit._replace(root=root * sampling.correction(len(root), least_squares=False) ** 0.5)
    terms = [INTERCEPT] * fit.data.centre + terms
    if isinstance(model, LogisticRegression):
        return _odds(model, fit, terms, sampling, confidence, event, reference)
    return _rates(model, fit, terms, sampling, confidence)


def _least_squares(
    model: LinearModel | Curve,
    linearised: Linearisation,
    y: Any,
    terms: list[Term],
    sampling: Sampling,
    confidence: float,
) -> CoefficientTable:
    weights = None if (sampling.weights == 1).all() else sampling.weights
    data, root, scale, dof, is_exact = uncertainty(model, linearised, y, weights)
    if linearised.has_intercept:
        root = linalg.block_diag(root, 1.0)[-len(root) - 1 :]
    residuals = np.ravel(target("y", y, numeric=True)) - linearised.fitted
    if sampling.units is not None and not is_exact:
        standardised = residuals[:, None] / scale
        root = sandwich_root(
            root / data.weight**0.5, linearised.columns, data, standardised, sampling
        )
        scale *= sampling.correction(len(root), least_squares=True) ** 0.5
    root = _uncentred(data, root) if linearised.has_intercept else root
    with np.errstate(over="ignore", invalid="ignore"):  # a converted parameter may be infinite
        root = root if linearised.conversion is None else linearised.conversion @ root
        root = np.zeros_like(root) if is_exact else root * scale
        errors = np.hypot.reduce(np.abs(root), axis=1)
    if not is_exact:  # an error beyond float64 is unknown, and must not pass for certainty
        root[(errors < np.finfo(float).tiny) | np.isinf(errors)] = np.nan
    weights = sampling.given_weights
    deviation = linalg.norm(residuals * np.sqrt(weights / weights.sum()))
    log_likelihood = np.inf if is_exact else -weights.sum() * stats.norm.entropy(scale=deviation)
    return _wald(terms, linearised.estimate, root, sampling, confidence, log_likelihood, dof)


def _odds(
    model: LogisticRegression,
    fit: GLMFit,
    terms: list[Term],
    sampling: Sampling,
    confidence: float,
    event: Any,
    reference: Any,
) -> CoefficientTable:
    classes = model.classes_.tolist()
    chosen = None if event is None else event_index(classes, event)
    base = int(chosen == 0) if reference is None else event_index(classes, reference, "reference")
    if chosen == base:
        raise InvalidParameterError(f"event and reference must differ; both are {event!r}.")
    shown = [i for i in range(len(classes)) if i != base and chosen in (None, i)]
    roots = np.split(fit.root, len(classes) - 1)
    roots = [_uncentred(fit.data, each) if fit.data.centre else each for each in roots]
    roots = [np.zeros_like(roots[0]), *roots]
    values = np.column_stack([model.intercept_, model._dense_coef()])[:, not fit.data.centre :]
    values = np.vstack([np.zeros_like(values), values]) if len(classes) == 2 else values
    odds_of = [classes[i] for i in shown for _ in terms]
    if len(classes) > 2:
        terms = [t._replace(name=f"{classes[i]}: {t.name}") for i in shown for t in terms]
    estimate = (values[shown].astype(float) - values[base]).ravel()
    root = np.vstack([roots[i] - roots[base] for i in shown])
    table = _wald(terms, estimate, root, sampling, confidence, _log_likelihood(fit, sampling))
    ratio, low, high = _ratios(table)
    return replace(
        table,
        odds_ratio=ratio,
        odds_low=low,
        odds_high=high,
        odds_of=odds_of,
        odds_against=classes[base],
        n_events=int(np.isin(fit.y[sampling.rows], shown).sum()),
    )


def _rates(
    model: PoissonRegressor, fit: GLMFit, terms: list[Term], sampling: Sampling, confidence: float
) -> CoefficientTable:
    root = _uncentred(fit.data, fit.root) if fit.data.centre else fit.root
    estimate = np.append(model.intercept_, model.coef_.astype(float))[not fit.data.centre :]
    table = _wald(terms, estimate, root, sampling, confidence, _log_likelihood(fit, sampling))
    ratio, low, high = _ratios(table)
    n_events = float(fit.y[sampling.rows].sum())
    return replace(table, rate_ratio=ratio, rate_low=low, rate_high=high, n_events=n_events)


def _log_likelihood(fit: GLMFit, sampling: Sampling) -> float:
    return float((sampling.given_weights * fit.log_likelihoods)[sampling.rows].sum())


def _ratios(table: CoefficientTable) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp([table.estimate, table.low, table.high]))


def _wald(
    terms: list[Term],
    estimate: Array,
    root: Array,
    sampling: Sampling,
    confidence: float,
    log_likelihood: float,
    dof: float = np.inf,
) -> CoefficientTable:
    """Return the table of estimates whose covariance is `root @ root.T`."""
    kind = "model" if sampling.units is None else "robust"
    if sampling.n_groups is not None:
        kind, dof = "cluster", sampling.n_groups - 1
        if sampling.n_groups < MIN_GROUPS:
            warn(f"Errors clustered by only {sampling.n_groups} groups tend to be too small.")
    error = np.hypot.reduce(np.abs(root), axis=1)
    distribution = stats.norm if np.isinf(dof) else stats.t(dof)
    half_width = distribution.isf((1 - confidence) / 2) * error
    with np.errstate(invalid="ignore", over="ignore"):
        statistic = estimate / np.where(error > 0, error, np.nan)
        low, high = estimate - half_width, estimate + half_width
    return CoefficientTable(
        [term.name for term in terms],
        estimate,
        error,
        statistic,
        2 * distribution.sf(np.abs(statistic)),
        low,
        high,
        confidence,
        dof,
        covariance_type=kind,
        n_samples=len(sampling.rows),
        n_groups=sampling.n_groups,
        log_likelihood=float(log_likelihood),
        _terms=terms,
        _root=root,
    )


def _uncentred(data: Design, root: Array) -> Array:
    """Turn the last row, the centred columns' intercept, into the model's, and put it first."""
    slopes = root[:-1]
    return np.vstack([root[-1] - (data.origin + data.mean_offset)[: len(slopes)] @ slopes, slopes])
