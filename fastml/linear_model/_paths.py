"""The path functions with scikit-learn's signatures, and the checks of its solver options."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import naming_columns, numeric_table, target
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, warn
from fastml.linear_model._products import check_products
from fastml.solvers.linear import fit_lasso_path, fit_multitask_path

PATH_OPTIONS = "tol", "max_iter", "sample_weight", "penalty_weights"


@naming_columns
def enet_path(
    X: Matrix,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: Any = 100,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    **params: Any,
) -> tuple[Any, ...]:
    """Compute the elastic net's coefficients at falling alphas. No intercept is fitted.

    With a 2-D y this is the multi-task elastic net, as in scikit-learn: the L1 norm is taken of
    the lengths of each column's coefficients, so all targets select the same columns.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_targets)
    l1_ratio : float, default=0.5
        The share of the L1 norm in the penalty.
    eps : float, default=1e-3
        The ratio of the last alpha to the first, if their number is given.
    n_alphas : int, optional
        Deprecated, as in scikit-learn: give the number as `alphas`.
    alphas : int or array, default=100
        The alphas, or their number.
    precompute, Xy, copy_X, check_input
        Without effect on the result. A matrix that is not X'X, or X'y, is refused.
    coef_init : array of shape (n_features,) or (n_targets, n_features), optional
        Where the first fit starts.
    verbose : int, default=False
        If positive, show a progress bar.
    return_n_iter : bool, default=False
    positive : bool, default=False
        Keep the coefficients from being negative. For one target only.
    **params
        `tol`, `max_iter`, `penalty_weights`, `selection` and `random_state` as for `ElasticNet`,
        and `sample_weight`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_features, n_alphas) or (n_targets, n_features, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
    n_iters : list of int
        Only with `return_n_iter`.

    Notes
    -----
    Differences from scikit-learn:

    - `X_offset`, `X_scale`, `do_screening` and `early_stopping`, which serve scikit-learn's
      internals, raise InvalidParameterError. So does a number of `alphas` above a million.
    - The alphas of the grid are all 1e-15 only if no column correlates with y at all. The same
      holds in `LassoCV` and `ElasticNetCV`.
    - Sparse and dense multi-task paths take different working sets, so they agree to `tol`, not to
      rounding. Such a path keeps the Gram matrix of the columns that it selects, and refuses more
      than 4,096.
    """
    options = {name: params.pop(name) for name in PATH_OPTIONS if name in params}
    selection, seed = params.pop("selection", "cyclic"), params.pop("random_state", None)
    if params:
        raise InvalidParameterError(f"Unexpected parameters in params: {', '.join(params)}.")
    _checks.not_lazy(X=X, y=y)
    X = numeric_table(X, accept_sparse=["csc", "csr"])
    y = _checks.dense("y", target("y", y, numeric=True))
    y = numeric_table(y, "y", ensure_2d=False, ensure_all_finite=True)
    check_solver_options(precompute, copy_X, selection, seed)
    check_products(X, y, options.get("sample_weight"), False, precompute, Xy)
    _checks.boolean("check_input", check_input)
    alphas = _wanted_alphas(alphas, n_alphas)
    if y.ndim == 1:
        options["positive"] = positive
    elif _checks.boolean("positive", positive):
        raise InvalidParameterError("positive=True is not allowed for several targets.")
    path = (fit_lasso_path if y.ndim == 1 else fit_multitask_path)(
        X,
        y,
        alphas,
        eps=eps,
        l1_ratio=l1_ratio,
        fit_intercept=False,
        coef_init=coef_init,
        verbose=verbose,
        **options,
    )
    found: tuple[Array, ...] = path.alphas, np.moveaxis(path.coefs, 0, -1), path.dual_gaps
    wants_n_iter = _checks.boolean("return_n_iter", return_n_iter)
    return (*found, path.n_iters.tolist()) if wants_n_iter else found


def lasso_path(X: Matrix, y: Any, **options: Any) -> tuple[Any, ...]:
    """Compute the lasso's coefficients at falling alphas. No intercept is fitted.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_targets)
    **options
        Those of `enet_path`, except `l1_ratio`, which is one.

    Returns
    -------
    tuple
        As from `enet_path`.
    """
    return enet_path(X, y, l1_ratio=1.0, **options)


def _wanted_alphas(alphas: Any, n_alphas: int | None) -> Any:
    """Return the alphas or their number, and warn about scikit-learn's two deprecated forms."""
    if n_alphas is not None:
        warn(
            "'n_alphas' was deprecated in 1.9 and will be removed in 1.11 of scikit-learn.",
            FutureWarning,
        )
        return alphas if np.ndim(alphas) else _checks.integer("n_alphas", n_alphas, 1)
    if alphas is None:
        warn(
            "'alphas=None' is deprecated and will be removed in 1.11 of scikit-learn.",
            FutureWarning,
        )
    return 100 if alphas is None else alphas


def check_solver_options(precompute: Any, copy_X: Any, selection: Any, seed: Any) -> None:
    """Validate the options that choose scikit-learn's algorithm. They do not affect the answer."""
    if isinstance(precompute, str):
        _checks.choice("precompute", precompute, ["auto"])
    elif np.ndim(precompute) == 0:
        _checks.boolean("precompute", precompute)
    _checks.boolean("copy_X", copy_X)
    _checks.choice("selection", selection, ["cyclic", "random"])
    _checks.random_state(seed)
