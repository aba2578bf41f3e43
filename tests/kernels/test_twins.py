"""The Cython modules load, and offer what their Numba twins do."""

import inspect
import re
from importlib import import_module

import pytest

from tests.support.helpers import ROOT

EXT = ROOT / "fastml/_ext"
STEMS = sorted(
    {".".join(pyx.relative_to(EXT).with_suffix("").parts) for pyx in EXT.rglob("*.pyx")} - {"cpu"}
)


def test_the_twins_are_found():
    assert {"kmeans.assign", "linalg.gram", "svm.smo", "tree.split"} <= set(STEMS)


def arguments(function):
    """Return the argument names, which Cython 3.1 gives only for each fused specialisation."""
    special, *_ = (getattr(function, "__signatures__", None) or {None: function}).values()
    return list(inspect.signature(special).parameters)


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


@pytest.mark.parametrize(
    "name",
    sorted(
        {source.name for source in EXT.glob("kmeans/*.p[xy][dx]")} - {"seeding.pyx", "small.pyx"}
    ),
)
def test_the_twins_of_kmeans_have_the_same_constants(name):
    """Cython needs them as literals, so it cannot import them."""
    source = EXT / "kmeans" / name
    stem = "kmeans.distances" if source.stem == "exact" else f"kmeans.{source.stem}"
    known, text = vars(import_module(f"fastml._kernels.{stem}")), source.read_text()
    found = {
        constant: eval(value, dict(known))
        for constant, value in re.findall(r"^    ([A-Z_]+) = (.+)$", text, re.MULTILINE)
    } | {
        constant: float.fromhex(value) if "x" in value else float(value)
        for constant, value in re.findall(r'const double (\w+) "(.+)"', text)
    }
    found.pop("MAX_LANES", None)  # it sizes C's arrays
    assert found
    assert found == {constant: known[constant] for constant in found}
