"""Clustering."""

from typing import TYPE_CHECKING

from fastml._runtime.exports import lazy_exports

if TYPE_CHECKING:
    from fastml.cluster._dbscan import DBSCAN, dbscan
    from fastml.cluster._hdbscan import HDBSCAN
    from fastml.cluster._kmeans import KMeans, k_means, kmeans_plusplus
    from fastml.cluster._mean_shift import MeanShift, estimate_bandwidth
    from fastml.cluster._spectral import SpectralClustering
    from fastml.cluster._suggest_eps import EpsSuggestion, suggest_eps
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        _dbscan="DBSCAN dbscan",
        _hdbscan="HDBSCAN",
        _kmeans="KMeans k_means kmeans_plusplus",
        _mean_shift="MeanShift estimate_bandwidth",
        _spectral="SpectralClustering",
        _suggest_eps="EpsSuggestion suggest_eps",
    )

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "EpsSuggestion",
    "KMeans",
    "MeanShift",
    "SpectralClustering",
    "dbscan",
    "estimate_bandwidth",
    "k_means",
    "kmeans_plusplus",
    "suggest_eps",
]
