"""Random forests (Breiman, 2001): the mean of CART trees on bootstrap samples of the rows.

Routes: a tree takes its sample as weights on the ranked table or, if the sample is small, as a copy
that it ranks by itself (`samples`).
"""

from fastml.solvers.forest.bootstrap import Bagging
from fastml.solvers.forest.fit import SEEDS, Forest, fit_forest
from fastml.solvers.forest.predict import forest_leaves, forest_values, out_of_bag_values

__all__ = [
    "SEEDS",
    "Bagging",
    "Forest",
    "fit_forest",
    "forest_leaves",
    "forest_values",
    "out_of_bag_values",
]
