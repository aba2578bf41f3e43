import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.cluster import SpectralClustering
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.neighbors import kneighbors_graph
from fastml.reference import spectral as reference
from fastml.solvers.spectral import embedding
from fastml.solvers.spectral.clustering import fit_spectral, rbf_affinity
from tests.support.helpers import EPOCH, blobs
from tests.support.neighbors import assert_refused_on_loading, stored_copies

pytestmark = pytest.mark.filterwarnings("ignore:The graph is not fully connected")


def stall(*_, **__):
    raise ArpackNoConvergence("stalled", None, None)


ASSIGNMENTS = ["kmeans", "discretize", "cluster_qr"]
ROUTES = {  # the route, and what makes it give up
    "direct": ("direct", {}),
    "factor": ("shift_invert", {}),
    "lanczos": ("lanczos", {}),
    "lanczos gives up": ("lanczos", {"MAX_RESTARTS": 1}),
    "dense": ("shift_invert", {}),
    "factor gives up": ("shift_invert", {"eigsh": stall}),
    "dense gives up": ("shift_invert", {"eigsh": stall}),
}


@pytest.fixture(params=ROUTES)
def container(request, monkeypatch):
    """Sends graphs down one route to their eigenvectors."""
    route, obstacles = ROUTES[request.param]
    monkeypatch.setattr(embedding, "choose_route", lambda *_: route)
    for name, value in obstacles.items():
        monkeypatch.setattr(embedding, name, value)
    return np.asarray if "dense" in request.param else sparse.csr_array


def nearest_graph(X, k=8):
    graph = kneighbors_graph(X, k).toarray()
    return graph + graph.T


def same_clusters(ours, theirs):
    return adjusted_rand_score(ours, theirs) == 1


@parametrize_with_checks([SpectralClustering(3)])
def test_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["connected", "three parts", "hypercube", "ring"])
def test_eigenpairs(kind, container):
    """The last two have repeated eigenvalues, so the vectors are checked by their equation."""
    X, parts = blobs(256, 3, 3, spread=0)
    corners = np.arange(256)[:, None] >> np.arange(8) & 1
    graph = {
        "connected": nearest_graph(X),
        "three parts": nearest_graph(X + 100 * parts[:, None]),
        "hypercube": (cdist(corners, corners) == 1) * 1.0,
        "ring": np.roll(np.eye(256), 1, 0) + np.roll(np.eye(256), -1, 0),
    }[kind]
    _, coordinates, values = fit_spectral(container(graph), 2, n_components=7, random_state=0)
    degrees = graph.sum(axis=1)[:, None]
    assert_allclose(values, reference.embed(graph, 7)[0], atol=1e-10)
    assert_allclose(graph @ coordinates, degrees * coordinates * (1 - values), atol=1e-9)
    assert_allclose(coordinates.T @ (degrees * coordinates), np.eye(7), atol=1e-9)


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"affinity": "nearest_neighbors", "n_neighbors": 40},
        {"affinity": "laplacian", "gamma": 0.5},
        {"affinity": "precomputed"},
        {"affinity": "precomputed_nearest_neighbors", "n_neighbors": 40},
    ],
    ids=str,
)
def test_against_sklearn(parameters, assign_labels):
    X = blobs(300, 3, 3, spread=2.5, seed=1)[0]
    X = {
        "precomputed": np.exp(-cdist(X, X)),
        "precomputed_nearest_neighbors": cdist(X, X),
    }.get(parameters.get("affinity"), X)
    before = X.copy()
    ours, theirs = (
        kind(3, random_state=0, assign_labels=assign_labels, **parameters).fit(X)
        for kind in (SpectralClustering, sklearn.cluster.SpectralClustering)
    )
    assert abs(ours.affinity_matrix_ - theirs.affinity_matrix_).max() < 1e-12
    assert same_clusters(ours.labels_, theirs.labels_)
    assert_array_equal(X, before)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_graph_that_is_all_but_disconnected(kind):
    graph = rbf_affinity(3 * blobs(400, 6, 20)[0], 1)
    np.fill_diagonal(graph, 0)
    _, coordinates, values = fit_spectral(
        kind(graph), 3, assign_labels="cluster_qr", random_state=0
    )
    assert_allclose(values, 0, atol=1e-11)
    roots = np.sqrt(graph.sum(axis=1))[:, None]
    assert_allclose(graph @ coordinates / roots, coordinates * roots, atol=1e-8)


def test_eigenvectors_that_do_not_converge_cause_a_warning(monkeypatch):
    monkeypatch.setattr(embedding, "eigsh", stall)
    monkeypatch.setattr(embedding, "MAX_SUBSPACE_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="eigenvectors"):
        fit_spectral(sparse.csr_array(nearest_graph(blobs(300, 2, 1)[0])), 3)


def test_a_degree_too_small_to_invert():
    graph = sparse.csr_array(rbf_affinity([[0], [1], [3], [4], [31]], 1))
    assert same_clusters(fit_spectral(graph, 2).labels, [0, 0, 1, 1, 1])


def test_moons(dtype, backend):
    X, truth = make_moons(1500, noise=0.07, random_state=0)
    model = SpectralClustering(2, affinity="nearest_neighbors", random_state=0)
    assert same_clusters(model.fit_predict(X.astype(dtype)), truth)


def test_callable_affinity():
    X = blobs(30, 2, 2)[0]
    model = SpectralClustering(2, affinity=lambda a, b, by: np.exp(-by * ((a - b) ** 2).sum()))
    model.set_params(kernel_params={"by": 0.3}).fit(X)
    assert_allclose(model.affinity_matrix_, rbf_affinity(X, 0.3))


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_rbf_does_not_cancel(d, kind, rng):
    X = rng.random((200, d)) * (rng.random((200, d)) < 0.2)
    X[:90, 0] += EPOCH
    assert_allclose(rbf_affinity(kind(X), 2), np.exp(-2 * cdist(X, X, "sqeuclidean")), rtol=1e-9)


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
def test_outliers_do_not_take_over_the_embedding(assign_labels, container):
    X, truth = make_moons(200, noise=0.05, random_state=0)
    affinity = rbf_affinity(np.r_[[[-4, 0], [5, 0.5], [99, 99]], X], 30)
    found = fit_spectral(container(affinity), 2, assign_labels=assign_labels, random_state=0)
    assert same_clusters(found.labels[np.r_[0, 1, 3:203]], np.r_[0, 1, truth])


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_more_components_than_clusters(assign_labels, kind):
    parts = np.repeat(np.arange(4), [2, 20, 1, 30])
    with pytest.warns(UserWarning, match="not fully connected"):
        found = fit_spectral(kind(parts[:, None] == parts), 2, assign_labels=assign_labels)
    large = parts % 2 == 1
    assert same_clusters(found.labels[large], parts[large])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_unit_of_the_affinities_does_not_matter(scale, container):
    graph = nearest_graph(blobs(200, 2, 3, spread=2)[0])
    fits = [fit_spectral(container(graph * unit), 4, random_state=0) for unit in (1, scale)]
    assert same_clusters(*(fit.labels for fit in fits))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_asymmetric_affinities_are_averaged(kind, rng):
    graph = rng.random((300, 300))
    with pytest.warns(UserWarning, match="not symmetric"):
        found = fit_spectral(kind(graph), 3)
    assert_allclose(found.eigenvalues, reference.embed(graph + graph.T, 3)[0], atol=1e-10)


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_threads_change_nothing(affinity):
    X, results = blobs(600, 4, 6, spread=1)[0], []
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            results.append(SpectralClustering(affinity=affinity, random_state=0).fit_predict(X))
    assert_array_equal(results[1:], results[:1] * 2)


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_storage(affinity):
    model = SpectralClustering(2, affinity=affinity).fit(blobs(40, 2, 2)[0])
    for copy in stored_copies(model):
        assert_array_equal(copy.labels_, model.labels_)
    assert_refused_on_loading(model, "labels_", lambda labels: labels[1:])
    assert_refused_on_loading(model, "affinity_matrix_", lambda graph: graph * np.nan)
    assert_refused_on_loading(model, "affinity_matrix_", None)


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_clusters": 0},
        {"n_clusters": 10},
        {"n_components": 10},
        {"eigen_solver": "qr"},
        {"eigen_tol": "fine"},
        {"affinity": "kinship"},
        {"assign_labels": "vote"},
        {"gamma": -1},
        {"n_neighbors": 0},
        {"n_init": 0},
        {"kernel_params": [1]},
    ],
    ids=str,
)
def test_bad_parameters(parameters):
    with pytest.raises(InvalidParameterError, match=next(iter(parameters))):
        SpectralClustering(**parameters).fit(np.eye(9))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((3, 2)), "square"),
        (-np.ones((3, 3)), "Negative"),
        (np.full((3, 3), np.nan), "NaN"),
        (np.full((3, 3), 1e308), "too large"),
    ],
)
def test_bad_graphs(kind, graph, message):
    with pytest.raises(ValueError, match=message):
        SpectralClustering(2, affinity="precomputed").fit(kind(graph))


def test_refusals():
    with pytest.raises(UnsupportedOptionError, match="kernel_params"):
        SpectralClustering(2, kernel_params={"gamma": 3}).fit(np.eye(3))
    with pytest.raises(MemoryError, match="nearest_neighbors"):
        SpectralClustering().fit(np.zeros((3_000_000, 1)))
