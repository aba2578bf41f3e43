"""What the two estimators of gradient boosting share."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs import encode_groups
from fastml._base.shared_work import DESCENDING, shared_work
from fastml._data.hold_out import held_out_subjects
from fastml._sklearn.boosting import BoostingOverrides, constant_model
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, warn
from fastml.solvers.boosting import Boosting, BoostingLoss, add_rounds, fit_boosting, make_loss
from fastml.solvers.forest import SEED_LIMIT
from fastml.solvers.tree import Tree, all_leaves, feature_count, uncopied_table
from fastml.tree import DecisionTreeRegressor
from fastml.tree._labels import row_weights, single_target
from fastml.tree._model import TreeModel
from fastml.tree._state import check_columns_and_classes, check_floats

Monitor = Callable[[int, Any, dict[str, Any]], object]
TREE_PARAMETERS = (
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_features",
    "max_leaf_nodes",
    "min_impurity_decrease",
    "ccp_alpha",
)
OUT_OF_BAG = "oob_scores_", "oob_improvement_", "oob_score_"


class BoostingModel(BoostingOverrides, TreeModel):
    """The base class of gradient boosting. A subclass names its losses and encodes its target."""

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do
    _losses: ClassVar[tuple[str, ...]]
    _init_method: ClassVar[str]
    _warns_of_one_column, _tree_class = True, DecisionTreeRegressor
    estimators_: Array
    train_score_: Array
    # What predictions need of the fit: its `loss`, `alpha` and `learning_rate`, and the `prior`.
    _settings: dict[str, Any]
    _init: Any  # None for the prior, "zero", or a fitted estimator

    @atomic
    def fit(
        self,
        X: Matrix,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        groups: Any = None,
    ) -> Self:
        """Grow the trees, or with `warm_start` those that are still missing.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
            In dense input, NaN is a missing value.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        monitor : callable, optional
            `monitor(i, self, {})` is called after round i, and ends the fit by returning True.
        groups : array of shape (n_samples,), optional
            Each row's subject. Early stopping then holds out whole subjects.

        Returns
        -------
        self
        """
        n_rounds, warm = self._rounds_to_add()
        X = self._new_rows(X) if warm else self._training_table(X)
        y = single_target(self, y, X.shape[0])
        weights = row_weights(sample_weight, len(y))
        subjects = None if groups is None else encode_groups(groups, len(y))
        y = self._target(y, weights, warm)
        work, held = shared_work(self), None
        if self.n_iter_no_change is not None:
            held = work.once("held out", partial(self._held_out, y, weights, subjects))
        settings = {"loss": self.loss, "alpha": getattr(self, "alpha", 0.9)}
        settings["learning_rate"] = _checks.real("learning_rate", self.learning_rate, 0)
        self._settings = (self._settings if warm else {}) | settings
        if not warm:
            self._start(X, y, weights, held)
        if n_rounds == 0:
            return self
        before, generator = dict(vars(self)), _checks.random_state(self.random_state)
        done = len(self.estimators_)
        generator.randint(SEED_LIMIT, size=done)  # so that growing in steps gives the same model

        def watch(rounds: Boosting) -> object:
            self._set_rounds(before, rounds)
            return monitor and monitor(len(self.estimators_) - 1, self, {})

        boost = partial(
            fit_boosting,
            X,
            y,
            weights,
            n_estimators=n_rounds,
            subsample=self.subsample,
            n_categories=self._category_counts(),
            initial_scores=self._scores_of(X).T if warm or self._init is not None else None,
            held_out=held,
            n_iter_no_change=self.n_iter_no_change,
            tol=self.tol,
            monitor=None if monitor is None else watch,
            random_state=generator,
            verbose=self.verbose,
            **settings,
            **self._tree_options(),
        )
        # The largest member of a family comes first. A monitor must watch each one grow.
        rounds = _first(work.once("rounds", boost), n_rounds) if monitor is None else boost()
        self._set_rounds(before, rounds)
        return self

    def apply(self, X: Matrix) -> Array:
        """Return each row's leaf in each tree, of shape (n_samples, n_estimators, n_trees).

        A regressor leaves out the last axis.
        """
        trees = [tree for own in self._rounds() for tree in own]
        leaves = all_leaves(trees, uncopied_table(self._new_rows(X), "row")).T
        return leaves.reshape(-1, *self.estimators_.shape) if is_classifier(self) else leaves

    @property
    def init_(self) -> Any:
        """The estimator whose predictions the rounds start from, or "zero"."""
        check_is_fitted(self, "estimators_")
        return constant_model(self, **self._settings) if self._init is None else self._init

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the squared error of the gradients that all splits remove."""
        trees = [tree for own in self._rounds() for tree in own]
        total = np.zeros(self.n_features_in_)
        for nodes, _, gain, *_ in trees:
            gains = gain * (nodes["left_child"] >= 0) * nodes["impurity"][0]
            total += np.bincount(nodes["feature"].clip(0), gains, len(total))
        return total / (total.sum() or 1)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _shared_parameters(self) -> dict[str, int]:
        # Each member would fit its own initial model, which may be random.
        return {} if hasattr(self.init, "fit") else {"n_estimators": DESCENDING}

    def _rounds_to_add(self) -> tuple[int, bool]:
        """Check the parameters that the solver lacks. Return the rounds, and whether it resumes."""
        _checks.choice("loss", self.loss, self._losses)
        _checks.choice("criterion", self.criterion, ("deprecated", "squared_error", "friedman_mse"))
        _checks.real("validation_fraction", self.validation_fraction, 0, 1, ends="()")
        is_model = hasattr(self.init, "fit") and hasattr(self.init, self._init_method)
        if not is_model:
            _checks.choice(
                f"init, unless it has fit and {self._init_method},", self.init, ("zero", None)
            )
        warm = _checks.boolean("warm_start", self.warm_start) and "estimators_" in vars(self)
        wanted, done = _checks.integer("n_estimators", self.n_estimators, 1), 0
        if warm and (done := len(self.estimators_)) > wanted:
            raise InvalidParameterError(f"A warm start cannot cut {done} rounds down to {wanted}.")
        if done == wanted:
            warn("The warm start adds no round: the model has n_estimators already.")
        return wanted - done, warm

    def _target(self, y: Array, weights: Array | None, warm: bool) -> Array:
        """Return y as the solver takes it."""
        return _checks.array("y", y, y.shape)

    def _held_out(self, y: Array, weights: Array | None, subjects: Array | None) -> Array:
        """Return the mask of the validation rows, which are stratified by class."""
        held, strata = np.zeros(len(y), bool), y if is_classifier(self) else None
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        if subjects is None:
            stratify = None if strata is None else strata[rows]
            options = {"random_state": self.random_state, "test_size": self.validation_fraction}
            held[train_test_split(rows, stratify=stratify, **options)[1]] = True
        else:
            classes = np.zeros(len(rows), int) if strata is None else strata[rows]
            generator = _checks.random_state(self.random_state)
            held[rows] = held_out_subjects(
                classes, subjects[rows], self.validation_fraction, generator
            )
        if strata is not None and len(np.setdiff1d(y[held], y[rows][~held[rows]])):
            raise ValueError(
                "The training data after the early stopping split is missing some classes. Lower "
                "validation_fraction, or try another random_state."
            )
        return held

    def _start(self, X: Matrix, y: Array, weights: Array | None, held: Array | None) -> None:
        """Fit the initial model, and forget all rounds."""
        rows, loss = slice(None) if held is None else ~held, self._loss_function()
        training = weights if held is None else ~held * (1.0 if weights is None else weights)
        self._settings["prior"], self._init = loss.prior(y, training), self.init
        if hasattr(self.init, "fit"):
            options = {} if weights is None else {"sample_weight": weights[rows]}
            self._init = clone(self.init, safe=False)
            self._init.fit(X if held is None else X[rows], y[rows], **options)
        self.n_trees_per_iteration_ = loss.n_scores
        self.estimators_, self.train_score_ = np.empty((0, loss.n_scores), object), np.empty(0)
        for stale in OUT_OF_BAG:
            self.__dict__.pop(stale, None)

    def _set_rounds(self, before: dict[str, Any], rounds: Boosting) -> None:
        """Put these rounds behind those of the state `before`."""
        n_before, options = len(before["estimators_"]), self._tree_options()
        estimators = np.empty((n_before + len(rounds.trees), self.n_trees_per_iteration_), object)
        estimators[: len(self.estimators_)] = self.estimators_
        for i in range(len(self.estimators_) - n_before, len(rounds.trees)):
            for k, tree in enumerate(rounds.trees[i]):
                member = DecisionTreeRegressor(random_state=int(rounds.seeds[i]), **options)
                estimators[n_before + i, k] = self._as_member(member._set_tree(tree))
        self.estimators_, self.n_estimators_ = estimators, len(estimators)
        self.max_features_ = feature_count(self.max_features, self.n_features_in_)
        self.train_score_ = np.append(before["train_score_"], rounds.train_loss)
        if rounds.oob_loss or "oob_scores_" in before:
            losses = np.array(rounds.oob_loss or [0.0] * (len(rounds.trees) + 1))
            earlier = before.get("oob_scores_", np.zeros(n_before))
            if rounds.oob_loss and earlier[-1:].any():
                losses[0] = earlier[-1]
            self.oob_scores_, self.oob_score_ = np.append(earlier, losses[1:]), losses[-1]
            self.oob_improvement_ = np.append(
                before.get("oob_improvement_", earlier), -np.diff(losses)
            )

    def _tree_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in TREE_PARAMETERS}

    def _loss_function(self) -> BoostingLoss:
        settings = self._settings
        return make_loss(settings["loss"], getattr(self, "n_classes_", 0), settings["alpha"])

    def _rounds(self) -> list[list[Tree]]:
        if "estimators_" not in vars(self):
            check_is_fitted(self, "estimators_")
        return [[tree._fitted_tree() for tree in own] for own in self.estimators_.tolist()]

    def _initial_scores(self, X: Matrix) -> Array:
        """Return the scores before the first round, with a line for each tree of a round."""
        loss, n = self._loss_function(), X.shape[0]
        if self._init is None:
            return loss.link(self._settings["prior"][None]).repeat(n, axis=1)
        if isinstance(self._init, str):
            return np.zeros((loss.n_scores, n))
        scores = loss.link(getattr(self._init, self._init_method)(X))
        return np.array(_checks.array("init's predictions", scores, (loss.n_scores, n)), order="C")

    def _scores_of(self, X: Matrix) -> Array:
        """Return the scores of rows that have been read."""
        scores = self._initial_scores(X)
        if rounds := self._rounds():
            add_rounds(rounds, self._settings["learning_rate"], uncopied_table(X, "row"), scores)
        return scores

    def _scores(self, X: Matrix) -> Array:
        return self._scores_of(self._new_rows(X))

    def _staged_scores(self, X: Matrix) -> Iterator[Array]:
        rounds, X = self._rounds(), self._new_rows(X)
        table, scores = uncopied_table(X, "row"), self._initial_scores(X)
        for trees in rounds:
            add_rounds([trees], self._settings["learning_rate"], table, scores)
            yield scores.copy()

    def _check_state(self) -> None:
        """Check that the trees fit the model. Each tree has checked its own nodes already."""
        loss, (n_rounds, n_trees) = self._loss_function(), self.estimators_.shape
        _checks.choice("its loss", self._settings["loss"], self._losses)
        _checks.real("its learning rate", self._settings["learning_rate"], 0)
        check_floats("its prior", self._settings["prior"], (getattr(self, "n_classes_", 1),))
        if set(map(type, self.estimators_.flat)) != {DecisionTreeRegressor}:
            raise TypeError("estimators_ must be an array of DecisionTreeRegressor.")
        if not n_trees == loss.n_scores == self.n_trees_per_iteration_:
            raise ValueError(f"each round must have {loss.n_scores} tree(s).")
        for own in self._rounds():
            for tree in own:
                if tree.n_features != self.n_features_in_ or tree.value.shape[1:] != (1,):
                    raise ValueError("its trees do not have its columns and one target.")
        check_columns_and_classes(self, self.n_features_in_)
        _checks.integer("n_estimators_", self.n_estimators_, 1)
        _checks.integer("max_features_", self.max_features_, 1)
        if self.train_score_.ndim != 1 or np.isnan(self.train_score_).any() or not n_rounds:
            raise ValueError("train_score_ must hold a loss for each round.")
        if not (self._init is None or self._init == "zero" or hasattr(self._init, "fit")):
            raise TypeError("its initial model is no estimator.")


def _first(rounds: Boosting, count: int) -> Boosting:
    """Return what a fit of at most `count` rounds gives."""
    return rounds._replace(
        trees=rounds.trees[:count],
        seeds=rounds.seeds[:count],
        train_loss=rounds.train_loss[:count],
        oob_loss=rounds.oob_loss[: count + 1],
        validation_loss=rounds.validation_loss[:count],
    )
