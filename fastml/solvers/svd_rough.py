"""A few eigenpairs of a tall float32 table's scatter, with float32 products as a screen.

A Gram matrix in float32 takes half the time, and only proposes vectors. A float64 pass over the
rows then measures their values and residuals. They must meet the test of any iterated pair, and a
bound on the matrix's rounding must show that no larger eigenvalue was left out.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml._backend import numba_kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.blocks import MOST_WORK, Block
from fastml.solvers.design import mirrored
from fastml.solvers.lanczos import (
    Eigenpairs,
    eigenpairs,
    eigh_cost,
    leading_eigenpairs,
    plan_for,
    product_cost,
    uncopied,
)
from fastml.solvers.products import product
from fastml.solvers.tables import DenseTable, is_squat

BAND = 128  # rows in one sum; three strips of them fill half the L1 cache
ROUNDOFF, UNDERFLOW = 2.0**-24, 2.0**-126  # of float32
OTHER_ROUNDINGS = 8  # those of packing two values and of weighing a band, and some to spare
TIME_SHARE = 0.55  # of the float64 Gram matrix's
SPARE_WIDTH = 32  # a margin in the cost of the pass, since a screen that fails is time lost
COLUMNS_PER_VECTOR = 4  # a pass with so wide a matrix costs as much as the float64 Gram matrix
SEARCH_SHARE = 0.25  # of the tolerance; the rest is left for the matrix's rounding
PASSES = 2  # after one correction, what is left of the rounding is of second order


class RoughGram(NamedTuple):
    matrix: Array
    error: float  # bounds the norm of its rounding


def rough_cost(table: DenseTable, count: int) -> float:
    """What takes the place of the Gram matrix's cost; infinite if the table does not suit."""
    # Outside memory, a further pass costs more than its products.
    if table.dtype != np.float32 or is_squat(*table.shape) or not table.blocks.in_memory:
        return np.inf
    return TIME_SHARE * table.gram_cost() + table.pass_cost(3 * count // 2 + SPARE_WIDTH)


def is_drowned(norms: Array, count: int) -> bool:
    """Whether the columns' norms alone show that rounding would hide the last wanted eigenvalue.

    Without the j largest columns, the trace is at least that of the next count - j eigenvalues.
    """
    rests = np.sort(norms**2).cumsum()[::-1][:count]
    return bool((rests / np.arange(count, 0, -1)).min() <= 2 * BAND * ROUNDOFF * rests[0])


def screened_eigenpairs(
    table: DenseTable, times: Callable[[Array], Array], count: int, tol: float
) -> Eigenpairs | None:
    """The leading pairs of the scatter that `times` applies. None if float32 cannot tell them."""
    with np.errstate(over="ignore", invalid="ignore"):
        matrix, error = rough_gram(table)
    if not np.isfinite(matrix).all():
        return None
    for _ in range(PASSES):
        basis = _contenders(matrix, error, count, SEARCH_SHARE * tol)
        if basis is None:
            return None
        images = times(basis)
        values, rotation = eigenpairs(product(basis.T, images))
        values, rotation = values[:count], rotation[:, :count]
        vectors = product(basis, rotation)
        residuals = np.linalg.norm(product(images, rotation) - vectors * values, axis=0)
        if (residuals <= tol * values).all():
            return Eigenpairs(values, vectors)
        # Make the matrix exact on the basis. Its error is then a projection of what it was.
        misses = images - product(matrix, basis)
        change = product(misses - product(basis, product(basis.T, misses)) / 2, basis.T)
        matrix += change + change.T
    return None


def rough_gram(table: DenseTable) -> RoughGram:
    """An entry's rounding is at most a share of sum |x y|, and so their norm that of the trace."""
    kernels, d = numba_kernels("rough_gram"), table.shape[1]
    origin = table.origin if len(table.origin) else np.zeros(d)
    lanes = kernels.LANES32
    strips = -(-d // (kernels.VECTORS * lanes)) * kernels.VECTORS

    def task(block: Block) -> RoughGram:
        panel = aligned_zeros((strips, BAND, lanes), np.float32)
        gram = aligned_zeros((strips * lanes, strips * lanes), np.float32)
        for rows in spans(len(block), BAND * -(-4 * MOST_WORK // (gram.size * BAND))):
            checkpoint()
            kernels.add_rough_gram(block.view, origin, rows.start, rows.stop, panel, gram)
        share = np.expm1((BAND + len(block) / BAND + OTHER_ROUNDINGS) * ROUNDOFF)
        trace = gram.trace(dtype=np.float64) / (1 - share)
        return RoughGram(gram[:d, :d], share * trace + UNDERFLOW * block.X.size)

    def merge(total: RoughGram, part: RoughGram) -> RoughGram:
        wide = total.matrix.astype(np.float64, copy=False)
        return RoughGram(np.add(wide, part.matrix, out=wide), total.error + part.error)

    lower, error = table.blocks.reduce(task, merge)
    return RoughGram(mirrored(lower.astype(np.float64, copy=False)), error)


def _contenders(matrix: Array, error: float, count: int, tol: float) -> Array | None:
    """The eigenvectors whose values may be among the first `count`, unless they are too many."""
    size, wanted = len(matrix), count + 1 + count // 8  # the last is to show a gap
    plan, none = plan_for(wanted), Eigenpairs(np.empty(0), np.empty((size, 0)))
    times, cost, search = partial(product, matrix), product_cost(size, plan.width), None
    if plan.capacity + plan.width <= size and plan.passes * cost + plan.cost(size) < eigh_cost(
        size
    ):
        search = leading_eigenpairs(times, none, wanted, tol, cost, eigh_cost(size))
    if search is not None and search.values[count - 1] <= 2 * error:
        return None
    if (
        search is None
        or uncopied(search.values, tol) < wanted
        or _rivals(search, count, error) == wanted
    ):
        search = eigenpairs(matrix)
    kept = _rivals(search, count, error)
    return search.first(kept).vectors if COLUMNS_PER_VECTOR * kept <= size else None


def _rivals(pairs: Eigenpairs, count: int, error: float) -> int:
    """By Weyl's inequality, no true eigenvalue is further than `error` from its counterpart."""
    return int(np.count_nonzero(pairs.values >= pairs.values[count - 1] - 2 * error))
