"""Run the tests, print the counts, and fail unless all went as conformance/listed.toml says."""

import argparse
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest
import sklearn

import fastml
from conformance.verdict import Listed, Run, summary
from conformance.witness import Witness
from conformance.wording import noting_other_words

# All of the six families' files that name a class which fastml has.
FILES = {
    "cluster": ["k_means", "dbscan"],
    "mixture": ["gaussian_mixture", "mixture"],
    "tree": ["tree", "split", "export", "monotonic_tree"],
    "svm": ["svm", "sparse"],
    "linear_model": ["coordinate_descent", "sparse_coordinate_descent"],
}


class Recorder:
    """A pytest plugin that keeps a `Run` of each test."""

    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        self.runs: list[Run] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        run = Run(f"{item.path.name}::{item.name}")
        self.runs.append(run)
        self.witness.seen = run.seen
        with noting_other_words(run.other_words):
            return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.runs[-1].status, self.runs[-1].details = report.outcome, report.longreprtext

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            pytest.exit(report.longreprtext)


def run_tests(selection: str) -> list[Run]:
    os.environ["SKLEARN_RUN_FLOAT32_TESTS"] = os.environ["SKLEARN_SKIP_NETWORK_TESTS"] = "1"
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    recorder, root = Recorder(Witness()), sklearn.__path__[0]
    recorder.witness.install()
    paths = [f"{root}/{family}/tests/test_{name}.py" for family in FILES for name in FILES[family]]
    isolated = ["-c", os.devnull, "--rootdir", root, "--confcutdir", root, "-p", "no:cacheprovider"]
    quiet = ["-qq", "--tb=short", "--no-summary"]
    status = pytest.main([*paths, *isolated, *quiet, "-k", selection], [recorder])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"pytest did not finish: {status!r}")
    return recorder.runs


def main() -> int:
    parser = argparse.ArgumentParser("python -m conformance", description=__doc__)
    parser.add_argument("--backend", choices=["auto", "cython", "numba"], default="auto")
    parser.add_argument("-k", default="", help="run only the tests that pytest's -k selects")
    parser.add_argument("-v", action="store_true", help="show the listed failures too")
    options = parser.parse_args()
    os.environ["FASTML_BACKEND"] = options.backend

    listed, verdicts = Listed.read(sklearn.__version__), {}
    for run in run_tests(options.k):
        verdict = verdicts[run.test] = listed.judge(run)
        if verdict.kind == "fault" or (options.v and run.outcome.startswith("failed")):
            print(f"\n{run.test}: {verdict.reason}", *run.other_words, run.details, sep="\n")
    stale = [] if options.k else sorted(listed.unused)
    for name in stale:
        print(f"\n{name} is listed, but no test matches it.")
    print(f"\nscikit-learn {sklearn.__version__}, backend {fastml.get_config()['backend']}\n")
    print(summary(verdicts))
    return int(bool(stale) or any(verdict.kind == "fault" for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
