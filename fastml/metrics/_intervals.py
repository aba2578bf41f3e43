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
from fastml.metrics._counts import Counts, Outcomes, counts_of, ratio

DRAWN_VALUES = 1 << 18  # drawn at once: a few milliseconds and megabytes


def wilson(share: Array, n: Array, confidence: float) -> Array:
    """The shares that a score test would not reject, after `n` independent trials."""
    spread = ratio(ndtri((1 + confidence) / 2) ** 2, n)
    centre = share + spread / 2
    reach = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (centre - reach) / (1 + spread), (centre + reach) / (1 + spread)
    return np.stack([np.where(share == 0, 0, low), np.where(share == 1, 1, high)], axis=-1)


def bootstrap(
    outcomes: Outcomes,
    subjects: Array,
    confidence: float,
    n_resamples: int,
    rng: np.random.RandomState,
) -> dict[str, Array]:
    """The interval of each ratio, over resamples of the subjects."""
    k = len(outcomes.classes)
    totals, copies = _kinds_of_subject(outcomes, subjects)
    _checks.affordable(f"{n_resamples} resamples of {k} classes", 8 * 12 * n_resamples * k)
    resampled = np.empty((n_resamples, 3 * k))
    for span in spans(n_resamples, max(DRAWN_VALUES // len(copies), 1)):
        drawn = rng.multinomial(copies.sum(), copies / copies.sum(), span.stop - span.start)
        resampled[span] = drawn @ totals

    pooled, witnesses = counts_of(outcomes).fractions(), _witnesses(totals, copies)
    intervals = {}
    for name, fraction in Counts.from_totals(*np.hsplit(resampled, 3)).fractions().items():
        ends = _percentiles(ratio(*fraction), confidence)
        # Subjects that all agree, as one alone must, make every resample alike. That is no proof
        # of certainty, so each of them then counts as one trial.
        cautious = wilson(ratio(*pooled[name]), witnesses[name], confidence)
        intervals[name] = np.where(ends[..., :1] < ends[..., 1:], ends, cautious)
    return intervals


def _kinds_of_subject(outcomes: Outcomes, subjects: Array) -> tuple[sparse.csr_array, Array]:
    """The distinct rows of (hits, actual, predicted) totals, and how many subjects have each.

    Subjects with the same confusion matrix are found by a 64-bit hash of it. So a million small
    subjects cost as little as their few kinds, and neither names nor order affect the draws.
    """
    k, actual, predicted = len(outcomes.classes), outcomes.actual, outcomes.predicted
    cell_hashes = np.random.default_rng(0).integers(2**64, size=(k, k), dtype=np.uint64)
    hashes = np.zeros(subjects.max() + 1, np.uint64)
    np.add.at(hashes, subjects, cell_hashes[actual, predicted])
    _, examples, copies = np.unique(hashes, return_index=True, return_counts=True)
    right = actual == predicted
    rows = np.concatenate([subjects[right], subjects, subjects])
    columns = np.concatenate([actual[right], k + actual, 2 * k + predicted])
    totals = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(hashes), 3 * k))
    return totals[examples], copies


def _witnesses(totals: sparse.csr_array, copies: Array) -> dict[str, Array]:
    """How many subjects have a row in the denominator of each ratio."""
    witnesses: dict[str, Array] = {}
    for span in spans(len(copies), max(DRAWN_VALUES // totals.shape[1], 1)):
        counts = Counts.from_totals(*np.hsplit(totals[span].toarray(), 3))
        for name, (_, whole) in counts.fractions().items():
            witnesses[name] = witnesses.get(name, 0) + copies[span] @ (whole > 0)
    return witnesses


def _percentiles(shares: Array, confidence: float) -> Array:
    """Over the resamples in which a share is defined; (0, 0) if it is in none."""
    shares = np.where(np.isnan(shares).all(axis=0), 0, shares)
    return np.nanquantile(shares, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0).T
