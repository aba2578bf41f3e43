"""Run the tests, print the counts, and fail unless all went as conformance/listed.toml says."""

import argparse
import os
import sys

import sklearn

import fastml
from conformance.runner import run_tests
from conformance.verdict import Listed, summary
from conformance.witness import Witness

# All of the six families' files that name a class which fastml has.
FILES = {
    "cluster": ["k_means", "dbscan"],
    "mixture": ["gaussian_mixture", "mixture"],
    "tree": ["tree", "split", "export", "monotonic_tree"],
    "svm": ["svm", "sparse"],
    "linear_model": ["coordinate_descent", "sparse_coordinate_descent"],
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m conformance", description=__doc__)
    parser.add_argument("--backend", choices=["auto", "cython", "numba"], default="auto")
    parser.add_argument("-k", default="", help="run only the tests that pytest's -k selects")
    parser.add_argument("-v", action="store_true", help="show the listed failures too")
    options = parser.parse_args()
    os.environ["FASTML_BACKEND"] = options.backend

    listed, verdicts = Listed.read(sklearn.__version__), {}
    witness = Witness()
    witness.install()
    for run in run_tests(FILES, options.k, lambda run: witness.noting(run.seen)):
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
