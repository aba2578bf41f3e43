"""What would be gathered, or could not fit, is refused before any work is done."""

import inspect
import pkgutil
import sys
from importlib import import_module

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import fastml
from fastml import _checks
from fastml._base.estimator import Estimator
from fastml._base.inputs.mixed import as_table
from fastml.cluster import KMeans
from fastml.inference import coefficient_table
from fastml.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge, lasso_path
from fastml.mixture import GaussianMixture
from fastml.svm import SVC
from tests.support.helpers import run_python

X, Y = np.random.default_rng(0).random((30, 3)), np.arange(30) % 2
ROW_ARGUMENTS = {"X": X, "y": Y, "labels": Y, "sample_weight": np.ones(30)}


def estimators():
    packages = [each.name for each in pkgutil.iter_modules(fastml.__path__) if each.ispkg]
    modules = [
        import_module(f"fastml.{name}")
        for name in packages
        if name.isidentifier() and name[0] != "_" and name != "plot"
    ]
    found = {
        value for module in modules for value in vars(module).values() if inspect.isclass(value)
    }
    return sorted((kind for kind in found if issubclass(kind, Estimator)), key=lambda k: k.__name__)


def rows_taken_by(function):
    return [name for name in inspect.signature(function).parameters if name in ROW_ARGUMENTS]


def required(function):
    parameters = inspect.signature(function).parameters.values()
    named = (each for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD)
    return [each.name for each in named if each.default is each.empty]


@pytest.fixture(autouse=True)
def nothing_may_be_gathered():
    def refuse(_, keys, **__):
        assert str(keys).startswith("[('fastml-pass"), "A Dask array was gathered."
        raise TypeError("X is a Dask collection, of which a solver has begun a pass by blocks.")

    with dask.config.set(scheduler=refuse):
        yield


@pytest.mark.parametrize("kind", estimators(), ids=lambda kind: kind.__name__)
def test_no_fit_gathers_a_dask_array(kind):
    model = kind(*[Ridge() for _ in required(kind)])
    names = rows_taken_by(model.fit) if hasattr(model, "fit") else []
    for lazy in names:
        unused = lazy == "y" and "y" not in required(model.fit)
        if kind._by_blocks and (lazy == "X" or unused):
            continue
        arguments = {name: ROW_ARGUMENTS[name] for name in names}
        with pytest.raises(TypeError, match=f"{lazy} is a Dask collection"):
            model.fit(**arguments | {lazy: da.asarray(arguments[lazy])})


def solvers():
    found = [getattr(fastml.solvers, name) for name in fastml.solvers.__all__ if "fit_" in name]
    return [each for each in found if set(required(each)) <= {*ROW_ARGUMENTS, "eps"}]


@pytest.mark.parametrize("solver", solvers(), ids=lambda solver: solver.__name__)
def test_no_solver_gathers_a_dask_array(solver):
    arguments = {
        name: (ROW_ARGUMENTS | {"eps": 1.0})[name]
        for name in {*required(solver), *rows_taken_by(solver)}
    }
    for lazy in rows_taken_by(solver):
        with pytest.raises(TypeError, match="is a Dask collection"):
            solver(**arguments | {lazy: da.asarray(arguments[lazy])})


@pytest.mark.parametrize(
    "call",
    [
        lambda: LassoCV().fit(X, Y).predict(da.asarray(X)),
        lambda: Ridge().fit(X, Y).score(X, da.asarray(Y)),
        lambda: SVC().fit(X, Y).score(X, da.asarray(Y)),
        lambda: SVC().fit(X, Y).predict(da.asarray(X)),
        lambda: as_table(da.asarray(X)),
        lambda: lasso_path(da.asarray(X), Y),
        lambda: coefficient_table(LinearRegression().fit(X, Y), da.asarray(X), Y),
    ],
)
def test_no_other_entry_gathers_one(call):
    with pytest.raises(TypeError, match=r"pass [Xy]\.compute\(\)"):
        call()


@pytest.fixture
def one_gigabyte(monkeypatch):
    monkeypatch.setattr(_checks, "memory_limit", lambda: 1e9)


def vast(*shape, dtype=float):
    return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.mark.usefixtures("one_gigabyte")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianMixture(2).fit(np.ones((3, 100_000))), "100,000 columns.* 800.0 GB"),
        (lambda: GaussianMixture().fit(da.ones((10**6, 10**5))), "100,000 columns.* 400.0 GB"),
        (lambda: Ridge().fit(da.ones((10**6, 10**5)), da.ones(10**6)), "320.0 GB"),
        (lambda: KMeans(50).fit(sparse.eye_array(50, 10**7, format="csr")), "centres.* 28.0 GB"),
        (lambda: Ridge().fit(sparse.eye_array(10**5), sparse.eye_array(10**5)), "of y.* 80.0 GB"),
        (lambda: _checks.matrix("X", vast(10**6, 10**4, dtype="i1")), "copy of X.* 80.0 GB"),
        (
            lambda: LogisticRegression().fit(sparse.eye_array(500, 10**5), np.arange(500)),
            "500 classes.* 3.2 GB",
        ),
        (
            lambda: fastml.solvers.centre_distances(np.ones((10**6, 1)), np.ones((1000, 1))),
            "result.* 8.0 GB",
        ),
    ],
)
def test_a_request_that_cannot_fit_is_refused_with_its_size(call, message):
    with pytest.raises(MemoryError, match=message):
        call()


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are those of Linux")
def test_the_limit_follows_that_of_the_process():
    code = """
        import resource
        from fastml._runtime.memory import memory_limit
        assert memory_limit() > 9e8
        for kind, limit in (resource.RLIMIT_AS, 900_000_000), (resource.RLIMIT_DATA, 800_000_000):
            resource.setrlimit(kind, (limit, limit))
            print(memory_limit())
    """
    assert run_python(code).split() == ["900000000", "800000000"]
