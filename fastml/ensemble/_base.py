"""What all forests share."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import as_configured, atomic, threads_for
from fastml._base.shared_work import ASCENDING, SharedWork, is_at_least, shared_work
from fastml._sklearn.private import ForestOverrides
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, warn
from fastml.solvers.forest import (
    SEED_LIMIT,
    Bagging,
    Forest,
    fit_forest,
    forest_leaves,
    forest_values,
    out_of_bag_values,
)
from fastml.solvers.tree import Tree, cut_tree, decision_paths, one_for_each_row, prune_tree
from fastml.tree._family import cutting_parameters, limits_of, loosest_limits
from fastml.tree._labels import row_weights, targets
from fastml.tree._model import TreeModel
from fastml.tree._state import check_columns_and_classes


class ForestModel(ForestOverrides, TreeModel):
    """The base class of the forests.

    A subclass names its class of tree, encodes its target, and defines its out-of-bag score.
    """

    _tree_class: ClassVar[Any]
    _splitter: ClassVar[str] = "best"
    _oob_attribute: ClassVar[str]
    _warns_of_one_column = True
    estimators_: list[Any]
    _fits: list[dict[str, Any]]  # for each call of `fit` that added trees: their seeds and bagging

    estimator_params = (
        "criterion",
        "max_depth",
        "min_samples_split",
        "min_samples_leaf",
        "min_weight_fraction_leaf",
        "max_features",
        "max_leaf_nodes",
        "min_impurity_decrease",
        "ccp_alpha",
        "monotonic_cst",
    )

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees, or with `warm_start` those that are still missing.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            In dense input, NaN is a missing value.
        y : array of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array of shape (n_samples,), optional
            Rows are drawn in proportion to it. Without `bootstrap`, it weights them in every tree.

        Returns
        -------
        self
        """
        scored = callable(self.oob_score) or _checks.boolean("oob_score", self.oob_score)
        if scored and not self.bootstrap:
            raise InvalidParameterError("An out-of-bag score needs bootstrap=True.")
        options = self._tree_options()
        warm = _checks.boolean("warm_start", self.warm_start) and "estimators_" in vars(self)
        with threads_for(self.n_jobs):
            if warm:
                X, y = self._warm_start_rows(X, y)
            else:
                (X, y), self.estimators_, self._fits = self._training_rows(X, y), [], []
            weights = row_weights(sample_weight, X.shape[0])
            y, draw_weights = self._target(y, weights)
            self.n_outputs_ = math.prod(y.shape[1:])
            may_add_none = scored and "oob_score_" not in vars(self)
            self._add_trees(X, y, draw_weights, options, may_add_none)
            for stale in "oob_score_", self._oob_attribute:
                self.__dict__.pop(stale, None)
            if scored:
                self._score_out_of_bag(X, y, weights)
        return self

    def apply(self, X: Matrix) -> Array:
        """Return each row's leaf in each tree, of shape (n_samples, n_estimators)."""
        with threads_for(self.n_jobs):
            return forest_leaves(self._trees(), self._new_rows(X))

    def decision_path(self, X: Matrix) -> tuple[Any, Array]:
        """Return the trees' decision paths side by side in one CSR matrix, and the column at which
        each tree's nodes begin, followed by the number of all nodes.
        """
        trees, X = self._trees(), self._new_rows(X)
        with threads_for(self.n_jobs):
            paths = sparse.hstack([decision_paths(tree, X) for tree in trees], "csr")
        return as_configured(paths), np.cumsum([0, *(len(tree.nodes) for tree in trees)])

    @property
    def estimator(self) -> Any:
        """An unfitted tree of the forest's kind."""
        return self._tree_class(splitter=self._splitter)

    @property
    def estimator_(self) -> Any:
        """An unfitted tree of the forest's kind, available once the forest is fitted."""
        check_is_fitted(self)
        return self.estimator

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, sorted and with repeats. Each use draws them again."""
        check_is_fitted(self)
        n_draws = max(fit["bagging"]["n_draws"] or fit["bagging"]["n_rows"] for fit in self._fits)
        _checks.check_memory(f"{n_draws} rows for each tree", 4 * n_draws * len(self.estimators_))
        return [np.arange(len(counts), dtype=np.int32).repeat(counts) for counts in self._counts()]

    @property
    def feature_importances_(self) -> Array:
        """The mean of the trees' importances, over the trees whose splits remove any impurity."""
        check_is_fitted(self)
        total = np.zeros(self.n_features_in_)
        for tree in self.estimators_:
            total += tree.feature_importances_
        return total / (total.sum() or 1)

    def _warm_start_rows(self, X: Matrix, y: Any) -> tuple[Any, Array]:
        """Check the input of a warm start against the fitted columns and targets."""
        X = self._new_rows(X)
        y = one_for_each_row(targets(self, y, warn=True), X.shape[0])
        if math.prod(y.shape[1:]) != self.n_outputs_:
            raise ValueError(f"A warm start needs {self.n_outputs_} target(s); y is {y.shape}.")
        return X, y

    def _target(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        """Return y and the weights as the solver takes them."""
        return y, weights

    def _tree_options(self) -> dict[str, Any]:
        """Return the parameters that every tree takes from the forest."""
        options = {name: getattr(self, name) for name in self.estimator_params}
        template = self._tree_class(**options)
        return options | {"criterion": template._checked_criterion(), "splitter": self._splitter}

    def _add_trees(
        self,
        X: Matrix,
        y: Array,
        weights: Array | None,
        options: dict[str, Any],
        may_add_none: bool,
    ) -> None:
        n_kept = len(self.estimators_)
        n_new = _checks.integer("n_estimators", self.n_estimators, 1) - n_kept
        if n_new < 0:
            raise ValueError(f"A warm start cannot cut {n_kept} trees down to {self.n_estimators}.")
        if n_new == 0:
            if not may_add_none:
                warn("The warm start adds no tree: the forest has n_estimators already.")
            return
        grow = partial(self._grow, X, y, weights)
        if (work := shared_work(self)).is_shared:
            forest = _from_family(work, grow, n_new, options, X.shape[0])
        else:
            forest = grow(sum(len(fit["seeds"]) for fit in self._fits), n_new, options)
        self.estimators_ = self.estimators_ + [
            self._wrap_tree(tree, random_state=seed, **options)
            for tree, seed in zip(forest.trees, forest.seeds.tolist(), strict=True)
        ]
        self._fits = [*self._fits, {"seeds": forest.seeds, "bagging": forest.bagging._asdict()}]

    def _grow(
        self,
        X: Matrix,
        y: Array,
        weights: Array | None,
        n_earlier: int,
        n_new: int,
        options: dict[str, Any],
    ) -> Forest:
        """Grow the trees whose seeds follow those of `n_earlier` others."""
        generator = _checks.random_state(self.random_state)
        # So growing in steps gives the same forest, and no seed returns after trees were dropped.
        generator.randint(SEED_LIMIT, size=n_earlier)
        return fit_forest(
            X,
            y,
            weights,
            n_estimators=n_new,
            bootstrap=self.bootstrap,
            max_samples=self.max_samples,
            n_categories=self._category_counts(),
            balanced_bags=self._balances_bags(),
            random_state=generator,
            verbose=self.verbose,
            **options,
        )

    def _shared_parameters(self) -> dict[str, int]:
        return {"n_estimators": ASCENDING} | cutting_parameters(self)

    def _balances_bags(self) -> bool:
        return False

    def _wrap_tree(self, tree: Tree, **options: Any) -> Any:
        return self._as_member(self._tree_class(**options)._set_tree(tree))

    def _counts(self) -> Iterator[Array]:
        """Yield how often each tree drew each row.

        Trees are identified by their seeds, because users may edit `estimators_`.
        """
        baggings = {seed: fit["bagging"] for fit in self._fits for seed in fit["seeds"].tolist()}
        generator = np.random.RandomState()
        for tree in self.estimators_:
            if tree.random_state not in baggings:
                raise ValueError("The rows of a tree that this forest did not grow are unknown.")
            generator.seed(tree.random_state)
            yield Bagging(**baggings[tree.random_state]).counts(generator)

    def _score_out_of_bag(self, X: Matrix, y: Array, weights: Array | None) -> None:
        if any(fit["bagging"]["n_rows"] != len(y) for fit in self._fits):
            raise ValueError("An out-of-bag score needs the same rows in every warm start.")
        values = out_of_bag_values(self._trees(), self._counts(), X)
        unseen = ~np.isnan(values.reshape(len(y), -1)[:, 0])
        if not unseen.all():
            warn(
                f"Every tree drew {np.sum(~unseen)} of the rows, so those do not have OOB scores: "
                "their estimates are NaN, and oob_score_ leaves them out. Use more trees."
            )
        rows = unseen if weights is None else unseen & (weights > 0)
        predicted = self._store_out_of_bag(values)[rows]
        if not rows.any():
            self.oob_score_ = np.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(y[rows], predicted)
        else:
            self.oob_score_ = self._metric(
                y[rows], predicted, sample_weight=None if weights is None else weights[rows]
            )

    def _trees(self) -> list[Tree]:
        if "estimators_" not in vars(self):
            check_is_fitted(self, "estimators_")
        return [tree._fitted_tree() for tree in self.estimators_]

    def _values(self, X: Matrix) -> Array:
        with threads_for(self.n_jobs):
            return forest_values(self._trees(), self._new_rows(X))

    def _check_state(self) -> None:
        """Check that the trees fit the forest. Each tree has checked its own nodes already."""
        if {type(tree) for tree in self.estimators_} != {self._tree_class}:
            raise TypeError(f"estimators_ must be a list of {self._tree_class.__name__}.")
        shape = self._value_shape()
        for tree in self._trees():
            check_columns_and_classes(self, tree.n_features)
            if tree.value.shape[1:] != shape:
                raise ValueError("its trees do not have its targets and classes.")
        for fit in self._fits:
            n_rows, weights, n_draws = Bagging(**fit["bagging"])
            _checks.integer("a seed", fit["seeds"].min(), 0)
            _checks.sample_weight(weights, _checks.integer("n_rows", n_rows, 1))
            _checks.integer("n_draws", 1 if n_draws is None else n_draws, 1)
        if vars(self).keys() & {"oob_score_", self._oob_attribute}:
            estimates = getattr(self, self._oob_attribute)
            complete = "oob_score_" in vars(self) and not np.isinf(estimates).any()
            size = self._fits[-1]["bagging"]["n_rows"] * math.prod(shape)
            if not complete or estimates.size != size:
                raise ValueError("its out-of-bag results are not whole.")


def _from_family(
    work: SharedWork,
    grow: Callable[[int, int, dict[str, Any]], Forest],
    n_trees: int,
    options: dict[str, Any],
    n_rows: int,
) -> Forest:
    """Return the first trees of a family's forest, cut back to one member's options.

    The members come in the order of their sizes. Each adds the trees that are missing, as large as
    it or any later member needs them.
    """
    limits, alpha = limits_of(options, n_rows), _checks.real("ccp_alpha", options["ccp_alpha"], 0)
    whole: Forest | None = work.take("forest")
    if whole is None or len(whole.trees) < n_trees:
        later = [member for member in work.members if is_at_least(member["n_estimators"], n_trees)]
        loosest = options | loosest_limits(later, n_rows) | {"ccp_alpha": 0.0}
        trees, seeds = whole[:2] if whole else ([], np.empty(0, int))
        new = grow(len(trees), n_trees - len(trees), loosest)
        whole = Forest(trees + new.trees, np.append(seeds, new.seeds), new.bagging)
    work.keep("forest", whole)
    cut = [prune_tree(cut_tree(tree, *limits), alpha) for tree in whole.trees[:n_trees]]
    return Forest(cut, whole.seeds[:n_trees].copy(), whole.bagging)
