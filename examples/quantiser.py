"""A small library on `fastml.solvers`: product quantisation, which stores a row in a few bytes.

The columns are cut into parts, k-means finds a codebook for each part, and a row is kept as the
numbers of its nearest codewords. A query's squared distance to a stored row is then a sum of
entries from one small table for each part. The library needs no scikit-learn.
"""

import sys
from typing import NamedTuple

import numpy as np

from fastml.solvers import centre_distances, fit_kmeans, nearest_centres

CODEWORDS = 256  # as many as a byte can number


class Quantiser(NamedTuple):
    codebooks: list[np.ndarray]  # for each part, of shape (CODEWORDS, its columns)

    @classmethod
    def fit(cls, X: np.ndarray, n_bytes: int, random_state: int | None = None) -> "Quantiser":
        parts = np.array_split(X, n_bytes, axis=1)
        return cls(
            [fit_kmeans(part, CODEWORDS, random_state=random_state).centres for part in parts]
        )

    def encode(self, X: np.ndarray) -> np.ndarray:
        """A byte for each row and part."""
        codes = map(nearest_centres, self._parts(X), self.codebooks)
        return np.column_stack(list(codes)).astype(np.uint8)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The rows that the codes stand for."""
        return np.hstack([book[code] for book, code in zip(self.codebooks, codes.T, strict=True)])

    def search(self, queries: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """For each query, the stored row whose decoded form is nearest."""
        tables = map(centre_distances, self._parts(queries), self.codebooks)
        squares = sum((table**2)[:, code] for table, code in zip(tables, codes.T, strict=True))
        return squares.argmin(1)

    def _parts(self, X: np.ndarray) -> list[np.ndarray]:
        return np.array_split(X, len(self.codebooks), axis=1)


def main() -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 4)) @ rng.standard_normal((4, 24))
    quantiser = Quantiser.fit(X, n_bytes=6, random_state=0)
    codes = quantiser.encode(X)
    lost = (X - quantiser.decode(codes)).var() / X.var()
    found = quantiser.search(X[:200], codes) == np.arange(200)
    print(f"{X.nbytes // codes.nbytes} times smaller, with {lost:.1%} of the variance lost")
    print(f"{found.mean():.0%} of 200 rows find their own code")
    print("scikit-learn was imported:", "sklearn" in sys.modules)


if __name__ == "__main__":
    main()
