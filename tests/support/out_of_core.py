"""Tools for tests of tables that lie in a file or in Dask's chunks."""

import pickle

import cloudpickle
import dask
import numpy as np


def mapped(values, folder):
    """The values in a read-only file."""
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def pickling_scheduler(graph, keys, **options):
    """Runs a copy of the tasks, as a worker would, so that nothing they write to is seen."""
    return dask.get(pickle.loads(cloudpickle.dumps(graph)), keys)
