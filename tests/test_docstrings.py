"""Every public name is documented in numpydoc's sections, and its examples run as doctests."""

import ast
import doctest
import inspect
import re
from collections import Counter
from importlib import import_module

import pytest

from tests.stored.zoo import ESTIMATORS
from tests.support.helpers import ROOT

PACKAGES = re.findall(r"^   (fastml\S*)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
PUBLIC = {
    f"{package}.{name}": value
    for package, module in zip(PACKAGES, map(import_module, PACKAGES), strict=True)
    for name in module.__all__
    if callable(value := getattr(module, name)) and value.__module__.startswith("fastml")
}
each_public_name = pytest.mark.parametrize("name", PUBLIC)


def sections(value):
    return set(re.findall(r"^(\w[\w ]*)\n-{3,}$", inspect.cleandoc(value.__doc__), re.MULTILINE))


@each_public_name
def test_parameters_and_results_are_described(name):
    value = PUBLIC[name]
    if inspect.isfunction(value):
        signature = inspect.signature(value)
        assert not signature.parameters or "Parameters" in sections(value)
        is_context = "Iterator[None]" in str(signature.return_annotation)
        assert signature.return_annotation is None or is_context or "Returns" in sections(value)
    elif not issubclass(value, Exception):
        assert sections(value) & {"Parameters", "Attributes", "Methods"}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_has_its_attributes_an_example_and_a_source(name):
    assert sections(ESTIMATORS[name]) >= {"Attributes", "Examples", "References"}


@each_public_name
def test_the_examples_run(name, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("fastml._runtime.config._process", {})
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed


def test_a_class_name_has_one_meaning():
    modules = (ast.parse(file.read_bytes()) for file in ROOT.glob("fastml/**/*.py"))
    classes = (node for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert not [name for name, count in Counter(node.name for node in classes).items() if count > 1]
