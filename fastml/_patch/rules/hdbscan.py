"""The rule for HDBSCAN."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import VALID_METRICS

from fastml._layouts.hdbscan import INFINITE, NOISE
from fastml._patch.call import Call, refuse_if, shallow_copy
from fastml._patch.rules.common import reject_if
from fastml._patch.rules.neighbors import check_pairwise_metric
from fastml._sklearn.steps import run_until_rows


def hdbscan(call: Call) -> Any:
    model, X = call.model, call.X
    check_pairwise_metric(model.metric, X)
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
