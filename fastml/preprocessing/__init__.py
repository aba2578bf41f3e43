"""Scaling of rows. Columns are scaled by scikit-learn's StandardScaler or MaxAbsScaler."""

from fastml.preprocessing._rows import RowStandardizer

__all__ = ["RowStandardizer"]
