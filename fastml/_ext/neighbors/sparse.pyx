"""Distances from sparse rows to all the rows of a sparse table, through an inverted index."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._ext.neighbors.distance cimport power
from fastml._ext.neighbors.layout cimport Points, address, as_points, coordinate


cdef extern from *:
    """
    #define TRUSTED 0x1p30
    #define SCORE_ROUNDING 0x1p-50
    #define UNCERTAIN -1.0
    """
    const double TRUSTED, SCORE_ROUNDING, UNCERTAIN

cdef struct Rows:
    Points values
    const int32_t* indices
    const int64_t* indptr
    Py_ssize_t width

cdef struct Columns:
    const double* data
    const int32_t* indices
    const int64_t* indptr


cdef Rows as_rows(rows) except *:
    return Rows(
        as_points(rows.values),
        <int32_t*>address(rows.indices),
        <int64_t*>address(rows.indptr),
        rows.width,
    )


cdef Columns as_columns(columns) except *:
    return Columns(
        <double*>address(columns.data),
        <int32_t*>address(columns.indices),
        <int64_t*>address(columns.indptr),
    )


def score_rows(index, queries, const int64_t[::1] rows, double limit, double[:, ::1] out):
    cdef Rows query_points = as_rows(queries), table = as_rows(index.rows)
    cdef Columns columns = as_columns(index.columns)
    cdef const double[::1] own_scores = index.own_scores
    cdef double p = index.p, unit = index.unit, own, rounding, both, score, bound
    cdef Py_ssize_t longest = index.longest, n = out.shape[1], i, row, stored, other_row
    cdef double* scores
    cdef bint sure
    with nogil:
        for i in range(rows.shape[0]):
            row, scores = rows[i], &out[i, 0]
            memset(scores, 0, n * sizeof(double))
            own = add_shared(&query_points, row, &columns, p, unit, scores) if p < INFINITY else 0
            if query_points.values.lengths:
                own = 1 / (unit * unit)
            stored = query_points.indptr[row + 1] - query_points.indptr[row]
            rounding = (stored + longest + 8) * SCORE_ROUNDING * (max(p, 1) if p < INFINITY else 1)
            for other_row in range(n):
                both = own + own_scores[other_row]
                score, bound = both + scores[other_row], both * rounding
                sure = (score > TRUSTED * bound) & (fabs(score - limit) > bound)
                scores[other_row] = score if sure else UNCERTAIN
            for other_row in range(n):
                if scores[other_row] < 0:
                    scores[other_row] = direct_score(&query_points, row, &table, other_row, p, unit)


cdef inline double add_shared(
    Rows* queries, Py_ssize_t row, Columns* columns, double p, double unit, double* scores
) noexcept nogil:
    cdef double own = 0, value, term, other, change
    cdef Py_ssize_t entry, j, shared
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        value, j = coordinate(&queries.values, row, entry) / unit, queries.indices[entry]
        term = power(fabs(value), p)
        if term:
            own += term
        for shared in range(columns.indptr[j], columns.indptr[j + 1]):
            other = columns.data[shared]
            if p == 2:
                change = -2 * value * other
            else:
                change = power(fabs(value - other), p) - term - power(fabs(other), p)
            if change:
                scores[columns.indices[shared]] += change
    return own


cdef double direct_score(
    Rows* queries, Py_ssize_t a, Rows* table, Py_ssize_t b, double p, double unit
) noexcept nogil:
    cdef Py_ssize_t ours = queries.indptr[a], our_end = queries.indptr[a + 1], i
    cdef Py_ssize_t theirs = table.indptr[b], their_end = table.indptr[b + 1], j
    cdef double sum_ = 0, largest = 0, x, y, term
    while ours < our_end or theirs < their_end:
        i = queries.indices[ours] if ours < our_end else table.width
        j = table.indices[theirs] if theirs < their_end else table.width
        x = coordinate(&queries.values, a, ours) if i <= j else 0
        y = coordinate(&table.values, b, theirs) if j <= i else 0
        term = power(fabs(x - y) / unit, p)
        sum_, largest = sum_ + term, max(largest, term)
        ours, theirs = ours + (i <= j), theirs + (j <= i)
    return largest if p == INFINITY else sum_
