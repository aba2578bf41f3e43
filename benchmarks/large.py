"""Fits of data outside memory.

python -m benchmarks.large capped   a file four times a cap on the process's private memory (Linux)
python -m benchmarks.large huge     likewise, with more than 2^31 values in the file
python -m benchmarks.large dask     k-means on two one-core workers, beside dask-ml if it is there
"""

import argparse
import resource
import shutil
import tempfile
import time
import tracemalloc
import warnings
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

from benchmarks.workers import local_cluster
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from fastml.mixture import GaussianMixture
from fastml.naive_bayes import GaussianNB

COLUMNS, CLUSTERS = 32, 4
PIECE = 1 << 14  # rows that are made, or checked, at a time
CENTRES = 3 * np.random.default_rng(0).standard_normal((CLUSTERS, COLUMNS))
NOISE_STEP = np.float32(12**0.5 / 256)  # a random byte times this has a variance of one
COEF = np.cos(np.arange(COLUMNS, dtype=np.float32))
HUGE = 2**31 + 2**25  # values; the classifiers are tested on rows that lie beyond the 2^31st
SHORT_FIT, LONG_FIT = 1, 21  # iterations; the difference between two fits leaves out their set-up


def write_files(folder, n_rows, order):
    """Clusters, a noisy linear target and noisy classes. The last cluster is in the last rows."""
    if shutil.disk_usage(folder).free < 1.5 * n_rows * (4 * COLUMNS + 5):
        raise SystemExit(f"{folder} has too little free space.")
    create = np.lib.format.open_memmap
    X = create(folder / "X.npy", "w+", np.float32, (n_rows, COLUMNS), fortran_order=order == "F")
    y = create(folder / "y.npy", "w+", np.float32, (n_rows,))
    classes = create(folder / "classes.npy", "w+", np.int8, (n_rows,))
    rng = np.random.Generator(np.random.SFC64(1))
    with open(folder / "X.npy", "r+b", buffering=0) as file:  # far quicker than through the map
        for cluster, (first, last) in enumerate(
            pairwise(np.arange(CLUSTERS + 1) * n_rows // CLUSTERS)
        ):
            corner = (CENTRES[cluster] - 127.5 * NOISE_STEP).astype(np.float32)
            for start in range(first, last, PIECE):
                count = min(PIECE, last - start)
                noise = rng.bit_generator.random_raw(count * COLUMNS // 8).view(np.uint8)
                piece = noise.reshape((count, COLUMNS), order=order) * NOISE_STEP
                piece += corner
                for j, run in enumerate(piece.T if order == "F" else [piece]):
                    file.seek(X.offset + start * X.strides[0] + j * X.strides[1])
                    file.write(run)
                rows = slice(start, start + count)
                y[rows] = np.einsum("ij,j", piece, COEF) + rng.standard_normal(count, np.float32)
                classes[rows] = (cluster == CLUSTERS - 1) ^ (rng.random(count) < 0.1)


def verdict(model, X, y):
    """How near the model is to what was planted."""
    if is_regressor(model):
        return f"coefficients within {np.abs(model.coef_ - COEF).max():.1e}"
    if is_classifier(model):
        return f"accuracy {model.score(X[-PIECE:], y[-PIECE:]):.3f} of 0.9 on the last rows"
    if isinstance(model, PCA):
        return f"mean within {np.abs(model.mean_ - CENTRES.mean(0)).max():.1e}"
    found = model.cluster_centers_ if isinstance(model, KMeans) else model.means_
    return f"centres within {np.abs(found[:, None] - CENTRES).max(2).min(0).max():.1e}"


def cap_memory(cap):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    try:
        np.empty(cap, np.uint8)
    except MemoryError:
        print(f"Private memory is capped at {cap / 1e9:.2f} GB.", flush=True)
    else:
        raise SystemExit("This system does not enforce the cap.")


def fit_file(folder, n_rows, order):
    """Each estimator at its defaults, with private memory capped at a quarter of the file."""
    models = [
        KMeans(CLUSTERS, random_state=0),
        GaussianMixture(CLUSTERS, random_state=0),
        LinearRegression(),
        Ridge(),
        Lasso(1e-3),
        ElasticNet(1e-3),
        LogisticRegression(),
        GaussianNB(),
        PCA(3),
    ]
    began = time.perf_counter()
    write_files(folder, n_rows, order)
    X, y, classes = (np.load(folder / f"{name}.npy", "r") for name in ("X", "y", "classes"))
    print(f"{n_rows:,} x {COLUMNS} = {X.size:,} values, {X.nbytes / 1e9:.2f} GB, order {order}")
    print(f"Written in {time.perf_counter() - began:.0f} s.")
    cap_memory(X.nbytes // 4)
    while models:
        model = models.pop(0)  # so that its labels are let go before the next fit
        target = y if is_regressor(model) else classes if is_classifier(model) else None
        some = slice(None, None, n_rows // 20_000)
        model.fit(X[some], None if target is None else target[some])  # loads the kernels
        tracemalloc.start()
        start = time.perf_counter()
        model.fit(X, target)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        name, check = type(model).__name__, verdict(model, X, target)
        print(f"{name:20}{seconds:7.2f} s{peak / 1e6:6.0f} MB at most   {check}", flush=True)


def beside_dask_ml(n_rows, n_clusters):
    import dask.array as da
    from distributed import Client, wait

    rivals = {"fastml": KMeans}
    if find_spec("dask_ml"):
        from dask_ml.cluster import KMeans as TheirKMeans

        rivals["dask-ml"] = TheirKMeans
    warnings.simplefilter("ignore", ConvergenceWarning)
    with local_cluster() as cluster, Client(cluster):
        # Rows without clusters keep moving, which is the hardest case for fastml's bounds.
        X = da.random.default_rng(0).random((n_rows, COLUMNS), chunks=(-(-n_rows // 8), -1))
        X = X.persist()
        wait(X)
        start, each, centres = X[:n_clusters].compute(), {}, {}
        print(f"{n_rows:,} x {COLUMNS} in 8 chunks, {n_clusters} clusters")
        for name, kind in rivals.items():
            seconds = {}
            for max_iter in SHORT_FIT, SHORT_FIT, LONG_FIT:  # the first loads the kernels
                began = time.perf_counter()
                model = kind(n_clusters, init=start, max_iter=max_iter, tol=0).fit(X)
                seconds[max_iter] = time.perf_counter() - began
            assert model.n_iter_ == LONG_FIT
            each[name] = (seconds[LONG_FIT] - seconds[SHORT_FIT]) / (LONG_FIT - SHORT_FIT)
            centres[name] = model.cluster_centers_
            print(
                f"{name:8}{1000 * each[name]:7.0f} ms an iteration{seconds[LONG_FIT]:7.1f} s in all"
            )
    if "dask-ml" in each:
        ratio, apart = each["dask-ml"] / each["fastml"], centres["fastml"] - centres["dask-ml"]
        print(f"{ratio:.1f} times as fast for each; centres agree to {np.abs(apart).max():.0e}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["capped", "huge", "dask"])
    parser.add_argument("--cap", type=float, default=1.0, help="in GB, for `capped`")
    parser.add_argument("--order", choices=["C", "F"], default="C", help="of the file")
    parser.add_argument("--folder", help="for the files, which are deleted afterwards")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for `dask`")
    parser.add_argument("--clusters", type=int, default=64, help="for `dask`")
    options = parser.parse_args()
    if options.what == "dask":
        beside_dask_ml(options.rows, options.clusters)
        return
    n_values = int(options.cap * 1e9) if options.what == "capped" else HUGE  # of four bytes each
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        fit_file(Path(folder), n_values // COLUMNS, options.order)


if __name__ == "__main__":
    main()
