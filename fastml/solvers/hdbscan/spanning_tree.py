"""The minimum spanning tree under the mutual reachability distance.

That distance is max(core(a), core(b), d(a, b) / alpha). It ties whenever a core distance decides
it, so edges are ranked by it, then by d, and then by their lower and their higher row. No two edges
rank alike, so the tree is unique. Routes rank by alpha times the distance, which lets them scale
the core distances once, and not every d.
"""

import math

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.sparse import Compressed
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.hdbscan.boruvka import boruvka, no_edges
from fastml.solvers.hdbscan.hierarchy import Edges, joined, ranked
from fastml.solvers.neighbors import (
    DenseOrCSR,
    Metric,
    NeighborIndex,
    as_dense,
    as_points,
    build_tree,
    is_graph,
    rows_except,
    scanner,
    suits_tree,
    surplus_copies,
    typical_difference,
    typical_value,
)


def spanning_tree(
    table: DenseOrCSR, metric: Metric, min_samples: int, alpha: float, advance: Advance
) -> tuple[Edges, Array]:
    """Return the edges in the order of their ranks, and their mutual reachability distances.

    `advance` counts the rows as their core distances are found, and then the edges.
    """
    if isinstance(table, Compressed):
        given = table.as_csr()
    else:  # kernels read long rows a vector at a time, so they need C order
        given = table = _checks.matrix("X", table, scan=False)
    index = NeighborIndex(given, metric.name, metric.p, metric.options)
    n, route = table.shape[0], choose_route(table, metric)
    cores = index.kth_distances(min_samples) if min_samples > 1 else np.zeros(n)
    advance(n)
    with np.errstate(over="ignore"):
        scaled = cores * alpha
    if route == "tree":
        edges = _by_tree(as_dense(table), metric, index, scaled, advance)
    elif route == "graph":
        edges = _by_graph(given, scaled, min_samples)
        advance(n - 1)
    else:
        edges = _by_scan(table, metric, scaled, advance)
    with np.errstate(over="ignore"):
        return ranked(edges, edges.weights(cores, alpha))


def choose_route(table: DenseOrCSR, metric: Metric) -> str:
    """Return the name of a route. The package's docstring describes each."""
    if suits_tree(table, metric):
        return "tree"
    return "graph" if is_graph(table, metric) else "scan"


def _by_tree(
    table: Array, metric: Metric, index: NeighborIndex, cores: Array, advance: Advance
) -> Edges:
    """Span the distinct rows by Boruvka's algorithm, and then attach the others.

    Copies of a row tie with each other, so a search could rule out none of them. Each one's
    first-ranked edge is that to the first copy, and it has no other edge in the tree.
    """
    n, (points, zero_rows) = len(table), as_points(table, metric)
    copies, parts = np.setdiff1d(surplus_copies(points, 1), zero_rows), []
    rows = rows_except(n, np.append(copies, zero_rows))
    if len(rows):
        unit = metric.unit(1 if metric.is_angular else typical_difference(table))
        edges = boruvka(build_tree(points, rows, unit), metric, _chords(metric, cores), advance)
        parts.append(edges._replace(lengths=metric.distances(edges.lengths)))
    if len(copies):
        firsts = index.nearest(table[copies], 1).rows[:, 0]
        parts.append(Edges(firsts, copies, np.zeros(len(copies))))
    advance(n - max(len(rows), 1))
    if not len(zero_rows):
        return joined(parts)
    # Under the cosine such a row is at 1 from all, so the first can stand in for the others.
    others = np.delete(np.arange(n), zero_rows[0])
    parts.append(Edges(np.full(n - 1, zero_rows[0]), others, np.ones(n - 1)))
    return _kruskal(joined(parts), cores)


def _chords(metric: Metric, distances: Array) -> Array:
    """Convert distances to those of the norm. Arcs beyond the longest keep their order."""
    if metric.name == "cosine":
        return np.asarray(np.sqrt(2 * distances))
    if metric.name == "haversine":
        return np.where(distances < math.pi, 2 * np.sin(distances / 2), distances)
    return distances


def _by_graph(graph: sparse.csr_array, cores: Array, min_samples: int) -> Edges:
    from scipy.sparse.csgraph import connected_components

    if np.isinf(cores).any():
        raise ValueError(
            f"There exists points with fewer than {min_samples} neighbors, first in row "
            f"{np.isinf(cores).argmax()}. Store more distances, or lower min_samples."
        )
    if (count := connected_components(graph, directed=False, return_labels=False)) > 1:
        raise ValueError(
            f"The stored distances form {count} connected components, and HDBSCAN cannot be "
            "performed on a disconnected graph. Store more distances, or cluster each part alone."
        )
    stored = graph.tocoo()
    ends = stored.row.astype(np.int64), stored.col.astype(np.int64)
    return _kruskal(Edges(*ends, stored.data.astype(np.float64)), cores)


def _kruskal(edges: Edges, cores: Array) -> Edges:
    """Return the minimum spanning tree of a connected graph, in which no edge is listed twice."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    edges, n = ranked(edges, edges.weights(cores))[0], len(cores)
    ranks = np.arange(1.0, len(edges.lengths) + 1)  # SciPy takes a zero for no edge
    ends = edges.first.astype(np.int32), edges.second.astype(np.int32)
    tree = minimum_spanning_tree(sparse.csr_array((ranks, ends), (n, n)), overwrite=True)
    return edges.subset(tree.data.astype(np.intp) - 1)


def _by_scan(table: DenseOrCSR, metric: Metric, cores: Array, advance: Advance) -> Edges:
    """Grow the tree from row 0, by Prim's algorithm."""
    n, scan = len(cores), scanner(table, metric, typical_value(table))(table, math.inf)
    rows, outside, edges, newest = np.arange(n), np.arange(1, n), no_edges(n), 0
    for count in range(n - 1, 0, -1):
        distances = scan.prepare(rows[newest : newest + 1])(slice(0, n)).distances()
        newest = kernels.hdbscan.spanning_tree.extend_tree(
            distances[0], newest, cores, rows, outside[:count], edges
        )
        advance()
    return Edges(edges.partners[1:], rows[1:], edges.lengths[1:])
