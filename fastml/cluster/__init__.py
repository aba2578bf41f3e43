"""Clustering."""

from fastml.cluster._dbscan import DBSCAN, dbscan
from fastml.cluster._hdbscan import HDBSCAN
from fastml.cluster._kmeans import KMeans, k_means, kmeans_plusplus
from fastml.cluster._mean_shift import MeanShift, estimate_bandwidth
from fastml.cluster._spectral import SpectralClustering
from fastml.cluster._suggest_eps import EpsSuggestion, suggest_eps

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
