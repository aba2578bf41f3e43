"""Resamples of subjects as counts of their copies, and the scores of predicted risks on them."""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.splitmix import uniform
from fastml._typing import Array, Read, Write


@kernel
def draw(seeds: Read, copies: Write) -> None:
    """For each seed, draw as many subjects as there are, and count them in a row of zeros."""
    n_subjects = copies.shape[1]
    for b in range(len(seeds)):
        for j in range(n_subjects):
            copies[b, int(uniform(seeds[b], j) * n_subjects)] += 1


@kernel
def risk_scores(
    copies: Read, subjects: Read, weights: Read, losses: Read, steps: Read, scores: Write
) -> None:
    """Write the AUC, the average precision and the mean loss of each resample.

    The rows are the events and then the others, each by falling risk, and `losses` are weighted.
    `steps` has a row for each risk that an event has: the number of events at or above it, of
    others above it, and of others at or above it.
    """
    m = steps[-1, 0]
    tp, fp = np.zeros(m + 1), np.zeros(len(subjects) - m + 1)
    for b in range(len(copies)):
        loss = _accumulate(copies[b], subjects[:m], weights[:m], losses[:m], tp)
        loss += _accumulate(copies[b], subjects[m:], weights[m:], losses[m:], fp)
        discordant = precisions = found = 0.0
        for step in range(len(steps)):
            gain, found = tp[steps[step, 0]] - found, tp[steps[step, 0]]
            alarms = fp[steps[step, 2]]
            discordant += gain * (fp[steps[step, 1]] + alarms)
            if found > 0:
                precisions += gain * found / (found + alarms)
        scores[b, 0] = 1 - discordant / (2 * tp[-1] * fp[-1])
        scores[b, 1] = precisions / tp[-1]
        scores[b, 2] = loss / (tp[-1] + fp[-1])


@helper
def _accumulate(
    copies: Array, subjects: Array, weights: Array, losses: Array, sums: Array
) -> float:
    """Write the running sums of the resampled weights from `sums[1]` on, and return the loss."""
    total = loss = 0.0
    for i in range(len(subjects)):
        count = copies[subjects[i]]
        total += count * weights[i]
        loss += count * losses[i]
        sums[i + 1] = total
    return loss
