"""k-means by Lloyd's algorithm: minimise the weighted squared distance of rows to their centres.

Every iteration gives each row the centre that direct float64 differences would, so the bounds and
the float32 screen change the time and nothing else. Returned labels are those of the returned
centres, which have the data's dtype.
"""

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.kmeans.assign import AssignmentStep, CentreAssigner
from fastml.solvers.kmeans.distances import (
    magnitude,
)
from fastml.solvers.kmeans.empty_clusters import relocate_empty_clusters
from fastml.solvers.kmeans.groups import grouped_layout, is_wide
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.small import is_small, lloyd_in_one_call
from fastml.solvers.kmeans.update import ClusterMeans, assign_and_sum, recompute_sums

REGROUP_AT = 2  # by this iteration the centres have settled enough to be grouped
MAX_GAIN = 10  # times `tol`, the fraction of the inertia that one more step may still remove
# Rounding error in the running sums may blur a cluster whose radius is less than this fraction of
# the largest value of any centre.
CENTRE_RESOLUTION = 2.0**-32


def run_lloyd(
    blocks: Blocks,
    centres: Array,
    max_iter: int,
    tol: float,
    variance: float,
    n_columns: int,
    advance: Advance,
    labelled: bool,
) -> KMeansResult:
    """Make one run, which iterates until the centres' shift is small beside `variance`.

    One huge value makes the total variance so large that any shift is small. So convergence is
    checked against the inertia, and a run that fails the check continues with the variance within
    the clusters.
    """
    n_iter = 0
    while True:
        shift_tol = tol * variance / n_columns
        result = _lloyd(blocks, centres, max_iter - n_iter, shift_tol, advance, labelled)
        n_iter, within = n_iter + result.n_iter, result.inertia / result.cluster_weights.sum()
        if not (result.converged and 0 < within < variance / 2) or _has_converged(result, tol):
            return result._replace(n_iter=n_iter)
        if n_iter >= max_iter:
            return result._replace(n_iter=n_iter, converged=False)
        centres, variance = result.centres.astype(np.float64), within


def _has_converged(result: KMeansResult, tol: float) -> bool:
    """Return whether the sums are accurate, and a step to the means would gain little inertia."""
    weights = result.cluster_weights
    steps = result.offsets / np.where(weights > 0, weights, 1)[:, None]
    gain = (weights * np.einsum("cj,cj->c", steps, steps)).sum()
    if tol > 0 and gain > MAX_GAIN * tol * result.inertia:
        return False
    return bool(
        (CENTRE_RESOLUTION * magnitude(result.centres)) ** 2 < result.inertia / weights.sum()
    )


def choose_route(blocks: Blocks, n_clusters: int) -> str:
    """Return the name of the route that the iterations take: "small", "bounds" or "wide"."""
    if is_small(blocks, n_clusters):
        return "small"
    return "wide" if is_wide(blocks, n_clusters) else "bounds"


def _lloyd(
    blocks: Blocks,
    centres: Array,
    max_iter: int,
    shift_tol: float,
    advance: Advance,
    labelled: bool,
) -> KMeansResult:
    """Iterate until no row moves, or the centres' squared shifts sum to at most `shift_tol`."""
    route = choose_route(blocks, len(centres))
    if route == "small" and (result := lloyd_in_one_call(blocks, centres, max_iter, shift_tol)):
        advance(result.n_iter)
        return result
    means = ClusterMeans(blocks, centres)
    step = AssignmentStep(blocks, None, centres)
    assign_and_sum(blocks, step, means)
    n_iter, moves, converged = 0, blocks.shape[0], False
    while n_iter < max_iter and not converged:
        n_iter += 1
        advance(moved=moves)
        relocated = relocate_empty_clusters(blocks, step.after, means)
        if moves == 0 and relocated is None:
            break
        while not means.move(relocated):
            means = recompute_sums(blocks, step.after, means.centres)
        layout = grouped_layout(blocks, means.centres, route) if n_iter == REGROUP_AT else None
        step = AssignmentStep(blocks, step.after, means.centres, layout)
        moves = assign_and_sum(blocks, step, means)
        # After even the smallest shift, an empty cluster may find a row that it could not before.
        converged = relocated is None and step.shift <= (shift_tol if means.counts.all() else 0)
    return summarise(blocks, step.after, means, n_iter, converged or moves == 0, labelled)


def summarise(
    blocks: Blocks,
    assigner: CentreAssigner,
    means: ClusterMeans,
    n_iter: int,
    converged: bool,
    labelled: bool = True,
) -> KMeansResult:
    """Collect the result of a run from its final assignment."""
    return KMeansResult(
        means.centres.astype(means.dtype),
        blocks.collect(assigner.labels, np.int32) if labelled else np.empty(0, np.int32),
        inertia_of(blocks, assigner),
        n_iter,
        converged,
        means.weights.copy(),
        means.offsets,
    )


def inertia_of(blocks: Blocks, assigner: CentreAssigner) -> float:
    def task(block: Block) -> float:
        distances = assigner.distances.to_assigned(block.X, assigner.labels(block))
        if len(block.weights):
            distances = np.where(block.weights > 0, distances, 0) * block.weights
        return float(distances.sum())

    return sum(blocks.map(task))
