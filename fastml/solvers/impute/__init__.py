"""Fill the gaps of a table from its nearest rows (Troyanskaya and others, 2001).

A *gap* is a missing value. Its *donors* are the k nearest rows that have a value in its column, so
each gap of a row may have other donors. One walk of the neighbours' distance engine measures each
pair of rows once, and keeps a heap of donors for each gap. Rows without gaps are not searched for.

Files
-----
knn
    `DonorIndex`, which prepares a table and fills the gaps of other rows from it. Begin here.
donors
    The engine's reduction that finds the donors.
"""

from fastml.solvers.impute.knn import DonorIndex, checked_weighting, find_gaps

__all__ = ["DonorIndex", "checked_weighting", "find_gaps"]
