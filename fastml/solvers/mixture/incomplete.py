"""Prepares a table with gaps for EM: its empty rows and columns, its moments and its starts."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastml._data.blocks import Block, Blocks, summarise_weights
from fastml._linalg.column_moments import ColumnMoments
from fastml._typing import Array
from fastml.solvers.impute import DonorIndex
from fastml.solvers.kmeans import random_rows
from fastml.solvers.mixture.collapse import observed_moments
from fastml.solvers.mixture.gap_passes import GapPass
from fastml.solvers.mixture.m_step import MomentPass, MStep
from fastml.solvers.mixture.model import Mixture
from fastml.solvers.mixture.tiles import Tiles

# Only the starts see filled rows. Their donors come from a sample of about this many rows.
MIN_SAMPLE, SAMPLE_PER_COMPONENT, N_DONORS = 512, 16, 3
MAX_RATIO = 1e60  # the search would refuse an outlier far above the sample's largest value


class IncompleteMStep(MStep):
    """The M-step for rows with gaps. It takes their expected moments, given their values.

    The scatter of all rows then changes with the mixture, so a tied covariance cannot use it.
    """

    sums_tied_matrices = True

    def __init__(
        self,
        blocks: Blocks,
        covariance_type: str,
        reg_covar: float | str,
        column_names: Sequence[Any] | None,
    ) -> None:
        columns, self.observed = _checked_columns(blocks, column_names)
        super().__init__(blocks, covariance_type, reg_covar, columns)
        self._reg_covar = reg_covar

    def e_step(self, mixture: Mixture, tiles: Tiles) -> MomentPass:
        gap_pass = GapPass(mixture)
        return lambda origins, _: gap_pass.expected_moments(self.blocks, tiles, origins)

    def for_starts(self, k: int, rng: np.random.RandomState) -> MStep:
        count = min(max(MIN_SAMPLE, SAMPLE_PER_COMPONENT * k), self.blocks.shape[0])
        sample = self.blocks.take(np.unique(random_rows(self.blocks, count, rng)))
        is_empty = np.isnan(sample).all(axis=0)
        sample[0, is_empty] = self.columns.mean[is_empty]
        return MStep(_filled_from(sample, self.blocks), self.kind, self._reg_covar)


def without_empty_rows(blocks: Blocks) -> Blocks:
    """Give no weight to the rows that have no values. They say nothing about the mixture."""

    def is_empty(block: Block) -> Array:
        return np.asarray(np.isnan(block.X).all(axis=1))

    def change(block: Block) -> Block:
        weights = block.weights if len(block.weights) else 1.0
        return replace(block, weights=np.where(is_empty(block), 0.0, weights))

    has_empty_rows = blocks.reduce(lambda block: bool(is_empty(block).any()), operator.or_)
    return blocks.derived(change, weighted=True) if has_empty_rows else blocks


def _checked_columns(blocks: Blocks, names: Sequence[Any] | None) -> tuple[ColumnMoments, Array]:
    """Return the moments of each column's values, and the fraction of the weight that has them."""
    weights, mean, variance = observed_moments(blocks)
    if not weights.all():
        j = int(weights.argmin())
        raise ValueError(
            f"Column {j if names is None else names[j]!r} of X has no values"
            f"{' in the rows that have weight' if blocks.is_weighted else ''}, so nothing can be "
            "fitted to it. Drop that column."
        )
    if not np.isfinite(variance).all():
        raise ValueError("X or its weights are too large: their squares overflow float64.")
    total = summarise_weights(blocks).total
    return ColumnMoments(total, mean, variance), np.minimum(weights / total, 1)


def _filled_from(sample: Array, blocks: Blocks) -> Blocks:
    """Return the rows with their gaps filled from the nearest rows of a sample.

    The columns' means would put them between the clusters, where a start would place components.
    """
    index, d = DonorIndex(sample), blocks.shape[1]
    limit = np.float64(MAX_RATIO * float(np.nanmax(abs(sample))))

    def fill(block: Block) -> Array:
        imputed = index.impute(block.X.clip(-limit, limit), N_DONORS)
        return np.where(np.isnan(block.X), imputed.astype(block.X.dtype, copy=False), block.X)

    if not blocks.in_memory:
        return blocks.derived(lambda block: replace(block, X=fill(block)), n_columns=d)
    filled = blocks.collect(fill, blocks.dtype, d)  # one copy serves blocks of any size
    return blocks.derived(lambda block: replace(block, X=filled[block.rows]))
