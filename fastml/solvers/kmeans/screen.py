"""Lays the centres out for the float32 screen: its origin, unit, groups and error bounds."""

import math
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Blocks
from fastml._layouts.kmeans import FARTHEST, NO_CENTRE, ROUNDING, TILE_CENTRES, Screen
from fastml._typing import Array
from fastml.solvers.kmeans.distances import squared_gaps

UNIT_ROUNDOFF = 2.0**-24
MAX_ERROR = 0.125  # reached at 650,000 columns, where the screen would settle few rows anyway
LARGEST_GROUP = 1024  # a centre's place in its group overwrites up to ten bits of its score
SPLIT_ROUNDS = 3  # of balanced 2-means; groups need only be roughly compact


class Frame(NamedTuple):
    """What must stay fixed for as long as the rows' bounds are kept."""

    origin: Array
    scale: float  # a power of two
    members: Array  # as in Screen
    group_of: Array

    def holds(self, centres: Array) -> bool:
        return _spread(centres, self.origin) * self.scale < FARTHEST


def make_frame(blocks: Blocks, centres: Array, most_groups: int) -> Frame:
    """A frame about a median of the centres, which an outlying one does not drag along."""
    k, limits = len(centres), np.finfo(blocks.dtype)
    middle = centres[0] if blocks.is_sparse else _ninther(centres)  # sparse rows need only a scale
    origin = middle.clip(limits.min, limits.max).astype(blocks.dtype)
    exponent = math.frexp(_spread(centres, origin))[1]
    scale = math.ldexp(1.0, min(-exponent, limits.maxexp - 1))
    size = k if blocks.is_sparse else _group_size(k, most_groups)
    groups = np.split(np.arange(k), range(size, k, size))
    if min(most_groups, len(groups)) > 1:
        groups = _split((centres - origin) * scale, np.arange(k), size)
    members = np.full((len(groups), size), -1, np.int32)
    group_of = np.empty(k, np.int32)
    for group, clusters in enumerate(groups):
        members[group, : len(clusters)] = np.sort(clusters)
        group_of[clusters] = group
    return Frame(origin, scale, members, group_of)


def _ninther(centres: Array) -> Array:
    return _median(*_median(*centres[np.arange(9).reshape(3, 3) * len(centres) // 9]))


def _median(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))


def _spread(centres: Array, origin: Array) -> float:
    return math.sqrt(squared_gaps(centres, origin[None].astype(np.float64)).max())


def _group_size(k: int, most_groups: int) -> int:
    """The smallest whole number of tiles that needs no more groups than wanted."""
    return min(math.ceil(k / (most_groups * TILE_CENTRES)) * TILE_CENTRES, LARGEST_GROUP)


def make_screen(centres: Array, frame: Frame) -> Screen:
    d, places = centres.shape[1], frame.members.shape[1]
    # In roundoffs of |z|^2 + |c|^2: 2d for the multiply-adds, d for |z|^2, and the inputs' own.
    error = min(math.expm1((3 * d + 16) * UNIT_ROUNDOFF), MAX_ERROR)
    place_mask = (1 << (places - 1).bit_length()) - 1
    shrink = 1 - 2 * (place_mask + 1) * UNIT_ROUNDOFF - 2 * ROUNDING
    # |z - c|^2 <= score + 2 error (|z|^2 + |c|^2), where |c|^2 <= 2|z|^2 + 2|z - c|^2.
    grow = 1 / (shrink * (1 - 4 * error))
    slack = 6 * error * grow / (1 - error)
    if error == MAX_ERROR or frame.origin.dtype.type(frame.scale) == 0:
        shrink = 0.0  # the scores prove nothing: no lower bound holds, and differences decide all

    tiles = np.zeros((frame.members.size // TILE_CENTRES, (d + 1) * TILE_CENTRES), np.float32)
    tiles[:, -TILE_CENTRES:] = NO_CENTRE
    kernels, origin = kernels_for("kmeans.centres", centres.size), frame.origin.astype(np.float64)
    kernels.lay_out_tiles(centres, frame.members.ravel(), origin, frame.scale, 1 - error, tiles)
    return Screen(
        centres if centres.flags.writeable else centres.copy(),  # or the search is compiled again
        frame.members,
        frame.group_of,
        tiles,
        frame.origin,
        frame.scale,
        place_mask,
        error,
        shrink,
        grow,
        slack,
    )


def _split(points: Array, clusters: Array, size: int) -> list[Array]:
    """Halve the clusters again and again into groups of `size` that lie close together."""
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
