"""What SVC and SVR share: their input, callable kernels, and the attributes of a fitted model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import Estimator, as_configured
from fastml._base.inputs import target
from fastml._base.inputs.tables import indexable, take_rows
from fastml._base.shared_work import ASCENDING, shared_work
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.solvers.svm import (
    CALLABLE_BLOCK_DIVISOR,
    Kernel,
    SupportVectorMachine,
    checked_model,
    checked_rows,
)

KernelOption = str | Callable[[Any, Any], Any]

FORMATS = ["csr", "csc"]  # solvers check their indices before SciPy converts them


class _SupportVectorEstimator(Estimator):
    kernel: KernelOption
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    C: float
    shrinking: bool
    cache_size: float
    verbose: int
    max_iter: int

    @property
    def n_support_(self) -> Array:
        """The number of support vectors in each class; for a regression, their total."""
        self._require_fit()
        return self._n_support

    @property
    def coef_(self) -> Matrix:
        """The weight vectors of a linear kernel, read-only."""
        if self.kernel != "linear" or getattr(self, "_coef", None) is None:
            raise AttributeError("coef_ is only available when fitted with a linear kernel")
        coef: Matrix = self._coef
        coef = coef.copy() if sparse.issparse(coef) else coef.view()
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _shared_parameters(self) -> dict[str, int]:
        # Where `max_iter` stops a fit, the result depends on the route.
        return {"C": ASCENDING, "epsilon": ASCENDING} if np.array_equal(self.max_iter, -1) else {}

    def _training_set(self, X: Matrix, y: Any) -> tuple[Matrix, Array]:
        """Return the checked X and y. For a callable kernel X is unchanged, and may be anything."""
        if callable(self.kernel):
            X, y = self._training_data(X, y, skip_check_array=True)
            y = target("y", y, numeric=isinstance(self, RegressorMixin))
            check_consistent_length(X, y)
            return X, column_or_1d(y, warn=True)
        checked: tuple[Matrix, Array] = self._training_data(X, y, accept_sparse=FORMATS)
        return checked

    def _solve(self, fit: Callable[..., Any], X: Matrix, y: Array, **options: Any) -> Any:
        """Run a solver with the shared parameters, and keep its model."""
        _checks.boolean("shrinking", self.shrinking)
        name = "precomputed" if callable(self.kernel) else self.kernel
        model: SupportVectorMachine = fit(
            self._training_kernel(X, len(y)) if callable(self.kernel) else X,
            y,
            C=self.C,
            kernel=Kernel(name, self.gamma, self.degree, self.coef0),
            tol=self.tol,
            max_iter=self.max_iter,
            cache_size=self.cache_size,
            verbose=self.verbose,
            memo=shared_work(self),
            **options,
        )
        self._fitted_X = X if callable(self.kernel) else None
        self._kernel, self._gamma, self._degree, self._coef0 = model.kernel
        self._n_support = model.n_support
        self._coef = _as_configured_if_sparse(model.coef)
        self.support_, self.intercept_ = model.support, model.intercept
        self.support_vectors_ = _as_configured_if_sparse(model.vectors)
        self.dual_coef_ = model.dual_coef
        if sparse.issparse(model.vectors):
            self.dual_coef_ = as_configured(model.dual_coef)
        self.fit_status_ = int(not model.converged)
        self.shape_fit_: tuple[int, ...] = getattr(X, "shape", (len(y),))
        return model

    def _require_fit(self) -> None:
        if "support_" not in vars(self):  # scikit-learn's test would outlast a short prediction
            check_is_fitted(self, "support_")

    def _check_state(self) -> None:
        model, n_rows = checked_model(self._model()), _checks.integer("rows", self.shape_fit_[0], 1)
        if not ((model.support >= 0) & (model.support < n_rows)).all():
            raise ValueError("support_ names rows that the fit did not have.")
        _checks.integer("fit_status_", self.fit_status_, 0, 1)
        _checks.array("n_iter_", model.n_iter, model.intercept.shape)
        n_columns = self._stored_columns()
        if self._fitted_X is not None:  # a callable's rows can be anything
            check_consistent_length(self._fitted_X, range(n_rows))
        elif model.kernel.name != "precomputed":
            self._check_vectors(model, n_columns)
        elif n_columns != n_rows:
            raise ValueError("it needs a column for each training row.")

    def _check_vectors(self, model: SupportVectorMachine, n_columns: int | None) -> None:
        tables = {"support_vectors_": (model.vectors, len(model.support))}
        if model.kernel.name == "linear":
            tables["coef_"] = model.coef, len(model.intercept)
        for name, (table, count) in tables.items():
            if table.shape != (count, n_columns):
                raise ValueError(f"{name} has the wrong shape, {table.shape}.")
            if count:
                checked_rows(name, table)

    def _model(self) -> SupportVectorMachine:
        """Return the fitted attributes as the solver's model."""
        self._require_fit()
        if sum(self._n_support.tolist()) != len(self.support_):
            raise ValueError(f"The internal representation of {type(self).__name__} was altered.")
        return SupportVectorMachine(
            Kernel(self._kernel, self._gamma, self._degree, self._coef0),
            getattr(self, "classes_", None),
            self.support_,
            self._n_support,
            self.support_vectors_,
            _checks.dense("dual_coef_", self.dual_coef_),
            self.intercept_,
            self._coef,
            np.atleast_1d(self.n_iter_),
            not self.fit_status_,
        )

    def _apply(self, method: Callable[[SupportVectorMachine, Matrix], Array], X: Matrix) -> Array:
        """Return the result of a solver's `method` for the rows of X."""
        model = self._model()
        if self._fitted_X is not None:
            return np.concatenate([method(model, K) for K in self._kernel_blocks(X)])
        # The solver checks the values. scikit-learn's checks expect a NaN named before a width.
        if getattr(X, "shape", ())[1:] != (self.n_features_in_,):
            X = self._new_data(X, accept_sparse=FORMATS, ensure_all_finite=True)
        else:
            X = self._new_data(X, accept_sparse=FORMATS)
        if sparse.issparse(X) and not sparse.issparse(model.vectors):
            name = type(self).__name__
            raise ValueError(f"cannot use sparse input in {name!r} trained on dense data")
        return method(model, X)

    def _training_kernel(self, X: Matrix, n: int) -> Any:
        """Return the callable's whole matrix if it fits half the cache, else a block function."""
        if 2 * n * n <= self._cached_values():
            return self._call_kernel(X, X, (n, n))
        (X,) = indexable(X)
        return lambda a, b: self._call_kernel(take_rows(X, a), take_rows(X, b), (len(a), len(b)))

    def _kernel_blocks(self, X: Matrix) -> Iterator[Array]:
        """Yield the callable's values between blocks of X and the training rows."""
        n_train, n = self.shape_fit_[0], X.shape[0] if hasattr(X, "shape") else len(X)
        if 2 * n * n_train <= self._cached_values():
            yield self._call_kernel(X, self._fitted_X, (n, n_train))
            return
        (X,) = indexable(X)
        for block in spans(n, 1 + self._cached_values() * 8 // CALLABLE_BLOCK_DIVISOR // n_train):
            rows = np.arange(block.start, block.stop)
            yield self._call_kernel(take_rows(X, rows), self._fitted_X, (len(rows), n_train))

    def _cached_values(self) -> int:
        return int(_checks.real("cache_size", self.cache_size, 0, ends="()") * 2**20 / 8)

    def _call_kernel(self, A: Matrix, B: Matrix, shape: tuple[int, int]) -> Array:
        if not callable(self.kernel):
            raise ValueError("The kernel has changed since the fit: fit again.")
        K = self.kernel(A, B)
        return _checks.array("kernel matrix", _checks.dense("kernel matrix", K), shape)


def _as_configured_if_sparse(values: Matrix) -> Matrix:
    return as_configured(values) if sparse.issparse(values) else values
