"""Fixtures for all tests. A test that reaches a hot loop names its backend through `backend`."""

import gc
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastml

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through ten thousand tests


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_works():
    """A shell starts its background jobs with SIGINT ignored, and Python leaves it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["numba", "cython"])
def backend(request):
    with fastml.config_context(backend=request.param):
        yield request.param


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
