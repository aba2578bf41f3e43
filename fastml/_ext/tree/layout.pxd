# The records of _layouts/tree.py. Arrays become bare pointers, as a memory view of records would
# parse their format at every call.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    NEW_VALUE = 1
    SECOND_CLASS = 2
    ROW_SHIFT = 2
    MAX_INSERTION_SORT = 24
    LEAF = -1
    UNDEFINED = -2
    PANEL_WORDS = 16
    FILTER_RATIO = 8
    SHORT_RUN = 32
    DIGIT_BITS = 11
    MAX_ENUMERATED = 10

cdef enum:
    EQUAL, RESOLVED, UNRESOLVED

cdef enum:
    GINI, ENTROPY, SQUARED_ERROR, POISSON, ABSOLUTE_ERROR

cdef enum:
    TWO_CLASSES, TWO_WEIGHTS, CLASS_COUNTS, GINI_WEIGHTS, ENTROPY_WEIGHTS, MEANS, MEDIANS

cdef enum:
    CENTRE, SHIFT, POSITIVES, REAL_SUMS

cdef extern from *:
    const double TIE "1e-12"

ctypedef fused value_t:
    float
    double
    uint8_t
    int8_t
    uint16_t
    int16_t
    int32_t
    int64_t

cdef struct Run:
    int64_t start
    int32_t length, column
    uint8_t descending, has_missing

cdef struct Lookup:
    int64_t start, slots
    int32_t shift, bits

cdef struct NodeRecord:
    uint64_t seed
    double weight, loss, gain, threshold, lower, upper
    int32_t start, stop, middle, depth, left_turns, child, column, last_row, next_row
    uint8_t descending, missing_left, open

cdef struct TreeTarget:
    int criterion, scan
    int64_t n_targets, n_sums
    const int32_t* labels
    const double* y
    const double* weights
    const double* signed_weights
    const double* xlogx
    const double* xlogx_steps
    const uint8_t* small_labels
    bint exact_sums

cdef struct GrowthLimits:
    int64_t max_depth, min_split, min_leaf
    double min_weight, min_gain
    int64_t max_features, n_features

cdef struct FeatureValues:
    const void* data
    Py_UCS4 kind  # NumPy's letter for the data's type, and its size
    int size
    int64_t row_step, column_step
    const int32_t* indices
    const int64_t* indptr
    const double* common

cdef struct GrowthState:
    uint32_t* entries
    int32_t* rows
    int64_t n_listed
    TreeTarget target
    GrowthLimits limits
    FeatureValues values
    const int8_t* monotonic

cdef struct RunIndex:
    const uint32_t* entries
    const Run* runs
    const Lookup* lookups
    const uint32_t* words

cdef struct FetchWorkspace:
    uint8_t* outside
    int32_t* moved
    int64_t* keys[2]
    int64_t* listed[2]
    int32_t* counts
    Run* runs

cdef struct CategoryWorkspace:
    const int32_t* n_categories  # NULL if no column is categorical
    int32_t* starts
    double* totals
    double* keys
    double* order
    uint32_t* buffer
    int64_t width

cdef struct SplitWorkspace:
    CategoryWorkspace categories
    uint8_t* goes_right
    uint32_t* right_buffer
    int32_t* drawn
    int32_t* classes[3]
    double* class_sums[4]
    int32_t* places
    int32_t* links[3]
    double* ordered
    double* removals[4]
    int64_t places_width, ordered_width


cdef inline void* address(object array) except? NULL:
    """Where a contiguous array begins, or NULL if it is empty. The caller keeps it alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* first = view.buf if view.len else NULL
    PyBuffer_Release(&view)
    return first


cdef inline TreeTarget as_target(object target, int64_t n_sums):
    criterion, scan, labels, y, weights, signed_weights = target[:6]
    xlogx, xlogx_steps, small_labels, columns, exact_sums = target[6:]
    return TreeTarget(
        criterion,
        len(scan),
        columns[0] if columns else 1,
        n_sums,
        <int32_t*>address(labels),
        <double*>address(y),
        <double*>address(weights),
        <double*>address(signed_weights),
        <double*>address(xlogx),
        <double*>address(xlogx_steps),
        <uint8_t*>address(small_labels),
        exact_sums,
    )


cdef inline GrowthLimits as_limits(object limits):
    cdef GrowthLimits read
    read.max_depth, read.min_split, read.min_leaf, read.min_weight, read.min_gain = limits[:5]
    read.max_features, read.n_features = limits[5:]
    return read


cdef inline FeatureValues as_values(object values):
    if values is None:
        return FeatureValues(NULL, 0, 0, 0, 0, NULL, NULL, NULL)
    data, row_step, column_step, indices, indptr, common = values
    return FeatureValues(
        address(data),
        data.dtype.kind,
        data.itemsize,
        row_step,
        column_step,
        <int32_t*>address(indices),
        <int64_t*>address(indptr),
        <double*>address(common),
    )


cdef inline double stored_value(const FeatureValues* values, int64_t at) noexcept nogil:
    cdef const void* data = values.data
    if values.kind == "f":
        return (<float*>data)[at] if values.size == 4 else (<double*>data)[at]
    if values.kind == "u":
        return (<uint8_t*>data)[at] if values.size == 1 else (<uint16_t*>data)[at]
    if values.size <= 2:
        return (<int8_t*>data)[at] if values.size == 1 else (<int16_t*>data)[at]
    return (<int32_t*>data)[at] if values.size == 4 else (<int64_t*>data)[at]


cdef inline double value_at(
    const FeatureValues* values, int64_t row, int64_t column
) noexcept nogil:
    if not values.indptr:
        return stored_value(values, row * values.row_step + column * values.column_step)
    cdef int64_t low = values.indptr[column], high = values.indptr[column + 1], middle
    while low < high:
        middle = (low + high) // 2
        if values.indices[middle] == row:
            return stored_value(values, middle)
        if values.indices[middle] < row:
            low = middle + 1
        else:
            high = middle
    return 0


cdef inline GrowthState as_growth(object growth, int64_t n_sums):
    cdef GrowthState read
    read.entries, read.rows = <uint32_t*>address(growth.entries), <int32_t*>address(growth.rows)
    read.n_listed, read.target = len(growth.rows), as_target(growth.target, n_sums)
    read.limits = as_limits(growth.limits)
    read.values, read.monotonic = as_values(growth.values), NULL
    if growth.monotonic is not None:
        read.monotonic = <int8_t*>address(growth.monotonic)
    return read


cdef inline RunIndex as_index(object index):
    if index is None:
        return RunIndex(NULL, NULL, NULL, NULL)
    return RunIndex(
        <uint32_t*>address(index.entries),
        <Run*>address(index.runs),
        <Lookup*>address(index.lookups),
        <uint32_t*>address(index.words),
    )


cdef inline FetchWorkspace as_workspace(object given):
    cdef FetchWorkspace read
    read.outside, read.moved = <uint8_t*>address(given.outside), <int32_t*>address(given.moved)
    read.counts, read.runs = <int32_t*>address(given.counts), <Run*>address(given.runs)
    for line in range(2):
        read.keys[line] = <int64_t*>address(given.keys[line])
        read.listed[line] = <int64_t*>address(given.listed[line])
    return read


cdef inline SplitWorkspace as_scratch(object given):
    cdef SplitWorkspace scratch
    scratch.goes_right = <uint8_t*>address(given.goes_right)
    scratch.right_buffer = <uint32_t*>address(given.right_buffer)
    scratch.drawn = <int32_t*>address(given.drawn)
    scratch.places, scratch.places_width = <int32_t*>address(given.places), given.places.shape[1]
    scratch.ordered, scratch.ordered_width = <double*>address(given.ordered), given.ordered.shape[1]
    for line in range(3):
        scratch.classes[line] = <int32_t*>address(given.classes[line])
        scratch.links[line] = <int32_t*>address(given.links[line])
    for line in range(4):
        scratch.class_sums[line] = <double*>address(given.class_sums[line])
        scratch.removals[line] = <double*>address(given.removals[line])
    scratch.categories.n_categories = NULL
    if given.categories is not None:
        n_categories, starts, totals, keys, buffer = given.categories
        scratch.categories = CategoryWorkspace(
            <int32_t*>address(n_categories),
            <int32_t*>address(starts),
            <double*>address(totals),
            <double*>address(keys[0]),
            <double*>address(keys[1]),
            <uint32_t*>address(buffer),
            totals.shape[1],
        )
    return scratch


cdef extern from "tree/tree.h" nogil:
    enum:
        CAN_COMPRESS
    ctypedef uint32_t words32
    words32 load_words(const uint32_t*)
    void store_words(uint32_t*, words32)
    void store_first_words(uint32_t*, words32, int64_t count)
    int64_t lanes_with(words32, uint32_t flag)
    int64_t count_below(const int64_t* keys, int64_t key)
    words32 packed_lanes(words32, int64_t flagged, int64_t lanes)
