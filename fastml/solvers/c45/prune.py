"""Quinlan's two ways to prune: by a pessimistic estimate of the errors, or by errors on new cases.

Both work from the leaves up, and change the tree that they are given.
"""

from collections.abc import Generator

import numpy as np
from scipy import special

from fastml._backend import numba_kernels
from fastml._layouts.c45 import C45Tree, Cases
from fastml._layouts.tree import TIE
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.c45.grow import Fork, branches_of

SLACK = 0.1  # estimated errors that C4.5 gives up for a simpler tree
STEPS_AT_ONCE = 1 << 24  # nodes that one call's cases could visit, were all their values missing


def pessimistic_errors(class_weights: Array, confidence: float) -> Array:
    """Each line's weight times the upper limit of its binomial error rate at `confidence`."""
    total, right = class_weights.sum(axis=-1), class_weights.max(axis=-1)
    rate = special.betaincinv(total - right + 1, right, 1 - confidence)
    return np.asarray(np.where(right > 0, total * rate, 0))


def prune_by_estimate(tree: C45Tree, X: Array, cases: Cases, confidence: float) -> C45Tree:
    """Replace each subtree by a leaf or by its heaviest branch, if that should err less."""
    arrivals = _Arrivals(tree, X)

    def added_errors(top: int, cases: Cases) -> float:
        """What further cases add to a pruned subtree's errors. Its leaves hold its own already,
        and sending those down again would make a deep tree cubic.
        """
        leaves, added = arrivals.of(cases, top)
        own = tree.class_weights[leaves]
        before, after = pessimistic_errors(np.stack([own, own + added]), confidence)
        return float((after - before).sum())

    def prune(node: int, cases: Cases) -> Generator[tuple[int, Cases], float, float]:
        """Prune a subtree and return its errors. It yields each call it would make to itself."""
        while tree.feature[node] >= 0:
            children = children_of(tree, node)
            values, categories = X[cases.rows, tree.feature[node]], tree.category[children]
            branches = branches_of(values, tree.threshold[node], categories)
            fork = Fork(cases, branches, len(categories), tree.class_weights.shape[1])
            tree.class_weights[children], tree.share[children] = fork.class_weights, fork.shares
            errors = pessimistic_errors(fork.class_weights, confidence)
            for branch in np.flatnonzero(tree.feature[children] >= 0).tolist():
                errors[branch] = yield children.start + branch, fork.cases_of(branch)
            as_tree = float(errors.sum())
            as_leaf = as_branch = float(pessimistic_errors(tree.class_weights[node], confidence))
            branch = int((fork.shares >= fork.shares.max() - TIE).argmax())
            if tree.feature[heaviest := children.start + branch] >= 0:
                as_branch = errors[branch] + added_errors(heaviest, fork.cases_beside(branch))
            if as_leaf <= min(as_tree, as_branch) + SLACK:
                tree.feature[node] = -1
            elif as_branch <= as_tree + SLACK:  # raise it, and prune it anew with all the cases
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
    """The weight of the `cases` of each class that reaches each node."""
    arrived = np.zeros_like(tree.class_weights)
    leaves, class_weights = _Arrivals(tree, X).of(cases, 0)
    arrived[leaves] = class_weights
    for node in np.flatnonzero(tree.feature >= 0)[::-1].tolist():
        arrived[node] = arrived[children_of(tree, node)].sum(axis=0)
    return arrived


def children_of(tree: C45Tree, node: int) -> slice:
    first = int(tree.first_child[node])
    return slice(first, first + int(tree.n_children[node]))


def rows_at_once(tree: C45Tree) -> int:
    return max(STEPS_AT_ONCE // len(tree.feature), 1)


class _Arrivals:
    """Sends cases down subtrees, at a cost that does not grow with the rest of the tree."""

    def __init__(self, tree: C45Tree, X: Array) -> None:
        self.tree, self.X, self.arrived = tree, X, np.zeros_like(tree.class_weights)
        self.leaves = np.empty(len(tree.feature), np.int64)

    def of(self, cases: Cases, top: int) -> tuple[Array, Array]:
        """The leaves that the cases reach from `top`, and their class weights in each."""
        count, send = 0, numba_kernels("c45.split").send_cases
        for span in spans(len(cases.rows), rows_at_once(self.tree)):
            some = Cases(*(field[span] for field in cases))
            count = send(self.tree, self.X, top, some, self.arrived, self.leaves, count)
        leaves = self.leaves[:count]
        class_weights = self.arrived[leaves]
        self.arrived[leaves] = 0
        return leaves, class_weights


def _compact(tree: C45Tree) -> C45Tree:
    """The nodes that can still be reached, in breadth-first order."""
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
