"""Run files of scikit-learn's installed tests in this process, and keep a `Run` of each test."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

import pytest
import sklearn

from conformance.verdict import Run
from conformance.wording import noting_other_words

Watch = Callable[[Run], AbstractContextManager[Any]]  # notes whose code runs during a test


class Recorder:
    """A pytest plugin that keeps a `Run` of each test."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.runs: list[Run] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        run = Run(f"{item.path.name}::{item.name}")
        self.runs.append(run)
        with self.watch(run), noting_other_words(run.other_words):
            return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.runs[-1].status, self.runs[-1].details = report.outcome, report.longreprtext

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            pytest.exit(report.longreprtext)


def run_tests(files: dict[str, list[str]], selection: str, watch: Watch) -> list[Run]:
    """Run the tests that pytest's -k selects, in these files of each package."""
    os.environ["SKLEARN_RUN_FLOAT32_TESTS"] = os.environ["SKLEARN_SKIP_NETWORK_TESTS"] = "1"
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    recorder, root = Recorder(watch), sklearn.__path__[0]
    paths = [f"{root}/{family}/tests/test_{name}.py" for family in files for name in files[family]]
    isolated = ["-c", os.devnull, "--rootdir", root, "--confcutdir", root, "-p", "no:cacheprovider"]
    quiet = ["-qq", "--tb=short", "--no-summary"]
    status = pytest.main([*paths, *isolated, *quiet, "-k", selection], [recorder])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"pytest did not finish: {status!r}")
    return recorder.runs
