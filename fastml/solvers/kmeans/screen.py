"""Prepares the centres for the float32 screen: its origin, scale, groups and error bounds."""

import math
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Blocks
from fastml._layouts.kmeans import (
    MAX_DISTANCE,
    PADDING_DISTANCE,
    ROUNDING,
    TILE_CENTRES,
    CentreScreen,
)
from fastml._linalg.sqdist import median_origin, rounding_bound
from fastml._typing import Array
from fastml.solvers.kmeans.distances import paired_squared_distances

UNIT_ROUNDOFF = 2.0**-24
MAX_ERROR = 0.125  # reached at 650,000 columns, where the screen would settle few rows anyway
MAX_GROUP_SIZE = 1024  # a centre's index in its group overwrites up to ten bits of its score
SPLIT_ROUNDS = 3  # iterations of balanced 2-means; groups need only be roughly compact


class ScreenLayout(NamedTuple):
    """The screen's coordinates and groups, which stay fixed while the rows' bounds are kept."""

    origin: Array
    scale: float  # a power of two
    members: Array  # as in `CentreScreen`
    group_of: Array

    def is_in_range(self, centres: Array) -> bool:
        """Return whether the centres are near enough to the origin not to overflow float32."""
        return _spread(centres, self.origin) * self.scale < MAX_DISTANCE


def make_layout(blocks: Blocks, centres: Array, max_groups: int) -> ScreenLayout:
    """Group the centres, and put the origin at a median of them, which resists outliers."""
    k, limits = len(centres), np.finfo(blocks.dtype)
    middle = centres[0] if blocks.is_sparse else _ninther(centres)  # sparse rows need only a scale
    origin = middle.clip(limits.min, limits.max).astype(blocks.dtype)
    exponent = math.frexp(_spread(centres, origin))[1]
    scale = math.ldexp(1.0, min(-exponent, limits.maxexp - 1))
    size = k if blocks.is_sparse else _group_size(k, max_groups)
    groups = np.split(np.arange(k), range(size, k, size))
    if min(max_groups, len(groups)) > 1:
        groups = _split((centres - origin) * scale, np.arange(k), size)
    members = np.full((len(groups), size), -1, np.int32)
    group_of = np.empty(k, np.int32)
    for group, clusters in enumerate(groups):
        members[group, : len(clusters)] = np.sort(clusters)
        group_of[clusters] = group
    return ScreenLayout(origin, scale, members, group_of)


def _ninther(centres: Array) -> Array:
    """Return Tukey's ninther of each column: the median of three medians of three centres."""
    return median_origin(median_origin(centres[np.arange(9).reshape(3, 3) * len(centres) // 9]))


def _spread(centres: Array, origin: Array) -> float:
    """Return the largest distance from the origin to a centre."""
    return math.sqrt(paired_squared_distances(centres, origin[None].astype(np.float64)).max())


def _group_size(k: int, max_groups: int) -> int:
    """Return the smallest multiple of TILE_CENTRES that gives at most `max_groups` groups.

    It is capped at MAX_GROUP_SIZE, so very many centres give more groups than that.
    """
    return min(math.ceil(k / (max_groups * TILE_CENTRES)) * TILE_CENTRES, MAX_GROUP_SIZE)


def make_screen(centres: Array, layout: ScreenLayout) -> CentreScreen:
    """Pack the centres into float32 tiles, and compute the bounds on the error of a score."""
    d, group_size = centres.shape[1], layout.members.shape[1]
    # Multiply-adds start from the squared norms, so a square passes through two sums of d terms.
    error = min(rounding_bound(np.float32, d + 4, 2 * d + 4), MAX_ERROR)
    index_mask = (1 << (group_size - 1).bit_length()) - 1
    lower_factor = 1 - 2 * (index_mask + 1) * UNIT_ROUNDOFF - 2 * ROUNDING
    # |z - c|^2 <= score + 2 error (|z|^2 + |c|^2), where |c|^2 <= 2|z|^2 + 2|z - c|^2.
    upper_factor = 1 / (lower_factor * (1 - 4 * error))
    slack = 6 * error * upper_factor / (1 - error)
    if error == MAX_ERROR or layout.origin.dtype.type(layout.scale) == 0:
        # The scores prove nothing here, so all lower bounds are zero and differences decide.
        lower_factor = 0.0

    tiles = np.zeros((layout.members.size // TILE_CENTRES, (d + 1) * TILE_CENTRES), np.float32)
    tiles[:, -TILE_CENTRES:] = PADDING_DISTANCE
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


def _split(points: Array, clusters: Array, size: int) -> list[Array]:
    """Split the clusters recursively into groups of at most `size` that lie close together."""
    if len(clusters) <= size:
        return [clusters]
    cut = math.ceil(len(clusters) / size) // 2 * size
    offsets = points[clusters] - points[clusters].mean(0)
    direction = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(SPLIT_ROUNDS):
        order = np.argsort(np.einsum("ij,j->i", offsets, direction))
        direction = offsets[order[cut:]].sum(0)
    near, far = clusters[order[:cut]], clusters[order[cut:]]
    return _split(points, near, size) + _split(points, far, size)
