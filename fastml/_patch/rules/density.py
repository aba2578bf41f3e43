"""The rules for HDBSCAN and silhouettes."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE

from fastml._layouts.hdbscan import INFINITE, NOISE
from fastml._patch.call import Call, refuse_if, shallow_copy
from fastml._patch.rules.common import float_type, reject_if
from fastml._patch.rules.neighbors import METRICS
from fastml._sklearn.steps import run_until_rows

# The metrics whose distances scikit-learn gives in float32 for float32 rows.
SAME_TYPE = {"cosine", "euclidean", "l2", "nan_euclidean", "precomputed"}


def hdbscan(call: Call) -> Any:
    model, X = call.model, call.X
    _check_metric(model.metric, X)
    refuse_if(
        sparse.issparse(X) and model.metric == "precomputed", "The distances are a sparse graph."
    )
    by_tree = not sparse.issparse(X) and model.metric in VALID_METRICS["ball_tree"]
    if model.algorithm in ("kd_tree", "ball_tree"):
        reject_if(not (by_tree and model.metric in VALID_METRICS[model.algorithm]), "No such tree.")
    refuse_if(
        model.alpha != 1 and (model.algorithm == "brute" or not by_tree),
        "scikit-learn's brute force divides the core distances by alpha too.",
    )
    result = call.run()
    labels = call.fitted.labels_
    reject_if(model.store_centers and labels.min() < NOISE, "X has NaN or infinity.")
    with np.errstate(invalid="ignore"):
        sums = X[labels == INFINITE].sum(axis=1)
    refuse_if(np.isnan(sums).any(), "scikit-learn takes infinities of both signs for a NaN.")
    run_until_rows(call.original, shallow_copy(model), X.shape, None)  # for its warning about copy
    return result


def silhouette_samples(call: Call) -> Any:
    """`silhouette_score` gains too, since it calls this."""
    metric, X = call.arguments.get("metric", "euclidean"), call.X
    _check_metric(metric, X)
    reject_if(metric == "nan_euclidean" and np.isnan(X.sum()), "X has NaN.")
    reject_if(
        call.arguments.keys() - {"X", "labels", "metric", "n_jobs", "p", "w"}, "Other options."
    )
    reject_if(np.ndim(call.arguments["labels"]) != 1, "The labels are not one column.")
    return call.run().astype(float_type(X) if metric in SAME_TYPE else np.float64, copy=False)


def _check_metric(metric: Any, X: Any) -> None:
    refuse_if(not isinstance(metric, str), "The metric is a function.")
    refuse_if(metric not in METRICS, f"fastml measures {metric!r} no faster.")
    takes_sparse = metric in VALID_METRICS_SPARSE["brute"]
    reject_if(sparse.issparse(X) and not takes_sparse, "The metric takes no sparse X.")
