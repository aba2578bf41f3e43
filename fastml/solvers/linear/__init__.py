"""Linear models, in three packages whose docstrings give their methods and routes.

* `least_squares`: ordinary least squares and ridge regression.
* `lasso`: the lasso and the elastic net, with their paths and cross-validation.
* `logistic`: binary and multinomial logistic regression.

All three read their data as a `Design` (`_linalg/design_matrix.py`). Its first pass finds the
means, the norms and any correlations with y. Kernels then subtract the mean from each value as they
read it, so a large offset costs no precision and no copy. `scores.py` computes the predictions.
"""

from fastml.solvers.linear.lasso.constrained import ConstrainedLassoResult, fit_constrained_lasso
from fastml.solvers.linear.lasso.cv import LassoCVResult, fit_lasso_cv
from fastml.solvers.linear.lasso.fit import LassoPath, LassoResult, fit_lasso, fit_lasso_path
from fastml.solvers.linear.lasso.multitask import fit_multitask_path
from fastml.solvers.linear.least_squares.fit import LeastSquaresResult, fit_least_squares
from fastml.solvers.linear.logistic import separation
from fastml.solvers.linear.logistic.data import classification, float32_redundant_columns
from fastml.solvers.linear.logistic.fit import LogisticResult, fit_logistic
from fastml.solvers.linear.logistic.newton import inverse_hessian
from fastml.solvers.linear.logistic.objective import LogisticObjective, Point
from fastml.solvers.linear.scores import linear_scores

__all__ = [
    "ConstrainedLassoResult",
    "LassoCVResult",
    "LassoPath",
    "LassoResult",
    "LeastSquaresResult",
    "LogisticObjective",
    "LogisticResult",
    "Point",
    "classification",
    "fit_constrained_lasso",
    "fit_lasso",
    "fit_lasso_cv",
    "fit_lasso_path",
    "fit_least_squares",
    "fit_logistic",
    "fit_multitask_path",
    "float32_redundant_columns",
    "inverse_hessian",
    "linear_scores",
    "separation",
]
