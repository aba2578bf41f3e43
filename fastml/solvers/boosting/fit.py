"""The entry point of gradient boosting, and its loop over the rounds."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import LEAF
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.boosting.losses import CLASS_LOSSES, BoostingLoss, Leaves, make_loss
from fastml.solvers.tree import (
    FeatureTable,
    Tree,
    TreeBuilder,
    checked_classes,
    checked_options,
    growing_seconds,
    leaves_of,
    one_for_each_row,
    prune_tree,
    uncopied_table,
    with_missing_category,
)

SEED_LIMIT = 2**31 - 1
MIN_TREE_BYTES = 1000  # the size of a stump's arrays
TASK_SCORES = 1 << 16  # their gradients stay in the cache
HISTOGRAM_SHARE = 1 / 4  # of the time that a single tree's growth would take


class Boosting(NamedTuple):
    """The rounds of gradient boosting.

    Attributes
    ----------
    trees : list of list of Tree
        For each round, one tree, or one for each of more than two classes. Their leaves hold their
        steps before the learning rate, and their other nodes the mean negative gradient.
    baseline : ndarray of shape (n_scores,)
        The score that every row starts from. Zero if the fit was given `initial_scores`.
    learning_rate : float
    seeds : ndarray of shape (n_rounds,)
    train_loss : list of float
        After each round, the mean loss of the rows that its trees were fitted to.
    oob_loss : list of float
        With `subsample`, that of the other rows. It begins with the loss before the first round.
    validation_loss : list of float
        After each round, the mean loss of the rows that are `held_out`.
    """

    trees: list[list[Tree]]
    baseline: Array
    learning_rate: float
    seeds: Array
    train_loss: list[float]
    oob_loss: list[float]
    validation_loss: list[float]


def fit_boosting(
    X: Matrix,
    y: Any,
    sample_weight: Any = None,
    *,
    loss: str = "squared_error",
    alpha: float = 0.9,
    n_estimators: int = 100,
    learning_rate: float = 0.1,
    subsample: float = 1.0,
    max_depth: int | None = 3,
    min_samples_split: float = 2,
    min_samples_leaf: float = 1,
    min_weight_fraction_leaf: float = 0.0,
    max_features: float | str | None = None,
    max_leaf_nodes: int | None = None,
    min_impurity_decrease: float = 0.0,
    ccp_alpha: float = 0.0,
    n_categories: Any = None,
    initial_scores: Any = None,
    held_out: Any = None,
    n_iter_no_change: int | None = None,
    tol: float = 1e-4,
    monitor: Callable[[Boosting], object] | None = None,
    random_state: Seed = None,
    verbose: int = 0,
) -> Boosting:
    """Fit regression trees to the gradient of a loss, one round after another.

    Parameters
    ----------
    X, sample_weight, n_categories
        As in `fit_tree`.
    y : array of shape (n_samples,)
        Class numbers from zero up, or a real target, as `loss` asks.
    loss : {"squared_error", "absolute_error", "huber", "quantile", "log_loss", "exponential"}
    initial_scores : array of shape (n_samples, n_scores), optional
        The scores to start from, in place of the best constant.
    held_out : bool array of shape (n_samples,), optional
        The rows that serve only to measure the validation loss, which `n_iter_no_change` watches.
    monitor : callable, optional
        It gets the rounds so far after each, and ends the fit by returning True.
    alpha, n_estimators, learning_rate, subsample, max_depth, min_samples_split, min_samples_leaf, \
min_weight_fraction_leaf, max_features, max_leaf_nodes, min_impurity_decrease, ccp_alpha, \
n_iter_no_change, tol, random_state, verbose
        As in `fastml.ensemble.GradientBoostingRegressor`.

    Returns
    -------
    Boosting
        The trees and their losses, for `boosted_scores`.
    """
    n_rounds = _checks.integer("n_estimators", n_estimators, 1)
    rate, tol = _checks.real("learning_rate", learning_rate, 0), _checks.real("tol", tol, 0)
    table = uncopied_table(X, "column")
    n, d = table.shape
    rows = _RowWeights(n, sample_weight, held_out, subsample)
    options = checked_options(
        (len(rows.training), d),
        "squared_error",
        "best",
        max_depth,
        min_samples_split,
        min_samples_leaf,
        min_weight_fraction_leaf,
        max_features,
        max_leaf_nodes,
        min_impurity_decrease,
        None,
        n_categories,
    )
    y, criterion = _checked_target(y, n, loss, alpha)
    _checks.check_memory(f"{n_rounds} rounds", n_rounds * criterion.n_scores * MIN_TREE_BYTES)
    baseline, scores = _start(criterion, y, rows.weights, initial_scores)
    y, stalled = criterion.encoded(y), _stopping_rule(n_iter_no_change, tol, rows.validation)
    ccp_alpha, table = (
        _checks.real("ccp_alpha", ccp_alpha, 0),
        with_missing_category(table, options.n_categories),
    )
    n_trees = n_rounds * criterion.n_scores
    with (
        backend_for(HISTOGRAM_SHARE * n_trees * growing_seconds(table, options, n)),
        progress("rounds", n_rounds, _checks.verbosity(verbose)) as advance,
    ):
        seeds = _checks.random_state(random_state).randint(SEED_LIMIT, size=n_rounds)
        builder = TreeBuilder(table, options, n, n_trees, shared=True, boosted=True)
        state = _Booster(builder, criterion, y, scores, rate, ccp_alpha)
        model = Boosting([], baseline, rate, seeds, [], [], [])
        for seed in seeds.tolist():
            in_bag, out_of_bag = rows.draw(seed)
            if criterion.adapt(y, scores, rows.weights) or not model.trees:
                before = state.evaluate(out_of_bag)[1:]
                model.oob_loss.extend([] if model.trees else before)
            model.trees.append(state.add_round(in_bag, seed))
            trained, *others = state.evaluate(out_of_bag + rows.validation, in_bag)
            model.train_loss.append(trained)
            model.oob_loss.extend(others[: len(out_of_bag)])
            model.validation_loss.extend(held := others[len(out_of_bag) :])
            advance(1, loss=trained, **dict(zip(["validation"], held, strict=False)))
            if (monitor and monitor(model)) or stalled(held):
                break
    return model._replace(seeds=seeds[: len(model.trees)])


class _RowWeights:
    """The weights of the rows that train, that validate, and that a round draws. None is all ones.

    A set of rows that a fit may lack is a list of one array of weights, or of none.
    """

    def __init__(self, n: int, sample_weight: Any, held_out: Any, subsample: object) -> None:
        self.n, self.weights = n, _checks.sample_weight(sample_weight, n)
        self.subsample = _checks.real("subsample", subsample, 0, 1, ends="(]")
        self.training: Any = range(n)
        self.validation: list[Array] = []
        if held_out is not None:
            held = np.asarray(held_out)
            if held.dtype != bool or held.shape != (n,):
                raise ValueError(f"held_out must be a boolean mask of shape ({n},).")
            given = np.ones(n) if self.weights is None else self.weights
            self.weights, self.validation = given * ~held, [given * held]
            if not (self.weights.any() and self.validation[0].any()):
                raise ValueError("Both the rows that are held out and the others need some weight.")
            self.training = np.flatnonzero(~held)
        self.present = None if self.weights is None else np.flatnonzero(self.weights)

    def draw(self, seed: int) -> tuple[Array | None, list[Array]]:
        """Return the weights of a round's rows, and those of the rows that it leaves out."""
        if self.subsample == 1:
            return self.weights, []
        n, drawn = self.n if self.present is None else len(self.present), np.zeros(self.n)
        size, lots = max(int(self.subsample * n), 1), np.random.default_rng(seed).random(n)
        drawn[slice(None) if self.present is None else self.present] = (
            lots <= np.partition(lots, size - 1)[size - 1]
        )
        given = 1 if self.weights is None else self.weights
        return given * drawn, [given * (1 - drawn)]


class _Booster:
    """The rows' scores and gradients, and the steps that change them."""

    def __init__(
        self,
        builder: TreeBuilder,
        loss: BoostingLoss,
        y: Array,
        scores: Array,
        rate: float,
        ccp_alpha: float,
    ) -> None:
        self.builder, self.loss, self.y, self.scores = builder, loss, y, scores
        self.rate, self.ccp_alpha = rate, ccp_alpha
        self.gradients = np.empty_like(scores)
        self.curvatures = np.empty_like(scores) if loss.has_curvature else self.gradients
        self.blocks = spans(len(y), max(TASK_SCORES // len(scores), 1))
        self.by_row: FeatureTable | None = None

    def evaluate(self, others: list[Array], in_bag: Array | None = None) -> list[float]:
        """Update the gradients, and return the mean loss under each of these sets of weights."""

        def sums(block: slice) -> list[tuple[float, float]]:
            lines = self.scores[:, block], self.gradients[:, block], self.curvatures[:, block]
            with np.errstate(over="ignore", invalid="ignore"):
                losses = self.loss.evaluate(self.y[block], *lines)
                return [_weighted_sum(losses, weights, block) for weights in (in_bag, *others)]

        totals = np.sum(run_tasks(sums, self.blocks), axis=0).tolist()
        means = [total / weight if weight else math.nan for total, weight in totals]
        if not math.isfinite(means[0]) and not np.isfinite(self.gradients).all():
            raise ValueError("The scores have overflowed. Lower learning_rate, or scale y down.")
        return means

    def add_round(self, weights: Array | None, seed: int) -> list[Tree]:
        """Grow a tree for each line of gradients, and add their steps to the scores.

        The gradients are used up.
        """
        absent = None if weights is None else np.flatnonzero(weights == 0)
        trees = []
        for k, scores in enumerate(self.scores):
            tree, rows = self.builder.grow_on_gradients(
                self.gradients[k], weights, (seed + k) % SEED_LIMIT
            )
            tree = prune_tree(tree, self.ccp_alpha)
            nodes, values = tree.nodes, tree.value[:, 0]
            places = np.flatnonzero(nodes["left_child"] == LEAF)
            bounds = np.zeros(len(places) + 1, np.int64)
            nodes["n_node_samples"][places].cumsum(out=bounds[1:])
            leaves = Leaves(rows, bounds, values[places], nodes["weighted_n_node_samples"][places])
            steps = self.loss.steps(leaves, self.y, scores, self.curvatures[k], weights)
            values[places] = steps
            kernels.boosting.leaves.add_steps(rows, bounds, self.rate * steps, scores)
            if absent is not None and len(absent):
                scores[absent] += (self.rate * values)[leaves_of(tree, self._rows(), absent)]
            trees.append(tree)
        return trees

    def _rows(self) -> FeatureTable:
        """Return X as predictions take it. A sparse X is copied to CSR on first use."""
        if self.by_row is None:
            self.by_row = table = self.builder.table
            if isinstance(table.X, Compressed):
                self.by_row = uncopied_table(table.X.as_csr().T, "row")
        return self.by_row


def _weighted_sum(losses: Array, weights: Array | None, block: slice) -> tuple[float, float]:
    if weights is None:
        return losses.sum(), len(losses)
    own = weights[block]
    total = np.einsum("i,i", losses, own)
    if math.isnan(total):  # the loss of a row without weight may have overflowed
        total = np.einsum("i,i", np.where(own > 0, losses, 0), own)
    return total, own.sum()


def _checked_target(y: Any, n: int, name: object, alpha: object) -> tuple[Array, BoostingLoss]:
    if isinstance(name, str) and name in CLASS_LOSSES:
        labels = checked_classes(y, n)
        return labels, make_loss(name, max(int(labels.max()) + 1, 2), alpha)
    loss, y = make_loss(name, 0, alpha), _checks.as_array("y", y)
    return _checks.array("y", one_for_each_row(y, n) if y.ndim == 1 else y, (n,)), loss


def _start(
    loss: BoostingLoss, y: Array, weights: Array | None, initial: Any
) -> tuple[Array, Array]:
    """Return the baseline, and the scores of all rows with a line for each tree of a round."""
    _checks.check_memory(f"{loss.n_scores} scores for each row", 24 * loss.n_scores * len(y))
    if initial is not None:
        given = _checks.array("initial_scores", initial, (len(y), loss.n_scores))
        return np.zeros(loss.n_scores), given.T.copy()
    baseline = loss.link(loss.prior(y, weights)[None])
    return baseline[:, 0], baseline.repeat(len(y), axis=1)


def _stopping_rule(
    n_iter_no_change: object, tol: float, validation: list[Array]
) -> Callable[[list[float]], bool]:
    """Return a function that takes each validation loss, and tells whether to stop.

    It does so at a loss that is not lower by `tol` than any of the last `n_iter_no_change`.
    """
    if n_iter_no_change is None:
        return lambda _: False
    patience = _checks.integer("n_iter_no_change", n_iter_no_change, 1)
    if not validation:
        raise ValueError("n_iter_no_change needs rows that are held_out.")
    recent = deque([math.inf], patience)

    def stalled(loss: list[float]) -> bool:
        worst = max(recent)
        recent.extend(loss)
        return not loss[0] + tol < worst

    return stalled
