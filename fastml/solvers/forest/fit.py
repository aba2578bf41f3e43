"""Grow the trees of a random forest, on threads or on a Dask cluster.

X is sorted once for all trees, unless they draw so few rows that each is faster sorting its own. A
tree follows from its seed alone, so the forest is the same on any number of threads or machines.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import joblib.parallel
import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.weights import balanced
from fastml._runtime.config import config_context, get_config
from fastml._runtime.memory import spare_memory
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.forest.bootstrap import Bagging, checked_bagging
from fastml.solvers.forest.samples import make_sampler
from fastml.solvers.tree import (
    CLASS_CRITERIA,
    NO_FLOATS,
    FeatureTable,
    Tree,
    TreeOptions,
    checked_options,
    checked_target,
    growing_seconds,
    no_progress,
    prune_tree,
    root_seed,
    sums_per_target,
    uncopied_table,
    with_missing_category,
)

SEED_LIMIT = 2**31 - 1  # as in scikit-learn, whose unweighted trees then get the same rows
MIN_PARALLEL_VALUES = 1 << 12  # trees on fewer values spend their time in Python, under the GIL
MIN_TREE_BYTES = 1000  # the size of a stump's arrays


class Forest(NamedTuple):
    """A fitted forest.

    Attributes
    ----------
    trees : list of Tree
        The fitted trees, for `forest_values` or, one by one, for `apply_tree`.
    seeds : ndarray of shape (n_estimators,)
        The `random_state` of each tree.
    bagging : Bagging
        `bagging.counts(numpy.random.RandomState(seed))` is how often a tree drew each row.
    """

    trees: list[Tree]
    seeds: Array
    bagging: Bagging


class _ForestProblem(NamedTuple):
    """All that a machine needs to grow trees from their seeds."""

    table: FeatureTable
    y: Array
    options: TreeOptions
    bagging: Bagging
    balanced_bags: bool
    ccp_alpha: float
    n_trees: int  # on all machines, so that each takes the same route


def fit_forest(
    X: Matrix,
    y: Any,
    sample_weight: Any = None,
    *,
    n_estimators: int = 100,
    criterion: str = "gini",
    splitter: str = "best",
    max_depth: int | None = None,
    min_samples_split: float = 2,
    min_samples_leaf: float = 1,
    min_weight_fraction_leaf: float = 0.0,
    max_features: float | str | None = "sqrt",
    max_leaf_nodes: int | None = None,
    min_impurity_decrease: float = 0.0,
    monotonic_cst: Any = None,
    n_categories: Any = None,
    ccp_alpha: float = 0.0,
    bootstrap: bool = True,
    max_samples: float | None = None,
    balanced_bags: bool = False,
    random_state: Seed = None,
    verbose: int = 0,
) -> Forest:
    """Grow a classification or regression forest, on Dask if that is joblib's active backend.

    Parameters
    ----------
    X, y, sample_weight, criterion, n_categories
        As in `fit_tree`. With `bootstrap`, rows are drawn in proportion to their weights.
    splitter : {"best", "random"}
        "random" draws each feature's threshold, which gives extremely randomised trees.
    balanced_bags : bool
        Give each class the same total weight within each tree's sample.
    n_estimators, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_features, max_leaf_nodes, min_impurity_decrease, monotonic_cst, ccp_alpha, bootstrap, \
max_samples, random_state, verbose
        As in `fastml.ensemble.RandomForestClassifier`.

    Returns
    -------
    Forest
        The trees, with their seeds and the way that they drew their rows.
    """
    n_trees = _checks.integer("n_estimators", n_estimators, 1)
    _checks.check_memory(f"{n_trees} trees", n_trees * MIN_TREE_BYTES)
    table = uncopied_table(X, "column")
    options = checked_options(
        table.shape,
        criterion,
        splitter,
        max_depth,
        min_samples_split,
        min_samples_leaf,
        min_weight_fraction_leaf,
        max_features,
        max_leaf_nodes,
        min_impurity_decrease,
        monotonic_cst,
        n_categories,
    )
    if _checks.boolean("balanced_bags", balanced_bags) and criterion not in CLASS_CRITERIA:
        raise ValueError(f"balanced_bags needs classes, and criterion={criterion!r} has none.")
    n = table.shape[0]
    weights = _checks.sample_weight(sample_weight, n)
    problem = _ForestProblem(
        with_missing_category(table, options.n_categories),
        checked_target(options, y, weights, n),
        options,
        checked_bagging(n, weights, bootstrap, max_samples),
        balanced_bags,
        _checks.real("ccp_alpha", ccp_alpha, 0),
        n_trees,
    )
    with (
        backend_for(_growing_seconds(problem)),
        progress("trees", n_trees, _checks.verbosity(verbose)) as advance,
    ):
        seeds = _checks.random_state(random_state).randint(SEED_LIMIT, size=n_trees)
        grow = _grow_on_dask if _dask_is_active() else _grow_locally
        return Forest(grow(problem, seeds.tolist(), advance), seeds, problem.bagging)


def _growing_seconds(problem: _ForestProblem) -> float:
    """Return a low estimate of one core's time for all trees."""
    n, _, n_draws = problem.bagging
    return problem.n_trees * growing_seconds(problem.table, problem.options, min(n_draws or n, n))


def _grow_locally(problem: _ForestProblem, seeds: Sequence[int], advance: Advance) -> list[Tree]:
    """Grow and prune a tree for each seed, on this process's threads."""
    bagging, width = problem.bagging, sums_per_target(problem.options.criterion, problem.y)
    sampler = make_sampler(
        problem.table, problem.y, problem.options, bagging.n_draws, problem.n_trees
    )

    # Making a generator holds the GIL far longer than seeding one, so each thread keeps its own.
    generators = defaultdict[int, np.random.RandomState](np.random.RandomState)

    def grow(seed: int) -> Tree:
        generator = generators[threading.get_ident()]
        generator.seed(seed)
        drawn = bagging.weights if bagging.n_draws is None else bagging.counts(generator)
        builder, y, weights = sampler.take(drawn)
        weights = balanced(y, weights) if problem.balanced_bags else weights
        generator.seed(seed)  # so that `fit_tree` with these weights and this seed gives this tree
        tree = builder.grow(y, width, weights, root_seed(generator), no_progress)
        advance()
        return prune_tree(tree, problem.ccp_alpha)

    # A thread takes a whole tree. Where memory holds only one, all threads work within that.
    n_in_memory = min(spare_memory() / sampler.bytes_per_tree, len(seeds))
    at_once = max(int(n_in_memory), 1) if problem.table.size >= MIN_PARALLEL_VALUES else 1
    return run_tasks(grow, seeds, at_once=at_once)


def _dask_is_active() -> bool:
    backend = joblib.parallel.get_active_backend()[0]
    return type(backend) is joblib.parallel.BACKENDS.get("dask")


def _grow_on_dask(problem: _ForestProblem, seeds: Sequence[int], advance: Advance) -> list[Tree]:
    """Give each of the cluster's threads an equal share of the trees. Each sorts X once."""
    shares = spans(len(seeds), -(-len(seeds) // max(joblib.effective_n_jobs(-1), 1)))
    # X travels as arguments of its own, which joblib sends to each worker once.
    X, rest = problem.table.X, problem._replace(table=problem.table._replace(X=NO_FLOATS))
    task, backend = joblib.delayed(_grow_on_worker), get_config()["backend"]
    parallel = joblib.Parallel(n_jobs=-1, batch_size=1, return_as="generator")
    trees: list[Tree] = []
    for grown in parallel(task(X, rest, seeds[share], backend) for share in shares):
        trees += grown
        advance(len(grown))
    return trees


def _grow_on_worker(
    X: Any, problem: _ForestProblem, seeds: Sequence[int], backend: str
) -> list[Tree]:
    with config_context(backend=backend, n_threads=1), backend_for(_growing_seconds(problem)):
        return _grow_locally(
            problem._replace(table=problem.table._replace(X=X)), seeds, no_progress
        )
