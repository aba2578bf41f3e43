"""The bootstrap of subjects."""

from collections.abc import Callable

import numpy as np

from fastml._backend import kernels
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array

TASK_ROWS = 1 << 20  # the resampled rows of a task: some milliseconds


def resample_subjects(
    statistic: Callable[[Array], Array],
    subjects: Array,
    n_resamples: int,
    rng: np.random.RandomState,
) -> Array:
    """Return a row of `statistic` for each resample of the subjects, which are numbered from 0.

    `statistic` is given several resamples, each as a row that counts the copies of every subject.
    """
    seeds, n_subjects = rng.randint(2**64, size=n_resamples, dtype=np.uint64), subjects.max() + 1

    def task(span: slice) -> Array:
        copies = np.zeros((span.stop - span.start, n_subjects), np.int32)
        kernels.evaluation.bootstrap.draw(seeds[span], copies)
        return statistic(copies)

    return np.concatenate(run_tasks(task, spans(n_resamples, max(TASK_ROWS // len(subjects), 1))))


def bootstrap_risk_scores(
    is_event: Array,
    risks: list[Array],
    weights: Array,
    subjects: Array,
    n_resamples: int,
    rng: np.random.RandomState,
) -> Array:
    """Return the AUC, average precision and Brier score of several models on the same resamples.

    The shape is (n_resamples, n_models, 3). There must be both events and other rows. A score is
    NaN on a resample that lacks the rows which it needs.
    """
    models = [_sorted_rows(is_event, risk, weights, subjects) for risk in risks]

    def statistic(copies: Array) -> Array:
        scores = np.empty((len(models), len(copies), 3))
        for rows, own in zip(models, scores, strict=True):
            kernels.evaluation.bootstrap.risk_scores(copies, *rows, own)
        return scores.swapaxes(0, 1)

    return resample_subjects(statistic, subjects, n_resamples, rng)


def _sorted_rows(
    is_event: Array, risk: Array, weights: Array, subjects: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the subjects, weights, losses and steps that the kernel `risk_scores` takes."""
    order = np.lexsort([-risk, ~is_event])
    events, others = np.split(-risk[order], [np.count_nonzero(is_event)])
    levels, ties = np.unique(events, return_counts=True)
    steps = [ties.cumsum(), others.searchsorted(levels), others.searchsorted(levels, "right")]
    losses = weights * (is_event - risk) ** 2
    return subjects[order], weights[order], losses[order], np.column_stack(steps)
