"""What the estimators that search share: an index that is kept in memory, and never stored."""

import operator
from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.estimator import NO_TARGET, Estimator
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
SPARSE_FORMATS = ["csr", "csc"]


class Indexed(Estimator):
    """An estimator whose index is built from its fitted state, which checks that state too."""

    def _training_data(self, X: Matrix, y: Any = NO_TARGET, **options: Any) -> Any:
        if hasattr(type(X), "kneighbors") or hasattr(type(X), "query_radius"):
            raise UnsupportedOptionError(f"X must be the rows, not a {type(X).__name__} of them.")
        return super()._training_data(X, y, **options)

    def _new_rows(self, X: Matrix, metric: object) -> Any:
        """Check dense or sparse queries.

        Among precomputed distances, NaN is reported before any other fault, as scikit-learn
        expects.
        """
        options = {"ensure_all_finite": True} if metric == "precomputed" else {}
        return self._new_data(X, accept_sparse=SPARSE_FORMATS, **options)

    def _index_sources(self) -> tuple[Any, ...]:
        """Return the attributes from which the index is built."""
        raise NotImplementedError

    def _build_index(self) -> Any:
        raise NotImplementedError

    def _forget_index(self) -> None:
        # Building it later fills this list, so a prediction changes no attribute.
        self._kept: list[Any] = [None]

    def _index(self) -> Any:
        """Return the index. It is built again only if one of its sources has been replaced."""
        sources, kept = self._index_sources(), self._kept[0]
        if kept is None or any(map(operator.is_not, sources, kept[0])):
            kept = self._kept[0] = sources, self._build_index()
        return kept[1]

    def _stored_state(self) -> dict[str, Any]:
        return {name: value for name, value in super()._stored_state().items() if name != "_kept"}

    def _check_state(self) -> None:
        self._stored_columns()
        self._forget_index()
        self._index()


def check_route(algorithm: object, leaf_size: object) -> None:
    """Check scikit-learn's `algorithm` and `leaf_size`, which change no answer."""
    _checks.choice("algorithm", algorithm, ALGORITHMS)
    _checks.integer("leaf_size", leaf_size, 1)


def check_integers(
    name: str, values: Any, shape: tuple[int | None, ...], low: int, stop: int
) -> Array:
    """Check that `values` has this shape, and holds integers from `low` to below `stop`."""
    _checks.array(name, values, shape)
    if values.dtype.kind not in "iu" or not ((low <= values) & (values < stop)).all():
        raise ValueError(f"{name} must be integers from {low} to {stop - 1}.")
    return np.asarray(values)
