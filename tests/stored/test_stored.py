"""Every estimator survives storage, and damage to a stored one is noticed when it is loaded."""

import copy
import inspect
import io
import pickle
from functools import cache

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastml
from fastml._base.stored import FORMAT_KEY, FORMAT_VERSION, checksum
from tests.stored import zoo

each_estimator = pytest.mark.parametrize("name", zoo.ESTIMATORS)
FILES = sorted(zoo.FOLDER.glob("format*/*.pickle"))


@cache
def fitted(name, backend="cython"):
    with fastml.config_context(backend=backend):
        return zoo.fitted(name)


def assert_answers(model, X, expected):
    found = zoo.answers(model, X)
    for method, answer in expected.items():
        if answer.dtype.kind == "f":
            assert_allclose(found[method], answer, rtol=1e-7, atol=1e-9, err_msg=method)
        else:
            assert_array_equal(found[method], answer, err_msg=method)


def through_pickle(model, file):
    return pickle.loads(pickle.dumps(model))


def through_joblib(model, file):
    joblib.dump(model, file)
    return joblib.load(file, mmap_mode="r")


def through_skops(model, file):
    skops.io.dump(model, file)
    unknown = skops.io.get_untrusted_types(file=file)
    assert all(kind.startswith("fastml.") and "._" not in kind for kind in unknown), unknown
    return skops.io.load(file, trusted=unknown)


@each_estimator
@pytest.mark.parametrize("store", [through_pickle, through_joblib, through_skops])
def test_a_model_of_one_backend_opens_on_the_other(name, store, backend, tmp_path):
    model, X = fitted(name, "numba" if backend == "cython" else "cython")
    loaded = store(model, tmp_path / "model")
    assert vars(loaded).keys() == vars(model).keys()
    assert_answers(loaded, X, zoo.answers(model, X))


@each_estimator
def test_an_unfitted_model_is_stored_too(name):
    model = clone(fitted(name)[0])
    assert repr(through_pickle(model, None)) == repr(model)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_model_of_any_release_predicts_as_it_did(file, backend):
    model, X, expected = pickle.loads(file.read_bytes())
    assert_answers(model, X, expected)
    assert_answers(through_pickle(model, None), X, expected)
    assert repr(clone(model)) == repr(model)


def test_every_estimator_has_a_file_in_the_current_format():
    current = {file.stem for file in FILES if file.parent.name == f"format{FORMAT_VERSION}"}
    assert current == set(zoo.ESTIMATORS), "run: python -m tests.stored.zoo"


@each_estimator
def test_a_pickle_names_no_private_module_of_fastml(name):
    class Names(pickle.Unpickler):
        def find_class(self, module, name):
            assert not (module.startswith("fastml") and "._" in module), module
            return super().find_class(module, name)

    Names(io.BytesIO(pickle.dumps(fitted(name)[0]))).load()


@each_estimator
def test_a_class_shows_its_source_under_its_public_name(name):
    assert inspect.getsource(zoo.ESTIMATORS[name]).startswith(f"class {name}(")


def test_a_users_subclass_of_format_1_gets_the_parameters_of_its_base():
    class Shallow(zoo.ESTIMATORS["DecisionTreeRegressor"]):
        def __init__(self, max_depth=1):
            super().__init__(max_depth=max_depth)

    state = Shallow().__getstate__() | {FORMAT_KEY: 1}
    del state["categorical_features"]
    model = Shallow.__new__(Shallow)
    model.__setstate__(state)
    assert model.fit([[0], [1], [2]], [1, 2, 9]).predict([[0]]) == 1.5


@each_estimator
def test_no_constructor_is_inherited_from_another_library(name):
    """A later release of that library could add a parameter, which fastml would ignore."""
    constructor = zoo.ESTIMATORS[name].__init__
    assert constructor is object.__init__ or constructor.__module__.startswith("fastml.")


@each_estimator
def test_a_newer_format_is_refused(name):
    model = fitted(name)[0]
    with pytest.raises(ValueError, match="Upgrade fastml"):
        clone(model).__setstate__(model.__getstate__() | {FORMAT_KEY: FORMAT_VERSION + 1})


def arrays_in(holder, path=""):
    """(path, holder, key) of each array of numbers in a state."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from arrays_in(value, f"{path}{key}/")
        elif isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biufV":
            yield f"{path}{key}", holder, key


@each_estimator
def test_one_changed_bit_in_any_array_is_noticed(name):
    model = fitted(name)[0]
    state = copy.deepcopy(model.__getstate__())
    for _, holder, key in arrays_in(state):
        whole = holder[key]
        holder[key] = whole.copy()
        holder[key].reshape(-1).view(np.uint8)[0] ^= 1
        with pytest.raises(ValueError, match="checksum"):
            clone(model).__setstate__(state)
        holder[key] = whole
    clone(model).__setstate__(state)


def damaged_copies(model):
    """Edits that come with a valid checksum, as they do from a faulty or hostile writer."""
    for key in vars(model).keys() - model.get_params().keys():
        edited = copy.deepcopy(model)
        delattr(edited, key)
        yield f"without {key}", edited
    edited = copy.deepcopy(model)
    for path, holder, key in arrays_in(vars(edited)):
        whole = holder[key]
        changes = {"shorter": whole[:-1], "narrower": whole[..., :-1]} if whole.ndim else {}
        if whole.dtype.kind == "f" and not np.isnan(whole).any():
            changes["NaN"] = np.full_like(whole, np.nan)
        if whole.dtype.kind == "i":
            changes["huge"] = np.full_like(whole, np.iinfo(whole.dtype).max)
        for change, holder[key] in changes.items():
            yield f"{path} {change}", edited
        holder[key] = whole


@each_estimator
def test_inconsistent_state_is_refused_unless_no_answer_depends_on_it(name):
    model, X = fitted(name)
    expected, missed = zoo.answers(model, X), []
    for damage, edited in damaged_copies(model):
        try:
            loaded = pickle.loads(pickle.dumps(edited))
        except ValueError as error:
            assert "is damaged" in str(error)  # noqa: PT017
            continue
        try:
            assert_answers(loaded, X, expected)
        except Exception:
            missed.append(damage)
    # A filter gives NaN to a constant column, so that edit leaves a consistent model.
    # So does an imputer's table that is all gaps.
    assert missed == {"SelectKBest": ["scores_ NaN"], "KNNImputer": ["_fit_X NaN"]}.get(name, [])


def test_the_checksum_depends_on_the_numbers_alone():
    table = np.arange(6.0).reshape(2, 3)
    assert checksum(table) == checksum(np.asfortranarray(table)) == checksum(table.astype(">f8"))
    assert checksum({"a": table, "b": 1.5}) == checksum({"b": np.float64(1.5), "a": table})
    rows = sparse.csr_array(table)
    moved = rows.copy()
    moved.indices[0] = 0
    assert len({checksum(each) for each in (table, table.T, rows, moved, 1, 2)}) == 6
