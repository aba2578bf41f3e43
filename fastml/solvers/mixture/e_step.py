"""Passes of the EM kernel over blocks of rows. None holds more than a tile of responsibilities."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from fastml._backend import kernels_for, minor_step
from fastml._data.blocks import MIN_WORK, WANTED_BLOCKS, Block, Blocks, add_fields
from fastml._data.sources import as_blocks
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.mixture import MAX_BAND, NORMALISE, SCORE, SUM, Densities, Moments, Tile
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.mixture.model import Mixture, groups_of, log_heights

# Yields, for each span of a block's rows in turn, the (k, rows) shares of the components in them.
Assignment: TypeAlias = Callable[[Block, list[slice]], Iterator[Array]]

SHARE_WORK = 40  # multiply-adds that take as long as one responsibility, with its exponential
CALL_WORK = 1 << 30  # in one call of the kernel: Ctrl-C waits for it
MATRIX_WORK = 1 << 30  # for one tile and one matrix, as no call can do less
BLOCK_STRETCH = 4  # times a block's usual work: each also sets up a tile and merges four sums
MIN_BLOCK_ROWS = 1024  # fewer would not repay clearing and merging k matrices
MIN_SHORT_ROWS = 128  # where there are no sums, or where a table would be one block
TILE_ROWS = 256  # enough to repay adding up the lanes of each sum, and few enough for the cache
TILE_VALUES = 1 << 17  # the most in a tile's columns and shares together, unless a panel has more
# A mean that lies further out, in standard deviations, would lose 1e-12 of one by being whitened.
MAX_WHITENED = 1e4

TOO_FAR = "X is too far from the components: its squared distances to all of them overflow float64."


def mixture_blocks(X: Array, covariance_type: str, k: int, sample_weight: Any) -> Blocks:
    """The rows of a `dense_table` with their weights."""
    d = X.shape[1]
    work = k * _component_work(d, covariance_type == "full") + d * d * (covariance_type == "tied")
    row_work = min(work // BLOCK_STRETCH, MIN_WORK // MIN_BLOCK_ROWS)  # EM cuts up its calls
    if isinstance(X, np.ndarray) and (worth := len(X) * work / BLOCK_STRETCH / MIN_WORK) > 1:
        # Blocks are set up and merged one at a time, so the best number grows as the root of the
        # work. With a power of two, few cores wait for the last block.
        allowed = max(len(X) / MIN_BLOCK_ROWS, min(len(X) // MIN_SHORT_ROWS, 2), 1)
        if (count := min(worth, 2 * math.sqrt(worth), allowed)) < WANTED_BLOCKS:
            row_work = 2 ** round(math.log2(count)) * MIN_WORK // len(X)
    return as_blocks(X, sample_weight, work_per_value=0, work_per_row=row_work)


def posterior_blocks(X: Array, densities: Densities, sample_weight: Any) -> Blocks:
    """As `mixture_blocks`, for E-steps alone. With no sums to merge, blocks may be short."""
    work = len(densities.means) * _component_work(X.shape[1], False) + densities.triangles.size
    row_work = min(work // BLOCK_STRETCH, MIN_WORK // MIN_SHORT_ROWS)
    return as_blocks(X, sample_weight, work_per_value=0, work_per_row=row_work)


def densities_of(mixture: Mixture) -> Densities:
    kind, weights, means, _, factors = mixture
    k, d = means.shape
    scales, triangles, centre = np.empty((0, d)), np.empty((0, d, d)), np.zeros(d)
    if kind in ("full", "tied"):
        triangles = _transposed(factors.reshape(-1, d, d))
    else:
        scales = _writable(factors.reshape(k, -1))
    if kind == "tied":  # whitening each row once serves all components
        centre = np.average(means, 0, weights)
        whitened = np.einsum("ca,ja->cj", means - centre, triangles[0])  # `@` would wake BLAS
        if np.abs(whitened).max() <= MAX_WHITENED:
            means, scales = whitened, np.ones((k, 1))
    return Densities(log_heights(mixture), _writable(means), scales, triangles, centre)


def expected_moments(
    blocks: Blocks, densities: Densities, origins: Array, products: bool
) -> Moments:
    """The E-step, and the moments under its responsibilities: all `products`, or only squares."""
    sweep = _Sweep(SCORE | NORMALISE | SUM, blocks, densities, origins, products)

    def task(block: Block) -> Moments:
        tile, moments = sweep.tile(min(len(block), sweep.best_rows)), sweep.zero_moments()
        for rows in spans(len(block), sweep.rows_per_call(tile)):
            sweep.run(block, rows, tile, moments)
        return moments

    moments = _add_up(blocks, task)
    if not math.isfinite(moments.log_likelihood[0]):
        raise ValueError(TOO_FAR)
    return moments


def assigned_moments(
    blocks: Blocks, assignment: Assignment, origins: Array, products: bool
) -> Moments:
    """The moments under given responsibilities."""
    (k, d), zeros = origins.shape, np.zeros_like(origins)
    unread = Densities(np.zeros(k), zeros, zeros, np.empty((0, d, d)), zeros[0])
    sweep = _Sweep(SUM, blocks, unread, origins, products)

    def task(block: Block) -> Moments:
        tile, moments = sweep.tile(len(block)), sweep.zero_moments()
        pieces = spans(len(block), len(tile.weights))
        for rows, shares in zip(pieces, assignment(block, pieces), strict=True):
            tile.shares[:, : shares.shape[1]] = shares
            sweep.run(block, rows, tile, moments)
        return moments

    return _add_up(blocks, task)


def posteriors(
    blocks: Blocks,
    densities: Densities,
    read: Callable[[Tile, int], Array],
    dtype: Any,
    *shape: int,
) -> Callable[[Block], Array]:
    """A task that takes the E-step, and returns what `read` finds in a tile for so many rows."""
    sweep = _Sweep(SCORE | NORMALISE, blocks, densities, densities.means, products=False)

    def task(block: Block) -> Array:
        tile, moments = sweep.tile(len(block)), sweep.zero_moments()
        results = np.empty((len(block), *shape), dtype)
        for rows in spans(len(block), len(tile.weights)):
            sweep.run(block, rows, tile, moments)
            results[rows] = read(tile, rows.stop - rows.start)
        return results

    return task


class _Sweep:
    """The kernel with its fixed arguments, in calls that are short enough for Ctrl-C."""

    def __init__(
        self, steps: int, blocks: Blocks, densities: Densities, origins: Array, products: bool
    ) -> None:
        self.densities, self.origins, self.products = densities, origins, products
        self.steps, (k, d), matrices = steps, origins.shape, len(densities.scales) == 0
        both = bool(steps & SCORE and steps & SUM)
        is_spherical = densities.scales.shape == (k, 1) and len(densities.triangles) == 0
        self.by_distance = both and is_spherical and np.array_equal(origins, densities.means)
        # Only a tied mixture of clusters far apart takes its steps in different kernels.
        is_mixed = both and matrices != products
        with minor_step() if is_mixed else nullcontext():
            self.kernels = kernels_for("mixture.em_pass", blocks.size)
        self.component_work = _component_work(d, products or matrices)
        self.row_work = k * self.component_work + densities.triangles[:1].size // 2
        self.fused_rows = 0 if is_mixed else CALL_WORK // self.row_work  # the most in one call
        fitting = TILE_VALUES // (d + k)
        if products or len(densities.triangles):
            # Each tile goes through all matrices, so wide ones need a longer tile to repay that.
            longest = min(MIN_BLOCK_ROWS, max(MATRIX_WORK // (d * d), 1))
            self.best_rows = min(max(4 * d, TILE_ROWS), longest)
        else:  # only a band of columns has to stay in the first cache
            self.best_rows = min(2 * TILE_ROWS, fitting)
        self.most_rows = max(self.best_rows, fitting)

    def tile(self, wanted_rows: int) -> Tile:
        k, d = self.origins.shape
        # An odd number of panels keeps the lines of `shares` in different cache sets.
        n_panels = -(-min(wanted_rows, self.most_rows) // self.kernels.PANEL) | 1
        rows = n_panels * self.kernels.PANEL
        copied = (d + MAX_BAND) * self.products
        ends = list(accumulate([0, d, d, MAX_BAND, copied, k * self.by_distance, k, 4]))
        room = aligned_empty(ends[-1], rows)
        *flat, distances, shares, vectors = (room[a:b] for a, b in pairwise(ends))
        return Tile._make([*(each.ravel() for each in flat), distances, shares, *vectors])

    def zero_moments(self) -> Moments:
        k, d = self.origins.shape if self.steps & SUM else (0, 0)
        squares = np.zeros((k, d if self.products else 1, 1 if self.by_distance else d))
        return Moments(np.zeros(k), np.zeros((k, d)), squares, np.zeros(1))

    def rows_per_call(self, tile: Tile) -> int:
        room = len(tile.weights)
        return room * max(self.fused_rows // room, 1)

    def run(self, block: Block, rows: slice, tile: Tile, moments: Moments) -> None:
        """Take the steps on rows that fit in the tile, or are no more than `rows_per_call`."""
        X, weights, room = block.X[rows], block.weights[rows], len(tile.weights)
        if room <= self.fused_rows:
            self._call(self.steps, X, weights, self.densities, self.origins, tile, moments)
            return
        # One tile is too much for a call: take a step at a time, on a few components at a time.
        groups = spans(len(self.origins), max(CALL_WORK // (room * self.component_work), 1))
        for step in filter(self.steps.__and__, (SCORE, NORMALISE, SUM)):
            for group in [slice(None)] if step == NORMALISE else groups:
                self._call(step, X, weights, *self._only(group, tile, moments))

    def _call(self, steps: int, *arguments: Any) -> None:
        checkpoint()
        by_matrix = self.products if steps & SUM else len(self.densities.scales) == 0
        sweep = self.kernels.sweep_matrices if by_matrix else self.kernels.sweep_diagonals
        sweep(steps, *arguments)

    def _only(
        self, group: slice, tile: Tile, moments: Moments
    ) -> tuple[Densities, Array, Tile, Moments]:
        heights, means, scales, triangles, centre = self.densities
        triangles = triangles[group] if len(triangles) > 1 else triangles
        counts, sums, squares, log_likelihood = moments
        return (
            Densities(heights[group], means[group], scales[group], triangles, centre),
            self.origins[group],
            tile._replace(shares=tile.shares[group], distances=tile.distances[group]),
            Moments(counts[group], sums[group], squares[group], log_likelihood),
        )


def _component_work(d: int, matrices: bool) -> int:
    """Multiply-adds for one row and one component, in both steps."""
    return d * (d + 4 if matrices else 4) + SHARE_WORK


def _add_up(blocks: Blocks, task: Callable[[Block], Moments]) -> Moments:
    with np.errstate(over="ignore", invalid="ignore"):
        moments: Moments = blocks.reduce(task, add_fields)
    if not np.isfinite(moments.squares.max()):
        raise ValueError("X is too far from the components: its squares overflow float64.")
    return moments


def _writable(array: Array) -> Array:
    """As the kernel is compiled for."""
    return array if array.flags.carray else array.copy()


def _transposed(factors: Array) -> Array:
    """Writable and C-ordered, as the kernel is compiled for. EM's own factors need no copy."""
    if factors.mT.flags.carray:
        return factors.mT
    triangles = np.empty(factors.shape)
    for group in groups_of(factors):
        triangles[group] = factors[group].mT
    return triangles
