"""Linear models, in four packages whose docstrings give their methods and routes.

* `least_squares`: ordinary least squares and ridge regression.
* `lasso`: the lasso and the elastic net, with their paths and cross-validation.
* `glm`: a smooth loss with an elastic-net penalty, as in logistic and Poisson regression.
* `svm`: linear support vector machines.

The first three read their data as a `Design` (`_linalg/design_matrix.py`). Its first pass finds the
means, the norms and any correlations with y. Kernels then subtract the mean from each value as they
read it, so a large offset costs no precision and no copy. `scores.py` computes the predictions,
`validation.py` serves every cross-validation, and `logistic_cv.py` that of logistic regression.
"""

from fastml.solvers.linear.glm import separation
from fastml.solvers.linear.glm.curvature import inverse_hessian
from fastml.solvers.linear.glm.data import (
    checked_counts,
    checked_exposure,
    classification,
    counts,
    float32_redundant_columns,
)
from fastml.solvers.linear.glm.logistic import LogisticResult, fit_logistic
from fastml.solvers.linear.glm.losses import LogisticLoss
from fastml.solvers.linear.glm.objective import GLMObjective, Point
from fastml.solvers.linear.glm.path import GLMPath, fit_glm_path
from fastml.solvers.linear.lasso.constrained import ConstrainedLassoResult, fit_constrained_lasso
from fastml.solvers.linear.lasso.cv import LassoCVResult, fit_lasso_cv
from fastml.solvers.linear.lasso.fit import LassoPath, LassoResult, fit_lasso, fit_lasso_path
from fastml.solvers.linear.lasso.multitask import fit_multitask_path
from fastml.solvers.linear.least_squares.fit import LeastSquaresResult, fit_least_squares
from fastml.solvers.linear.least_squares.path import (
    RidgePath,
    RidgeProblem,
    checked_ridge_alphas,
    fit_ridge_path,
)
from fastml.solvers.linear.logistic_cv import FOLD_SCORES, FoldPaths, LogisticProblem
from fastml.solvers.linear.scores import linear_scores
from fastml.solvers.linear.svm.fit import fit_linear_svm
from fastml.solvers.linear.validation import ValidationCurve

__all__ = [
    "FOLD_SCORES",
    "ConstrainedLassoResult",
    "FoldPaths",
    "GLMObjective",
    "GLMPath",
    "LassoCVResult",
    "LassoPath",
    "LassoResult",
    "LeastSquaresResult",
    "LogisticLoss",
    "LogisticProblem",
    "LogisticResult",
    "Point",
    "RidgePath",
    "RidgeProblem",
    "ValidationCurve",
    "checked_counts",
    "checked_exposure",
    "checked_ridge_alphas",
    "classification",
    "counts",
    "fit_constrained_lasso",
    "fit_glm_path",
    "fit_lasso",
    "fit_lasso_cv",
    "fit_lasso_path",
    "fit_least_squares",
    "fit_linear_svm",
    "fit_logistic",
    "fit_multitask_path",
    "fit_ridge_path",
    "float32_redundant_columns",
    "inverse_hessian",
    "linear_scores",
    "separation",
]
