"""Seeded synthetic text for the cases."""

from typing import Any

import numpy as np
from scipy import sparse


def word_counts(n: int, d: int = 20_000, topics: int = 10, length: int = 80) -> tuple[Any, Any]:
    """Sparse counts that follow Zipf's law, half of them in a topic's own order, and the topics."""
    rng = np.random.default_rng(0)
    topic = rng.integers(topics, size=n)
    ranks = (d ** rng.random((n, length))).astype(np.int32) - 1
    orders = np.array([rng.permutation(d) for _ in range(topics)], np.int32)
    words = np.where(rng.random(ranks.shape) < 0.5, ranks, orders[topic[:, None], ranks])
    rows = np.arange(n, dtype=np.int32).repeat(length)
    return sparse.csr_array((np.ones(words.size), (rows, words.ravel())), (n, d)), topic
