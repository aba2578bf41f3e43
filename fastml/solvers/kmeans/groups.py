"""Sorts the centres into groups, for each of which a row keeps a lower bound."""

import math

import numpy as np

from fastml._data.blocks import Blocks
from fastml._layouts.kmeans import TILE_CENTRES
from fastml._typing import Array
from fastml.solvers.kmeans.screen import MAX_GROUP_SIZE, ScreenLayout, make_layout, membership

# Costs are in multiply-adds. A group of centres is worth having if scoring a row against it costs
# at least as much as visiting it, which is the fixed cost of queueing and packing the row.
VISIT_WORK, VISIT_WORK_PER_COLUMN = 2400, 12
RANKING_WORK = 6  # what a centre costs beyond its columns
OWN_BYTES, GROUP_BYTES = 8, 4  # for a row's label and upper bound, and for each lower bound
MIN_WIDE_COLUMNS = 128  # with fewer, summing the lanes of a vector costs too much of a distance
MIN_WIDE_CENTRES = 24  # with fewer, reading the rows takes most of the time on either route
SPLIT_ROUNDS = 3  # iterations of balanced 2-means; groups need only be roughly compact


def is_wide(blocks: Blocks, k: int) -> bool:
    """Return whether the route "wide" pays: it measures more slowly, but has smaller groups."""
    if blocks.is_sparse or blocks.shape[1] < MIN_WIDE_COLUMNS or k < MIN_WIDE_CENTRES:
        return False
    return 2 * _group_size(blocks, k, "wide") <= _group_size(blocks, k, "bounds")


def grouped_layout(blocks: Blocks, centres: Array, route: str) -> ScreenLayout:
    """Return a layout whose groups are compact, and have the size that suits the route."""
    k, size = len(centres), _group_size(blocks, len(centres), route)
    layout = make_layout(blocks, centres)._replace(is_wide=route == "wide")
    if blocks.is_sparse or size >= k:
        return layout
    members, group_of = membership(_split(centres, np.arange(k), size), size)
    return layout._replace(members=members, group_of=group_of)


def _group_size(blocks: Blocks, k: int, route: str) -> int:
    """Return the smallest size of a group that is worth its time and its memory.

    A row's lower bounds may take half of its own bytes, or more if the groups would otherwise be
    too large.
    """
    d = blocks.shape[1]
    worthwhile = round(k * (d + RANKING_WORK) / (VISIT_WORK + VISIT_WORK_PER_COLUMN * d))
    allowed = max(d * blocks.dtype.itemsize // 8, math.isqrt(k) // 4)
    room = (blocks.cache_bytes_per_row - OWN_BYTES) / GROUP_BYTES
    groups = int(max(1, min(k if route == "wide" else worthwhile, allowed, room)))
    return min(math.ceil(k / (groups * TILE_CENTRES)) * TILE_CENTRES, MAX_GROUP_SIZE)


def _split(points: Array, clusters: Array, size: int) -> list[Array]:
    """Split the clusters recursively into groups of at most `size` that lie close together."""
    if len(clusters) <= size:
        return [clusters]
    cut = math.ceil(len(clusters) / size) // 2 * size
    offsets = points[clusters]
    offsets -= offsets.mean(0)
    direction = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(SPLIT_ROUNDS):
        order = np.argsort(np.einsum("ij,j->i", offsets, direction))
        direction = offsets[order[cut:]].sum(0)
    near, far = clusters[order[:cut]], clusters[order[cut:]]
    return _split(points, near, size) + _split(points, far, size)
