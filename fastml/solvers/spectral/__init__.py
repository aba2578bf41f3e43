"""Spectral clustering (Shi and Malik, 2000), in the eigenvectors of a graph's Laplacian."""

from fastml.solvers.spectral.clustering import (
    SpectralResult,
    check_dense_graph,
    fit_spectral,
    rbf_affinity,
)

__all__ = ["SpectralResult", "check_dense_graph", "fit_spectral", "rbf_affinity"]
