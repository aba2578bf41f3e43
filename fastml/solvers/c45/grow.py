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

from fastml._backend import numba_kernels
from fastml._layouts.c45 import MISSING, PLACE_BITS, TEST, C45Tree, Cases
from fastml._layouts.tree import TIE
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.tree import midway

VALUES_AT_ONCE = 1 << 17  # in one task, at some tens of nanoseconds each
MANY_VALUES = 0.3  # categories for each case; such a column would inflate the average gain
SIDE_SHARE = 0.1  # of the mean class's weight, which each side of a penalised threshold must hold


class Rules(NamedTuple):
    """How a test is chosen, and when growth stops."""

    gain_ratio: bool
    threshold_penalty: bool
    min_weight: float
    max_depth: float


class Fork:
    """A node's cases, divided by a test. `branches` has each one's branch, or -1 for all."""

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
        """Built on demand, since every branch repeats the undecided cases."""
        undecided, start, stop = self.ends[0], self.ends[branch], self.ends[branch + 1]
        places = np.concatenate([self.order[:undecided], self.order[start:stop]])
        cases = Cases(*(field.take(places) for field in self.cases))
        cases.weights[:undecided] *= self.shares[branch]
        return cases

    def cases_beside(self, branch: int) -> Cases:
        """All that `cases_of` leaves out."""
        undecided, start, stop = self.ends[0], self.ends[branch], self.ends[branch + 1]
        places = np.concatenate([self.order[:start], self.order[stop:]])
        cases = Cases(*(field.take(places) for field in self.cases))
        cases.weights[:undecided] *= 1 - self.shares[branch]
        return cases


def branches_of(values: Array, threshold: float, categories: Array) -> Array:
    """The branch of each value at a test; -1 if it is missing or is none of the categories."""
    if not np.isnan(threshold):
        return np.where(np.isnan(values), -1, values > threshold)
    places = categories[:-1].searchsorted(values)
    return np.where(categories[places] == values, places, -1)


class _Leaf(NamedTuple):
    """One that may be split."""

    node: int
    depth: int
    cases: Cases


class Grower:
    """Grows one tree on the `cases`, which are rows of X that have weight."""

    def __init__(
        self, X: Array, categorical: Array, cases: Cases, n_classes: int, rules: Rules
    ) -> None:
        self.X, self.n_classes, self.rules = X, n_classes, rules
        self.kernels, self.root = numba_kernels("c45.split"), _Leaf(0, 0, cases)
        self.columns = np.r_[np.flatnonzero(categorical), np.flatnonzero(~categorical)]
        self.n_categorical = int(categorical.sum())
        self.codes = np.empty(X.T.shape, np.int32)
        self.values = run_tasks(self._encode, range(X.shape[1]))
        sizes = np.array([len(values) for values in self.values])
        self.most_categories = int(sizes[: self.n_categorical].max(initial=0))
        self.many_valued = (sizes >= MANY_VALUES * cases.weights.sum()) & categorical[self.columns]
        self.tests: dict[int, tuple[int, float, int, int]] = {}
        self.n_nodes = 1
        root = np.bincount(cases.labels, cases.weights, n_classes)[None]
        self.families = [(np.full(1, np.nan), root, np.ones(1))]
        self.side_share = rules.threshold_penalty * SIDE_SHARE / int(np.count_nonzero(root))

    def grow(self, max_leaves: int | None, advance: Advance) -> C45Tree:
        """`advance` counts the splits."""
        roots = [self.root] if self._may_split(self.families[0][1], 0)[0] else []
        if max_leaves is None:
            self._grow_depth_first(iter(roots), advance)
        else:
            self._grow_best_first(iter(roots), max_leaves, advance)
        n = self.n_nodes
        fields = np.full(n, -1), np.full(n, np.nan), np.zeros(n, np.int64), np.zeros(n, np.int64)
        for field, values in zip(fields, zip(*self.tests.values(), strict=True), strict=False):
            field[list(self.tests)] = values
        category, class_weights, share = map(np.concatenate, zip(*self.families, strict=True))
        return C45Tree(*fields, category, class_weights, share, self.X.shape[1])

    def _grow_depth_first(self, leaves: Iterator[_Leaf], advance: Advance) -> None:
        waiting = [leaves]
        while waiting:
            if (leaf := next(waiting[-1], None)) is None:
                waiting.pop()
            elif (line := self._choose(tests := self._measure(leaf.cases), np.inf)) is not None:
                waiting.append(self._split(leaf, line, tests[line]))
                advance()

    def _grow_best_first(self, leaves: Iterator[_Leaf], max_leaves: int, advance: Advance) -> None:
        """Take the test that gains most bits in all, among those whose branches still fit."""
        frontier: list[tuple[float, int, int, _Leaf, Array]] = []
        spare = max_leaves - 1

        def offer(leaf: _Leaf, tests: Array) -> None:
            if (line := self._choose(tests, spare + 1)) is not None:
                bits = tests["gain"][line] * leaf.cases.weights.sum()
                heapq.heappush(frontier, (-bits, leaf.node, line, leaf, tests))

        while spare:
            for leaf in leaves:
                offer(leaf, self._measure(leaf.cases))
            if not frontier:
                return
            _, _, line, leaf, tests = heapq.heappop(frontier)
            if tests["branches"][line] > spare + 1:
                offer(leaf, tests)
            else:
                leaves = self._split(leaf, line, tests[line])
                spare -= tests["branches"][line] - 1
                advance()

    def _encode(self, line: int) -> Array:
        """Number a column's distinct values in `codes`, and return them."""
        rows = self.root.cases.rows
        column = self.X[rows, self.columns[line]]
        values, codes = np.unique(column, return_inverse=True)
        self.codes[line, rows] = np.where(np.isnan(column), MISSING, codes)
        return np.asarray(values[~np.isnan(values)])

    def _measure(self, cases: Cases) -> Array:
        tests, first_numeric = np.zeros(len(self.codes), TEST), self.n_categorical
        shared = self.n_classes, self.rules.min_weight

        def measure(lines: slice) -> None:
            middle = min(max(first_numeric, lines.start), lines.stop)
            categorical, numeric = slice(lines.start, middle), slice(middle, lines.stop)
            if lines.start < middle:
                self.kernels.measure_categories(
                    self.codes[categorical],
                    cases,
                    self.most_categories,
                    *shared,
                    tests[categorical],
                )
            if middle < lines.stop:
                keys = self.codes[numeric].take(cases.rows, axis=1).astype(np.int64) << PLACE_BITS
                keys |= np.arange(len(cases.rows))
                keys.sort()
                self.kernels.measure_thresholds(
                    keys, cases, *shared, self.side_share, tests[numeric]
                )

        run_tasks(measure, spans(len(tests), max(VALUES_AT_ONCE // len(cases.rows), 1)))
        return tests

    def _choose(self, tests: Array, most_branches: float) -> int | None:
        """The line of the best test. Of tests that tie, the first wins."""
        branches = tests["branches"]
        lines = np.flatnonzero((branches > 0) & (branches <= most_branches))
        if len(lines) == 0:
            return None
        merits = gains = tests["gain"][lines]
        if self.rules.gain_ratio:
            usual = gains[~self.many_valued[lines]]
            average = usual.mean() if len(usual) else gains.mean()
            merits = np.where(gains >= average - TIE, gains / tests["information"][lines], -1)
        return int(lines[(merits >= merits.max() - TIE).argmax()])

    def _split(self, leaf: _Leaf, line: int, test: Any) -> Iterator[_Leaf]:
        """Give a leaf its children, and return those that may be split in turn."""
        values, codes = self.values[line], self.codes[line].take(leaf.cases.rows)
        if line < self.n_categorical:
            threshold, categories = np.nan, values[np.unique(codes[codes != MISSING])]
        else:  # a value that occurs in the data is easier to read than a midpoint
            middle = midway(values[test["low"]], values[test["high"]])
            threshold = float(values[values.searchsorted(middle, "right") - 1])
            categories = np.full(2, np.nan)
        branches = branches_of(np.where(codes < 0, np.nan, values[codes]), threshold, categories)
        fork, first = Fork(leaf.cases, branches, len(categories), self.n_classes), self.n_nodes
        self.tests[leaf.node] = self.columns[line], threshold, first, len(categories)
        self.families.append((categories, fork.class_weights, fork.shares))
        self.n_nodes += len(categories)
        growing = np.flatnonzero(self._may_split(fork.class_weights, leaf.depth + 1)).tolist()
        return (_Leaf(first + branch, leaf.depth + 1, fork.cases_of(branch)) for branch in growing)

    def _may_split(self, class_weights: Array, depth: int) -> Array:
        heavy = class_weights.sum(axis=1) >= 2 * self.rules.min_weight * (1 - TIE)
        mixed = np.count_nonzero(class_weights, axis=1) > 1
        return np.asarray(heavy & mixed & (depth < self.rules.max_depth))
