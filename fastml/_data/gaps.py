"""Find the *gaps* of a table, which are its missing values, for the solvers that take them."""

import operator

import numpy as np

from fastml._checks import SCAN_VALUES
from fastml._data.blocks import Blocks
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array


def has_gaps(name: str, values: Array) -> bool:
    """Return whether an array holds NaN, and raise ValueError if it holds infinity."""
    flat = values.ravel("K")

    def scan(span: slice) -> bool:
        if np.count_nonzero(np.isfinite(flat[span])) == span.stop - span.start:
            return False
        if np.isinf(flat[span]).any():
            raise ValueError(f"Input {name} contains infinity.")
        return True

    if flat.size <= SCAN_VALUES:
        return scan(slice(0, flat.size))
    return any(run_tasks(scan, spans(flat.size, SCAN_VALUES)))


def blocks_have_gaps(blocks: Blocks) -> bool:
    """Do what `has_gaps` does, for the dense rows of blocks that were made without a scan."""
    if blocks.in_memory and (whole := blocks.whole()) is not None:
        return has_gaps("X", whole.X)
    return bool(blocks.reduce(lambda block: has_gaps("X", block.X), operator.or_))
