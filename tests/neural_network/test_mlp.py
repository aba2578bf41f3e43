import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.multiclass import unique_labels
from threadpoolctl import threadpool_limits

import fastml
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.model_selection import cross_validate_report
from fastml.neural_network import MLPClassifier, MLPRegressor
from tests.support.helpers import blobs
from tests.support.interrupts import ended_by_ctrl_c

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, LABELS = blobs(230, 5, 3, spread=1.0)
TARGETS = {
    "binary": np.where(LABELS == 1, "ill", "well"),
    "classes": LABELS * 10,
    "labels": (X[:, :3] > 0).astype(int),
    "value": np.abs(X[:, 0] * X[:, 1]),
}
SMALL = {"hidden_layer_sizes": (9, 4), "max_iter": 12, "random_state": 0}


def small(**options):
    return MLPClassifier(**SMALL | options)


def pair(task, **options):
    """Ours and scikit-learn's."""
    name = "MLPRegressor" if task == "value" else "MLPClassifier"
    return [
        getattr(home, name)(**SMALL | options) for home in (fastml.neural_network, neural_network)
    ]


def weights_of(model):
    return np.concatenate([part.ravel() for part in model.coefs_ + model.intercepts_])


@parametrize_with_checks(
    [
        MLPClassifier(20, learning_rate_init=0.02, max_iter=60),
        MLPRegressor(hidden_layer_sizes=20, learning_rate_init=0.02, max_iter=60),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "tanh", "alpha": 2, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01},
        {"activation": "logistic", "batch_size": 33, "shuffle": False},
        {"activation": "identity", "hidden_layer_sizes": ()},
        {"tol": 0.1, "n_iter_no_change": 2},
        {"solver": "sgd", "momentum": 0.5, "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {
            "solver": "sgd",
            "learning_rate": "adaptive",
            "tol": 1,
            "n_iter_no_change": 1,
            "max_iter": 50,
        },
        {
            "early_stopping": True,
            "validation_fraction": 0.3,
            "learning_rate_init": 0.1,
            "n_iter_no_change": 2,
        },
        {"solver": "lbfgs", "alpha": 1},
        {"solver": "lbfgs", "max_fun": 5},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_a_seed_gives_scikit_learns_fit(task, options):
    ours, theirs = (model.fit(X, TARGETS[task]) for model in pair(task, **options))
    assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-8)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        if name not in ("coefs_", "intercepts_"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name)), name
    assert ours.predict(X) == pytest.approx(theirs.predict(X))
    if task != "value":
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
        assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))


def test_poisson_loss_and_several_targets():
    ours, theirs = (model.fit(X, np.abs(X[:, :2])) for model in pair("value", loss="poisson"))
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.loss_curve_, theirs.loss_curve_)
    with pytest.raises(ValueError, match="negative"):
        ours.fit(X, X[:, 0])


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_stream_is_scikit_learns_even_through_a_pickle(task, solver):
    y, (ours, theirs) = TARGETS[task], pair(task, solver=solver, batch_size=20)
    classes = {} if task == "value" else {"classes": unique_labels(y)}
    for rows in np.array_split(np.arange(len(X)), 4):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], y[rows], **classes)))
        theirs.partial_fit(X[rows], y[rows], **classes)
    assert_allclose(weights_of(ours), weights_of(theirs))
    assert_allclose(ours.loss_curve_, theirs.loss_curve_)


def test_a_stream_heeds_new_settings():
    model = small().partial_fit(X, LABELS, classes=[0, 1, 2])
    before = weights_of(model)
    model.set_params(learning_rate_init=1e-12).partial_fit(X[:1], LABELS[:1])
    assert_allclose(weights_of(model), before, atol=1e-10)
    assert model.set_params(solver="sgd").partial_fit(X, LABELS).t_ == 2 * len(X) + 1
    assert not hasattr(model.set_params(solver="lbfgs"), "partial_fit")


def test_classes_of_a_stream():
    with pytest.raises(ValueError, match="needs all the classes"):
        small().partial_fit(X, LABELS)
    model = small().partial_fit(X[:1], [1], classes=[2, 1, 0])
    assert model.predict_proba(X).shape == (len(X), 3)
    with pytest.raises(ValueError, match="classes not in"):
        model.partial_fit(X[:1], [7])
    with pytest.raises(ValueError, match="began with"):
        model.partial_fit(X[:1], [1], classes=[0, 1])


def test_a_warm_start_goes_on_from_the_weights():
    models = pair("classes", warm_start=True)
    ours, theirs = (model.fit(X, LABELS).fit(X, LABELS) for model in models)
    assert_allclose(weights_of(ours), weights_of(theirs))
    assert (ours.t_, len(ours.loss_curve_)) == (theirs.t_, 24)
    with pytest.raises(ValueError, match="cannot go on"):
        ours.set_params(hidden_layer_sizes=5).fit(X, LABELS)


def test_a_warm_start_on_harder_data_is_not_cut_short():
    model = small(warm_start=True, max_iter=500, learning_rate_init=0.01, tol=1e-3).fit(X, LABELS)
    assert model.fit(X, (LABELS + 1) % 3).score(X, (LABELS + 1) % 3) > 0.8


def test_a_warm_start_holds_out_the_same_rows_and_never_does_worse_on_them():
    model = small(warm_start=True, early_stopping=True, learning_rate_init=0.05).fit(X, LABELS)
    score, before = model.best_validation_score_, weights_of(model)
    model.set_params(learning_rate_init=100.0, max_iter=1).fit(X, LABELS)
    assert model.validation_scores_[-1] < model.best_validation_score_ == score
    assert_array_equal(weights_of(model), before)


def test_early_stopping_holds_out_whole_subjects(rng):
    """A row tells only who the subject is, so only a leak can predict it."""
    subjects = np.arange(600) % 60
    rows, y = np.eye(60)[subjects], rng.normal(size=60)[subjects]
    model = MLPRegressor(
        early_stopping=True, validation_fraction=0.3, learning_rate_init=0.02, random_state=0
    )
    assert model.fit(rows, y).best_validation_score_ > 0.9
    assert model.fit(rows, y, groups=subjects).best_validation_score_ < 0.3
    assert model.t_ == model.n_iter_ * 420
    with pytest.raises(ValueError, match="at least two"):
        model.fit(rows, y, groups=np.zeros(600))


def test_cross_validation_hands_its_groups_to_early_stopping():
    subjects, model = (
        np.arange(len(X)) % 2,
        make_pipeline(StandardScaler(), small(early_stopping=True)),
    )
    with pytest.raises(ValueError, match="at least two"):
        cross_validate_report(model, X, LABELS, groups=subjects, cv=2)
    assert len(cross_validate_report(model, X, LABELS, groups=np.arange(len(X)) % 10).scores) == 5


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_weights_are_copies(rng, solver):
    counts, options = (
        rng.integers(4, size=len(X)),
        {"solver": solver, "batch_size": 1000, "alpha": 1},
    )
    weighted = small(**options).fit(X, LABELS, counts)
    repeated = small(**options).fit(X.repeat(counts, 0), LABELS.repeat(counts))
    assert_allclose(weights_of(weighted), weights_of(repeated), atol=1e-9)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_row_without_weight_is_absent(rng, early_stopping):
    kept, options = rng.random(len(X)) < 0.5, {"batch_size": 3, "early_stopping": early_stopping}
    weighted, absent = (
        small(**options).fit(X, LABELS, kept),
        small(**options).fit(X[kept], LABELS[kept]),
    )
    assert_array_equal(weights_of(weighted), weights_of(absent))


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("layout", [np.asfortranarray, sparse.csc_array], ids=["fortran", "csc"])
def test_layouts_and_dtypes(backend, dtype, solver, layout):
    given = layout(X.astype(dtype))
    model, expected = small(solver=solver).fit(given, LABELS), small(solver=solver).fit(X, LABELS)
    assert weights_of(model).dtype == model.predict_proba(given).dtype == dtype
    assert_allclose(model.predict_proba(given), expected.predict_proba(X), atol=1e-4)
    assert model.predict_proba(X).dtype == np.float64
    assert abs(given - X.astype(dtype)).max() == 0


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_frames(library):
    frame = library.DataFrame(dict(zip("abcde", X.T, strict=True)))
    model = small().fit(frame, library.Series(TARGETS["binary"]))
    assert list(model.feature_names_in_) == list("abcde")
    assert_array_equal(model.predict(frame), small().fit(X, TARGETS["binary"]).predict(X))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (7, 1)], ids=str)
def test_lbfgs_with_single_rows_and_columns(shape):
    rows, models = (
        X[: shape[0], : shape[1]],
        pair("value", solver="lbfgs", hidden_layer_sizes=(3, 1), activation="tanh", max_iter=5),
    )
    ours, theirs = (model.fit(rows, rows[:, 0]) for model in models)
    assert_allclose(weights_of(ours), weights_of(theirs))


def test_threads_change_no_bit(backend, rng, dtype):
    wide, y, fits = rng.normal(size=(403, 601)).astype(dtype), rng.integers(3, size=403), set()
    for threads in 1, 2, 5:
        with fastml.config_context(n_threads=threads), threadpool_limits(threads):
            model = MLPClassifier((330, 77), max_iter=1, random_state=0).fit(wide, y)
            fits.add(weights_of(model).tobytes() + model.predict_proba(wide).tobytes())
    assert len(fits) == 1


def test_many_threads_predict_at_once():
    model = small().fit(X, LABELS)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(
            np.vstack(list(pool.map(model.predict_proba, X[:, None]))), model.predict_proba(X)
        )


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_stopping_short_warns(solver, capsys):
    with pytest.warns(ConvergenceWarning):
        small(solver=solver, verbose=True).fit(X, LABELS)
    assert "loss=" in capsys.readouterr().err


def test_divergence_raises_and_changes_nothing(backend):
    model = MLPRegressor(solver="sgd", activation="identity", **SMALL).fit(X, X[:, 0])
    before = weights_of(model)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(batch_size=1).partial_fit(X * 1e6, X[:, 0] * 1e9)
    assert_array_equal(weights_of(model), before)
    with pytest.raises(ValueError, match="diverged"):
        MLPRegressor(**SMALL).fit(X.astype(np.float32), X[:, 0] * 1e25)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (5, 0)},
        {"hidden_layer_sizes": 2.5},
        {"hidden_layer_sizes": None},
        {"activation": "softmax"},
        {"solver": "newton"},
        {"batch_size": "all"},
        {"learning_rate": 0.1},
        {"beta_2": 1},
        {"n_iter_no_change": 0},
        {"validation_fraction": 1},
    ],
    ids=str,
)
def test_bad_parameters(options):
    with pytest.raises(InvalidParameterError):
        small(**options).fit(X, LABELS)


def test_refusals():
    with pytest.raises(UnsupportedOptionError, match="Early stopping"):
        small(solver="lbfgs", early_stopping=True).fit(X, LABELS)
    with pytest.raises(InvalidParameterError, match="early_stopping"):
        small(early_stopping=True).partial_fit(X, LABELS, classes=[0, 1, 2])
    with pytest.raises(ValueError, match="validation set is too small"):
        small(early_stopping=True).fit(X[:10], LABELS[:10])
    with pytest.raises(ValueError, match="only 0 and 1"):
        small().fit(X, TARGETS["labels"] * 2)
    with pytest.raises(MemoryError, match="parameters"):
        small(hidden_layer_sizes=(10**7, 10**7)).fit(X, LABELS)


@pytest.mark.parametrize("options", [{}, {"batch_size": 10**6}, {"solver": "lbfgs"}], ids=str)
def test_ctrl_c_ends_a_fit(rng, options):
    rows, y = rng.normal(size=(100_000, 5)), rng.integers(3, size=100_000)
    small(**options).fit(X, LABELS)  # compiles
    model = small(hidden_layer_sizes=(500, 500), **options)
    with ended_by_ctrl_c(0.2, time.thread_time):
        model.fit(rows, y)
    assert not hasattr(model, "coefs_")


def test_skops_needs_to_trust_only_the_class():
    model, public = small().fit(X, LABELS), ["fastml.neural_network.MLPClassifier"]
    stored = skops.io.dumps(model)
    assert skops.io.get_untrusted_types(data=stored) == public
    loaded = skops.io.loads(stored, trusted=public)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


DAMAGE = {
    "short intercepts": lambda model: model.intercepts_.__setitem__(0, np.zeros(2)),
    "short coefs": lambda model: model.coefs_.__setitem__(0, np.zeros((2, 9))),
    "lost layer": lambda model: model.coefs_.pop(),
    "NaN": lambda model: model.coefs_[0].fill(np.nan),
    "output": lambda model: setattr(model, "out_activation_", "cube"),
    "classes": lambda model: setattr(model, "classes_", np.arange(2)),
    "moments": lambda model: model._descent.update(moments=np.zeros((2, 3))),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_state_neither_loads_nor_trains(damage):
    model = small().fit(X, LABELS)
    DAMAGE[damage](model)
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))
    with pytest.raises((ValueError, TypeError)):
        model.partial_fit(sparse.csr_array(X), LABELS)
    if damage not in ("classes", "moments"):
        with pytest.raises(ValueError, match=r"network|output"):
            model.predict(sparse.csr_array(X))
