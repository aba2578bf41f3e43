"""Filling in missing values."""

from fastml.impute._knn import KNNImputer

__all__ = ["KNNImputer"]
