"""The state of the searches for neighbours."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE, NearestNeighbors

from fastml._sklearn.transfer import State, Transfer, shared
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.neighbors import checked_metric

TABLE = "_fit_X", "n_samples_fit_", "effective_metric_", "effective_metric_params_"
CLASSES = "classes_", "outputs_2d_"


def _exported(ours: Any, theirs: Any) -> State:
    metric, rows = ours.effective_metric_, ours._fit_X
    kind, known = ("sparse", VALID_METRICS_SPARSE) if sparse.issparse(rows) else ("", VALID_METRICS)
    if not callable(metric) and metric not in known["brute"]:
        raise UnsupportedOptionError(
            f"scikit-learn cannot search {kind or 'dense'} rows by the metric {metric!r}."
        )
    state = shared(ours, *TABLE, *CLASSES) | {"_fit_method": "brute", "_tree": None}
    if not sparse.issparse(rows):
        state["_fit_X"] = np.ascontiguousarray(rows)
    if metric == "minkowski":
        state["effective_metric_params_"] = {"w": None} | ours.effective_metric_params_
    if "_codes" in vars(ours):
        state["_y"] = ours._codes.T if ours.outputs_2d_ else ours._codes[0]
    elif "_targets" in vars(ours):
        state["_y"] = ours._targets
    return state


def _search_tree(ours: Any, theirs: Any) -> State:
    """Return the tree that scikit-learn would have built, which is faster and does not cancel."""
    options = dict(ours.effective_metric_params_)
    search = NearestNeighbors(
        n_neighbors=theirs.n_neighbors,
        algorithm=theirs.algorithm,
        leaf_size=theirs.leaf_size,
        metric=ours.effective_metric_,
        p=options.pop("p", 2),
        metric_params=options,
    )
    return shared(search._fit(ours._fit_X), "_fit_method", "_tree", "_fit_X")


def _their_overrides(ours: Any) -> State:
    """fastml chooses its own algorithm, so it takes the name of a tree that lacks the metric."""
    name, p, options = checked_metric(ours.metric, ours.p, ours.metric_params)
    if callable(name):
        suits = ours.algorithm != "kd_tree"
    else:
        is_norm = name != "minkowski" or options.get("p", p) >= 1
        suits = is_norm and name in VALID_METRICS.get(ours.algorithm, ()) and "w" not in options
    return {} if suits or ours.algorithm == "brute" else {"algorithm": "auto"}


def _imported(theirs: Any, ours: Any) -> State:
    if isinstance(theirs.effective_metric_, DistanceMetric):
        raise UnsupportedOptionError("fastml's neighbours take no DistanceMetric object.")
    # A search that was given a tree in place of X has not noted its columns.
    state = shared(theirs, *TABLE, *CLASSES) | {"n_features_in_": theirs._fit_X.shape[1]}
    if not sparse.issparse(theirs._fit_X):
        state["_fit_X"] = np.asarray(theirs._fit_X)  # that of a tree is a memory view
    # The index stays valid for as long as it was built from the very same objects.
    state["_kept"] = vars(ours).get("_kept", [None])
    earlier = vars(ours).get("effective_metric_params_")
    if earlier is not None and _identities(earlier) == _identities(theirs.effective_metric_params_):
        state["effective_metric_params_"] = earlier
    if "classes_" in state:
        state["_codes"] = theirs._y.T if theirs.outputs_2d_ else theirs._y[None]
    elif "_y" in vars(theirs):
        state["_targets"] = theirs._y
    return state


def _identities(options: State) -> dict[str, int]:
    return {name: id(value) for name, value in options.items() if value is not None}


def _checked_table(theirs: Any, ours: Any) -> State:
    """Refuse now what the first query would, and hold the targets as a fit does."""
    checked_metric(theirs.effective_metric_, None, theirs.effective_metric_params_)
    is_regressor = "_y" in vars(theirs) and "classes_" not in vars(theirs)
    return {"_targets": np.asarray(theirs._y, np.float64)} if is_regressor else {}


TRANSFERS = dict.fromkeys(
    ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"],
    Transfer(
        _exported,
        _imported,
        _their_overrides,
        exported_slowly=_search_tree,
        imported_slowly=_checked_table,
    ),
)
