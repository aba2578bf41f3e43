"""CART (Breiman, Friedman, Olshen and Stone, 1984), with the best of all thresholds at each split.

`cart` is the entry. `rank` sorts each column once, `grow` splits the nodes, and `prune` cuts the
tree back.

Routes: where a node draws few of many columns, `grow_wide` reads only those.
"""

from fastml.solvers.tree.cart import Nursery, Tree, fit_tree, midway, root_seed
from fastml.solvers.tree.grow_wide import fetches, worth_ranking
from fastml.solvers.tree.options import (
    CLASS_CRITERIA,
    NOTHING,
    REGRESSION_CRITERIA,
    Rules,
    checked_rules,
    checked_target,
    class_numbers,
    feature_count,
    one_for_each_row,
    sums_per_target,
)
from fastml.solvers.tree.predict import (
    apply_tree,
    decision_paths,
    leaves_of,
    partial_dependence,
    sound_nodes,
)
from fastml.solvers.tree.prune import PruningPath, prune_tree, pruning_path
from fastml.solvers.tree.rank import INTEGERS, Table, checked_table, rank_columns, uncopied_table

__all__ = [
    "CLASS_CRITERIA",
    "INTEGERS",
    "NOTHING",
    "REGRESSION_CRITERIA",
    "Nursery",
    "PruningPath",
    "Rules",
    "Table",
    "Tree",
    "apply_tree",
    "checked_rules",
    "checked_table",
    "checked_target",
    "class_numbers",
    "decision_paths",
    "feature_count",
    "fetches",
    "fit_tree",
    "leaves_of",
    "midway",
    "one_for_each_row",
    "partial_dependence",
    "prune_tree",
    "pruning_path",
    "rank_columns",
    "root_seed",
    "sound_nodes",
    "sums_per_target",
    "uncopied_table",
    "worth_ranking",
]
