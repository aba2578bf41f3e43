"""Runs the EM kernel for rows with gaps over blocks, for fits and for predictions.

The rows of a block are taken in the order of their pattern of gaps, so that the rows of a pattern
share one factorisation. `_kernels/mixture/conditionals.py` has the formulas.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.aligned import aligned_empty, aligned_zeros
from fastml._layouts.mixture import MAX_LANES, Conditionals, GapTile, Moments, Tile
from fastml._linalg.matmul import product
from fastml._runtime.pool import checkpoint, even_spans, spans
from fastml._typing import Array
from fastml.solvers.mixture.model import Mixture, has_matrices
from fastml.solvers.mixture.passes import (
    CALL_WORK,
    MAX_TILE_VALUES,
    TILE_ROWS,
    densities_of,
    pass_work,
    sum_over_blocks,
)
from fastml.solvers.mixture.tiles import Tiles, TileShape, new_tile

GAP_WORK = 8  # multiply-adds of the tiles that take as long as one of the conditioning
SLOWDOWN = 2  # of a wide pass, which takes its components one by one and outgrows the cache
MAX_FILLS = 1 << 16  # conditional means in a tile, which stay in the cache


class _TileSchedule(NamedTuple):
    """How the rows of a block are cut into tiles."""

    order: Array  # the rows that have weight, by their number of gaps and then by their pattern
    bounds: Array  # where each tile begins in `order`, and where the last one ends
    calls: list[slice]  # the tiles of each call of the kernel
    max_tile_gaps: int
    max_row_gaps: int


class GapPass:
    """The E-step under one mixture, on rows that may have gaps."""

    def __init__(self, mixture: Mixture) -> None:
        self.densities = densities_of(mixture, whiten=False)
        self.conditionals = _conditionals_of(mixture)
        self.has_matrices = has_matrices(mixture.covariance_type)
        self.k, self.d = mixture.means.shape
        self.tile_rows = min(TILE_ROWS - 2, MAX_TILE_VALUES // (self.d + self.k) + 1)

    def expected_moments(self, blocks: Blocks, tiles: Tiles, origins: Array) -> Moments:
        """Return the expected moments about `origins`, given the values that were observed.

        The second moments are full matrices if the covariances are, and otherwise diagonals.
        """

        def task(block: Block) -> Moments:
            if "patterns" not in block.cache:
                block.cache["patterns"] = self._schedule(block)
            schedule, moments = block.cache["patterns"], self._zero_moments(self.k)
            shape = self._tile_shape(block)
            tile, gaps = tiles.take(shape), self._gap_tile(schedule, shape, with_sums=True)
            for call in schedule.calls:
                self._run(block, schedule, call, origins, tile, gaps, moments)
            tiles.give_back(shape, tile)
            moments.squares[...] += np.moveaxis(gaps.covariances[..., : self.k], -1, 0)
            return moments

        return sum_over_blocks(blocks, task)

    def e_step_task(
        self, read: Callable[[Tile, int], Array], dtype: Any, *shape: int
    ) -> Callable[[Block], Array]:
        """Return a task like that of `passes.e_step_task`. Rows without weight get zeros."""

        def task(block: Block) -> Array:
            schedule, tile_shape = self._schedule(block), self._tile_shape(block)
            tile, gaps = new_tile(tile_shape), self._gap_tile(schedule, tile_shape, with_sums=False)
            results, unused = np.zeros((len(block), *shape), dtype), self._zero_moments(0)
            for call in spans(len(schedule.bounds) - 1, 1):
                self._run(block, schedule, call, self.densities.means, tile, gaps, unused)
                rows = schedule.order[schedule.bounds[call.start] : schedule.bounds[call.stop]]
                results[rows] = read(tile, len(rows))
            return results

        return task

    def _run(
        self, block: Block, schedule: _TileSchedule, tiles: slice, origins: Array, *workspace: Any
    ) -> None:
        checkpoint()
        rows = block.X, block.weights, schedule.order, schedule.bounds[tiles.start : tiles.stop + 1]
        model = self.densities, self.conditionals, origins
        if not kernels.mixture.gap_pass.pass_gaps(*rows, *model, *workspace):
            raise ValueError("X changed while it was read: its gaps have moved.")

    def _schedule(self, block: Block) -> _TileSchedule:
        patterns = np.packbits(np.isnan(block.X), axis=1)
        n_gaps = np.bitwise_count(patterns).sum(axis=1, dtype=np.min_scalar_type(self.d))
        order = np.lexsort((*patterns.T, n_gaps))
        order = order[block.weights[order] > 0] if len(block.weights) else order
        if not len(order):
            return _TileSchedule(order, np.zeros(1, np.intp), [], 0, 0)
        m, lanes = n_gaps[order].astype(np.float64), self.conditionals.means.shape[1]
        work = GAP_WORK * lanes * m * (self.d + m * m / 2 if self.has_matrices else 1)
        work += pass_work("full" if self.has_matrices else "diag", self.k, self.d)
        work *= SLOWDOWN
        # Each row takes up a fraction of a tile: of its rows, of its fills or of its time.
        fractions = np.maximum(m * (lanes / MAX_FILLS), work / CALL_WORK).clip(1 / self.tile_rows)
        bounds = np.array([0, *(span.stop for span in even_spans(fractions, 1))])
        calls = even_spans(np.add.reduceat(work, bounds[:-1]), CALL_WORK)
        max_tile_gaps = int(np.add.reduceat(m, bounds[:-1]).max())
        return _TileSchedule(order, bounds, calls, max_tile_gaps, int(m[-1]))

    def _tile_shape(self, block: Block) -> TileShape:
        # `even_spans` may exceed its step by an item, and by one more through rounding.
        return TileShape(min(len(block), self.tile_rows + 2), self.k, self.d, False)

    def _zero_moments(self, k: int) -> Moments:
        squares = np.zeros((k, self.d if self.has_matrices else 1, self.d))
        return Moments(np.zeros(k), np.zeros((k, self.d)), squares, np.zeros(1))

    def _gap_tile(self, schedule: _TileSchedule, shape: TileShape, *, with_sums: bool) -> GapTile:
        (d, lanes), r = self.conditionals.means.shape, shape.min_rows
        g, m = schedule.max_tile_gaps, schedule.max_row_gaps
        side, ends = m * self.has_matrices, [d, d + m + 1]
        offsets, solution, squares = np.split(aligned_empty(ends[1] + 2 * side**2, MAX_LANES), ends)
        factor, inverse = squares.reshape(2, side, side, MAX_LANES)
        return GapTile(
            rows=np.empty((r, d)),
            weights=np.empty(r),
            starts=np.empty(r + 1, np.int64),
            gap_rows=np.empty(g + d, np.int64),
            gap_columns=np.empty(g + d, np.int64),
            fills=aligned_empty(g, lanes),
            corrections=aligned_empty(r, lanes),
            offsets=offsets,
            solution=solution,
            factor=factor,
            inverse=inverse,
            covariances=aligned_zeros(((d if self.has_matrices else 1) * with_sums, d, lanes)),
        )


def _conditionals_of(mixture: Mixture) -> Conditionals:
    kind, _, means, _, factors = mixture
    k, d = means.shape
    if has_matrices(kind):
        factors = factors.reshape(-1, d, d)
        _checks.check_memory("Conditioning on the gaps", 8 * (len(factors) + MAX_LANES) * d * d)
        roots = np.sqrt(np.einsum("cij,cij->ci", factors, factors))
        precisions = aligned_zeros((d, d, len(factors) + -len(factors) % MAX_LANES))
        for c, factor in enumerate(factors):
            scaled = factor / roots[c, :, None]
            precisions[..., c] = product(scaled, scaled.T)
        precisions[..., len(factors) :] = precisions[..., len(factors) - 1, None]
    else:
        roots, precisions = factors.reshape(k, -1), np.empty((0, d, MAX_LANES))
    components = np.arange(k + -k % MAX_LANES).clip(max=k - 1)
    by_column = aligned_zeros((4, d, len(components)))
    log_widths = math.log(2 * math.pi) / 2 - np.log(roots)
    for target, values in zip(by_column, (means, 1 / roots, roots, log_widths), strict=True):
        target[...] = values.take(components, 0, mode="clip").T
    return Conditionals._make([*by_column, precisions])
