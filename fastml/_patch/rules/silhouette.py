"""The rule for silhouettes."""

from typing import Any

import numpy as np

from fastml._patch.call import Call
from fastml._patch.rules.common import float_type, reject_if
from fastml._patch.rules.neighbors import check_pairwise_metric

# The metrics whose distances scikit-learn gives in float32 for float32 rows.
SAME_TYPE = {"cosine", "euclidean", "l2", "nan_euclidean", "precomputed"}


def silhouette_samples(call: Call) -> Any:
    """`silhouette_score` gains too, since it calls this."""
    metric, X = call.arguments.get("metric", "euclidean"), call.X
    check_pairwise_metric(metric, X)
    reject_if(metric == "nan_euclidean" and np.isnan(X.sum()), "X has NaN.")
    reject_if(
        call.arguments.keys() - {"X", "labels", "metric", "n_jobs", "p", "w"}, "Other options."
    )
    reject_if(np.ndim(call.arguments["labels"]) != 1, "The labels are not one column.")
    return call.run().astype(float_type(X) if metric in SAME_TYPE else np.float64, copy=False)
