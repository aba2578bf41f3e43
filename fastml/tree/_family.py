"""What trees and forests share in a search: a tree grows once, and is cut back for each member."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from fastml._base.shared_work import ASCENDING
from fastml.solvers.tree import split_limits

LIMITS = "max_depth", "min_samples_split"


def cutting_parameters(model: Any) -> dict[str, int]:
    """Return the parameters whose every value gives a part of one larger tree."""
    limits = LIMITS if model.max_leaf_nodes is None else ()  # or they would free leaves for others
    return dict.fromkeys([*limits, "ccp_alpha"], ASCENDING)


def limits_of(member: Mapping[str, Any], n_rows: int) -> tuple[int, int]:
    """Check a model's `max_depth` and `min_samples_split`, and return them as counts."""
    return split_limits(n_rows, *(member[name] for name in LIMITS))


def loosest_limits(members: Iterable[Mapping[str, Any]], n_rows: int) -> dict[str, Any]:
    """Return the limits of a tree that holds those of all valid members. One must be valid."""
    limits = []
    for member in members:
        with suppress(ValueError, TypeError):  # that member's own fit will raise it
            limits.append(limits_of(member, n_rows))
    depths, sizes = zip(*limits, strict=True)
    return dict(zip(LIMITS, (max(depths), min(sizes)), strict=True))
