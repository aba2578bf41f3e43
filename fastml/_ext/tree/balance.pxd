# The split to take where none gains anything. See _kernels/tree/balance.py.

from libc.stdint cimport int64_t, uint32_t

from fastml._ext.tree.draw cimport paired_run
from fastml._ext.tree.layout cimport NEW_VALUE, ROW_SHIFT, TIE, NodeRecord, Run, TreeTarget
from fastml._ext.tree.scan cimport weight_of


cdef inline int64_t balanced_prefix(
    const uint32_t* entries,
    const TreeTarget* target,
    const NodeRecord* node,
    const Run* runs,
    int64_t n_runs,
    int64_t* index,
    int64_t min_leaf,
) noexcept nogil:
    """Replaces `index` by the prefix's run, and returns its length."""
    cdef int64_t first = index[0], paired = paired_run(runs, n_runs, first), best_size = 0
    cdef int64_t each, size
    cdef double tolerance = TIE * node.weight, best = -node.weight, weight, weight_to_beat, lighter
    cdef bint ends
    cdef Run run
    for each in range(min(first, paired), max(first, paired) + 1):
        run, weight, weight_to_beat = runs[each], 0, best + tolerance
        for size in range(1, min(run.length, node.stop - node.start - min_leaf) + 1):
            weight += weight_of(target, entries[run.start + size - 1] >> ROW_SHIFT)
            lighter = min(weight, node.weight - weight)
            ends = size == run.length or entries[run.start + size] & NEW_VALUE != 0
            if ends and size >= min_leaf and lighter > weight_to_beat:
                best, index[0], best_size = lighter, each, size
                weight_to_beat = best - tolerance if run.descending else best + tolerance
    return best_size
