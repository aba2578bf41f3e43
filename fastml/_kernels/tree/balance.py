"""Find the split that divides a node's weight most evenly, for nodes where no split gains.

The lowest threshold would split off one value at a time, and make the tree a chain.
"""

from typing import Any

from fastml._kernels.jit import helper
from fastml._kernels.simd import item
from fastml._kernels.tree.draw import paired_run
from fastml._kernels.tree.scan import as_int64, row_at, weight_of
from fastml._layouts.tree import NEW_VALUE, TIE
from fastml._typing import Array


@helper
def balanced_prefix(
    entries: Array, weights: Array, node: Any, runs: Array, index: int, min_leaf: int
) -> tuple[int, int]:
    """Return the run and the length of the most even prefix in the column of run `index`.

    Of two equally even ones the lower threshold wins, however the column is divided into runs.
    """
    paired, tolerance = as_int64(paired_run(runs, index)), TIE * node.weight
    best, best_run, best_size = -node.weight, index, as_int64(0)
    for each in range(min(index, paired), max(index, paired) + 1):
        run, weight, weight_to_beat = runs[each], 0.0, best + tolerance
        for size in range(1, min(run.length, node.stop - node.start - min_leaf) + 1):
            weight += weight_of(weights, row_at(entries, run.start + size - 1))
            lighter = min(weight, node.weight - weight)
            ends = size == run.length or item(entries, run.start + size) & NEW_VALUE != 0
            if ends and size >= min_leaf and lighter > weight_to_beat:
                best, best_run, best_size = lighter, each, size
                weight_to_beat = best - tolerance if run.descending else best + tolerance
    return best_run, best_size
