"""The Python blocks of each page run, in order, as one program."""

import re

import pytest

from tests.helpers import ROOT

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
