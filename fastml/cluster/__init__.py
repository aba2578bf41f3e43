"""Clustering."""

from fastml.cluster._dbscan import DBSCAN, dbscan
from fastml.cluster._kmeans import KMeans
from fastml.cluster._suggest_eps import EpsSuggestion, suggest_eps

__all__ = ["DBSCAN", "EpsSuggestion", "KMeans", "dbscan", "suggest_eps"]
