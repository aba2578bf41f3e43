"""Plots of models and results. Each function draws on `ax` or a new figure, and returns the axes.

Drawing needs matplotlib, which the extra `plot` installs. Names of columns and classes are drawn as
text, never as formulas.
"""

from fastml.plot._clusters import k_distance, mixture_ellipses
from fastml.plot._evaluation import confusion_matrix, selection_history
from fastml.plot._forest_plot import forest_plot
from fastml.plot._paths import coefficient_path, lasso_path, validation_curve
from fastml.plot._regression import fitted_curve
from fastml.plot._risk import calibration_curve, decision_curve, precision_recall_curve, roc_curve
from fastml.plot._silhouettes import silhouette_curve, silhouettes
from fastml.plot._tree import c45_tree, cart_tree

__all__ = [
    "c45_tree",
    "calibration_curve",
    "cart_tree",
    "coefficient_path",
    "confusion_matrix",
    "decision_curve",
    "fitted_curve",
    "forest_plot",
    "k_distance",
    "lasso_path",
    "mixture_ellipses",
    "precision_recall_curve",
    "roc_curve",
    "selection_history",
    "silhouette_curve",
    "silhouettes",
    "validation_curve",
]
