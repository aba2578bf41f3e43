"""C4.5 (Quinlan, 1993): multiway trees that are grown by gain ratio, and then pruned."""

from fastml.solvers.c45.fit import C45Tree, c45_probabilities, checked_tree, count_cases, fit_c45
from fastml.solvers.c45.prune import children_of

__all__ = ["C45Tree", "c45_probabilities", "checked_tree", "children_of", "count_cases", "fit_c45"]
