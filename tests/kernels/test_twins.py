"""The Cython modules load, and offer what their Numba twins do."""

import inspect
from importlib import import_module

import pytest

from tests.helpers import ROOT

STEMS = sorted({source.stem for source in ROOT.glob("fastml/_ext/*.pyx")} - {"cpu"})


def arguments(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize("level", import_module("fastml._ext.cpu").levels())
@pytest.mark.parametrize("stem", STEMS)
def test_twins_have_the_same_kernels_and_arguments(stem, level):
    numba, cython = map(import_module, [f"fastml._kernels.{stem}", f"fastml._ext.{stem}_{level}"])
    kernels = {
        name: arguments(function)
        for name, function in inspect.getmembers(numba, inspect.isfunction)
        if hasattr(function, "__wrapped__") and function.__module__ == numba.__name__
    }
    assert kernels
    assert {name: arguments(getattr(cython, name)) for name in kernels} == kernels
