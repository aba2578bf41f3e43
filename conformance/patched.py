"""Run scikit-learn's tests under the patch, and fail unless all went as patched.toml says."""

import argparse
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import sklearn

import fastml
from conformance.runner import run_tests
from conformance.verdict import Listed, Run
from fastml._patch import report

FILES = {
    "cluster": ["k_means", "dbscan", "hdbscan", "mean_shift", "spectral"],
    "decomposition": ["pca", "nmf"],
    "ensemble": ["forest", "gradient_boosting"],
    "impute": ["knn"],
    "linear_model": [
        "base",
        "coordinate_descent",
        "sparse_coordinate_descent",
        "logistic",
        "ridge",
    ],
    "linear_model/_glm": ["glm"],
    "metrics/cluster": ["unsupervised"],
    "mixture": ["gaussian_mixture", "mixture"],
    "neighbors": ["neighbors", "graph"],
    "neural_network": ["mlp"],
    "svm": ["svm", "sparse"],
    "tree": ["tree", "export", "monotonic_tree"],
    ".": ["naive_bayes"],
}
# Long tests of estimators and solvers that the patch leaves alone.
UNSERVED = "MiniBatch or RandomTreesEmbedding or _gcv or ridge_loo or kmeans_verbose"
# Each case of this test takes a second, so only those of one container and scale are run.
REPEATED = "test_pca_sparse[ and not 42-1-arpack-csr_array"


@contextmanager
def counting(run: Run) -> Iterator[None]:
    np.random.seed(0)  # or a test without a seed would break its ties otherwise in each run
    with report.counting() as totals:
        yield
    run.seen.fastml_ran = any(reason is None for _, reason in totals)


def outcome_of(run: Run, listed: Listed) -> tuple[bool, str]:
    """Return whether the test went as listed, and how."""
    entry = listed.entry_for(run.test)
    if not run.outcome.startswith("failed"):
        return True, run.outcome
    if entry is None or (entry.kind == "wording" and run.outcome != "failed on wording"):
        return False, f"{run.outcome}, and is not listed so"
    listed.unused.discard(entry.test)
    return True, f"{entry.kind}: {entry.reason}"


def main() -> int:
    parser = argparse.ArgumentParser("python -m conformance.patched", description=__doc__)
    parser.add_argument("names", nargs="*", help='run only these files, such as "k_means"')
    parser.add_argument("--backend", choices=["auto", "cython", "numba"], default="auto")
    parser.add_argument("-k", default="", help="run only the tests that pytest's -k selects")
    parser.add_argument("-v", action="store_true", help="show the listed failures too")
    options = parser.parse_args()
    os.environ["FASTML_BACKEND"] = options.backend
    logging.getLogger("fastml").setLevel(logging.ERROR)
    fastml.patch_sklearn()

    files = {
        package: [name for name in names if name in options.names or not options.names]
        for package, names in FILES.items()
    }
    listed, counts, faults = Listed.read(sklearn.__version__, "patched.toml"), Counter[str](), 0
    for run in run_tests(files, options.k or f"not ({UNSERVED} or ({REPEATED}))", counting):
        is_as_listed, outcome = outcome_of(run, listed)
        counts[outcome] += 1
        faults += not is_as_listed
        if not is_as_listed or (options.v and run.outcome.startswith("failed")):
            print(f"\n{run.test}: {outcome}", *run.other_words, run.details, sep="\n")
    stale = [] if options.k or options.names else sorted(listed.unused)
    for name in stale:
        print(f"\n{name} is listed, but no such test fails.")
    print(f"\nscikit-learn {sklearn.__version__} under the patch\n")
    for outcome, count in counts.most_common():
        print(f"{count:6}  {outcome}")
    return int(bool(stale or faults))


if __name__ == "__main__":
    sys.exit(main())
