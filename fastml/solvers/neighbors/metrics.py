"""The metrics of a neighbour search, and the tables that they measure.

Most metrics are a p-norm of the difference of two rows. The cosine and haversine distances grow
with the Euclidean distance between points on a unit sphere, so they are searched by that chord.
Only "nan_euclidean" takes tables with *gaps*, which are NaN.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._data.gaps import has_gaps
from fastml._layouts.neighbors import ROW_BITS
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError, warn

DenseOrCSR: TypeAlias = Array | Compressed
MetricName: TypeAlias = str | Callable[..., float]

NORMS = {
    **dict.fromkeys(["euclidean", "l2", "minkowski", "cosine", "haversine"], 2.0),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], 1.0),
    "chebyshev": math.inf,
}
# SciPy computes the rest. Without these parameters it would estimate them from each block.
REQUIRED = {"mahalanobis": "VI", "seuclidean": "V"}
BOOLEAN = ["dice", "jaccard", "matching", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]
OTHERS = ["braycurtis", "canberra", "correlation", "hamming", "sqeuclidean", *REQUIRED, *BOOLEAN]
ALIASES = {"infinity": "chebyshev", "p": "minkowski", "sokalmichener": "rogerstanimoto"}

ULP = 2.0**-52
LARGEST_SAFE_POWER = 512  # numbers below 2 can be raised to it
SMALLEST_UNIT = 2.0**-1000  # its inverse must be finite
WHOLE32 = 2**24  # float32 holds every integer up to it
FEW_COLUMNS = 8  # sparse rows are made dense if that adds no more than these
DENSE_VALUES = 1 << 22  # sparse queries are made dense this many values at a time
PROBES = 64  # values from which the scale of a table is judged
BLOCK_VALUES = 1 << 16  # the values of a block, which stay in the cache with their copies


class Metric(NamedTuple):
    """A checked metric, with the p-norm that it can be searched by."""

    name: MetricName
    p: float | None  # None if no p-norm serves it
    options: Mapping[str, Any]  # for SciPy, or for the caller's own function

    def radius(self, distance: float, terms: int) -> float:
        """Convert a distance to a radius of the p-norm, for rows of `terms` columns.

        A chord is rounded up, so that a pair at exactly this distance is inside.
        """
        if self.name == "cosine":
            return math.sqrt(2 * min(distance, 2)) + (terms + 8) * ULP
        if self.name == "haversine":
            return 2 * math.sin(min(distance, math.pi) / 2) + 4 * ULP
        return distance

    def distances(self, radii: Array) -> Array:
        """Convert radii of the p-norm to distances. This is the inverse of `radius`."""
        if self.name == "cosine":
            return np.asarray(radii**2 / 2)
        if self.name == "haversine":
            return np.asarray(2 * np.arcsin(np.minimum(radii / 2, 1)))
        return radii

    @property
    def is_angular(self) -> bool:
        return self.name in ("cosine", "haversine")

    def unit(self, radius: float) -> float:
        """Return a unit in which `radius` is about 1.

        It is a power of two, by which division is exact, unless p is so large that 2^p could
        overflow.
        """
        radius = min(max(radius, SMALLEST_UNIT), sys.float_info.max)
        if self.p is not None and LARGEST_SAFE_POWER < self.p < math.inf:
            return radius
        return math.ldexp(1, math.frexp(radius)[1] - 1)


EUCLIDEAN = Metric("euclidean", 2.0, {})


def checked_metric(name: MetricName, p: float | None, options: Mapping[str, Any] | None) -> Metric:
    """Return the metric that scikit-learn's `metric`, `p` and `metric_params` describe."""
    if not (options is None or isinstance(options, Mapping)):
        raise InvalidParameterError(f"metric_params must be a dict or None; got {options!r}.")
    options = dict(options or {})
    if p is not None:
        p = _checks.real("p", p, 0, ends="(]")
    if callable(name):
        return Metric(name, None, options)
    if isinstance(name, str) and name == "wminkowski":
        raise UnsupportedOptionError("metric='wminkowski' is 'minkowski' with weights 'w'.")
    name = _checks.choice(
        "metric", name, [*NORMS, "nan_euclidean", "precomputed", *OTHERS, *ALIASES]
    )
    name = ALIASES.get(name, name)
    if "p" in options:
        if p is not None:
            warn(
                "p is given twice; the one in metric_params counts.",
                SyntaxWarning,
            )
        p = _checks.real("p", options.pop("p"), 0, ends="(]")
    options = {key: value for key, value in options.items() if value is not None}
    if name in REQUIRED and REQUIRED[name] not in options:
        raise UnsupportedOptionError(f"metric={name!r} needs {REQUIRED[name]!r} in metric_params.")
    if unknown := options.keys() - {"w" if name == "minkowski" else REQUIRED.get(name)}:
        raise UnsupportedOptionError(f"metric={name!r} takes no metric_params {sorted(unknown)}.")
    if name == "minkowski":
        return (
            Metric(name, None, options | {"p": p or 2}) if options else Metric(name, p or 2.0, {})
        )
    return Metric(name, NORMS.get(name), options)


def checked_table(name: str, X: Matrix, metric: Metric, *, square: bool = False) -> DenseOrCSR:
    """Check X, and return it as dense or compressed rows, whichever suits the search.

    With `square`, precomputed distances must be those among one set of rows.
    """
    table: DenseOrCSR
    _checks.not_lazy(**{name: X})
    if sparse.issparse(X):
        table = _checks.compressed(name, X)
    elif metric.name == "nan_euclidean":
        table = _checks.matrix(name, X, scan=False)
        has_gaps(name, table)
    elif metric.p is None:
        table = _checks.matrix(name, X)
    else:
        table = _checks.matrix(
            name, _integers_as_float32(_checks.as_array(name, X)), any_order=True
        )
    n, d = table.shape
    if not callable(metric.name):
        _check_options(metric.options, d)
    if n >= ROW_BITS:
        raise ValueError(f"{name} must have fewer than {ROW_BITS} rows; got {n}.")
    if metric.name == "haversine" and d != 2:
        raise ValueError(f"Haversine distances need 2 columns, latitude and longitude; got {d}.")
    if metric.name == "precomputed":
        if square and n != d:
            raise ValueError(f"Precomputed matrix must be square; got shape {table.shape}.")
        if (table.data if isinstance(table, Compressed) else table).min(initial=0) < 0:
            raise ValueError(f"Negative values in data passed as precomputed distances {name}.")
    elif isinstance(table, Compressed) and not callable(metric.name):
        if metric.p is None:
            raise UnsupportedOptionError(f"This metric needs a dense {name}: {metric.name!r}.")
        if n * (d - FEW_COLUMNS) <= 2 * len(table.data):
            return as_dense(table)
    return table


def simplest_metric(metric: Metric, X: Matrix) -> Metric:
    """Return the Euclidean metric, which a tree can search, if `metric` comes to that on X."""
    if metric.name != "nan_euclidean":
        return metric
    _checks.not_lazy(X=X)
    is_complete = sparse.issparse(X) or not has_gaps("X", _checks.matrix("X", X, scan=False))
    return EUCLIDEAN if is_complete else metric


def _integers_as_float32(X: Array) -> Array:
    """Convert an array of integers to float32, if that rounds none of them."""
    if X.dtype.kind in "biu" and max(-int(X.min(initial=0)), int(X.max(initial=0))) <= WHOLE32:
        return X.astype(np.float32)
    return X


def _check_options(options: Mapping[str, Any], d: int) -> None:
    """Refuse options for which SciPy would read out of bounds or return NaN."""
    if "VI" in options:
        _checks.array("VI", options["VI"], (d, d))
    if "V" in options and _checks.array("V", options["V"], (d,)).min() <= 0:
        raise ValueError("The variances V must be positive.")
    if "w" in options and _checks.array("w", options["w"], (d,)).min() < 0:
        raise ValueError("The weights w must not be negative.")


def is_graph(table: DenseOrCSR, metric: Metric) -> TypeGuard[Compressed]:
    """Return whether this is a sparse matrix of distances, where only stored entries count."""
    return metric.name == "precomputed" and isinstance(table, Compressed)


def with_own_indices(table: DenseOrCSR) -> DenseOrCSR:
    """Copy a sparse table's indices, so that no later edit can send a kernel out of bounds."""
    if not isinstance(table, Compressed):
        return table
    indices, indptr = table.indices.copy(), table.indptr.copy()
    indices.flags.writeable = indptr.flags.writeable = False  # as kernels are compiled for them
    return table._replace(indices=indices, indptr=indptr)


def stored_values(table: DenseOrCSR) -> int:
    return int(table.data.size if isinstance(table, Compressed) else table.size)


def stored_diagonal(graph: Compressed) -> Array:
    """Return the rows of a square matrix that store a distance to themselves."""
    owners = np.repeat(np.arange(graph.width, dtype=np.int32), np.diff(graph.indptr))
    return np.asarray(owners[owners == graph.indices])


def as_scipy(table: DenseOrCSR) -> Any:
    return table.as_csr() if isinstance(table, Compressed) else sparse.csr_array(table)


def as_dense(table: DenseOrCSR) -> Array:
    if not isinstance(table, Compressed):
        return table
    _checks.check_memory("A dense copy of X", table.data.itemsize * math.prod(table.shape))
    return np.asarray(as_scipy(table).toarray())


def dense_parts(queries: DenseOrCSR) -> Iterable[Array]:
    """Return dense queries as one part, or sparse ones as dense parts of bounded size."""
    if not isinstance(queries, Compressed):
        return [queries]
    matrix, rows = as_scipy(queries), max(DENSE_VALUES // queries.width, 1)
    return (matrix[span].toarray() for span in spans(queries.shape[0], rows))


def typical_value(table: DenseOrCSR) -> float:
    """Return the median magnitude in a sample of the nonzero values, or 1 if it has none."""
    values = table.data if isinstance(table, Compressed) else table.ravel("K")
    probes = abs(values[:: max(len(values) // PROBES, 1)])
    probes = np.sort(probes[probes > 0])
    return float(probes[(len(probes) - 1) // 2]) if len(probes) else 1.0


def typical_difference(table: Array) -> float:
    """Return the order of magnitude of the differences between rows."""
    halves = table[:: -(-len(table) // PROBES)].astype(np.float64) / 2
    return typical_value(abs(halves[1:] - halves[:-1]).max(axis=1))


def row_blocks(table: DenseOrCSR) -> list[slice]:
    """Cut the table into runs of rows that are short enough for NumPy to copy temporarily."""
    n = table.shape[0]
    return spans(n, max(n * BLOCK_VALUES // (stored_values(table) + n), 1))
