"""Lays the centres out for the float32 screen: its origin, unit, groups and error bounds."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._layouts.kmeans import FARTHEST, NO_CENTRE, ROUNDING, TILE_CENTRES, Screen
from fastml._typing import Array
from fastml.solvers.kmeans_distances import magnitude

UNIT_ROUNDOFF = 2.0**-24
MOST_ERROR = 0.125  # reached at 650,000 columns, where the screen would settle few rows anyway
LARGEST_GROUP = 1024  # a centre's place in its group overwrites up to ten bits of its score
SPLIT_ROUNDS = 3  # of balanced 2-means; groups need only be roughly compact


class Frame(NamedTuple):
    """What must stay fixed for as long as the rows' bounds are kept."""

    origin: Array
    scale: float  # a power of two
    members: Array  # as in Screen
    group_of: Array

    def holds(self, centres: Array) -> bool:
        spread = magnitude(centres - self.origin)
        return spread * self.scale * math.sqrt(len(self.origin)) < FARTHEST


def make_frame(centres: Array, dtype: np.dtype[Any], group_size: int) -> Frame:
    """A frame about the centres' median, which an outlying centre does not drag along."""
    k = len(centres)
    limits = np.finfo(dtype)
    origin = (
        np.partition(centres, k // 2, axis=0)[k // 2].clip(limits.min, limits.max).astype(dtype)
    )
    shifted = centres - origin
    scale = math.ldexp(1.0, min(-math.frexp(magnitude(shifted))[1], limits.maxexp - 1))
    groups = _split(shifted * scale, np.arange(k), group_size)
    members = np.full((len(groups), group_size), -1, np.int32)
    group_of = np.empty(k, np.int32)
    for group, clusters in enumerate(groups):
        members[group, : len(clusters)] = np.sort(clusters)
        group_of[clusters] = group
    return Frame(origin, scale, members, group_of)


def group_size(k: int, most_groups: int) -> int:
    """The smallest whole number of tiles that needs no more groups than wanted."""
    return min(math.ceil(k / (most_groups * TILE_CENTRES)) * TILE_CENTRES, LARGEST_GROUP)


def make_screen(centres: Array, frame: Frame) -> Screen:
    d, places = centres.shape[1], frame.members.shape[1]
    # In roundoffs of |z|^2 + |c|^2: 2d for the multiply-adds, d for |z|^2, and the inputs' own.
    error = min(math.expm1((3 * d + 16) * UNIT_ROUNDOFF), MOST_ERROR)
    place_mask = (1 << (places - 1).bit_length()) - 1
    shrink = 1 - 2 * (place_mask + 1) * UNIT_ROUNDOFF - 2 * ROUNDING
    # |z - c|^2 <= score + 2 error (|z|^2 + |c|^2), where |c|^2 <= 2|z|^2 + 2|z - c|^2.
    grow = 1 / (shrink * (1 - 4 * error))
    slack = 6 * error * grow / (1 - error)
    if error == MOST_ERROR or frame.origin.dtype.type(frame.scale) == 0:
        shrink = 0.0  # the scores prove nothing: no lower bound holds, and differences decide all

    points = (centres - frame.origin) * frame.scale
    lines = np.zeros((len(centres) + 1, d + 1), np.float32)  # the last is for members of -1
    lines[:-1, :d] = -2 * points
    lines[:-1, d] = (1 - error) * np.einsum("ij,ij->i", points, points)
    lines[-1, d] = NO_CENTRE
    tiles = lines[frame.members.reshape(-1, TILE_CENTRES)].transpose(0, 2, 1)
    return Screen(
        centres,
        frame.members,
        frame.group_of,
        np.ascontiguousarray(tiles).reshape(len(tiles), -1),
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
