"""The Python blocks of each page run, in order, as one program, and the lists are whole."""

import re

import pytest

from tests.stored.zoo import ESTIMATORS
from tests.support.helpers import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROGRAMS = {
    page.name: "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, program in PROGRAMS.items() if program])
def test_the_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("fastml._runtime.config._process", {})
    exec(compile(PROGRAMS[page], page, "exec"), {"__name__": "__main__"})


def words_of(page):
    return set(re.findall(r"\w+", (ROOT / "docs" / page).read_text(encoding="utf-8")))


def test_every_estimator_is_listed():
    on_tables = {name for name, kind in ESTIMATORS.items() if kind.__module__ != "fastml.rl"}
    assert not ESTIMATORS.keys() - words_of("methods.md")
    assert not on_tables - words_of("compatibility.md")


def test_every_public_package_has_its_reference():
    files = ROOT.glob("fastml/[a-z]*/**/__init__.py")
    packages = {file.parent.name for file in files if "solvers" not in file.parts[:-2]}
    assert not packages - words_of("api.md") - {"reference"}
