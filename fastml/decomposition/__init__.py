"""Matrix factorisations."""

from fastml.decomposition._nmf import NMF
from fastml.decomposition._pca import PCA

__all__ = ["NMF", "PCA"]
