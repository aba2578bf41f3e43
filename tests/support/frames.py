"""Dask frames whose rows have been shuffled, and what a fit of one must equal."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

COLUMNS = ["a", "b"]
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("site"),
    "sort_values": lambda frame: frame.sort_values("site"),
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"site": range(20), "size": 1}), 3), on="site"
    ),
}


def table(n=600):
    """Three clusters, with a target, labels, weights, a key with many ties and a unique one."""
    rng = np.random.default_rng(0)
    cluster = rng.integers(3, size=n)
    rows = pd.DataFrame(rng.normal(size=(n, 2)) + 3 * np.eye(3)[cluster, :2], columns=COLUMNS)
    return rows.assign(
        y=2 * rows.a - rows.b + rng.normal(size=n),
        label=np.array(["ash", "birch", "oak"])[cluster],
        w=rng.integers(4, size=n),
        site=rng.integers(20, size=n),
        id=rng.permutation(n),
    )


def shuffled(step, n_partitions=4):
    return SHUFFLES[step](dd.from_pandas(table(), n_partitions))


def from_parquet(folder):
    """Dask merges the files into fewer partitions, the fewer columns it is asked for."""
    dd.from_pandas(table(), 8).to_parquet(folder, write_index=False)
    return dd.read_parquet(folder)
