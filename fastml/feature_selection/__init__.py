"""Feature selection by filters, by wrappers, or by a sparse model.

A filter scores each column by itself, and a wrapper cross-validates an estimator on subsets of the
columns (Kohavi and John, "Wrappers for feature subset selection", 1997). `SelectFromModel` is
scikit-learn's own, and `SelectKBest` extends scikit-learn's.

Write a wrapper's estimator for the whole of X. For each subset, these parameters are moved with
their columns:

- Lists of columns: `categorical_features`, `interaction_cst`, a `ColumnTransformer`'s columns, and
  `discrete_features` in a `partial`.
- An entry for each column: `monotonic_cst`, `penalty_weights`, naive Bayes's `alpha`, `w` and `V`
  in `metric_params`, an encoder's `categories` and `drop`, `n_bins`, `min_categories`, and
  `IterativeImputer`'s bounds.
- Points: `init`, `means_init`, `seeds` and `knots`.

They are refused among a search's candidates, and after a pipeline step that changes the columns,
such as PCA. Mahalanobis's `VI` is refused too, as is any other list of indices under a name like
`columns` or `features`. A step that follows the selector in a pipeline gets only the selected
columns, so its own parameters count those.

The filters are in `_statistics` and `_information`. The wrappers' searches are in `_sequential`,
`_recursive` (with `_importance`) and `_genetic`. They share the `fit` of `_wrapper`, which scores
subsets through `_engine` and adapts parameters through `_column_parameters`.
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
