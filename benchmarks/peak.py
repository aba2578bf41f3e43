"""How close each of the six core algorithms comes to the limit of one core.

Each is given a whole call whose work can be counted, on random data where bounds prune nothing.
Only multiply-adds count as work, so checks, packing, exponentials and comparisons lower the share.
A tree multiplies nothing. Its work is the ranks that it scans and partitions at each level, and its
limit is a plain copy of as many.

    python -m benchmarks.peak
"""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import fastml
from fastml.cluster import DBSCAN, KMeans
from fastml.linear_model import Lasso
from fastml.mixture import GaussianMixture
from fastml.svm import SVC
from fastml.tree import DecisionTreeClassifier

RUNS = 3
CHAINS = 12  # independent sums: enough for two units with a latency of six cycles
STEPS = 1 << 22


class Share(NamedTuple):
    """One call's rate of work, beside the highest that the core allows."""

    call: str
    unit: str
    rate: float  # in a second
    limit: float


def shares() -> list[Share]:
    """Measure all six on one thread of the default backend."""
    with fastml.config_context(n_threads=1), warnings.catch_warnings(action="ignore"):
        limits = {
            "float32 multiply-adds": _peak(np.float32),
            "float64 multiply-adds": _peak(np.float64),
            "ranks moved": _copy_rate(),
        }
        return [
            Share(name, unit, work / _seconds(call), limits[unit])
            for name, unit, work, call in _calls()
        ]


def _calls() -> Iterator[tuple[str, str, float, Callable[[], Any]]]:
    """Yield each call's description, its unit of work, its work, and the call."""
    single, double = "float32 multiply-adds", "float64 multiply-adds"
    X = np.random.default_rng(0).normal(size=(100_000, 256))

    rows = X[:, :48].astype(np.float32)
    kmeans = KMeans(256, init=rows[:256], max_iter=1).fit(rows[:1000])
    yield "k-means: predict, 256 centres", single, rows.size * 256, lambda: kmeans.predict(rows)

    narrow = X[:, :32].copy()
    mixture = GaussianMixture(8, max_iter=1, random_state=0).fit(narrow[:5000])
    work = narrow.size * 8 * 33 / 2
    yield "mixture: E-step, 8 full covariances", double, work, lambda: mixture.score(narrow)

    few = X[:20_000, :64].copy()
    work = few.size * len(few) / 2
    yield "DBSCAN: fit, 64 columns", single, work, lambda: DBSCAN(6).fit(few)

    labels = X[:, 0] * X[:, 1] + X[:, 2] > 0
    tree = DecisionTreeClassifier(criterion="entropy").fit(narrow, labels).tree_
    work = tree.n_node_samples[tree.children_left >= 0].sum() * 32
    grow = DecisionTreeClassifier(criterion="entropy").fit
    yield "tree: fit by entropy", "ranks moved", work, lambda: grow(narrow, labels)

    svc = SVC().fit(few[:2000], labels[:2000])
    work = few.size * len(svc.support_)
    yield "SVM: RBF kernel values, 64 columns", double, work, lambda: svc.decision_function(few)

    y = X.sum(1)
    yield "lasso: fit by the Gram matrix", double, X.size * 257 / 2, lambda: Lasso(0.01).fit(X, y)


def _seconds(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return min(times)


def _peak(dtype: Any) -> float:
    """Return the multiply-adds in a second of a loop that touches no memory."""
    import numba

    from fastml._kernels import simd
    from fastml._kernels.simd import registers, splat, total

    @numba.njit
    def spin(factor):
        sums = registers(splat(factor), CHAINS)
        for chain in range(CHAINS):
            sums[chain] += chain  # or the compiler would keep only one
        for _ in range(STEPS):
            for chain in range(CHAINS):
                sums[chain] = sums[chain] * factor + factor
        for chain in range(1, CHAINS):
            sums[0] += sums[chain]
        return total(sums[0])

    lanes = simd.VECTOR_BYTES // np.dtype(dtype).itemsize
    return STEPS * CHAINS * lanes / _seconds(lambda: spin(dtype(0.5)))


def _copy_rate() -> float:
    """Return how many four-byte values are copied in a second, between arrays of 12 MB."""
    source, target = np.ones((2, 3_200_000), np.int32)
    return len(source) / _seconds(lambda: np.copyto(target, source))


if __name__ == "__main__":
    for share in shares():
        print(
            f"{share.call:40}{share.rate:9.2e} of {share.limit:.2e}: {share.rate / share.limit:.0%}"
        )
