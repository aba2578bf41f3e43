"""Models that release 0.1.0 stored under its patch, with scikit-learn 1.9.1, still open."""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose

from fastml import patched
from fastml.linear_model import Lasso

FOLDER = Path(__file__).parent / "patched"
each_format = pytest.mark.parametrize("suffix", ["pickle", "joblib", "skops"])


def opened(name, suffix):
    file = FOLDER / f"{name}.{suffix}"
    if suffix == "skops":
        return skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    return joblib.load(file) if suffix == "joblib" else pickle.loads(file.read_bytes())


@each_format
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(("kind", "library"), [("fitted", "fastml"), ("fallen_back", "sklearn")])
def test_a_model_opens_in_the_library_that_fitted_it(kind, library, suffix):
    models = opened(kind, suffix)
    X = models.pop("X")
    for name, (model, method, expected) in models.items():
        assert (type(model).__module__.split(".")[0], type(model).__name__) == (library, name)
        assert not vars(model).keys() & {"_learned", "fallback_"}
        stored = pickle.dumps(model)
        assert b"patched" not in stored
        assert_allclose(getattr(pickle.loads(stored), method)(X), expected, atol=1e-9)
        assert sklearn.clone(model).get_params() == model.get_params()


@each_format
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_unfitted_model_can_fit_with_its_options(suffix):
    models, X, y = opened("unfitted", suffix), np.eye(20, 3), np.arange(20) % 2
    assert models["SVC"].C == 2
    assert models["SVC"].fit(X, y).predict_proba(X).shape == (20, 2)
    assert type(models["Lasso"]) is Lasso
    assert models["Lasso"].fit(X, y).penalty_weights == [0, 1, 1]


def test_damage_is_noticed():
    stored = (FOLDER / "fitted.pickle").read_bytes()
    centres = pickle.loads(stored)["KMeans"][0].cluster_centers_.tobytes()
    with pytest.raises(ValueError, match="KMeans is damaged"):
        pickle.loads(stored.replace(centres, centres[::-1]))


def test_the_old_classes_make_no_models():
    with pytest.raises(TypeError, match=r"Import KMeans from sklearn\.cluster"):
        patched.KMeans(3)
    assert not hasattr(patched, "Pipeline")
