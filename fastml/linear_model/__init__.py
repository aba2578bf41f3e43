"""Linear models: least squares, its penalised forms, and logistic and Poisson regression."""

from typing import TYPE_CHECKING

from fastml._runtime.exports import lazy_exports

if TYPE_CHECKING:
    from fastml.linear_model._lasso import ConstrainedLasso, ElasticNet, Lasso
    from fastml.linear_model._lasso_cv import ElasticNetCV, LassoCV
    from fastml.linear_model._least_squares import LinearRegression, Ridge
    from fastml.linear_model._logistic import LogisticRegression
    from fastml.linear_model._logistic_cv import LogisticRegressionCV
    from fastml.linear_model._paths import enet_path, lasso_path
    from fastml.linear_model._poisson import PoissonRegressor
    from fastml.linear_model._ridge_cv import RidgeCV
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        _lasso="ConstrainedLasso ElasticNet Lasso",
        _lasso_cv="ElasticNetCV LassoCV",
        _least_squares="LinearRegression Ridge",
        _logistic="LogisticRegression",
        _logistic_cv="LogisticRegressionCV",
        _paths="enet_path lasso_path",
        _poisson="PoissonRegressor",
        _ridge_cv="RidgeCV",
    )

__all__ = [
    "ConstrainedLasso",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "enet_path",
    "lasso_path",
]
