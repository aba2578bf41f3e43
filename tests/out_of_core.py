"""Tools for tests of tables that lie in a file or in Dask's chunks."""

import pickle
import tracemalloc

import cloudpickle
import dask
import numpy as np

import fastml


def mapped(values, folder):
    """The values in a read-only file."""
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def peak_memory(function, *arguments):
    with fastml.config_context(n_threads=1):
        tracemalloc.start()
        try:
            function(*arguments)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def pickling_scheduler(graph, keys, **options):
    """Runs a copy of the tasks, as a worker would, so that nothing they write to is seen."""
    return dask.get(pickle.loads(cloudpickle.dumps(graph)), keys)
