"""The tally of the contests between all pairs of classes."""

from fastml._kernels.jit import kernel
from fastml._typing import Read, Write


@kernel
def tally(decisions: Read, votes: Write, scores: Write, sums: Write) -> None:
    """Add each pair's line of `decisions` to the lines of its two classes in the other arrays.

    As in scikit-learn, a decision of zero is the second class's vote but the first's score.
    """
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            line = decisions[pair]
            for t in range(len(line)):
                votes[first, t] += 1.0 if line[t] > 0 else 0.0
                scores[first, t] += 1.0 if line[t] >= 0 else 0.0
                sums[first, t] += line[t]
            for t in range(len(line)):
                votes[second, t] += 0.0 if line[t] > 0 else 1.0
                scores[second, t] += 0.0 if line[t] >= 0 else 1.0
                sums[second, t] -= line[t]
            pair += 1
