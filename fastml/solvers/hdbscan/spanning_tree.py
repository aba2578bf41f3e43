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
from fastml.solvers.hdbscan.core_distances import kth_distances
from fastml.solvers.hdbscan.hierarchy import Edges, joined, ranked
from fastml.solvers.neighbors import (
    DenseOrCSR,
    Metric,
    NeighborIndex,
    as_dense,
    as_points,
    as_scipy,
    build_tree,
    has_few_long_rows,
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
    route = choose_route(table, metric)
    with np.errstate(over="ignore"):
        if route == "tree":  # kernels read long rows a vector at a time, so they need C order
            rows = _checks.matrix("X", as_dense(table), scan=False)
            edges, cores = _by_tree(rows, metric, min_samples, alpha, advance)
        else:
            cores = _indexed_cores(table, metric, min_samples)
            advance(len(cores))
            if route == "graph":
                edges = _by_graph(as_scipy(table), cores * alpha, min_samples)
                advance(len(cores) - 1)
            else:
                edges = _by_scan(table, metric, cores * alpha, advance)
        return ranked(edges, edges.weights(cores, alpha))


def choose_route(table: DenseOrCSR, metric: Metric) -> str:
    """Return the name of a route. The package's docstring describes each."""
    if suits_tree(table, metric) and (metric.is_angular or not has_few_long_rows(table, metric)):
        return "tree"
    return "graph" if is_graph(table, metric) else "scan"


def _index(table: DenseOrCSR, metric: Metric) -> NeighborIndex:
    given = table.as_csr() if isinstance(table, Compressed) else table
    return NeighborIndex(given, metric.name, metric.p, metric.options)


def _indexed_cores(table: DenseOrCSR, metric: Metric, k: int) -> Array:
    return _index(table, metric).kth_distances(k) if k > 1 else np.zeros(table.shape[0])


def _by_tree(
    table: Array, metric: Metric, k: int, alpha: float, advance: Advance
) -> tuple[Edges, Array]:
    """Span the distinct rows by Boruvka's algorithm, attach the others, and return the cores too.

    Copies of a row tie with each other, so a search could rule out none of them. Each one's
    first-ranked edge is that to the first copy, and it has no other edge in the tree.
    """
    n, (points, zero_rows) = len(table), as_points(table, metric)
    copies = firsts = np.setdiff1d(surplus_copies(points, 1), zero_rows, assume_unique=True)
    if len(copies):
        firsts = _index(table, metric).nearest(table[copies], 1).rows[:, 0]
    rows = rows_except(n, np.append(copies, zero_rows))
    unit = metric.unit(1 if metric.is_angular else typical_difference(table))
    tree = build_tree(points, rows, unit) if len(rows) else None
    if tree is None or len(zero_rows) or k == 1:
        cores = _indexed_cores(table, metric, k)
    else:
        cores, counted = np.empty(n), tree
        if len(copies):  # up to k copies of a row count as neighbours
            counted = build_tree(points, rows_except(n, surplus_copies(points, k)), unit)
        cores[tree.order] = kth_distances(counted, tree, metric, k)
        cores[copies] = cores[firsts]
    advance(2 * n - max(len(rows), 1))

    parts = [Edges(firsts, copies, np.zeros(len(copies)))]
    if tree is not None:
        edges = boruvka(tree, metric, _chords(metric, cores * alpha), advance)
        parts.append(edges._replace(lengths=metric.distances(edges.lengths)))
    if not len(zero_rows):
        return joined(parts), cores
    # Under the cosine such a row is at 1 from all, so the first can stand in for the others.
    others = np.delete(np.arange(n), zero_rows[0])
    parts.append(Edges(np.full(n - 1, zero_rows[0]), others, np.ones(n - 1)))
    return _kruskal(joined(parts), cores * alpha), cores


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
