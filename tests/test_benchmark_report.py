"""The benchmark report: isolated measurements, checks of answers, and the page."""

import os
import subprocess
import sys
import time

import joblib
import numpy as np
import pytest

import fastml
from benchmarks.case import Case
from benchmarks.programs import PROGRAMS, prepared
from benchmarks.report.isolated import Figure, measure
from benchmarks.report.page import CHART, PAGE, write_page
from benchmarks.report.results import Results
from benchmarks.report.studies import studies_of
from benchmarks.report.tables import SECTIONS, reference
from benchmarks.scaling import JOB_SECONDS, TASK_SECONDS, Job, Scaling, _finish_time, as_if_on
from fastml._runtime.pool import run_tasks
from tests.support.helpers import ROOT

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the report reads /proc"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def test_a_run_gives_its_answer_and_its_peak_memory():
    figure, answer = measure(lambda: lambda: np.ones(2**23).sum(), 1, 60, runs=1)
    assert answer == 2**23
    assert 60 < figure.megabytes < 80


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (lambda: time.sleep(60), Figure(1, 1, over=True)),
        (lambda: os._exit(3), Figure(1, fault="exit status 3")),
        (lambda: {}["key"], Figure(1, fault="KeyError: 'key'")),
    ],
    ids=["slow", "crash", "error"],
)
def test_a_bad_run_costs_only_its_figure(run, expected):
    assert measure(lambda: run, 1, 1) == (expected, None)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_program_gives_about_the_same_figure_under_the_patch(name):
    with joblib.parallel_config(backend="sequential"):
        expected = prepared(name, 400, None)()
    try:
        assert prepared(name, 400, "fastml")() == pytest.approx(expected, abs=0.05)
    finally:
        fastml.unpatch_sklearn()


def test_a_wrong_answer_is_marked():
    def check(_, answer, expected):
        assert answer == expected

    case = Case("wrong-when-large", int, 1, 5, lambda n: 1, int, abs, check, ("numba",))
    studies = studies_of(case, 5)
    assert studies["small"]["numba"].fault is None
    assert studies["fit"]["numba"].fault.startswith("AssertionError")


def test_the_page_names_losses_limits_and_wrong_answers(tmp_path):
    def study(**others):
        return {"numba": Figure(9, 3.0, 60), "cython": Figure(9, 2.0, 50), **others}

    won = study(sklearn=Figure(9, 20, over=True), faiss=Figure(9, 1.0, 1, fault="AssertionError"))
    lost = study(sklearn=Figure(9, 4.0, 10), celer=Figure(9, 1.0, 10))
    first = {"cold": Figure(9, 8.0), "warm": Figure(9, 2.5), "auto": Figure(9, 0.5)}
    others = dict.fromkeys(["tenth", "one thread", "predict"], study(sklearn=Figure(9, 8.0, 1)))
    cases = {"won": {"fit": won}, "lost": {"fit": lost, "first call": first, **others}}
    program = {"cython": Figure(9, 1.0), "sklearn": Figure(9, 9.0), "oneDAL": Figure(9, 4.0)}
    cases |= {"tune": {"first run": program}, "lasso-a": {"fit": lost}, "lasso-b": {"fit": won}}
    times = {"quick": (0.01, 1), "even": (1.0, 16), "uneven": (2.0, 4)}
    scaling = {name: Scaling(t, 0.1, 0.02, [x, 2 * x]) for name, (t, x) in times.items()}
    results = Results("an abacus", ["make bench"], cases, {"broken": "MemoryError"}, scaling)
    results.save(tmp_path / "r.json")
    write_page(Results.load(tmp_path / "r.json"), tmp_path)
    page = (tmp_path / PAGE.name).read_text(encoding="utf-8")
    for line in [
        "Measured by `make bench` on an abacus.",
        "| over 20 s | faiss 1.00 s (fails the check) | over 10.0x | over 10.0x |",
        "| 4.00 s | celer 1.00 s | 2.0x | **0.50x** |",
        "| lost | fit | 2.00 s | celer 1.00 s | 2.00x |",
        "| lost | memory | 50 MB | scikit-learn 10 MB | 40 MB more |",
        "| lost | 9 | 500 ms | 2.00 s | **8.00 s** | **2.50 s** |",
        "8.00 s → 4.00 s (2.0x)",
        "| uneven | 2.00 s | 4.0x | 8.0x | 2.0% |",
        "| geometric mean |  | 8.0x | 16.0x |  |",
        "| tune | 9 | 1.00 s | 9.00 s | 4.00 s | 9.0x | 4.0x |",
        "| the fastest other library |  |  |  |  |  | 2.2x | 4.0x |",
        "| scikit-learn |  |  |  |  |  | 4.5x | 9.0x |",
        "- broken could not be set up.",
        *(f"<!-- {section.__name__} -->" for section in SECTIONS),
    ]:
        assert line in page
    assert "| won | fit |" not in page


def test_the_page_gives_the_reference_for_the_six_and_for_cases_without_a_rival():
    small = {"small": {"numba": Figure(9, 1.0), "reference": Figure(9, 2.0)}}
    large = small | {"fit": {}}
    results = Results("an abacus", [], {"alone": small, "other": large, "svc-rbf": large})

    def cases(table):
        return [line.split()[1] for line in table.splitlines()[2:]]

    assert cases(reference(results)) == ["alone", "svc-rbf"]
    assert cases(reference(results, every_case=True)) == ["alone", "other", "svc-rbf"]


def test_a_trial_merges_into_its_own_page_and_leaves_the_docs_alone(tmp_path):
    before, trial = PAGE.read_bytes(), tmp_path / "build" / "trial"
    earlier = {"fit": {way: Figure(9, 1.0, 1) for way in ("numba", "sklearn")}}
    Results("an abacus", [], {"earlier": earlier}).save(trial / "benchmarks.json")
    subprocess.run(
        [sys.executable, "-m", "benchmarks.report", "--scale=0.01", "--merge", "features-rows"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        check=True,
    )
    page = (trial / PAGE.name).read_text(encoding="utf-8")
    assert "| features-rows | 5,000 |" in page
    assert "| earlier | 9 |" in page
    assert (trial / CHART).exists()
    assert PAGE.read_bytes() == before


def test_the_simulation_keeps_serial_time_and_deals_tasks_to_the_first_free_core():
    jobs = [Job([3.0, 1.0, 1.0, 1.0], at_once=4), Job([1.0, 1.0], at_once=1)]
    overhead = 2 * JOB_SECONDS + TASK_SECONDS
    assert _finish_time(10.0, jobs, 2) == pytest.approx(2 + 3 + 2 + overhead, abs=1e-9)


def test_only_the_outermost_job_of_several_tasks_is_shared():
    with as_if_on(16) as jobs:
        inner = run_tasks(lambda _: run_tasks(lambda n: run_tasks(abs, [n, n]), [-1, -2, -3]), [0])
    assert inner == [[[1, 1], [2, 2], [3, 3]]]
    assert [len(job.seconds) for job in jobs] == [3]
