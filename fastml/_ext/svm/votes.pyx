"""One-vs-one voting over all pairs of classes; see _kernels/svm/votes.py."""


def count_votes(
    const double[:, ::1] decisions,
    double[:, ::1] votes,
    double[:, ::1] scores,
    double[:, ::1] sums,
):
    cdef Py_ssize_t k = votes.shape[0], n = decisions.shape[1], pair = 0, first, second
    cdef const double* values
    with nogil:
        for first in range(k):
            for second in range(first + 1, k):
                values = &decisions[pair, 0]
                add_side(values, n, 1, &votes[first, 0], &scores[first, 0], &sums[first, 0])
                add_side(values, n, 0, &votes[second, 0], &scores[second, 0], &sums[second, 0])
                pair += 1


cdef inline void add_side(
    const double* values, Py_ssize_t n, bint is_first, double* votes, double* scores, double* sums
) noexcept nogil:
    cdef Py_ssize_t t
    cdef double decision
    for t in range(n):
        decision = values[t]
        votes[t] += (decision > 0) == is_first
        scores[t] += (decision >= 0) == is_first
        sums[t] += decision if is_first else -decision
