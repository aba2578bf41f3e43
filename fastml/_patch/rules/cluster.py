"""The rules for k-means, DBSCAN, mean shift and spectral clustering."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._patch.call import Call, refuse_if
from fastml._patch.rules.common import reject_if, reject_wide_indices


def kmeans(call: Call) -> Any:
    model = call.model
    reject_wide_indices(call.X)
    if not call.fits:
        return call.run()
    refuse_if(callable(model.init), "A callable init expects scikit-learn's centred rows.")
    reject_if(model.algorithm == "elkan" and model.n_clusters == 1, "Elkan needs two clusters.")
    result = call.run()
    call.drop_warnings("max_iter")
    return result


def kmeans_plusplus(call: Call) -> Any:
    reject_wide_indices(call.X)
    return call.run()


def dbscan(call: Call) -> None:
    from fastml._patch.rules.neighbors import check_metric

    check_metric(call)
    weights = call.sample_weight
    refuse_if(weights is not None and not weights.all(), "A row of weight zero can link clusters.")
    call.run()
    if not len(call.fitted.core_sample_indices_):
        call.fitted.components_ = np.empty((0, call.X.shape[1]))


def mean_shift(call: Call) -> Any:
    if call.fits and call.model.bandwidth is None:
        call.ours.bandwidth = _bandwidth(call.X, call.model.n_jobs)
    result = call.run()
    call.drop_warnings("max_iter")
    return result


def estimate_bandwidth(call: Call) -> float:
    return _bandwidth(**call.arguments | {"X": call.X})


def _bandwidth(X: Any, n_jobs: int | None = None, **options: Any) -> float:
    """scikit-learn's estimate counts far outliers too."""
    from fastml._base.estimator import threads_for
    from fastml.solvers.mean_shift import mean_radius

    reject_if(sparse.issparse(X), "X is sparse.")
    with threads_for(n_jobs):
        return np.float64(mean_radius(X, **options, with_outliers=True))


def spectral(call: Call) -> Any:
    refuse_if(call.model.eigen_solver == "amg", "eigen_solver='amg' asks for pyamg.")
    return call.run()
