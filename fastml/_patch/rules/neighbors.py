"""The rule for nearest neighbours, which keeps fastml's search index beside the model.

An index is used only while it is known to hold the model's rows. The copy of X that a fit makes is
read-only, so its identity is proof enough. Any other table is compared with the index's own copy.

A fit leaves the state of a search by brute force, since scikit-learn's tree would take longer to
build than the rest of the fit. The tree is added when scikit-learn's code may need it: before that
code answers a query, when the model is pickled, and when the patch ends.
"""

import copy
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE

from fastml._patch.call import Call, refuse_if
from fastml._patch.listed import NothingToGain
from fastml._patch.rules.common import reject_if
from fastml._sklearn.counterparts import counterpart
from fastml._sklearn.steps import has_search_tree, training_rows

# For other metrics scikit-learn has a ball tree, or calls SciPy as fastml does.
NORMS = {"chebyshev", "cityblock", "euclidean", "l1", "l2", "manhattan", "minkowski"}
METRICS = NORMS | {"cosine", "haversine", "nan_euclidean", "precomputed"}
MIN_QUERIES = 1000  # fewer do not repay a second index, where scikit-learn's tree is at hand


class KeptIndex(NamedTuple):
    """An index, with the rows and the metric that it was built from."""

    rows: Any
    metric: tuple[Any, dict[str, Any]]
    search: Any
    lacks_tree: bool = False  # whether the patch fitted the model, and has not added it yet


_kept: WeakKeyDictionary[Any, KeptIndex] = WeakKeyDictionary()


def search(call: Call) -> Any:
    if call.fits:
        return _fit(call)
    if call.method == "__getstate__":
        _add_tree(call.model)
        return call.original(call.model)
    try:
        return _query(call)
    except (TypeError, ValueError):
        _add_tree(call.model)
        raise


def add_trees() -> None:
    """Complete the models that the patch fitted, and drop their indexes."""
    for reference in _kept.keyrefs():  # a list, since other threads may still be fitting
        if (model := reference()) is not None:
            _add_tree(model)
    _kept.clear()


def _query(call: Call) -> Any:
    model, ours = call.model, call.ours
    queries = None if call.arguments.get("X") is None else call.X
    _check_name(ours.effective_metric_)
    refuse_if(ours.effective_metric_params_.get("p", 1) < 1, "A p below one gives no metric.")
    _refuse_graphs(ours.effective_metric_, ours._fit_X, queries)
    if sparse.issparse(queries) and not sparse.issparse(ours._fit_X):
        _add_tree(model)
        reject_if(has_search_tree(model), "A tree takes no sparse queries.")
    is_short = (ours._fit_X if queries is None else queries).shape[0] < MIN_QUERIES
    if is_short and has_search_tree(model) and not _is_kept(model, ours):
        raise NothingToGain("scikit-learn's tree answers so few queries just as fast.")
    if ours.effective_metric_ != "precomputed":
        _lend_index(model, ours)
    result = call.run()
    is_single = _is_single_precision(ours.effective_metric_, ours._fit_X, queries)
    return _with_float32_distances(call, result) if is_single else result


def _is_single_precision(metric: str, rows: Any, queries: Any) -> bool:
    """Return whether scikit-learn gives float32, as it does without a compiled search."""
    tables = rows, rows if queries is None else queries
    is_sparse_l2 = metric in ("euclidean", "l2") and all(map(sparse.issparse, tables))
    is_pairwise = is_sparse_l2 or metric in ("cosine", "nan_euclidean", "precomputed")
    return is_pairwise and all(table.dtype == np.float32 for table in tables)


def _with_float32_distances(call: Call, result: Any) -> Any:
    if call.arguments.get("mode") == "distance":
        result.data = result.data.astype(np.float32)
    elif isinstance(result, tuple) and call.method == "kneighbors":
        return result[0].astype(np.float32), result[1]
    elif isinstance(result, tuple):
        for i, distances in enumerate(result[0]):
            result[0][i] = distances.astype(np.float32)
    return result


def check_metric(call: Call) -> None:
    """Leave to scikit-learn a metric that it searches as fast, or refuses for this X."""
    model, X = call.model, call.X
    metric, algorithm, options = model.metric, model.algorithm, model.metric_params or {}
    _check_name(metric)
    reject_if(algorithm != "auto" and metric not in VALID_METRICS[algorithm], "No such search.")
    reject_if("p" in options and model.p is not None, "p is given twice.")
    p = options.get("p", model.p)
    reject_if(options and metric != "minkowski", "The metric takes no parameters.")
    if metric == "minkowski":
        reject_if(p is None or p < 1, "A p below one gives no metric.")
        reject_if(algorithm == "kd_tree" and "w" in options, "A k-d tree takes no weights.")
        metric = {1: "l1", 2: "l2"}.get(p, metric)
    if sparse.issparse(X):
        reject_if(algorithm not in ("auto", "brute"), "A tree takes no sparse X.")
        check_pairwise_metric(metric, X)


def check_pairwise_metric(metric: Any, X: Any) -> None:
    """Leave to scikit-learn a metric that it measures as fast, or refuses for a sparse X."""
    _check_name(metric)
    takes_sparse = metric in VALID_METRICS_SPARSE["brute"]
    reject_if(sparse.issparse(X) and not takes_sparse, "The metric takes no sparse X.")


def _check_name(metric: Any) -> None:
    refuse_if(not isinstance(metric, str), "The metric is a function or an object.")
    refuse_if(metric not in METRICS, f"fastml is no faster for the metric {metric!r}.")


def _refuse_graphs(metric: str, *tables: Any) -> None:
    is_graph = metric == "precomputed" and any(map(sparse.issparse, tables))
    refuse_if(is_graph, "The distances are a sparse graph.")


def _fit(call: Call) -> None:
    check_metric(call)
    _refuse_graphs(call.model.metric, call.X)
    call.run()
    ours = call.ours
    if type(ours._fit_X) is np.ndarray and ours.effective_metric_ != "precomputed":
        ours._fit_X.flags.writeable = False
        _kept[call.model] = KeptIndex(ours._fit_X, _metric_of(ours), ours._index(), True)


def _add_tree(model: Any) -> None:
    kept = _kept.get(model)
    if kept is None or not kept.lacks_tree or training_rows(model) is not kept.rows:
        return
    pair = counterpart("NearestNeighbors")
    pair.import_state(model, ours := pair.ours())
    if _is_kept(model, ours):
        vars(model).update(pair.transfer.exported_slowly(ours, model))
    _kept[model] = kept._replace(lacks_tree=False)


def _is_kept(model: Any, ours: Any) -> bool:
    """Return whether the model still holds the very rows of its index."""
    kept = _kept.get(model)
    return kept is not None and kept.rows is ours._fit_X and _is_current(kept, ours)


def _lend_index(model: Any, ours: Any) -> None:
    """Give `ours` the index that is kept for the model, built anew unless it is current."""
    kept = _kept.get(model)
    if kept is None or not _is_current(kept, ours):
        rows = ours._fit_X = ours._fit_X.copy()
        if not sparse.issparse(rows):
            rows.flags.writeable = False
        ours._forget_index()
        kept = _kept[model] = KeptIndex(rows, _metric_of(ours), ours._index())
    ours._kept = [(ours._index_sources(), kept.search)]


def _metric_of(ours: Any) -> tuple[Any, dict[str, Any]]:
    return ours.effective_metric_, copy.deepcopy(ours.effective_metric_params_)


def _is_current(kept: KeptIndex, ours: Any) -> bool:
    (name, options), given = kept.metric, ours.effective_metric_params_
    if name != ours.effective_metric_ or options.keys() != given.keys():
        return False
    if not all(np.array_equal(options[key], given[key]) for key in options):
        return False
    then, now = kept.rows, ours._fit_X
    if type(then) is not type(now) or (then.shape, then.dtype) != (now.shape, now.dtype):
        return False
    if sparse.issparse(now):
        parts = "indptr", "indices", "data"
        return all(np.array_equal(getattr(then, part), getattr(now, part)) for part in parts)
    return not then.flags.writeable and (then is now or np.array_equal(then, now))
