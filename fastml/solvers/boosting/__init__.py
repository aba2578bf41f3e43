"""Gradient boosting with regression trees, in which each split is the best of all thresholds.

The sources are Friedman, "Greedy Function Approximation: A Gradient Boosting Machine", Annals of
Statistics 29 (2001), and "Stochastic Gradient Boosting" (2002). Each round fits a tree to the
loss's negative gradient by least squares, replaces each leaf's value by the step that lowers the
loss there, and adds a share of that to the rows' scores. More than two classes take a tree each.

Files
-----
- `fit`: the entry point `fit_boosting`, and the loop over the rounds.
- `losses`: each loss's gradient, its steps in the leaves, and its best constant.
- `predict`: the scores of new rows.

X is sorted once for all rounds. The trees are those of `solvers.tree`, whose "histogram" route
grows the shallow ones. A leaf's rows come from the tree's own partition, so only the rows that a
tree leaves out are sent down it. Round i follows from seed i and the scores alone, so the first
rounds of a long fit are a short fit.

Memory
------
The sorted columns and their bins take 6 bytes for each value other than its column's common one,
and 12 in a column with missing values. The histograms take up to 1 more, and each row about 40.
"""

from fastml.solvers.boosting.fit import Boosting, fit_boosting
from fastml.solvers.boosting.losses import CLASS_LOSSES, REGRESSION_LOSSES, BoostingLoss, make_loss
from fastml.solvers.boosting.predict import add_rounds, boosted_scores

__all__ = [
    "CLASS_LOSSES",
    "REGRESSION_LOSSES",
    "Boosting",
    "BoostingLoss",
    "add_rounds",
    "boosted_scores",
    "fit_boosting",
    "make_loss",
]
