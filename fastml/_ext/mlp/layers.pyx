"""The work of a layer between its matrix multiplications, each in one pass over a batch.

The C compiler vectorises the plain loops. Their constants have the type of the arrays, since Cython
would write a literal as a double.
"""

from cython cimport floating
from libc.math cimport INFINITY, exp, fabs, log, log1p

from fastml._ext.simd cimport (
    LANES64, equal64, exp64, greatest64, iota64, less64, load64, load64_first, maximum64, select64,
    splat64, store64, store64_first, total64, vec64,
)
from fastml._ext.linalg.tables cimport Sparse, Values, index, sparse_of, value, values_of

cdef enum:  # as in _layouts/mlp.py
    RELU = 1
    LOGISTIC = 2
    TANH = 3
    SOFTMAX = 4
    EXP = 5


def gather(X, const Py_ssize_t[::1] rows, floating[:, ::1] batch):
    cdef Values values = values_of(X.ravel())
    cdef Py_ssize_t d = batch.shape[1], i, j, start
    with nogil:
        for i in range(rows.shape[0]):
            start = rows[i] * d
            for j in range(d):
                batch[i, j] = value(values, start + j)


def sparse_product(
    X, const Py_ssize_t[::1] rows, const floating[:, ::1] coefs, floating[:, ::1] out
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t width = out.shape[1], i, j, at
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(width):
                out[i, j] = 0
            for at in range(table.indptr[rows[i]], table.indptr[rows[i] + 1]):
                add_multiple(&out[i, 0], width, value(table.data, at), &coefs[index(table, at), 0])


def add_sparse_gradient(
    X, const Py_ssize_t[::1] rows, const floating[:, ::1] deltas, floating[:, ::1] gradient
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t width = gradient.shape[1], i, j, at
    with nogil:
        for i in range(rows.shape[0]):
            for at in range(table.indptr[rows[i]], table.indptr[rows[i] + 1]):
                j = index(table, at)
                add_multiple(&gradient[j, 0], width, value(table.data, at), &deltas[i, 0])


cdef inline void add_multiple(
    floating* sums, Py_ssize_t count, double factor, const floating* terms
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        sums[j] += <floating>factor * terms[j]


def activate(int activation, const floating[::1] intercepts, floating[:, ::1] units):
    cdef Py_ssize_t width = units.shape[1], left = width % LANES64, whole = width - left, i, j
    cdef floating floor = 0 if activation == RELU else -INFINITY, score
    cdef vec64 z
    with nogil:
        for i in range(units.shape[0]):
            if activation == LOGISTIC:
                for j from 0 <= j < whole by LANES64:
                    z = load64(&units[i, j]) + load64(&intercepts[j])
                    store64(&units[i, j], logistic(z))
                if left:
                    z = load64_first(&units[i, whole], left)
                    z += load64_first(&intercepts[whole], left)
                    store64_first(&units[i, whole], logistic(z), left)
            else:
                for j in range(width):
                    score = units[i, j] + intercepts[j]
                    units[i, j] = floor if score < floor else score


cdef inline vec64 logistic(vec64 z) noexcept nogil:
    return select64(equal64(z, z), splat64(1) / (1.0 + exp64(-z)), z)


def backpropagate_activation(
    int activation, const floating[:, ::1] units, floating[:, ::1] deltas, floating[::1] sums
):
    cdef Py_ssize_t width = deltas.shape[1], left = width % LANES64, whole = width - left, i, j
    cdef vec64 delta
    with nogil:
        for i in range(deltas.shape[0]):
            for j from 0 <= j < whole by LANES64:
                delta = chained(activation, load64(&units[i, j]), load64(&deltas[i, j]))
                store64(&deltas[i, j], delta)
                store64(&sums[j], load64(&sums[j]) + delta)
            if left:
                delta = load64_first(&deltas[i, whole], left)
                delta = chained(activation, load64_first(&units[i, whole], left), delta)
                store64_first(&deltas[i, whole], delta, left)
                store64_first(&sums[whole], load64_first(&sums[whole], left) + delta, left)


cdef inline vec64 chained(int activation, vec64 unit, vec64 delta) noexcept nogil:
    """Return `delta` times the activation's derivative."""
    if activation == RELU:
        return select64(less64(splat64(0), unit), delta, splat64(0))
    if activation == LOGISTIC:
        return delta * (unit * (1.0 - unit))
    return delta * (1.0 - unit * unit) if activation == TANH else delta


def loss_and_deltas(
    int output,
    const double[:, ::1] targets,
    const double[::1] weights,
    const Py_ssize_t[::1] rows,
    double scale,
    floating[:, ::1] scores,
):
    cdef Py_ssize_t width = scores.shape[1], i, j
    cdef double loss = 0, weight, term, mean
    cdef const double* target
    with nogil:
        for i in range(rows.shape[0]):
            target, weight = &targets[rows[i], 0], scale * weights[rows[i]]
            if output == SOFTMAX:
                loss += weight * cross_entropy(<Py_ssize_t>target[0], weight, &scores[i, 0], width)
                continue
            for j in range(width):
                term, mean = loss_and_mean(output, scores[i, j], target[j])
                loss += weight * term
                scores[i, j] = weight * (mean - target[j])
    return loss


cdef inline (double, double) loss_and_mean(int output, double z, double y) noexcept nogil:
    cdef double odds, mean
    if output == LOGISTIC:
        odds = exp(-fabs(z))
        return log1p(odds) + max(z, 0.0) - y * z, (1.0 if z > 0 else odds) / (1 + odds)
    if output == EXP:
        mean = exp(z)
        return mean - y + (y * (log(y) - z) if y > 0 else 0.0), mean
    return 0.5 * (z - y) * (z - y), z


cdef inline double cross_entropy(
    Py_ssize_t label, double weight, floating* scores, Py_ssize_t n
) noexcept nogil:
    cdef double label_score = scores[label], max_score, normaliser
    cdef vec64 highest = splat64(-INFINITY), sums = splat64(0), present, exps
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES64:
        present = less64(iota64(), splat64(n - j))
        highest = maximum64(highest, select64(present, load64_first(&scores[j], n - j), highest))
    max_score = greatest64(highest)
    for j from 0 <= j < n by LANES64:
        present = less64(iota64(), splat64(n - j))
        exps = select64(present, exp64(load64_first(&scores[j], n - j) - max_score), splat64(0))
        store64_first(&scores[j], exps, n - j)
        sums += exps
    normaliser = total64(sums)
    for j in range(n):
        scores[j] = scores[j] * (weight / normaliser) - (weight if j == label else 0.0)
    return log(normaliser) + (max_score - label_score)
