"""One-vs-one voting over all pairs of classes."""

from fastml._kernels.jit import kernel
from fastml._typing import Read, Write


@kernel
def count_votes(decisions: Read, votes: Write, scores: Write, sums: Write) -> None:
    """Add each pair's row of `decisions` to the rows of its two classes in the other arrays.

    `votes` and `scores` count wins, and `sums` adds up the decisions. As in scikit-learn, a
    decision of exactly zero is a win for the second class in `votes`, but for the first in
    `scores`.
    """
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            values = decisions[pair]
            for t in range(len(values)):
                votes[first, t] += 1.0 if values[t] > 0 else 0.0
                scores[first, t] += 1.0 if values[t] >= 0 else 0.0
                sums[first, t] += values[t]
            for t in range(len(values)):
                votes[second, t] += 0.0 if values[t] > 0 else 1.0
                scores[second, t] += 0.0 if values[t] >= 0 else 1.0
                sums[second, t] -= values[t]
            pair += 1
