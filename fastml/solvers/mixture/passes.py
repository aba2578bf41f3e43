"""Runs the EM kernel over blocks of rows, for fits and for predictions.

A pass has up to three steps on each tile of rows. SCORE computes log(weight * density) for each
component, and EXPONENTIATE takes their log-sum-exp. Then PREDICT finishes the responsibilities, or
SUM adds the rows to the moments that the M-step needs. No pass holds more than one tile of
responsibilities in each task.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import MIN_WORK, TARGET_BLOCKS, Block, Blocks, add_fields
from fastml._data.sources import as_blocks
from fastml._layouts.mixture import EXPONENTIATE, PREDICT, SCORE, SUM, Densities, Moments, Tile
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.mixture.model import Mixture, groups_of, log_normalisers_of
from fastml.solvers.mixture.tiles import Tiles, TileShape, new_tile

# A function that yields the (k, rows) responsibilities for each span of a block's rows in turn.
Assignment: TypeAlias = Callable[[Block, list[slice]], Iterator[Array]]

RESPONSIBILITY_WORK = 40  # multiply-adds that take as long as one responsibility
CALL_WORK = 1 << 30  # the most in one kernel call, since Ctrl-C waits for it
MATRIX_WORK = 1 << 30  # the most for one tile and one matrix, which is the smallest possible call
# A prediction's blocks get this multiple of the usual work, since each also sets up a tile.
BLOCK_WORK_FACTOR = 4
FEW_BLOCKS, LONG_BLOCK = 16, 8  # any more blocks of a fit get that multiple of the usual work
MIN_BLOCK_ROWS = 1024  # fewer would not repay clearing and merging k matrices
MIN_SHORT_ROWS = 128  # the minimum if there are no sums, or if a table would be one block
TILE_ROWS = 416  # enough to repay adding up the lanes of each sum, and few enough for the cache
TILE_VALUES = 1 << 17  # a tile of more rows has at most this many values and responsibilities
MAX_TILE_VALUES = 1 << 20  # the most in any tile without matrices, unless a panel has more
# Whitening a mean that is more standard deviations from the centre than this would cause an error
# of 1e-12 standard deviations.
MAX_WHITENED = 1e4
PEAK_WORK = 1e11  # multiply-adds in a second, which no core exceeds

TOO_FAR = "X is too far from the components: its squared distances to all of them overflow float64."


def mixture_blocks(X: Array, covariance_type: str, k: int, sample_weight: Any) -> Blocks:
    """Return the rows of a `dense_table` and their weights as blocks that are sized for EM.

    Here and in `e_step_blocks`, the caller must look for values that are not finite.
    """
    work = pass_work(covariance_type, k, X.shape[1])
    row_work = min(work // LONG_BLOCK, MIN_WORK // MIN_BLOCK_ROWS)  # `_EMPass` splits long calls
    if isinstance(X, np.ndarray) and (worth := len(X) * work / MIN_WORK) > 1:
        # Each block holds the GIL for some microseconds, so only a few may be short.
        wanted = max(min(worth, 3 * math.sqrt(worth), FEW_BLOCKS), worth / LONG_BLOCK)
        allowed = max(len(X) / MIN_BLOCK_ROWS, min(len(X) // MIN_SHORT_ROWS, 2), 1)
        if (count := min(wanted, allowed)) < TARGET_BLOCKS:
            # With a power of two, few cores wait for the last block.
            row_work = 2 ** round(math.log2(count)) * MIN_WORK // len(X)
    return as_blocks(X, sample_weight, work_per_value=0, work_per_row=row_work, scan=False)


def e_step_blocks(X: Array, densities: Densities, sample_weight: Any) -> Blocks:
    """Return blocks for the E-step alone. They may be short, since there are no sums to merge."""
    work = (
        len(densities.means) * _component_work(X.shape[1], False) + densities.precisions_chol.size
    )
    row_work = min(work // BLOCK_WORK_FACTOR, MIN_WORK // MIN_SHORT_ROWS)
    return as_blocks(X, sample_weight, work_per_value=0, work_per_row=row_work, scan=False)


def pass_work(covariance_type: str, k: int, d: int) -> int:
    """Return the multiply-adds that one row costs in one iteration."""
    return k * _component_work(d, covariance_type == "full") + d * d * (covariance_type == "tied")


def e_step_seconds(n: int, d: int, k: int, covariance_type: str) -> float:
    """Return a lower estimate of the time that one core takes for an E-step."""
    matrices = {"full": k, "tied": 1}.get(covariance_type, 0)
    return n * (k * (d + RESPONSIBILITY_WORK) + matrices * d * d / 2) / PEAK_WORK


def densities_of(mixture: Mixture, *, whiten: bool = True) -> Densities:
    """Return the mixture as the EM kernel reads it. Tied components may `whiten` a row together."""
    kind, weights, means, _, factors = mixture
    k, d = means.shape
    scales, precisions_chol, centre = np.empty((0, d)), np.empty((0, d, d)), np.zeros(d)
    if kind in ("full", "tied"):
        precisions_chol = _transposed(factors.reshape(-1, d, d))
    else:
        scales = _writable(factors.reshape(k, -1))
    if kind == "tied" and whiten:
        centre = np.average(means, 0, weights)
        # `@` would start the threads of BLAS
        whitened = np.einsum("ca,ja->cj", means - centre, precisions_chol[0])
        if np.abs(whitened).max() <= MAX_WHITENED:
            means, scales = whitened, np.ones((k, 1))
    return Densities(log_normalisers_of(mixture), _writable(means), scales, precisions_chol, centre)


def expected_moments(
    blocks: Blocks, tiles: Tiles, densities: Densities, origins: Array, products: bool
) -> Moments:
    """Take the E-step, and return the moments about `origins` under its responsibilities.

    The second moments are full matrices if `products`, and otherwise only their diagonals.
    """
    em_pass = _EMPass(SCORE | EXPONENTIATE | SUM, densities, origins, products)
    shape = em_pass.tile_shape(min(blocks.shape[0], em_pass.best_rows))

    def task(block: Block) -> Moments:
        tile, moments = tiles.take(shape), em_pass.zero_moments()
        step = em_pass.rows_per_call(tile)
        for first in range(0, len(block.X), step):
            em_pass.run(block, slice(first, first + step), tile, moments)
        tiles.give_back(shape, tile)
        return moments

    return sum_over_blocks(blocks, task)


def assigned_moments(
    blocks: Blocks, assignment: Assignment, origins: Array, products: bool
) -> Moments:
    """Return the moments about `origins` under the responsibilities that `assignment` gives."""
    (k, d), zeros = origins.shape, np.zeros_like(origins)
    unused = Densities(np.zeros(k), zeros, zeros, np.empty((0, d, d)), zeros[0])
    em_pass = _EMPass(SUM, unused, origins, products)

    def task(block: Block) -> Moments:
        tile, moments = new_tile(em_pass.tile_shape(len(block))), em_pass.zero_moments()
        chunks = spans(len(block), len(tile.weights))
        tile.totals.fill(1)
        for rows, resp in zip(chunks, assignment(block, chunks), strict=True):
            tile.resp[:, : resp.shape[1]] = resp
            em_pass.run(block, rows, tile, moments)
        return moments

    return sum_over_blocks(blocks, task)


def e_step_task(
    densities: Densities,
    read: Callable[[Tile, int], Array],
    dtype: Any,
    *shape: int,
) -> Callable[[Block], Array]:
    """Return a task that takes the E-step on a block, and collects a result for each row.

    `read(tile, n)` extracts the results of a tile's first n rows.
    """
    em_pass = _EMPass(SCORE | EXPONENTIATE | PREDICT, densities, densities.means, products=False)

    def task(block: Block) -> Array:
        tile, moments = new_tile(em_pass.tile_shape(len(block))), em_pass.zero_moments()
        results = np.empty((len(block), *shape), dtype)
        for rows in spans(len(block), len(tile.weights)):
            em_pass.run(block, rows, tile, moments)
            results[rows] = read(tile, rows.stop - rows.start)
        return results

    return task


class _EMPass:
    """Runs the EM kernel with fixed parameters, in calls that are short enough for Ctrl-C."""

    def __init__(self, steps: int, densities: Densities, origins: Array, products: bool) -> None:
        self.densities, self.origins, self.products = densities, origins, products
        self.steps, (k, d), matrices = steps, origins.shape, len(densities.scales) == 0
        both = bool(steps & SCORE and steps & SUM)
        is_spherical = densities.scales.shape == (k, 1) and len(densities.precisions_chol) == 0
        self.by_distance = both and is_spherical and np.array_equal(origins, densities.means)
        # Only a tied mixture of clusters far apart takes its steps in different kernels.
        is_mixed = both and matrices != products
        self.component_work = _component_work(d, products or matrices)
        self.row_work = k * self.component_work + densities.precisions_chol[:1].size // 2
        # A call takes at most this many rows. It is zero if the steps need separate calls.
        self.max_call_rows = 0 if is_mixed else CALL_WORK // self.row_work
        has_matrices = products or len(densities.precisions_chol) > 0
        longest = MATRIX_WORK // (d * d) if has_matrices else MAX_TILE_VALUES // (d + k)
        self.best_rows = min(TILE_ROWS, max(longest, 1))
        self.max_rows = max(self.best_rows, TILE_VALUES // (d + k))

    def tile_shape(self, wanted_rows: int) -> TileShape:
        """Return the shape of a tile for `wanted_rows` rows, or for fewer if those are too many."""
        k, d = self.origins.shape
        return TileShape(min(wanted_rows, self.max_rows), k, d, self.by_distance)

    def zero_moments(self) -> Moments:
        k, d = self.origins.shape if self.steps & SUM else (0, 0)
        squares = np.zeros((k, d if self.products else 1, 1 if self.by_distance else d))
        return Moments(np.zeros(k), np.zeros((k, d)), squares, np.zeros(1))

    def rows_per_call(self, tile: Tile) -> int:
        capacity = len(tile.weights)
        return capacity * max(self.max_call_rows // capacity, 1)

    def run(self, block: Block, rows: slice, tile: Tile, moments: Moments) -> None:
        """Take the steps on rows that fit in the tile, or that number at most `rows_per_call`."""
        X, weights, capacity = block.X[rows], block.weights[rows], len(tile.weights)
        if capacity <= self.max_call_rows:
            self._call(self.steps, X, weights, self.densities, self.origins, tile, moments)
            return
        # One tile is too much for a call: take a step at a time, on a few components at a time.
        groups = spans(len(self.origins), max(CALL_WORK // (capacity * self.component_work), 1))
        for step in filter(self.steps.__and__, (SCORE, EXPONENTIATE, PREDICT, SUM)):
            for group in groups if step in (SCORE, SUM) else [slice(None)]:
                self._call(step, X, weights, *self._for_components(group, tile, moments))

    def _call(self, steps: int, *arguments: Any) -> None:
        checkpoint()
        by_matrix = self.products if steps & SUM else len(self.densities.scales) == 0
        em_pass = kernels.mixture.em_pass
        kernel = em_pass.pass_matrices if by_matrix else em_pass.pass_diagonals
        kernel(steps, *arguments)

    def _for_components(
        self, group: slice, tile: Tile, moments: Moments
    ) -> tuple[Densities, Array, Tile, Moments]:
        """Return the kernel's arguments, restricted to a group of components."""
        log_normalisers, means, scales, precisions_chol, centre = self.densities
        precisions_chol = precisions_chol[group] if len(precisions_chol) > 1 else precisions_chol
        counts, sums, squares, log_likelihood = moments
        return (
            Densities(log_normalisers[group], means[group], scales[group], precisions_chol, centre),
            self.origins[group],
            tile._replace(resp=tile.resp[group], distances=tile.distances[group]),
            Moments(counts[group], sums[group], squares[group], log_likelihood),
        )


def _component_work(d: int, matrices: bool) -> int:
    """Return the multiply-adds that one row and one component cost in the E-step and the sums."""
    return d * (d + 4 if matrices else 4) + RESPONSIBILITY_WORK


def sum_over_blocks(blocks: Blocks, task: Callable[[Block], Moments]) -> Moments:
    """Add up the blocks' moments, and refuse any that have overflowed."""
    with np.errstate(over="ignore", invalid="ignore"):
        moments: Moments = blocks.reduce(task, add_fields)
    if not np.isfinite(moments.squares.max()):
        raise ValueError("X is too far from the components: its squares overflow float64.")
    if not math.isfinite(moments.log_likelihood[0]):
        raise ValueError(TOO_FAR)
    return moments


def _writable(array: Array) -> Array:
    """Return a writable C-ordered array, so that the kernel is not compiled a second time."""
    return array if array.flags.carray else array.copy()


def _transposed(factors: Array) -> Array:
    """Return the transposed factors, writable and C-ordered. Those from an M-step need no copy."""
    if factors.mT.flags.carray:
        return factors.mT
    precisions_chol = np.empty(factors.shape)
    for group in groups_of(factors):
        precisions_chol[group] = factors[group].mT
    return precisions_chol
