"""Filters from classical statistics, for numeric columns."""

from typing import Any

import numpy as np
from scipy import special

from fastml import _checks
from fastml._base.inputs import column, encode_classes, naming_columns, numeric_table, target
from fastml._linalg.class_moments import WithinClassMoments, correlations, within_class_moments
from fastml._typing import Array, Matrix


@naming_columns
def f_classif(X: Matrix, y: Any) -> tuple[Array, Array]:
    """Compute the F test of a one-way analysis of variance, for each column.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_samples, n_features)
        The samples.
    y : array of shape (n_samples,)
        The classes.

    Returns
    -------
    f_statistic, p_values : ndarray of shape (n_features,)
        NaN for a constant column, which `SelectKBest` ranks last.

    Notes
    -----
    Sums are float64 and are taken about a row of the data, so offsets cost no accuracy. Unlike in
    scikit-learn, a single class, a continuous y or a lack of degrees of freedom raises ValueError.
    """
    counts, means, squares = _spreads(X, y)
    k, n = len(counts), counts.sum()
    if not 1 < k < n:
        raise ValueError(f"f_classif needs two classes, and more rows; got {k} in {n} sample(s).")
    deviations = means - np.average(means, axis=0, weights=counts)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        between, within = (counts[:, None] * deviations**2).sum(axis=0), squares.sum(axis=0)
        statistic = (between / (k - 1)) / (within / (n - k))
    return statistic, special.fdtrc(k - 1, n - k, statistic)


@naming_columns
def t_test(X: Matrix, y: Any, *, equal_var: bool = False) -> tuple[Array, Array]:
    """Compute the two-sided t test between two classes, for each column.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_samples, n_features)
        The samples.
    y : array of shape (n_samples,)
        Two classes.
    equal_var : bool, default=False
        True makes it Student's test. Welch's, the default, lets the classes differ in variance.

    Returns
    -------
    t_statistic, p_values : ndarray of shape (n_features,)
        The statistic is absolute, so that larger is better. NaN for a constant column.
    """
    pooled = _checks.boolean("equal_var", equal_var)
    counts, means, squares = _spreads(X, y)
    if len(counts) != 2:
        raise ValueError(f"t_test compares two classes; got {len(counts)}. f_classif takes more.")
    if (counts.max() if pooled else counts.min()) < 2:
        raise ValueError("t_test needs two rows of each class to estimate its variance.")
    n = counts[:, None]
    errors = (squares.sum(axis=0) / (n.sum() - 2) if pooled else squares / (n - 1)) / n
    variance = errors.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.abs(means[1] - means[0]) / np.sqrt(variance)
        dof = n.sum() - 2 if pooled else 1 / ((errors / variance) ** 2 / (n - 1)).sum(axis=0)
    return statistic, 2 * special.stdtr(np.where(variance > 0, dof, 1), -statistic)


@naming_columns
def abs_pearson(X: Matrix, y: Any) -> Array:
    """Compute the absolute correlation of each column with the target; 0 if either is constant.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_samples, n_features)
        The samples.
    y : array of shape (n_samples,)
        Numbers, or the names of two classes.

    Returns
    -------
    ndarray of shape (n_features,)
        The score of each column; 0 for a constant one.
    """
    return np.asarray(np.nan_to_num(np.abs(_correlations(X, y, centre=True))))


@naming_columns
def f_regression(
    X: Matrix, y: Any, *, center: bool = True, force_finite: bool = True
) -> tuple[Array, Array]:
    """Compute the F test of a simple linear regression of the target on each column.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_samples, n_features)
        The samples.
    y : array of shape (n_samples,)
        The target.
    center : bool, default=True
        False makes the line pass through the origin.
    force_finite : bool, default=True
        Give a constant column the statistic 0 and the p-value 1 instead of NaN, and a perfect
        one the largest float instead of infinity.

    Returns
    -------
    f_statistic, p_values : ndarray of shape (n_features,)
        The statistic and p-value of each column.

    Notes
    -----
    Sums are float64, as in `f_classif`. Any numeric y is taken, but unlike in scikit-learn, a lack
    of degrees of freedom raises ValueError.
    """
    center = _checks.boolean("center", center)
    finite = _checks.boolean("force_finite", force_finite)
    r, dof = _correlations(X, y, centre=center), len(y) - 1 - center
    if dof < 1:
        raise ValueError(f"f_regression needs {2 + center} rows; got {len(y)} sample(s).")
    with np.errstate(divide="ignore"):
        statistic = r * r / ((1 - r) * (1 + r)) * dof
    p_values = special.fdtrc(1, dof, statistic)
    if finite:
        return np.nan_to_num(statistic), np.nan_to_num(p_values, nan=1)
    return statistic, p_values


def _spreads(X: Matrix, y: Any) -> WithinClassMoments:
    X = numeric_table(X)
    return within_class_moments(X, encode_classes("y", y, X.shape[0])[1])


def _correlations(X: Matrix, y: Any, *, centre: bool) -> Array:
    X = numeric_table(X)
    values = target("y", column("y", y, X.shape[0]))
    if isinstance(values[0], str):
        classes, values = encode_classes("y", values)
        if len(classes) > 2:
            raise ValueError(f"y must hold numbers, or two classes; it has {len(classes)} classes.")
    return correlations(X, target("y", values, numeric=True), centre=centre)
