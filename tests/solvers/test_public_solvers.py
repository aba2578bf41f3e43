"""`fastml.solvers` as the ground of another library."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from examples.quantiser import Quantiser
from fastml import solvers
from tests.support.helpers import ROOT, run_python


def test_the_page_names_every_public_name():
    page = (ROOT / "docs/solvers.md").read_text(encoding="utf-8")
    assert not set(solvers.__all__) - set(re.findall(r"`(\w+)", page))


@pytest.mark.parametrize("name", solvers.__all__)
def test_a_public_name_has_a_docstring(name):
    text = getattr(solvers, name).__doc__
    assert text
    assert not text.startswith(f"{name}("), "this is the text that a named tuple makes up"


def test_the_example_runs_without_scikit_learn():
    lines = run_python("from examples.quantiser import main; main()").splitlines()
    assert lines[0].startswith("32 times smaller")
    assert lines[-1] == "scikit-learn was imported: False"


def test_the_examples_search_is_exact_on_the_decoded_rows(rng):
    X, queries = rng.standard_normal((600, 7)), rng.standard_normal((20, 7))
    quantiser = Quantiser.fit(X, 3, random_state=0)
    codes = quantiser.encode(X)
    decoded = quantiser.decode(codes)
    assert np.mean((X - decoded) ** 2) < 0.1
    assert_array_equal(quantiser.search(queries, codes), cdist(queries, decoded).argmin(1))
