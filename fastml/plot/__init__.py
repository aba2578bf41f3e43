"""Plots of models and results. Each function draws on `ax` or a new figure, and returns the axes.

Drawing needs matplotlib, which the extra `plot` installs. Names of columns and classes are drawn as
text, never as formulas.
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
