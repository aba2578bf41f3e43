"""Linear models: least squares, its penalised forms, and logistic and Poisson regression."""

from fastml.linear_model._lasso import ConstrainedLasso, ElasticNet, Lasso
from fastml.linear_model._lasso_cv import ElasticNetCV, LassoCV
from fastml.linear_model._least_squares import LinearRegression, Ridge
from fastml.linear_model._logistic import LogisticRegression
from fastml.linear_model._logistic_cv import LogisticRegressionCV
from fastml.linear_model._paths import enet_path, lasso_path
from fastml.linear_model._poisson import PoissonRegressor
from fastml.linear_model._ridge_cv import RidgeCV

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
