"""The C4.5 estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import xlogy
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs import encode_groups
from fastml._base.inputs.mixed import (
    Column,
    as_numbers,
    as_table,
    categories_of,
    columns_of,
    named_columns,
    rounded,
    single_precision,
)
from fastml._data.weights import weighted
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.c45 import (
    C45Tree,
    c45_probabilities,
    checked_tree,
    children_of,
    count_cases,
    fit_c45,
)
from fastml.tree import _c45_text
from fastml.tree._labels import class_factors, numbered_classes, single_target
from fastml.tree._state import check_columns_and_classes, check_floats


class C45Classifier(ClassifierMixin, Estimator):
    """Quinlan's C4.5: a pruned tree with a branch for each category, on data as it comes.

    The string, boolean and categorical columns of a pandas or polars frame need no encoding. A case
    whose tested value is missing follows all branches, with a part of its weight in each.

    Parameters
    ----------
    criterion : {"gain_ratio", "information_gain"}, default="gain_ratio"
        "gain_ratio" divides a test's gain by the information in its branches' sizes, and takes the
        best ratio among the tests of at least average gain.
    max_depth : int, optional
        The most tests on a path from the root. None sets no limit.
    max_leaf_nodes : int, optional
        Take the tests of greatest total gain first, as long as their branches fit.
    min_branch_weight : float, default=2.0
        A test must send at least so many cases down two of its branches.
    threshold_penalty : bool, default=True
        Offset the advantage of numeric columns, as C4.5's last release does. A threshold's gain
        pays for the bits that name it among the candidates, and each side must hold a tenth of the
        mean class's cases, or 25.
    pruning : {"error_based", "reduced_error", None}, default="error_based"
        "error_based" replaces a subtree by a leaf or by its heaviest branch, unless the subtree is
        expected to make 0.1 errors fewer. A leaf's error rate is taken as its exact binomial upper
        limit. "reduced_error" keeps only the subtrees that beat a leaf on validation cases.
    confidence : float, default=0.25
        The confidence factor of that limit, up to 0.5. A lower one prunes more.
    validation_fraction : float, default=0.25
        The share of each class that "reduced_error" holds out, unless `fit` is given `X_val`.
        With `groups` it is a share of the subjects.
    categorical_features : list of str, of int or of bool, optional
        Columns of numbers that only name categories.
    class_weight : dict or "balanced", optional
        Multiplies the rows' weights. "balanced" gives each class the same total weight.
    random_state : int or RandomState, optional
        Seeds the choice of held-out rows. None is a fixed seed.
    verbose : int, default=0
        Show a count of the splits.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    categories_ : list
        For each column, its categories, or None if it is numeric. A column that had no values has
        no categories, and whatever it holds later counts as missing.
    tree_ : fastml.solvers.C45Tree
        Its categories are indices into `categories_`.
    feature_importances_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If X had column names.

    Notes
    -----
    A threshold is a value that occurs in the data. A column that is float32, in training or in
    prediction, is compared in float32, so 0.7 meets the rule `dose <= 0.7` in either type.

    Text, rules and plots count all training cases, held-out ones too, without `class_weight`. A
    whole `sample_weight` counts as so many cases; if any weight is fractional, each row counts
    once. A model that release 0.1.0 fitted with class weights or fractional weights holds no
    counts of cases, so it prints weights and calls them so.

    References
    ----------
    J. R. Quinlan, "C4.5: Programs for Machine Learning", Morgan Kaufmann, 1993.

    J. R. Quinlan, "Improved Use of Continuous Attributes in C4.5", Journal of Artificial
    Intelligence Research 4, 77-90, 1996.

    Examples
    --------
    >>> from fastml.tree import C45Classifier
    >>> X, y = [["dry"], ["dry"], ["wet"], ["wet"]], ["walk", "walk", "read", "read"]
    >>> print(C45Classifier(pruning=None).fit(X, y).export_rules(), end="")
    IF x0 = dry THEN walk (2 of 2 cases, 100%)
    IF x0 = wet THEN read (2 of 2 cases, 100%)
    """

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do

    def __init__(
        self,
        *,
        criterion: str = "gain_ratio",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_branch_weight: float = 2.0,
        threshold_penalty: bool = True,
        pruning: str | None = "error_based",
        confidence: float = 0.25,
        validation_fraction: float = 0.25,
        categorical_features: Any = None,
        class_weight: Any = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_branch_weight = min_branch_weight
        self.threshold_penalty = threshold_penalty
        self.pruning = pruning
        self.confidence = confidence
        self.validation_fraction = validation_fraction
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(
        self,
        X: Matrix,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Matrix = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Grow and prune the tree.

        Parameters
        ----------
        X : frame or array of shape (n_samples, n_features)
            None, NaN and null are missing values.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            How many cases each row stands for.
        groups : array of shape (n_samples,), optional
            Each row's subject. `pruning="reduced_error"` then holds out whole subjects.
        X_val, y_val, sample_weight_val : optional
            The validation set of `pruning="reduced_error"`.

        Returns
        -------
        self
        """
        table = self._training_data(as_table(X), skip_check_array=True)
        columns, names = columns_of(table), getattr(self, "feature_names_in_", None)
        listed = named_columns(self.categorical_features, names, len(columns))
        self.categories_ = [
            categories_of(column) if column.categorical or j in listed else None
            for j, column in enumerate(columns)
        ]
        self._single_precision = single_precision(columns)
        self.classes_, labels = numbered_classes(single_target(self, y, table.shape[0]))
        weights = _checks.sample_weight(sample_weight, len(labels))
        factors = class_factors(self.class_weight, self.classes_, labels, weights)
        numbers = self._numbers(columns)
        tree = fit_c45(
            numbers,
            labels,
            weighted(weights, factors, labels),
            groups=None if groups is None else encode_groups(groups, len(labels)),
            categorical=np.array([known is not None for known in self.categories_]),
            criterion=self.criterion,
            threshold_penalty=self.threshold_penalty,
            min_branch_weight=self.min_branch_weight,
            max_depth=self.max_depth,
            max_leaf_nodes=self.max_leaf_nodes,
            pruning=self.pruning,
            confidence=self.confidence,
            validation=self._validation(X_val, y_val, sample_weight_val, factors),
            validation_fraction=self.validation_fraction,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        self._tree = tree._asdict()
        # A weight that is no whole number cannot be a number of cases, so then the rows count.
        counts = weights if weights is None or (weights % 1 == 0).all() else np.sign(weights)
        is_counted = counts is weights and (factors == 1).all() and self.pruning != "reduced_error"
        self._cases: Array | None = (
            tree.class_weights.copy() if is_counted else count_cases(tree, numbers, labels, counts)
        )
        return self

    def predict(self, X: Matrix) -> Array:
        """Return the most probable class of each row."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[most_probable])

    def predict_proba(self, X: Matrix) -> Array:
        """Return the probabilities of `classes_`. A category that a node never met is missing."""
        tree, columns = self.tree_, self._columns(X)
        float32_columns = np.flatnonzero(single_precision(columns) & ~self._single_precision)
        if len(float32_columns):  # see `_numbers`
            thresholds = np.where(
                np.isin(tree.feature, float32_columns), rounded(tree.threshold), tree.threshold
            )
            tree = tree._replace(threshold=thresholds)
        return c45_probabilities(tree, self._numbers(columns))

    def get_depth(self) -> int:
        """Return the number of tests on the longest path from the root."""
        tree = checked_tree(self.tree_)
        depth = np.zeros(len(tree.feature), int)
        for node in np.flatnonzero(tree.feature >= 0).tolist():
            depth[children_of(tree, node)] = depth[node] + 1
        return int(depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return int(np.count_nonzero(self.tree_.feature < 0))

    def export_text(self) -> str:
        """Return the tree as an indented outline, with the training cases at each node."""
        return _c45_text.outline(checked_tree(self.tree_), self._text_labels())

    def export_rules(self) -> str:
        """Return one line of IF and THEN for each leaf, those with most training cases first."""
        return _c45_text.rules(checked_tree(self.tree_), self._text_labels())

    @property
    def tree_(self) -> C45Tree:
        """The nodes, as arrays."""
        check_is_fitted(self, "_tree")
        return C45Tree(**self._tree)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the entropy that the tests remove."""
        tree = checked_tree(self.tree_)
        weights, gains = tree.class_weights, np.zeros(tree.n_features)
        loss = -xlogy(weights, weights / weights.sum(axis=1, keepdims=True)).sum(axis=1)
        for node in np.flatnonzero(tree.feature >= 0).tolist():
            gains[tree.feature[node]] += max(loss[node] - loss[children_of(tree, node)].sum(), 0)
        return gains / (gains.sum() or 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2 and "_tree" in vars(self):  # only the weights were stored
            weights = self._tree["class_weights"]
            are_cases = self.class_weight is None and np.allclose(weights[0], weights[0].round())
            self._cases = weights.copy() if are_cases else None

    def _check_state(self) -> None:
        tree = checked_tree(C45Tree(**self._tree))
        n, d = len(tree.feature), tree.n_features
        check_columns_and_classes(self, d)
        check_floats("share", tree.share, (n,))
        for counts_by_class in tree.class_weights, *([] if self._cases is None else [self._cases]):
            check_floats("The nodes' cases", counts_by_class, (n, len(self.classes_)))
            if counts_by_class.min() < 0 or counts_by_class.sum(axis=1).min() == 0:
                raise ValueError("a node has no cases.")
        precision = self._single_precision
        if len(self.categories_) != d or precision.shape != (d,) or precision.dtype != bool:
            raise ValueError("it does not describe each of its columns.")
        for node in np.flatnonzero(tree.feature >= 0).tolist():
            known, threshold = self.categories_[tree.feature[node]], tree.threshold[node]
            if known is None:
                valid = np.isfinite(threshold) and tree.n_children[node] == 2
            else:
                places = tree.category[children_of(tree, node)]
                valid = np.isnan(threshold) and (np.diff(np.r_[-1, places, len(known)]) > 0).all()
            if not valid:
                raise ValueError(f"the test of node {node} does not suit its column.")

    def _validation(
        self, X: Matrix, y: Any, weights: Any, factors: Array
    ) -> tuple[Array, Array, Array | None] | None:
        """Return the validation set as the solver takes it. Unknown classes share one number."""
        if X is None and y is None and weights is None:
            return None
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        held = self._numbers(self._columns(X))
        y = single_target(self, y, len(held))
        labels = np.array([numbers.get(each, len(numbers)) for each in y.tolist()])
        if (labels == len(numbers)).all():
            raise ValueError("y_val holds none of the classes of y.")
        weights = _checks.sample_weight(weights, len(labels))
        return held, labels, weighted(weights, np.r_[factors, 1], labels)

    def _columns(self, X: Matrix) -> list[Column]:
        if type(X) is np.ndarray and X.dtype.char in "fd":  # `_new_data` passes these quickly
            return columns_of(self._new_data(X))
        return columns_of(self._new_data(as_table(X), skip_check_array=True))

    def _numbers(self, columns: list[Column]) -> Array:
        """Return the columns as one array of numbers, as the solver takes them.

        A threshold is a value of the data, so the same value in another precision would often fall
        on its other side. Where either of the two is float32, both are compared as such.
        """
        X = as_numbers(columns, self.categories_, self._names())
        for j in np.flatnonzero(self._single_precision & ~single_precision(columns)).tolist():
            X[:, j] = rounded(X[:, j])
        return X

    def _names(self) -> list[str]:
        unnamed = (f"x{j}" for j in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", unnamed))

    def _text_labels(self) -> _c45_text.TextLabels:
        return _c45_text.TextLabels(
            self._names(), self.categories_, self.classes_, self._single_precision, self._cases
        )
