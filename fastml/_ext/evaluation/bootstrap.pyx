"""Resamples of subjects as counts of their copies, and the scores of predicted risks on them."""

import numpy as np

from libc.stdint cimport int32_t, uint64_t

from fastml._ext.splitmix cimport uniform


def draw(const uint64_t[::1] seeds, int32_t[:, ::1] copies):
    cdef Py_ssize_t n_subjects = copies.shape[1], b, j
    with nogil:
        for b in range(seeds.shape[0]):
            for j in range(n_subjects):
                copies[b, <Py_ssize_t>(uniform(seeds[b], j) * n_subjects)] += 1


def risk_scores(
    const int32_t[:, ::1] copies,
    const Py_ssize_t[::1] subjects,
    const double[::1] weights,
    const double[::1] losses,
    const Py_ssize_t[:, ::1] steps,
    double[:, ::1] scores,
):
    cdef Py_ssize_t m = steps[steps.shape[0] - 1, 0], n = subjects.shape[0] - m, b, step
    cdef double[::1] tp = np.zeros(m + 1), fp = np.zeros(n + 1)
    cdef double loss, discordant, precisions, found, gain, alarms
    with nogil:
        for b in range(copies.shape[0]):
            loss = accumulate(&copies[b, 0], &subjects[0], &weights[0], &losses[0], &tp[0], m)
            loss += accumulate(&copies[b, 0], &subjects[m], &weights[m], &losses[m], &fp[0], n)
            discordant = precisions = found = 0
            for step in range(steps.shape[0]):
                gain, found = tp[steps[step, 0]] - found, tp[steps[step, 0]]
                alarms = fp[steps[step, 2]]
                discordant += gain * (fp[steps[step, 1]] + alarms)
                if found > 0:
                    precisions += gain * found / (found + alarms)
            scores[b, 0] = 1 - discordant / (2 * tp[m] * fp[n])
            scores[b, 1] = precisions / tp[m]
            scores[b, 2] = loss / (tp[m] + fp[n])


cdef double accumulate(
    const int32_t* copies,
    const Py_ssize_t* subjects,
    const double* weights,
    const double* losses,
    double* sums,
    Py_ssize_t n,
) noexcept nogil:
    cdef double total = 0, loss = 0, count
    cdef Py_ssize_t i
    for i in range(n):
        count = copies[subjects[i]]
        total += count * weights[i]
        loss += count * losses[i]
        sums[i + 1] = total
    return loss
