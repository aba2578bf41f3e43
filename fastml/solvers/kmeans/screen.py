"""Prepares the centres for the float32 screen: its origin, scale and error bounds."""

import math
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Blocks
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.kmeans import (
    FAR_SQUARE,
    LINE_VALUES,
    ROUNDING,
    SUM_COLUMNS,
    TILE_CENTRES,
    CentreScreen,
    SparseScreen,
    WideScreen,
)
from fastml._linalg.sqdist import median_origin, rounding_bound
from fastml._typing import Array
from fastml.solvers.kmeans.distances import paired_squared_distances

UNIT_ROUNDOFF = 2.0**-24
MAX_ERROR = 0.125  # reached at 80 million columns, where the screen would settle few rows anyway
MAX_GROUP_SIZE = 1024  # a centre's index in its group overwrites up to ten bits of its score
MAX_SPREAD_RATIO = 2.0**20  # a centre so far beyond the lower quartile does not set the scale


class ScreenLayout(NamedTuple):
    """The screen's coordinates and groups, which stay fixed while the rows' bounds are kept."""

    origin: Array
    scale: float  # a power of two
    members: Array  # as in `CentreScreen`
    group_of: Array
    is_wide: bool = False  # whether the centres are packed as a `WideScreen`


def make_layout(blocks: Blocks, centres: Array) -> ScreenLayout:
    """Return a layout with as few groups as possible. Its origin and scale resist outliers."""
    k, limits = len(centres), np.finfo(blocks.dtype)
    middle = centres[0] if blocks.is_sparse else _ninther(centres)  # sparse rows need only a scale
    origin = middle.clip(limits.min, limits.max).astype(blocks.dtype)
    exponent = math.frexp(_spread(centres, origin))[1]
    scale = math.ldexp(1.0, min(-exponent, limits.maxexp - 1))
    size = k if blocks.is_sparse else min(-(-k // TILE_CENTRES) * TILE_CENTRES, MAX_GROUP_SIZE)
    groups = [np.arange(first, min(first + size, k)) for first in range(0, k, size)]
    return ScreenLayout(origin, scale, *membership(groups, size))


def membership(groups: list[Array], size: int) -> tuple[Array, Array]:
    """Return the `members` and `group_of` of a layout, given the clusters of each group."""
    members = np.full((len(groups), size), -1, np.int32)
    group_of = np.empty(sum(map(len, groups)), np.int32)
    for group, clusters in enumerate(groups):
        members[group, : len(clusters)] = np.sort(clusters)
        group_of[clusters] = group
    return members, group_of


def _ninther(centres: Array) -> Array:
    """Return Tukey's ninther of each column: the median of three medians of three centres."""
    return median_origin(median_origin(centres[np.arange(9).reshape(3, 3) * len(centres) // 9]))


def _spread(centres: Array, origin: Array) -> float:
    """Return the largest distance from the origin to a centre, within a limit for outliers."""
    squares = paired_squared_distances(centres, origin[None].astype(np.float64))
    if not len(squares := np.sort(squares[squares > 0])):
        return 0.0
    return min(math.sqrt(squares[-1]), MAX_SPREAD_RATIO * math.sqrt(squares[len(squares) // 4]))


def make_screen(centres: Array, layout: ScreenLayout) -> CentreScreen:
    """Pack the centres into float32 tiles, and compute the bounds on the error of a score."""
    d, group_size = centres.shape[1], layout.members.shape[1]
    # Multiply-adds start from the squared norms, so a square passes through two sums.
    steps = min(d, SUM_COLUMNS) + (d - 1) // SUM_COLUMNS
    error = min(rounding_bound(np.float32, steps + 4, 2 * steps + 4), MAX_ERROR)
    index_mask = (1 << (group_size - 1).bit_length()) - 1
    lower_factor = 1 - 2 * (index_mask + 1) * UNIT_ROUNDOFF - 2 * ROUNDING
    # |z - c|^2 <= score + 2 error (|z|^2 + |c|^2), where |c|^2 <= 2|z|^2 + 2|z - c|^2.
    upper_factor = 1 / (lower_factor * (1 - 4 * error))
    slack = 6 * error * upper_factor / (1 - error)
    if error == MAX_ERROR or layout.origin.dtype.type(layout.scale) == 0:
        # The scores prove nothing here, so all lower bounds are zero and differences decide.
        lower_factor = 0.0

    tiles = np.zeros((layout.members.size // TILE_CENTRES, (d + 1) * TILE_CENTRES), np.float32)
    origin = layout.origin.astype(np.float64)
    kernels.kmeans.centres.pack_tiles(
        centres, layout.members.ravel(), origin, layout.scale, 1 - error, tiles
    )
    return CentreScreen(
        centres if centres.flags.writeable else centres.copy(),  # avoids a second compilation
        layout.members,
        layout.group_of,
        tiles,
        layout.origin,
        layout.scale,
        index_mask,
        error,
        lower_factor,
        upper_factor,
        slack,
    )


def make_wide_screen(centres: Array, layout: ScreenLayout) -> WideScreen:
    """Pack the centres as float32 rows, and bound the rounding of a distance to them."""
    d, origin = centres.shape[1], layout.origin.astype(np.float64)
    points = aligned_zeros((len(centres), -(-d // LINE_VALUES) * LINE_VALUES), np.float32)
    kernels.kmeans.centres.pack_points(centres, origin, np.full(len(centres), layout.scale), points)
    # Packing moves z and c by u |z| and u |c|, where |c| <= |z| + |z - c|. A squared difference
    # then meets fewer than d + 8 roundings, and the bound a few more.
    factor = math.exp(-(d + 16) * UNIT_ROUNDOFF)
    return WideScreen(
        centres, layout.members, layout.group_of, points, layout.origin, layout.scale, factor
    )


def make_sparse_screen(centres: Array, layout: ScreenLayout) -> SparseScreen | None:
    """Pack the centres by columns, or return None if one is too far from zero for float32."""
    (k, d), scale = centres.shape, layout.scale
    origin, width = np.zeros(d), -(-k // LINE_VALUES) * LINE_VALUES
    lengths = np.sqrt(paired_squared_distances(centres, origin[None]))
    if not float(lengths.max()) * scale < math.sqrt(FAR_SQUARE):
        return None
    columns, norms = aligned_zeros((d, width), np.float32), np.zeros(width, np.float32)
    kernels.kmeans.sparse.pack_columns(centres, origin, scale, columns)
    norms[:k] = (lengths * scale) ** 2
    return SparseScreen(columns, norms, k, scale)
