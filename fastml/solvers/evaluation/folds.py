"""Stratified folds of subjects."""

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._runtime.pool import checkpoint, even_spans
from fastml._typing import Array
from fastml.exceptions import warn

CALL_WORK = 1 << 22  # the shares that a call of the kernel visits: some milliseconds


def stratified_subject_folds(
    classes: Array, subjects: Array, n_folds: int, rng: np.random.RandomState | None
) -> Array:
    """Return each row's fold. No fold is empty, and `rng` shuffles the subjects that tie.

    `classes` and `subjects` number the rows' classes and subjects from 0, without gaps.
    """
    totals, n_subjects = np.bincount(classes), int(subjects.max()) + 1
    k = len(totals)
    if n_folds > n_subjects:
        raise ValueError(f"{n_folds} folds are more than the number of groups, {n_subjects}.")
    if n_folds > totals.max():
        raise ValueError(f"{n_folds} folds are more than the number of members in each class.")
    if n_folds > totals.min():
        warn(f"The least populated class in y has only {totals.min()} rows for {n_folds} folds.")
    _checks.check_memory(f"Counting {k} classes in {n_subjects} subjects", 24 * n_subjects * k)
    counts = np.bincount(subjects * k + classes, minlength=n_subjects * k).reshape(-1, k)
    order = np.arange(n_subjects) if rng is None else rng.permutation(n_subjects)
    order = order[np.argsort(-counts.std(axis=1)[order], kind="stable")]
    counts = counts[order].astype(float)

    fold_counts, in_order = np.zeros((k, n_folds)), np.empty(n_subjects, np.intp)
    work = n_folds * (n_folds * np.count_nonzero(counts, axis=1) + k)
    for span in even_spans(work, CALL_WORK):
        checkpoint()
        kernels.evaluation.folds.assign(
            counts[span], totals.astype(float), fold_counts, in_order[span]
        )
    folds = np.empty_like(in_order)
    folds[order] = in_order
    # Moving a subject to an empty fold cannot raise the spread of any class.
    for fold in np.flatnonzero(np.bincount(folds, minlength=n_folds) == 0):
        folds[np.argmax(folds == np.bincount(folds).argmax())] = fold
    return np.asarray(folds[subjects])
