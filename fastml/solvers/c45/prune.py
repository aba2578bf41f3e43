"""Quinlan's two ways to prune: by a pessimistic estimate of the errors, or by errors on new cases.

Both work from the leaves up, and change the tree that they are given.
"""

from collections.abc import Generator

import numpy as np
from scipy import special

from fastml._backend import kernels
from fastml._layouts.c45 import C45Tree, Cases
from fastml._layouts.tree import TIE
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.c45.grow import CasePartition, branches_of

PRUNING_TOLERANCE = 0.1  # estimated errors that C4.5 gives up for a simpler tree
STEPS_AT_ONCE = 1 << 24  # nodes that one call's cases could visit, were all their values missing


def pessimistic_errors(class_weights: Array, confidence: float) -> Array:
    """Return each node's weight times the upper confidence limit of its binomial error rate."""
    total, correct = class_weights.sum(axis=-1), class_weights.max(axis=-1)
    rate = special.betaincinv(total - correct + 1, correct, 1 - confidence)
    return np.asarray(np.where(correct > 0, total * rate, 0))


def prune_by_estimate(tree: C45Tree, X: Array, cases: Cases, confidence: float) -> C45Tree:
    """Replace each subtree by a leaf or by its heaviest branch, where estimated errors allow.

    This is error-based pruning. The simpler tree wins unless it is expected to make over
    PRUNING_TOLERANCE more errors. Error rates are exact binomial upper limits at `confidence`.
    """
    router = _CaseRouter(tree, X)

    def added_errors(root: int, cases: Cases) -> float:
        """Return what further cases add to a pruned subtree's estimated errors.

        Its leaves hold its own cases already. Sending those down again would take cubic time in a
        deep tree.
        """
        leaves, added = router.route(cases, root)
        own = tree.class_weights[leaves]
        before, after = pessimistic_errors(np.stack([own, own + added]), confidence)
        return float((after - before).sum())

    def prune(node: int, cases: Cases) -> Generator[tuple[int, Cases], float, float]:
        """Prune a subtree and return its errors. It yields each call it would make to itself."""
        while tree.feature[node] >= 0:
            children = children_of(tree, node)
            values, categories = X[cases.rows, tree.feature[node]], tree.category[children]
            branches = branches_of(values, tree.threshold[node], categories)
            partition = CasePartition(cases, branches, len(categories), tree.class_weights.shape[1])
            tree.class_weights[children], tree.share[children] = (
                partition.class_weights,
                partition.shares,
            )
            errors = pessimistic_errors(partition.class_weights, confidence)
            for branch in np.flatnonzero(tree.feature[children] >= 0).tolist():
                errors[branch] = yield children.start + branch, partition.cases_of(branch)
            as_tree = float(errors.sum())
            as_leaf = as_branch = float(pessimistic_errors(tree.class_weights[node], confidence))
            branch = int((partition.shares >= partition.shares.max() - TIE).argmax())
            if tree.feature[heaviest := children.start + branch] >= 0:
                as_branch = errors[branch] + added_errors(heaviest, partition.cases_outside(branch))
            if as_leaf <= min(as_tree, as_branch) + PRUNING_TOLERANCE:
                tree.feature[node] = -1
            # Subtree raising: prune the branch again with all the cases.
            elif as_branch <= as_tree + PRUNING_TOLERANCE:
                for field in tree.feature, tree.threshold, tree.first_child, tree.n_children:
                    field[node] = field[heaviest]
            else:
                return as_tree
        return float(pessimistic_errors(tree.class_weights[node], confidence))

    calls, result = [prune(0, cases)], None
    while calls:  # a stack of our own, since trees may be deeper than Python's
        try:
            calls.append(prune(*(next(calls[-1]) if result is None else calls[-1].send(result))))
            result = None
        except StopIteration as returned:
            calls.pop()
            result = returned.value
    return _compact(tree)


def prune_by_validation(tree: C45Tree, X: Array, cases: Cases) -> C45Tree:
    """Replace each subtree by a leaf, unless that makes more errors on the `cases`."""
    arrived = cases_at_nodes(tree, X, cases)
    predicted = tree.class_weights.argmax(axis=1)
    hits = arrived[np.arange(len(arrived)), predicted]
    for node in np.flatnonzero(tree.feature >= 0)[::-1].tolist():
        children = children_of(tree, node)
        as_leaf, as_tree = arrived[node, predicted[node]], hits[children].sum()
        hits[node] = max(as_leaf, as_tree)
        if as_leaf >= as_tree * (1 - TIE):
            tree.feature[node] = -1
    return _compact(tree)


def cases_at_nodes(tree: C45Tree, X: Array, cases: Cases) -> Array:
    """Return the weight of the `cases` of each class that reaches each node."""
    arrived = np.zeros_like(tree.class_weights)
    leaves, class_weights = _CaseRouter(tree, X).route(cases, 0)
    arrived[leaves] = class_weights
    for node in np.flatnonzero(tree.feature >= 0)[::-1].tolist():
        arrived[node] = arrived[children_of(tree, node)].sum(axis=0)
    return arrived


def children_of(tree: C45Tree, node: int) -> slice:
    first = int(tree.first_child[node])
    return slice(first, first + int(tree.n_children[node]))


def rows_at_once(tree: C45Tree) -> int:
    """Return how many rows one kernel call may send down the tree."""
    return max(STEPS_AT_ONCE // len(tree.feature), 1)


class _CaseRouter:
    """Sends cases down subtrees, at a cost that does not grow with the rest of the tree."""

    def __init__(self, tree: C45Tree, X: Array) -> None:
        self.tree, self.X, self.arrived = tree, X, np.zeros_like(tree.class_weights)
        self.leaves = np.empty(len(tree.feature), np.int64)

    def route(self, cases: Cases, root: int) -> tuple[Array, Array]:
        """Return the leaves that the cases reach from `root`, and their class weights in each."""
        count, send = 0, kernels.c45.split.send_cases
        for span in spans(len(cases.rows), rows_at_once(self.tree)):
            some = Cases(*(field[span] for field in cases))
            count = send(self.tree, self.X, root, some, self.arrived, self.leaves, count)
        leaves = self.leaves[:count]
        class_weights = self.arrived[leaves]
        self.arrived[leaves] = 0
        return leaves, class_weights


def _compact(tree: C45Tree) -> C45Tree:
    """Return the tree without its unreachable nodes, in breadth-first order."""
    kept = [0]
    for node in kept:
        if tree.feature[node] >= 0:
            children = children_of(tree, node)
            kept += range(children.start, children.stop)
    inner = tree.feature[kept] >= 0
    n_children = tree.n_children[kept] * inner
    return tree._replace(
        feature=tree.feature[kept],
        threshold=np.where(inner, tree.threshold[kept], np.nan),
        first_child=(1 + n_children.cumsum() - n_children) * inner,
        n_children=n_children,
        category=tree.category[kept],
        class_weights=tree.class_weights[kept],
        share=tree.share[kept],
    )
