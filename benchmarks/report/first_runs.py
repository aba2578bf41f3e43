"""Times a whole program on its first run: in a new process, with an empty compile cache."""

import os
import tempfile
from functools import partial
from importlib.util import find_spec
from unittest import mock

from benchmarks.programs import PROGRAMS, prepared
from benchmarks.report.isolated import PEER_SECONDS, measure
from benchmarks.report.studies import Study

# Each entrant's patch. A first run on the default backend uses Cython's kernels.
PATCHES = {"sklearn": None, "cython": "fastml", "oneDAL": "sklearnex"}


def first_run(name: str, rows: int) -> Study:
    """The figure of each entrant that is installed. Its answer is checked against the first's."""
    study: Study = {}
    expected = None
    for entrant, patch in PATCHES.items():
        if patch is not None and find_spec(patch) is None:
            continue
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache),
        ):
            prepare = partial(prepared, name, rows, patch)
            study[entrant], answer = measure(prepare, rows, PEER_SECONDS, runs=1, start="spawn")
        if expected is None:
            expected = answer
        elif answer is not None and not abs(answer - expected) <= PROGRAMS[name].tolerance:
            study[entrant].fault = f"its figure is {answer:.4f}, and not {expected:.4f}"
    return study
