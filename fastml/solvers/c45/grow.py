"""Grow a C4.5 tree (Quinlan, "C4.5: Programs for Machine Learning", and its eighth release).

A categorical column offers a branch for each of its values, and a numeric one the threshold of
greatest gain. A case whose tested value is missing goes down every branch, with its weight divided
in the proportions of the other cases. Gains are measured on the known cases, and scaled by their
share of the weight.
"""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.c45 import MISSING, PLACE_BITS, TEST, C45Tree, Cases
from fastml._layouts.tree import TIE
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array

VALUES_AT_ONCE = 1 << 17  # in one task, at some tens of nanoseconds each
# A column with so many categories for each case is left out of the average gain, which it would
# inflate.
MANY_VALUES = 0.3
# Each side of a penalised threshold must hold this share of the mean class's weight.
SIDE_SHARE = 0.1


class C45Options(NamedTuple):
    """The checked options that say how a test is chosen, and when growth stops."""

    gain_ratio: bool
    threshold_penalty: bool
    min_weight: float
    max_depth: float


class CasePartition:
    """A node's cases, divided by a test. `branches` has each case's branch, or -1 if unknown."""

    def __init__(self, cases: Cases, branches: Array, n_branches: int, n_classes: int) -> None:
        groups, self.cases = branches + 1, cases
        cells = np.bincount(
            groups * n_classes + cases.labels, cases.weights, (n_branches + 1) * n_classes
        ).reshape(-1, n_classes)
        known = cells[1:].sum(axis=1)
        self.shares: Array = known / known.sum()
        self.class_weights: Array = cells[1:] + self.shares[:, None] * cells[0]
        self.order = groups.astype(np.min_scalar_type(n_branches)).argsort(kind="stable")
        self.ends = np.bincount(groups, minlength=n_branches + 1).cumsum()

    def cases_of(self, branch: int) -> Cases:
        """Build a branch's cases on demand, since every branch repeats the unknown ones."""
        n_unknown, start, stop = self.ends[0], self.ends[branch], self.ends[branch + 1]
        places = np.concatenate([self.order[:n_unknown], self.order[start:stop]])
        cases = Cases(*(field.take(places) for field in self.cases))
        cases.weights[:n_unknown] *= self.shares[branch]
        return cases

    def cases_outside(self, branch: int) -> Cases:
        """Return the cases, and the parts of cases, that do not go down this branch."""
        n_unknown, start, stop = self.ends[0], self.ends[branch], self.ends[branch + 1]
        places = np.concatenate([self.order[:start], self.order[stop:]])
        cases = Cases(*(field.take(places) for field in self.cases))
        cases.weights[:n_unknown] *= 1 - self.shares[branch]
        return cases


def branches_of(values: Array, threshold: float, categories: Array) -> Array:
    """Return each value's branch at a test, or -1 if it is missing or is none of the categories."""
    if not np.isnan(threshold):
        return np.where(np.isnan(values), -1, values > threshold)
    places = categories[:-1].searchsorted(values)
    return np.where(categories[places] == values, places, -1)


class _OpenLeaf(NamedTuple):
    """A leaf that may still be split."""

    node: int
    depth: int
    cases: Cases


class C45Builder:
    """Grows one tree on the `cases`, which are rows of X that have weight."""

    def __init__(
        self, X: Array, categorical: Array, cases: Cases, n_classes: int, options: C45Options
    ) -> None:
        self.X, self.n_classes, self.options = X, n_classes, options
        self.root = _OpenLeaf(0, 0, cases)
        self.columns = np.r_[np.flatnonzero(categorical), np.flatnonzero(~categorical)]
        self.n_categorical = int(categorical.sum())
        self.codes = np.empty(X.T.shape, np.int32)
        self.values = run_tasks(self._encode, range(X.shape[1]))
        sizes = np.array([len(values) for values in self.values])
        self.max_categories = int(sizes[: self.n_categorical].max(initial=0))
        self.many_valued = (sizes >= MANY_VALUES * cases.weights.sum()) & categorical[self.columns]
        self.tests: dict[int, tuple[int, float, int, int]] = {}
        self.n_nodes = 1
        root = np.bincount(cases.labels, cases.weights, n_classes)[None]
        self.sibling_groups = [(np.full(1, np.nan), root, np.ones(1))]
        self.side_share = options.threshold_penalty * SIDE_SHARE / int(np.count_nonzero(root))

    def grow(self, max_leaves: int | None, advance: Advance) -> C45Tree:
        """Grow the tree, best first if `max_leaves` is given. `advance` counts the splits."""
        roots = [self.root] if self._may_split(self.sibling_groups[0][1], 0)[0] else []
        if max_leaves is None:
            self._grow_depth_first(iter(roots), advance)
        else:
            self._grow_best_first(iter(roots), max_leaves, advance)
        n = self.n_nodes
        fields = np.full(n, -1), np.full(n, np.nan), np.zeros(n, np.int64), np.zeros(n, np.int64)
        for field, values in zip(fields, zip(*self.tests.values(), strict=True), strict=False):
            field[list(self.tests)] = values
        category, class_weights, share = map(np.concatenate, zip(*self.sibling_groups, strict=True))
        return C45Tree(*fields, category, class_weights, share, self.X.shape[1])

    def _grow_depth_first(self, leaves: Iterator[_OpenLeaf], advance: Advance) -> None:
        stack = [leaves]
        while stack:
            if (leaf := next(stack[-1], None)) is None:
                stack.pop()
            elif (index := self._choose(tests := self._measure(leaf.cases), np.inf)) is not None:
                stack.append(self._split(leaf, index, tests[index]))
                advance()

    def _grow_best_first(
        self, leaves: Iterator[_OpenLeaf], max_leaves: int, advance: Advance
    ) -> None:
        """Take the test that gains most bits in all, among those whose branches still fit."""
        frontier: list[tuple[float, int, int, _OpenLeaf, Array]] = []
        leaves_left = max_leaves - 1

        def push(leaf: _OpenLeaf, tests: Array) -> None:
            if (index := self._choose(tests, leaves_left + 1)) is not None:
                bits = tests["gain"][index] * leaf.cases.weights.sum()
                heapq.heappush(frontier, (-bits, leaf.node, index, leaf, tests))

        while leaves_left:
            for leaf in leaves:
                push(leaf, self._measure(leaf.cases))
            if not frontier:
                return
            _, _, index, leaf, tests = heapq.heappop(frontier)
            if tests["branches"][index] > leaves_left + 1:
                push(leaf, tests)
            else:
                leaves = self._split(leaf, index, tests[index])
                leaves_left -= tests["branches"][index] - 1
                advance()

    def _encode(self, index: int) -> Array:
        """Number a column's distinct values in `codes`, and return them."""
        rows = self.root.cases.rows
        column = self.X[rows, self.columns[index]]
        values, codes = np.unique(column, return_inverse=True)
        self.codes[index, rows] = np.where(np.isnan(column), MISSING, codes)
        return np.asarray(values[~np.isnan(values)])

    def _measure(self, cases: Cases) -> Array:
        """Return the best test on each column, as TEST records in the order of `self.columns`."""
        tests, first_numeric = np.zeros(len(self.codes), TEST), self.n_categorical
        shared = self.n_classes, self.options.min_weight

        def measure(indices: slice) -> None:
            middle = min(max(first_numeric, indices.start), indices.stop)
            categorical, numeric = slice(indices.start, middle), slice(middle, indices.stop)
            if indices.start < middle:
                kernels.c45.split.measure_categories(
                    self.codes[categorical],
                    cases,
                    self.max_categories,
                    *shared,
                    tests[categorical],
                )
            if middle < indices.stop:
                keys = self.codes[numeric].take(cases.rows, axis=1).astype(np.int64) << PLACE_BITS
                keys |= np.arange(len(cases.rows))
                keys.sort()
                kernels.c45.split.measure_thresholds(
                    keys, cases, *shared, self.side_share, tests[numeric]
                )

        run_tasks(measure, spans(len(tests), max(VALUES_AT_ONCE // len(cases.rows), 1)))
        return tests

    def _choose(self, tests: Array, max_branches: float) -> int | None:
        """Return the index of the best test (the first, if they tie), or None if none fits."""
        branches = tests["branches"]
        indices = np.flatnonzero((branches > 0) & (branches <= max_branches))
        if len(indices) == 0:
            return None
        scores = gains = tests["gain"][indices]
        if self.options.gain_ratio:
            usual = gains[~self.many_valued[indices]]
            average = usual.mean() if len(usual) else gains.mean()
            scores = np.where(gains >= average - TIE, gains / tests["information"][indices], -1)
        return int(indices[(scores >= scores.max() - TIE).argmax()])

    def _split(self, leaf: _OpenLeaf, index: int, test: Any) -> Iterator[_OpenLeaf]:
        """Give a leaf its children, and return those that may be split in turn."""
        values, codes = self.values[index], self.codes[index].take(leaf.cases.rows)
        if index < self.n_categorical:
            threshold, categories = np.nan, values[np.unique(codes[codes != MISSING])]
        else:  # a value that occurs in the data is easier to read than a midpoint
            middle = _midpoint(values[test["low"]], values[test["high"]])
            threshold = float(values[values.searchsorted(middle, "right") - 1])
            categories = np.full(2, np.nan)
        branches = branches_of(np.where(codes < 0, np.nan, values[codes]), threshold, categories)
        partition, first = (
            CasePartition(leaf.cases, branches, len(categories), self.n_classes),
            self.n_nodes,
        )
        self.tests[leaf.node] = self.columns[index], threshold, first, len(categories)
        self.sibling_groups.append((categories, partition.class_weights, partition.shares))
        self.n_nodes += len(categories)
        growing = np.flatnonzero(self._may_split(partition.class_weights, leaf.depth + 1)).tolist()
        return (
            _OpenLeaf(first + branch, leaf.depth + 1, partition.cases_of(branch))
            for branch in growing
        )

    def _may_split(self, class_weights: Array, depth: int) -> Array:
        """Return whether each node is impure, heavy enough and shallow enough to split."""
        heavy = class_weights.sum(axis=1) >= 2 * self.options.min_weight * (1 - TIE)
        mixed = np.count_nonzero(class_weights, axis=1) > 1
        return np.asarray(heavy & mixed & (depth < self.options.max_depth))


def _midpoint(low: float, high: float) -> float:
    """Return the midpoint of two values, or the lower one if rounding would not separate them."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low
