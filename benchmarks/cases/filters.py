"""Score functions for `SelectKBest`, on tall, wide and sparse tables."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn import feature_selection as theirs
from sklearn.tree import DecisionTreeClassifier

from benchmarks.case import Case, Run
from benchmarks.data import curved_response
from fastml import feature_selection as ours

Problem = tuple[Any, np.ndarray]
WORDS, WORDS_PER_DOCUMENT = 5_000, 50


def dense(d: int, order: str = "C") -> Callable[[int], Problem]:
    def make(n: int) -> Problem:
        X, response = curved_response(n, d)
        return np.asarray(X, order=order), (response > 0).astype(int)

    return make


def documents(n: int) -> Problem:
    rng = np.random.default_rng(0)
    counts = sparse.random_array((n, WORDS), density=WORDS_PER_DOCUMENT / WORDS, rng=rng).tocsr()
    counts.data = rng.geometric(0.7, counts.nnz).astype(np.float64)
    return counts, rng.integers(5, size=n)


def anova(problem: Problem) -> np.ndarray:
    X, y = problem
    X = X.toarray() if sparse.issparse(X) else X
    return stats.f_oneway(*(X[y == c] for c in np.unique(y))).statistic


def line_fits(problem: Problem) -> np.ndarray:
    X, y = problem
    return np.array(
        [(fit.slope / fit.stderr) ** 2 for fit in (stats.linregress(x, y) for x in X.T)]
    )


def best_cuts(problem: Problem) -> np.ndarray:
    """The gain at every threshold of every column, whose values are all distinct."""
    X, y = problem
    left = np.eye(y.max() + 1)[y[X.argsort(axis=0)]].cumsum(axis=0)
    sides = left[:-1], left[-1] - left[:-1]
    losses = sum(side.sum(axis=2) * stats.entropy(side, base=2, axis=2) for side in sides)
    return stats.entropy(np.bincount(y), base=2) - losses.min(axis=0) / len(y)


def stumps(problem: Problem) -> np.ndarray:
    """scikit-learn has no such filter, but a tree of one split finds the same gain."""
    X, y = problem
    stump = DecisionTreeClassifier(criterion="entropy", max_depth=1)
    trees = (stump.fit(x[:, None], y).tree_ for x in X.T)
    return np.array([tree.compute_feature_importances(normalize=False)[0] for tree in trees])


def tables(problem: Problem) -> np.ndarray:
    X, y = problem
    gains = np.full(X.shape[1], stats.entropy(np.bincount(y), base=2))
    for j, x in enumerate(X.toarray().astype(int).T):
        cells = stats.contingency.crosstab(x, y).count
        gains[j] -= cells.sum(axis=1) @ stats.entropy(cells, base=2, axis=1) / len(y)
    return gains


def agree(problem: Problem, found: np.ndarray, expected: np.ndarray) -> None:
    # scikit-learn's trees round X to float32, which merges a few thresholds.
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7)


def case(name: str, make: Callable[[int], Problem], rows: int, large: int, *runs: Run) -> Case:
    backends = ("numba", "cython") if name.startswith("f_") else ("numba",)
    return Case(f"filters-{name}", make, rows, large, *runs, agree, backends=backends)


F_CLASSIF = lambda p: ours.f_classif(*p)[0], anova, lambda p: theirs.f_classif(*p)[0]
F_REGRESSION = lambda p: ours.f_regression(*p)[0], line_fits, lambda p: theirs.f_regression(*p)[0]

CASES = [
    case("f_classif-tall", dense(50), 50_000, 1_000_000, *F_CLASSIF),
    case("f_classif-by-columns", dense(50, "F"), 50_000, 1_000_000, *F_CLASSIF),
    case("f_classif-wide", dense(20_000), 100, 1_000, *F_CLASSIF),
    case("f_classif-sparse", documents, 2_000, 200_000, *F_CLASSIF),
    case("f_regression-tall", dense(50), 50_000, 1_000_000, *F_REGRESSION),
    case(
        "information_gain-numeric",
        dense(20),
        20_000,
        200_000,
        lambda p: ours.information_gain(*p),
        best_cuts,
        stumps,
    ),
    case(
        "information_gain-words",
        documents,
        1_000,
        5_000,
        lambda p: ours.information_gain(*p, discrete_features=True),
        tables,
        lambda p: theirs.mutual_info_classif(*p, discrete_features=True) / np.log(2),
    ),
]
