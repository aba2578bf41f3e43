"""Confidence intervals for ratios of counts: Wilson's, and a bootstrap over subjects.

Rows of one subject are not independent, so the bootstrap draws whole subjects and takes
percentiles of the pooled ratios. Each interval lies along the last axis, as (low, high).
"""

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fastml import _checks
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.metrics._counts import Counts, EncodedLabels, counts_of, ratio
from fastml.solvers.evaluation import resample_subjects

BLOCK_VALUES = 1 << 18  # the values handled at once: a few milliseconds and megabytes


def wilson(proportion: Array, n: Array, confidence: float) -> Array:
    """Return Wilson's score interval for a proportion that was seen in `n` independent trials."""
    z2_over_n = ratio(ndtri((1 + confidence) / 2) ** 2, n)
    centre = proportion + z2_over_n / 2
    half_width = np.sqrt(z2_over_n * proportion * (1 - proportion) + z2_over_n**2 / 4)
    low, high = (centre - half_width) / (1 + z2_over_n), (centre + half_width) / (1 + z2_over_n)
    return np.stack(
        [np.where(proportion == 0, 0, low), np.where(proportion == 1, 1, high)], axis=-1
    )


def effective_sizes(encoded: EncodedLabels, weights: Array | None) -> dict[str, Array]:
    """Return for each ratio the number of unweighted trials that would give it the same variance.

    A ratio of 0 or 1 has no variance, and gets Kish's effective size.
    """
    if weights is None:
        return {name: n for name, (_, n) in counts_of(encoded).fractions().items()}
    weights, sizes = weights / weights.max(), {}
    squares = counts_of(encoded, weights**2).fractions()
    for name, (hits, total) in counts_of(encoded, weights).fractions().items():
        p, (hit_squares, all_squares) = ratio(hits, total), squares[name]
        spread = (1 - p) ** 2 * hit_squares + p**2 * (all_squares - hit_squares)
        per_trial = np.where((p > 0) & (p < 1), ratio(spread, p * (1 - p)), all_squares)
        sizes[name] = ratio(total**2, per_trial)
    return sizes


def bootstrap(
    encoded: EncodedLabels,
    weights: Array | None,
    subjects: Array,
    confidence: float,
    n_resamples: int,
    rng: np.random.RandomState,
) -> dict[str, Array]:
    """Return the percentile interval of each ratio, over resamples of subjects with replacement."""
    k = len(encoded.classes)
    _checks.check_memory(f"{n_resamples} resamples of {k} classes", 8 * 12 * n_resamples * k)
    totals = _totals_by_subject(encoded, weights, subjects)
    if weights is None:
        representatives, copies = _distinct_subjects(encoded, subjects)
        totals, resampled = totals[representatives], np.empty((n_resamples, 3 * k))
        for span in spans(n_resamples, max(BLOCK_VALUES // len(copies), 1)):
            drawn = rng.multinomial(copies.sum(), copies / copies.sum(), span.stop - span.start)
            resampled[span] = drawn @ totals
    else:
        copies = np.ones(totals.shape[0], np.intp)
        resampled = resample_subjects(lambda drawn: drawn @ totals, subjects, n_resamples, rng)

    pooled = counts_of(encoded, weights).fractions()
    n_subjects = _subjects_in_denominator(totals, copies)
    intervals = {}
    for name, fraction in Counts.from_totals(*np.hsplit(resampled, 3)).fractions().items():
        bounds = _percentiles(ratio(*fraction), confidence)
        # If all subjects have the same ratio, or there is only one, every resample is the same.
        # That proves no certainty, so Wilson's interval is used, with each subject as one trial.
        fallback = wilson(ratio(*pooled[name]), n_subjects[name], confidence)
        intervals[name] = np.where(bounds[..., :1] < bounds[..., 1:], bounds, fallback)
    return intervals


def _totals_by_subject(
    encoded: EncodedLabels, weights: Array | None, subjects: Array
) -> sparse.csr_array:
    """Return for each subject each class's weights of correct, true and predicted rows."""
    k, actual, predicted = len(encoded.classes), encoded.actual, encoded.predicted
    weights, correct = np.ones(len(actual)) if weights is None else weights, actual == predicted
    rows = np.concatenate([subjects[correct], subjects, subjects])
    columns = np.concatenate([actual[correct], k + actual, 2 * k + predicted])
    values = np.concatenate([weights[correct], weights, weights])
    return sparse.csr_array((values, (rows, columns)), shape=(subjects.max() + 1, 3 * k))


def _distinct_subjects(encoded: EncodedLabels, subjects: Array) -> tuple[Array, Array]:
    """Return one subject for each distinct confusion matrix, and how many have that matrix.

    They are found by a 64-bit hash of the matrix. So a million small subjects cost no more to
    resample than their few distinct matrices, and neither names nor order affect the draws.
    """
    k = len(encoded.classes)
    cell_hashes = np.random.default_rng(0).integers(2**64, size=(k, k), dtype=np.uint64)
    hashes = np.zeros(subjects.max() + 1, np.uint64)
    np.add.at(hashes, subjects, cell_hashes[encoded.actual, encoded.predicted])
    return np.unique(hashes, return_index=True, return_counts=True)[1:]


def _subjects_in_denominator(totals: sparse.csr_array, copies: Array) -> dict[str, Array]:
    """Return the number of subjects that have a row in the denominator of each ratio."""
    n_subjects: dict[str, Array] = {}
    for span in spans(len(copies), max(BLOCK_VALUES // totals.shape[1], 1)):
        counts = Counts.from_totals(*np.hsplit(totals[span].toarray(), 3))
        for name, (_, denominator) in counts.fractions().items():
            n_subjects[name] = n_subjects.get(name, 0) + copies[span] @ (denominator > 0)
    return n_subjects


def _percentiles(proportions: Array, confidence: float) -> Array:
    """Return the percentile interval of the resamples that are not NaN; (0, 0) if all are NaN."""
    proportions = np.where(np.isnan(proportions).all(axis=0), 0, proportions)
    return np.nanquantile(proportions, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0).T
