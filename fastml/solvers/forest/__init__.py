"""Random forests: the mean of CART trees that are grown on bootstrap samples of the rows.

The source is Breiman, "Random Forests", Machine Learning 45 (2001). Each tree samples rows with
replacement, and each of its nodes draws `max_features` columns. A thread grows one whole tree at a
time, by `solvers.tree`, and a tree follows from its seed alone.

Files
-----
- `fit`: the entry point `fit_forest`, which grows the trees on threads or on Dask.
- `bootstrap`: draws how often each tree takes each row.
- `samples`: gives a tree its sample, by one of the two routes.
- `predict`: the mean over the trees, their leaves, and out-of-bag estimates.

Routes
------
`samples.choose_route` decides how a tree gets its sample. Both routes give the same splits.

- "weights": X is sorted once for all trees, and a tree takes its counts as row weights. Unless
  its nodes fetch their columns, each growing tree copies the sorted rows, at 4 bytes a value.
- "copy": a tree that draws up to an eighth of the rows copies and sorts only those, unless
  fetching from a shared index is estimated to be faster. For a sparse X, the trees share one more
  copy of it, in CSR format.

A growing tree needs about 500 bytes a row, and fewer trees grow at once if they would take more
than a quarter of the memory. On a table of under 4,096 values they grow one at a time. On Dask,
each of a worker's threads sorts X for itself.
"""

from fastml.solvers.forest.bootstrap import DRAWS_PER_ROW, Bagging
from fastml.solvers.forest.fit import SEED_LIMIT, Forest, fit_forest
from fastml.solvers.forest.predict import forest_leaves, forest_values, out_of_bag_values

__all__ = [
    "DRAWS_PER_ROW",
    "SEED_LIMIT",
    "Bagging",
    "Forest",
    "fit_forest",
    "forest_leaves",
    "forest_values",
    "out_of_bag_values",
]
