"""CART decision trees, in which each split is the best of all thresholds.

The source is Breiman, Friedman, Olshen and Stone, "Classification and Regression Trees" (1984). A
node is split where its loss (weight times impurity) falls most. Each column is sorted once, in its
own precision, into *runs* of rows, and every split sends a prefix of a run to one child. A column's
most common value and its missing values need not be scanned. `_layouts/tree.py` defines runs.

Files
-----
- `cart`: the entry point `fit_tree`, the `TreeBuilder` that forests share, and the fitted `Tree`.
- `options`: checks the options and the target, scales them, and picks the scan for the criterion.
- `rank`: sorts the columns into runs.
- `grow`: schedules the splitting of nodes on threads, depth first or best first.
- `grow_wide`: the same for nodes that draw few of many columns, and the choice of route.
- `grow_binned`: the same for the shallow trees of boosting, which grow from histograms.
- `categories`: checks the codes of categorical columns, and records each split's subset.
- `prune`, `predict`: cost-complexity pruning; leaves, decision paths and partial dependence.
- `ensemble`: the leaves of many trees and the sums of their values, for forests and boosting.

The search for a node's best split is in `_kernels/tree/split.py`, and the criteria are in `scan.py`
and `median.py` beside it. `assemble.py` there writes the fitted nodes and places their thresholds.
Gains within 1e-12 of the node's loss tie. The seed then picks the column, and within a column the
lowest threshold wins. If no split gains anything, as is common under the absolute error with tied
targets, the threshold that divides the weight most evenly wins.

Routes
------
`grow_wide.choose_route` decides how a node gets its runs:

- "partition", if `max_features` is more than an eighth of the columns. A split partitions every
  run between the children and keeps its order, so a level of the tree costs one pass over X.
- "index", otherwise. A node fetches only the columns that it draws, from a read-only index. It
  filters its rows out of a run that is up to about 8 times as long as the node. From a longer run
  it looks up its rows' ranks, which are packed by bits or hashed, and radix-sorts them.
- "node_sort", in place of "index" where the trees are too shallow or the columns too many to
  repay sorting all of X. Each node sorts its own rows' values, and finds the same splits.

`grow_binned.histogram_sizes` sends the trees of boosting down the "histogram" route, if their
limits leave them few leaves. Sums over bins of each run bound the gains within the bins, and only
the bins that could hold the best split are read. It finds splits of the same gain as the others,
but draws columns and breaks ties by other random numbers.

`rank.choose_route` takes "skip_common" for a dense X of 4,096 values or more. It leaves a value out
of a column's runs if it fills an eighth of a sample of up to 64 rows. Smaller tables take
"all_values".

Memory
------
Runs take 4 bytes for each value other than its column's common one, and 8 in a column with missing
values. Sorting needs 8 bytes for each value of the columns being sorted, which are at most half of
a large table's. The index adds up to 4 bytes for each dense value, and up to 16 for each stored
value of a sparse column. Contiguous integers and booleans are read in place, but uint32 and uint64
are copied to float64. A fitted node takes 76 bytes, and 8 for each class or real target; each of
several targets takes as much as the one with most classes. Assembling the tree needs about twice
that.
"""

from fastml.solvers.tree.cart import (
    Tree,
    TreeBuilder,
    fit_tree,
    growing_seconds,
    no_progress,
    root_seed,
)
from fastml.solvers.tree.categories import with_missing_category
from fastml.solvers.tree.ensemble import add_leaf_values, all_leaves
from fastml.solvers.tree.grow_wide import fetches
from fastml.solvers.tree.options import (
    CLASS_CRITERIA,
    MAX_CATEGORIES,
    NO_FLOATS,
    REGRESSION_CRITERIA,
    TreeOptions,
    checked_classes,
    checked_options,
    checked_target,
    feature_count,
    one_for_each_row,
    split_limits,
    sums_per_target,
)
from fastml.solvers.tree.predict import (
    apply_tree,
    category_bits,
    decision_paths,
    leaves_of,
    left_codes,
    partial_dependence,
    validated_nodes,
)
from fastml.solvers.tree.prune import (
    PruningPath,
    critical_alphas,
    cut_tree,
    prune_tree,
    pruning_path,
    subtree,
)
from fastml.solvers.tree.rank import (
    INTEGERS,
    FeatureTable,
    checked_table,
    rank_columns,
    uncopied_table,
)

__all__ = [
    "CLASS_CRITERIA",
    "INTEGERS",
    "MAX_CATEGORIES",
    "NO_FLOATS",
    "REGRESSION_CRITERIA",
    "FeatureTable",
    "PruningPath",
    "Tree",
    "TreeBuilder",
    "TreeOptions",
    "add_leaf_values",
    "all_leaves",
    "apply_tree",
    "category_bits",
    "checked_classes",
    "checked_options",
    "checked_table",
    "checked_target",
    "critical_alphas",
    "cut_tree",
    "decision_paths",
    "feature_count",
    "fetches",
    "fit_tree",
    "growing_seconds",
    "leaves_of",
    "left_codes",
    "no_progress",
    "one_for_each_row",
    "partial_dependence",
    "prune_tree",
    "pruning_path",
    "rank_columns",
    "root_seed",
    "split_limits",
    "subtree",
    "sums_per_target",
    "uncopied_table",
    "validated_nodes",
    "with_missing_category",
]
