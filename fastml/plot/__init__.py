"""Pictures of models and results. Each is drawn on `ax` or a new figure, whose axes are returned.

Drawing needs matplotlib, which the extra `plot` installs.
"""

from fastml.plot._clusters import k_distance, mixture_ellipses
from fastml.plot._evaluation import confusion_matrix, selection_history
from fastml.plot._regression import fitted_curve, lasso_path
from fastml.plot._tree import c45_tree

__all__ = [
    "c45_tree",
    "confusion_matrix",
    "fitted_curve",
    "k_distance",
    "lasso_path",
    "mixture_ellipses",
    "selection_history",
]
