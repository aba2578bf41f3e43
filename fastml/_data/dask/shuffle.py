"""The shuffles in a Dask graph, which `merge`, `set_index`, `sort_values` and others bring.

Dask does not promise the order in which a shuffle leaves the rows of a partition. Its shuffles in
memory and between workers keep the order of their input. The one through files, which is the
default without a client, leaves them as its threads happen to write them.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias
from uuid import uuid4

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from fastml.exceptions import UnsupportedOptionError

Graph: TypeAlias = dict[Any, Any]

# The beginnings of Dask's names for tasks.
SHUFFLES = (
    *("diskshuffle-", "taskshuffle-", "simpleshuffle-", "p2pshuffle-"),
    *("hashjoinp2p-", "broadcastjoin-"),
)
STORE, BARRIER = "zpartd", "barrier"  # the files of a shuffle, and the end of all writing to them
MERGE = "blockwisemerge-"  # needs no shuffle
SORT = "set_partitions_pre-"  # partitions the rows by ranges of their key, and not by its hash
SOURCE = "_fastml_source"  # a column that numbers the partition that each row came from


def shuffle_outputs(graph: Mapping[Any, Any]) -> dict[str, list[Any]]:
    """Return the keys of the partitions that each shuffle makes, in order, under its name."""
    outputs: dict[str, list[Any]] = {}
    for key in graph:
        if _name(key).startswith(SHUFFLES) and isinstance(key, tuple) and len(key) == 2:
            outputs.setdefault(key[0], []).append(key)
    return {name: sorted(keys) for name, keys in outputs.items()}


def interleaving_merges(graph: Graph) -> list[int]:
    """Return the numbers of partitions of the merges that have one partition on their left.

    Each result follows the order of that one, so the order of all rows depends on how many
    partitions Dask plans for the other side.
    """
    lefts: dict[str, list[Any]] = {}
    for name, task in _all_tasks(graph):
        if name.startswith(MERGE) and isinstance(task, Task) and task.args:
            lefts.setdefault(name, []).append(getattr(task.args[0], "key", None))
    return sorted(len(keys) for keys in lefts.values() if len(keys) > 1 == len(set(keys) - {None}))


def with_stable_shuffles(graph: Graph, keys: list[Any]) -> Graph:
    """Return a graph for the keys whose shuffles through files keep the order of their input.

    The shuffles' outputs keep their keys, so a collection that is computed together with this one
    shares them.
    """
    if not _has_store(graph):
        return graph
    graph = graph | convert_legacy_graph(graph)
    for outputs in shuffle_outputs(graph).values():
        needs = sorted(graph[outputs[0]].dependencies, key=_name)
        if [_name(key).rpartition("-")[0] for key in needs] == [BARRIER, STORE]:
            graph |= {task.key: task for task in _stable_tasks(graph, outputs, *needs)}
    graph = dict(cull(graph, keys)[0])
    if _has_store(graph):
        raise UnsupportedOptionError(
            "This Dask collection is shuffled through files, in a way that fastml cannot keep in "
            "order. Persist the frame first, or build it under "
            "dask.config.set({'dataframe.shuffle.method': 'tasks'})."
        )
    return graph


def with_reversed_shuffles(graph: Graph, keys: list[Any]) -> tuple[Graph, list[Any]]:
    """Return a graph and its keys for the same results, had the last shuffles reversed their rows.

    Their partitions change places too, unless the graph sorts, which does promise those places.
    The changed tasks get new keys, or a cluster could take them for those that it knows.
    """
    graph, name = graph | convert_legacy_graph(graph), f"fastml-reversed-{uuid4().hex}"
    sorts = any(each.startswith(SORT) for each, _ in _all_tasks(graph))
    opposite = {
        key: other
        for outputs in shuffle_outputs(graph).values()
        for key, other in zip(outputs, outputs if sorts else outputs[::-1], strict=True)
    }
    new: dict[Any, Any] = {}
    waiting = list(keys)
    while waiting:
        key = waiting.pop()
        needs = getattr(graph.get(key), "dependencies", ())
        if needs and key not in new:
            new[key] = name, len(new)
            waiting.extend(() if key in opposite else needs)
    for key, renamed in new.items():
        if key in opposite:
            graph[renamed] = Task(renamed, _reversed, TaskRef(opposite[key]))
        else:
            graph[renamed] = graph[key].substitute(new, renamed)
    return graph, [new.get(key, key) for key in keys]


def row_checksum(values: Any) -> int:
    """Return a checksum of an array, which depends on the order of its rows."""
    values = np.asarray(values)
    if values.dtype.kind in "biuf":
        return zlib.crc32(values.ravel("K").data)
    return zlib.crc32(repr(values.tolist()).encode())


def index_checksum(partition: Any) -> tuple[int, int]:
    """Return the length of a partition, and a checksum of its index."""
    from pandas.util import hash_pandas_object

    return len(partition), row_checksum(hash_pandas_object(partition.index))


def _has_store(graph: Graph) -> bool:
    return any(_name(key).startswith(f"{STORE}-") for key in graph)


def _stable_tasks(graph: Graph, outputs: list[Any], barrier: Any, store: Any) -> Iterator[Any]:
    """Yield the tasks of one shuffle, in which each row is written with its partition's number."""
    writers = sorted(graph[barrier].dependencies)
    token = uuid4().hex
    new = {key: (f"fastml-{key[0]}-{token}", *key[1:]) for key in (barrier, store, *writers)}
    for number, key in enumerate(writers):
        (source,) = graph[key].dependencies - {store}
        marked = (f"fastml-marked-{token}", number)
        yield Task(marked, _marked, TaskRef(source), number)
        yield graph[key].substitute({store: new[store], source: marked}, new[key])
    for key in store, barrier:
        yield graph[key].substitute(new, new[key])
    for key in outputs:
        yield Task(key, _in_order_of_sources, graph[key].substitute(new))


def _marked(partition: Any, number: int) -> Any:
    return partition.assign(**{SOURCE: np.int32(number)})


def _in_order_of_sources(partition: Any) -> Any:
    if SOURCE not in partition.columns:  # it is empty
        return partition
    return partition.sort_values(SOURCE, kind="stable").drop(columns=SOURCE)


def _reversed(partition: Any) -> Any:
    return partition.iloc[::-1]


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _all_tasks(graph: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each task after its name, and also those that Dask has fused into it."""
    for key, task in graph.items():
        yield _name(key), task
        for argument in getattr(task, "args", ()):
            if isinstance(argument, dict):
                yield from _all_tasks(argument)
