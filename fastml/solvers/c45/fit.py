"""C4.5: grow a multiway tree by gain ratio, prune it, and predict with it."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.hold_out import held_out, held_out_subjects
from fastml._layouts.c45 import C45Tree, Cases
from fastml._layouts.tree import MAX_ROWS
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn
from fastml.solvers.c45.grow import C45Builder, C45Options
from fastml.solvers.c45.prune import (
    cases_at_nodes,
    prune_by_estimate,
    prune_by_validation,
    rows_at_once,
)
from fastml.solvers.tree import checked_classes, checked_table

__all__ = ["C45Tree", "c45_probabilities", "fit_c45"]

MAX_WEIGHT = 1e150  # the limit on the total weight, which the search squares


def fit_c45(
    X: Matrix,
    y: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    categorical: Any = None,
    criterion: str = "gain_ratio",
    threshold_penalty: bool = True,
    min_branch_weight: float = 2.0,
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    pruning: str | None = "error_based",
    confidence: float = 0.25,
    validation: tuple[Matrix, Any, Any] | None = None,
    validation_fraction: float = 0.25,
    random_state: Seed = None,
    verbose: int = 0,
) -> C45Tree:
    """Grow and prune a C4.5 tree.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        NaN is a missing value.
    y : array of shape (n_samples,)
        Class numbers from zero up.
    sample_weight : array of shape (n_samples,), optional
        How many cases each row stands for.
    groups : array of shape (n_samples,), optional
        Each row's subject, as a number. Reduced-error pruning then holds out whole subjects.
    categorical : boolean array of shape (n_features,), optional
        The columns whose numbers only name categories.
    validation : (X, y, sample_weight or None), optional
        The cases for reduced-error pruning, in place of a held-out share.
    criterion, threshold_penalty, min_branch_weight, max_depth, max_leaf_nodes, pruning, \
confidence, validation_fraction, random_state, verbose
        As in `fastml.tree.C45Classifier`.

    Returns
    -------
    C45Tree
        The fitted tree, for `c45_probabilities`.
    """
    options = C45Options(
        _checks.choice("criterion", criterion, ("gain_ratio", "information_gain")) == "gain_ratio",
        _checks.boolean("threshold_penalty", threshold_penalty),
        _checks.real("min_branch_weight", min_branch_weight, 0, ends="()"),
        np.inf if max_depth is None else _checks.integer("max_depth", max_depth, 1),
    )
    if max_leaf_nodes is not None:
        max_leaf_nodes = _checks.integer("max_leaf_nodes", max_leaf_nodes, 2)
        if max_leaf_nodes > MAX_ROWS:  # no tree is so large
            max_leaf_nodes = None
    pruning = _checks.choice("pruning", pruning, ("error_based", "reduced_error", None))
    confidence = _checks.real("confidence", confidence, 0, 0.5, ends="(]")
    fraction = _checks.real("validation_fraction", validation_fraction, 0, 1, ends="()")
    generator = _checks.random_state(0 if random_state is None else random_state)
    X = _table(X)
    cases, n_classes = _cases(y, sample_weight, len(X)), int(np.max(y)) + 1
    subjects = None if groups is None else _checks.array("groups", groups, (len(X),))
    mask = np.zeros(X.shape[1], bool) if categorical is None else np.asarray(categorical)
    if mask.dtype != bool or mask.shape != X.shape[1:]:
        raise ValueError(f"categorical must hold one boolean for each of {X.shape[1]} columns.")
    if cases.weights.sum() < 2 * options.min_weight <= len(cases.rows):
        warn(
            "C4.5 counts weights as cases, and these add up to less than twice min_branch_weight, "
            "so the tree is one leaf. Scale them up."
        )

    if validation is not None:
        if pruning != "reduced_error":
            raise ValueError("A validation set is of use only with pruning='reduced_error'.")
        held_X = _table(validation[0], X.shape[1])
        held = _cases(*validation[1:], len(held_X))
        held = _subset(held, held.labels < n_classes)  # every tree is wrong about the others
    elif pruning == "reduced_error":
        held_X, (cases, held) = X, _hold_out(cases, subjects, fraction, generator)

    with progress("C4.5 splits", None, _checks.verbosity(verbose)) as advance:
        tree = C45Builder(X, mask, cases, n_classes, options).grow(max_leaf_nodes, advance)
    if pruning == "error_based":
        return prune_by_estimate(tree, X, cases, confidence)
    return prune_by_validation(tree, held_X, held) if pruning else tree


def c45_probabilities(tree: C45Tree, X: Matrix) -> Array:
    """Predict the probability of each class with a C4.5 tree.

    Where a row's value is NaN, or is a category that the node never met, the row follows all
    branches in the proportions of the training cases.

    Parameters
    ----------
    tree : C45Tree
        A fitted tree.
    X : array of shape (n_samples, n_features)
        Categories are numbered as they were in `fit_c45`.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        The probabilities, which sum to one in each row.
    """
    tree = checked_tree(tree)
    X = _table(X, tree.n_features)
    probabilities = np.zeros((len(X), tree.class_weights.shape[1]))
    add = kernels.c45.split.add_probabilities
    run_tasks(
        lambda rows: add(tree, X[rows], probabilities[rows]), spans(len(X), rows_at_once(tree))
    )
    return probabilities


def count_cases(tree: C45Tree, X: Matrix, y: Any, counts: Any = None) -> Array:
    """Count the cases of each class at each node. A row is one case, or `counts` of them."""
    X = _table(X, tree.n_features)
    cases = _cases(y, counts, len(X))
    if cases.labels.max() >= tree.class_weights.shape[1]:
        raise ValueError("y holds a class that the tree does not have.")
    return cases_at_nodes(checked_tree(tree), X, cases)


def checked_tree(tree: C45Tree) -> C45Tree:
    """Return the tree as kernels take it, or raise if it is damaged.

    Each node but the root must have one parent, which comes before it.
    """
    kinds = np.int64, np.float64, np.int64, np.int64, np.float64, np.float64, np.float64
    arrays = [np.require(a, kind, ["C", "W"]) for a, kind in zip(tree, kinds, strict=False)]
    feature, threshold, first, count, category, class_weights, share = arrays
    n = len(feature)
    shapes = {a.shape for a in (feature, threshold, first, count, category, share)}
    valid = n > 0 and shapes == {(n,)} and class_weights.ndim == 2 and len(class_weights) == n
    if valid:
        inner = np.flatnonzero(feature >= 0)
        inner = inner[first[inner].argsort()]
        bounds = np.r_[first[inner], n]
        valid = bounds[0] == 1 and (np.diff(bounds) == count[inner]).all()
        valid &= (count[inner] >= 2).all() and (first[inner] > inner).all()
    if not valid or feature.max() >= tree.n_features:
        raise ValueError("The tree is damaged: its arrays do not describe a tree on its columns.")
    return C45Tree(
        feature, threshold, first, count, category, class_weights, share, int(tree.n_features)
    )


def _table(X: Matrix, n_features: int | None = None) -> Array:
    X = np.asarray(_checks.matrix("X", X, scan=False), np.float64)
    n, d = checked_table(X, "row").shape
    if n_features not in (None, d):
        raise ValueError(f"X has {d} features, but the tree is fitted on {n_features}.")
    if n > MAX_ROWS:
        raise ValueError(f"A tree takes at most {MAX_ROWS} rows; got {n}.")
    return np.asarray(X)


def _cases(y: Any, sample_weight: Any, n: int) -> Cases:
    weights = _checks.sample_weight(1.0 if sample_weight is None else sample_weight, n)
    assert weights is not None
    if weights.max() > MAX_WEIGHT / n:
        raise ValueError("sample_weight is too large: C4.5 counts weights as cases.")
    return _subset(Cases(np.arange(n), checked_classes(y, n), weights), weights > 0)


def _subset(cases: Cases, chosen: Array) -> Cases:
    return Cases(*(field[chosen] for field in cases))


def _hold_out(
    cases: Cases, subjects: Array | None, fraction: float, generator: np.random.RandomState
) -> tuple[Cases, Cases]:
    """Split the cases into a set to grow on and a set to prune with, stratified by class."""
    if subjects is None:
        held = held_out(cases.labels, fraction, generator)
    else:
        held = held_out_subjects(cases.labels, subjects[cases.rows], fraction, generator)
    if not held.any():
        raise ValueError(
            f"validation_fraction={fraction} holds out none of the {len(held)} sample(s)."
        )
    return _subset(cases, ~held), _subset(cases, held)
