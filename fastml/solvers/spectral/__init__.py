"""Spectral clustering (Shi and Malik, 2000; von Luxburg, 2007).

The rows are embedded in the lowest eigenvectors of a graph's normalised Laplacian, and the
embedding is then cut into clusters.

Files
-----
clustering
    The entry point, the RBF affinity, and the three ways to turn an embedding into labels.
embedding
    The eigenvectors, and `choose_route`.

Routes
------
Each connected component has the eigenvalue 0, with a known eigenvector. The others come from:

"direct"
    LAPACK's dense decomposition, for up to 256 nodes, or eigenvectors for over an eighth of them.
"lanczos"
    Lanczos iteration on the Laplacian itself, for a sparse graph whose factor would fill in. It is
    repeated until no eigenvalue has been missed. If it stalls, "shift_invert" takes over.
"shift_invert"
    Lanczos iteration on the inverse: through a Cholesky factor for a dense graph, or through a
    sparse symmetric factor for a graph of small bandwidth, such as that of points in a plane. If
    eigenvalues crowd and it stalls, a dense graph goes to "direct". A sparse one goes to inverse
    subspace iteration, with a `ConvergenceWarning` if that falls short.
"""

from fastml.solvers.spectral.clustering import (
    SpectralResult,
    check_dense_graph,
    fit_spectral,
    rbf_affinity,
)

__all__ = ["SpectralResult", "check_dense_graph", "fit_spectral", "rbf_affinity"]
