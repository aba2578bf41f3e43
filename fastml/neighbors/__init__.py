"""Exact nearest neighbours: searches, graphs, classification and regression."""

from fastml.neighbors._search import NearestNeighbors, kneighbors_graph, radius_neighbors_graph
from fastml.neighbors._supervised import KNeighborsClassifier, KNeighborsRegressor

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "NearestNeighbors",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
