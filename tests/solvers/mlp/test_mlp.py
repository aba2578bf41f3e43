import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastml
from fastml.reference.mlp import train
from fastml.solvers.mlp.descent import DescentState
from fastml.solvers.mlp.fit import fit_mlp, update_mlp
from fastml.solvers.mlp.matmul import multiply
from fastml.solvers.mlp.network import initial_network, network_scores
from fastml.solvers.mlp.objective import NetworkLoss
from fastml.solvers.mlp.settings import Training
from tests.support.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ACTIVATIONS = {
    "identity": lambda z: z,
    "logistic": special.expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
}
LOSSES = {
    "identity": lambda z, y: ((z - y) ** 2).sum(1) / 2,
    "logistic": lambda z, y: (np.logaddexp(0, z) - y * z).sum(1),
    "softmax": lambda z, y: special.logsumexp(z, axis=1) - z[np.arange(len(z)), y],
    "exp": lambda z, y: special.kl_div(y, np.exp(z)).sum(1),
}


def plain_scores(X, network):
    for coefs, intercepts in zip(network.coefs, network.intercepts, strict=True):
        scores = X @ coefs + intercepts
        X = ACTIVATIONS[network.activation](scores)
    return scores


@pytest.mark.bounds
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("output", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gradient_is_the_slope_of_the_loss(backend, rng, activation, output, layout):
    X, weights = rng.normal(size=(13, 3)) * rng.integers(2, size=(13, 3)), rng.uniform(1, 3, 13)
    y = rng.integers(9, size=13) if output == "softmax" else rng.integers(2, size=(13, 9))
    network = initial_network([3, 11, 2, 9], activation, output, random_state=0)

    def loss(parameters):
        return np.average(
            LOSSES[output](plain_scores(X, network.over(parameters)), y), weights=weights
        )

    objective = NetworkLoss(layout(X), y, network, weights)
    here = objective.parameters
    assert objective.evaluate(objective.rows) == pytest.approx(loss(here), rel=1e-13)
    slopes = [(loss(here + step) - loss(here - step)) / 2e-6 for step in 1e-6 * np.eye(len(here))]
    assert_allclose(objective.gradient, slopes, atol=1e-7)


@pytest.mark.bounds
@pytest.mark.parametrize("orders", ["CC", "FC", "CF"])
@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (1, 130, 9), (9, 1, 70), (7, 257, 1), (531, 129, 23), (13, 5, 161)],
    ids=str,
)
@pytest.mark.parametrize("route", ["blas", "tiles"])
def test_products(rng, monkeypatch, dtype, orders, shape, route):
    monkeypatch.setattr("fastml.solvers.mlp.matmul.choose_route", lambda *_: route)
    monkeypatch.setattr("fastml.solvers.mlp.matmul.TASK_BYTES", 8)
    a = rng.integers(-9, 9, shape[:2]).astype(dtype, order=orders[0])
    b = rng.integers(-9, 9, shape[1:]).astype(dtype, order=orders[1])
    for threads in 1, 3:
        out = np.full(shape[::2], np.nan, dtype)
        with fastml.config_context(n_threads=threads):
            multiply(a, b, out)
        assert_array_equal(out, a @ b)


@pytest.mark.bounds
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_one_step_by_hand(backend, rng, solver):
    X, y, network = (
        rng.normal(size=(7, 3)),
        rng.normal(size=7),
        initial_network([3, 4, 1], random_state=0),
    )
    objective = NetworkLoss(X, y, network)
    objective.evaluate(objective.rows)
    start, slope = objective.parameters, objective.gradient
    slope[:16] += 0.7 / 7 * start[:16]
    step = np.sign(slope) if solver == "adam" else 1.9 * slope
    result = update_mlp(X, y, network, Training(solver, alpha=0.7, epsilon=1e-30))
    assert_allclose(result.network.flat(float), start - 1e-3 * step)
    assert_array_equal(network.flat(float), start)


def test_against_the_reference(backend, dtype):
    X, y = blobs(450, 6, 4, dtype=dtype)
    random = np.random.RandomState(3)
    network = initial_network([6, 17, 5, 4], "relu", "softmax", random_state=random)
    result = fit_mlp(X, y, network, Training(max_iter=5), random_state=random)
    assert_allclose(result.losses, train(X, y, (17, 5), 5, 3), rtol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_chunks_add_up_to_the_batch(rng, monkeypatch, layout):
    X, y = rng.normal(size=(700, 4)), rng.normal(size=700)
    network = initial_network([4, 5, 1], random_state=0)
    whole = NetworkLoss(X, y, network)
    monkeypatch.setattr("fastml.solvers.mlp.network.MAX_UNITS", 1)
    cut = NetworkLoss(layout(X), y, network)
    assert cut.evaluate(cut.rows) == pytest.approx(whole.evaluate(whole.rows))
    assert_allclose(cut.gradient, whole.gradient)
    assert_allclose(network_scores(layout(X), network), plain_scores(X, network))


def test_batch_gradients_average_to_the_weighted_gradient(rng):
    X, y, weights = rng.normal(size=(6, 2)), rng.normal(size=6), rng.uniform(0.1, 9, 6)
    objective, parts = NetworkLoss(X, y, initial_network([2, 3, 1], random_state=0), weights), []
    for batch in objective.rows[:, None]:
        objective.evaluate(batch)
        parts.append(objective.gradient.copy())
    objective.evaluate(objective.rows)
    assert_allclose(np.mean(parts, axis=0), objective.gradient)


@pytest.mark.parametrize(("output", "width"), [("logistic", 1), ("softmax", 3)])
def test_a_confident_mistake_has_its_full_loss(backend, output, width):
    network = initial_network([1, width], output=output)
    network = network.over(np.eye(2 * width)[0])
    assert NetworkLoss([[-1e4]], [width == 1], network).evaluate(np.arange(1)) == pytest.approx(
        1e4, abs=1
    )


def test_dead_weights_become_zero_and_never_subnormal(backend, rng):
    X, y = np.c_[rng.normal(size=2000), np.zeros(2000)].astype(np.float32), rng.normal(size=2000)
    training = Training(batch_size=1, max_iter=2)
    result = fit_mlp(X, y, initial_network([2, 3, 1], random_state=0), training, random_state=0)
    assert not result.network.coefs[0][1].any()
    moments = result.state.moments
    assert np.abs(moments[moments != 0]).min() >= np.finfo(np.float32).tiny


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1, 3]}, "class numbers"),
        ({"y": [0, 1, -1]}, "class numbers"),
        ({"y": [0, 1, 0.5]}, "class numbers"),
        ({"y": [0, 1]}, "shape"),
        ({"rows": [0, 3]}, "row numbers"),
        ({"rows": [0], "sample_weight": [0, 1, 1]}, "No training row"),
        ({"sample_weight": [1e308] * 3}, "sample_weight"),
        ({"X": np.eye(3, 4)}, "no network for 4"),
        ({"network": initial_network([3, 1], output="logistic")}, "between 0 and 1"),
        ({"network": initial_network([3, 1], output="relu")}, "output"),
    ],
)
def test_nothing_unchecked_reaches_a_kernel(change, message):
    given = {"X": np.eye(3), "y": [0, 1, 2], "network": initial_network([3, 3], output="softmax")}
    with pytest.raises(ValueError, match=message):
        fit_mlp(**given | change)


def test_moments_of_another_network_are_refused():
    with pytest.raises(ValueError, match="moments"):
        update_mlp([[1.0]], [1], initial_network([1, 1]), state=DescentState(np.zeros((2, 5))))
