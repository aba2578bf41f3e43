"""Choose columns: by a score of each (filters), by trying subsets (wrappers), or by a sparse model.

`SelectFromModel` is scikit-learn's own, and `SelectKBest` extends scikit-learn's.
"""

from sklearn.feature_selection import SelectFromModel

from fastml.feature_selection._genetic import GeneticSelector
from fastml.feature_selection._information import gain_ratio, information_gain
from fastml.feature_selection._k_best import SelectKBest
from fastml.feature_selection._recursive import RecursiveEliminator
from fastml.feature_selection._sequential import SequentialSelector
from fastml.feature_selection._statistics import abs_pearson, f_classif, f_regression, t_test

__all__ = [
    "GeneticSelector",
    "RecursiveEliminator",
    "SelectFromModel",
    "SelectKBest",
    "SequentialSelector",
    "abs_pearson",
    "f_classif",
    "f_regression",
    "gain_ratio",
    "information_gain",
    "t_test",
]

# SelectKBest stores its score function. Pickles name this module, so private files may move.
for _score in abs_pearson, f_classif, f_regression, gain_ratio, information_gain, t_test:
    _score.__module__ = __name__
