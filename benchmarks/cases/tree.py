"""CART on continuous and on few-valued columns, its prediction, and C4.5 on mixed columns."""

import numpy as np
from sklearn import tree

from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml.reference.tree import prefix_losses, tree_leaves
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor

DEPTH = 12


def classes(n, k):
    X, y = curved_response(n, 20, np.float32)
    return X, np.quantile(y, np.arange(1, k) / k).searchsorted(y)


def pixels(n):
    """Many columns of few values, half of them zero."""
    X, y = curved_response(n, 100, np.float32)
    return (8 * X).round().clip(0), np.digitize(y, [-1, 0, 1])


def ways(ours, theirs, criterion):
    """Each way fits, and answers with the leaf of every training row."""

    def run(estimator):
        return lambda p: estimator(criterion=criterion, max_depth=DEPTH).fit(*p).apply(p[0])

    def loss(y, leaves):
        order = leaves.argsort()
        groups = np.split(y[order], np.flatnonzero(np.diff(leaves[order])) + 1)
        return sum(prefix_losses(group, np.ones(len(group)), criterion)[-1] for group in groups)

    def check(problem, answer, expected):
        """Ties may fall either way, so the trees agree in their loss and not in their nodes."""
        y = problem[1]
        assert abs(loss(y, answer) - loss(y, expected)) <= 0.02 * loss(y, np.zeros(len(y)))

    return run(ours), lambda p: tree_leaves(*p, criterion, DEPTH), run(theirs), check


def mixed(n):
    """Five columns of six categories, and five of numbers."""
    X, _ = curved_response(n, 10)
    X[:, :5] = np.digitize(X[:, :5], [-1, -0.5, 0, 0.5, 1])
    flipped = np.random.default_rng(1).random(n) < 0.05
    return X, (np.isin(X[:, 0], [1, 4]) | ((X[:, 1] == 2) & (X[:, 5] > 0))) ^ flipped


def c45(problem):
    return C45Classifier(categorical_features=range(5)).fit(*problem).predict(problem[0])


def one_hot(problem):
    X = problem[0]
    return np.c_[(X[:, :5, None] == np.arange(6)).reshape(len(X), -1), X[:, 5:]]


def c45_reference(problem):
    """The majority in each leaf of a CART tree that is just deep enough for the rule."""
    leaves = tree_leaves(one_hot(problem), problem[1].astype(int), "entropy", 5)
    return (2 * np.bincount(leaves, problem[1]) > np.bincount(leaves))[leaves]


def c45_sklearn(problem):
    X = one_hot(problem)
    return tree.DecisionTreeClassifier(min_samples_leaf=20).fit(X, problem[1]).predict(X)


def agree(problem, answer, expected):
    assert np.mean(answer == expected) > 0.98


CLASSIFIERS = DecisionTreeClassifier, tree.DecisionTreeClassifier
REGRESSORS = DecisionTreeRegressor, tree.DecisionTreeRegressor
CASES = [
    Case("tree-entropy", lambda n: classes(n, 2), 2_000, 100_000, *ways(*CLASSIFIERS, "entropy")),
    Case("tree-26-classes", lambda n: classes(n, 26), 1_000, 100_000, *ways(*CLASSIFIERS, "gini")),
    Case("tree-pixels", pixels, 400, 50_000, *ways(*CLASSIFIERS, "entropy")),
    Case(
        "tree-regression",
        lambda n: curved_response(n, 20, np.float32),
        2_000,
        100_000,
        *ways(*REGRESSORS, "squared_error"),
    ),
    Case("c45-mixed", mixed, 5_000, 100_000, c45, c45_reference, c45_sklearn, agree, ("numba",)),
]
