"""The leading eigenpairs of a positive semidefinite operator, by the block Lanczos method.

Each new block is made orthogonal to the whole basis, and a full basis shrinks to its best Ritz
vectors (Wu and Simon's thick restart). The start is pseudo-random, and the same in every run.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._linalg.lapack import eigh
from fastml._linalg.matmul import product
from fastml._typing import Array

EPS = float(np.finfo(np.float64).eps)
ROUNDING = 16 * EPS  # the relative error of a product; no residual has to be smaller
MAX_ROUNDS = 8  # of orthogonalisation; two suffice unless the columns are dependent
MIN_PASSES = 10  # even one eigenpair of a quickly decaying spectrum takes about this many
MAX_CONVERGENCE_RATE = 50  # a step seldom shrinks the worst residual by a larger factor
DEFAULT_TOL = 1e-8  # the relative residual for float64 data
CLUSTER_WIDTH = 100  # times the residual: closer values may be one multiple eigenvalue
MAX_PASSES = 2000  # a spectrum that needs more is better factorised


class Eigenpairs(NamedTuple):
    """Eigenvalues with their eigenvectors."""

    values: Array  # in descending order
    vectors: Array  # a column for each

    def first(self, count: int) -> "Eigenpairs":
        return Eigenpairs(self.values[:count], self.vectors[:, :count])


class LanczosPlan(NamedTuple):
    """The sizes of a block Lanczos iteration for a given number of eigenpairs."""

    width: int  # the columns of a block: whole vector registers, since narrower ones cost as much
    capacity: int  # the number of basis vectors at which the iteration restarts
    passes: float  # the expected number of products with the operator

    def step_cost(self, size: int) -> float:
        """Estimate the nanoseconds of one step, without the operator's product."""
        return 2e5 + size * (self.capacity + 20 * self.width) * (0.4 + 0.02 * self.width)

    def cost(self, size: int) -> float:
        """Estimate the nanoseconds of the whole iteration, without the operator's products."""
        return self.passes * self.step_cost(size) + 2 * eigh_cost(self.capacity)


def lanczos_plan(count: int) -> LanczosPlan:
    """Return the sizes of an iteration that finds `count` eigenpairs."""
    width = 8 if count <= 24 else 16 if count <= 100 else 24
    return LanczosPlan(width, 3 * count + 16 * width, MIN_PASSES + 3 * count / width)


def eigh_cost(size: int) -> float:
    """Estimate the nanoseconds of LAPACK's eigendecomposition of a matrix of this side."""
    return size**2 * (60 + 0.07 * size)


def product_cost(size: int, width: int) -> float:
    """Estimate the nanoseconds of a square matrix's product with a block of `width` columns."""
    return size**2 * (0.15 + 0.008 * width)


def eigenpairs(matrix: Array) -> Eigenpairs:
    """Return all eigenpairs of a symmetric matrix, of which only the upper triangle is read."""
    values, vectors = eigh(matrix)
    return Eigenpairs(values[::-1].copy(), vectors[:, ::-1].copy())


def leading_eigenpairs(
    times: Callable[[Array], Array],
    known: Eigenpairs,
    count: int,
    tol: float,
    pass_cost: float,
    budget: float,
) -> Eigenpairs | None:
    """Return the `count` eigenpairs that follow the `known` ones, which are deflated.

    `times` multiplies a block by the operator, and takes about `pass_cost` nanoseconds. The result
    is None if the iteration would exceed `budget` nanoseconds or MAX_PASSES.

    Each pair has a residual of at most `tol` times its value, or else within the operator's
    rounding. A multiple eigenvalue is found no more often than a block has columns.
    """
    (size, locked), plan, rng = known.vectors.shape, lanczos_plan(count), np.random.default_rng(0)
    width, step_cost = plan.width, pass_cost + plan.step_cost(size)
    basis = np.empty((locked + plan.capacity, size))
    basis[:locked], active = known.vectors.T, basis[locked:]
    projected = np.zeros((plan.capacity, plan.capacity))  # the operator in that basis
    block = orthonormal(rng.standard_normal((size, width)), basis[:locked], rng)
    filled, until_check = 0, count // width + 1  # steps until the residuals are checked
    # Along basis vectors before this one an image has only rounding, which `orthonormal` removes.
    first_coupled = 0
    for _ in range(int(min(budget / step_cost, MAX_PASSES))):
        active[filled : filled + width], filled = block.T, filled + width
        used, last, image = basis[: locked + filled], slice(filled - width, filled), times(block)
        coefficients = np.zeros((len(used), width))
        coefficients[first_coupled:] = product(used[first_coupled:], image)
        projected[:filled, last] = coefficients[locked:]
        image -= product(used[first_coupled:].T, coefficients[first_coupled:])
        block, until_check = orthonormal(image, used, rng), until_check - 1
        full = filled + width > plan.capacity
        first_coupled = 0 if locked or full else last.start
        if until_check > 0 and not full:
            continue
        values, rotation = eigenpairs(projected[:filled, :filled])
        top = max(values[0], 0)
        floor = ROUNDING * top**0.5 * known.values.max(initial=top) ** 0.5
        residuals = np.hypot.reduce(product(block.T, image) @ rotation[last, :count])
        excess = (residuals / np.maximum(tol * values[:count], floor or 1)).max()
        if excess <= 1:
            return Eigenpairs(values[:count], product(active[:filled].T, rotation[:, :count]))
        until_check = int(
            max(math.log(excess, MAX_CONVERGENCE_RATE), 2 * eigh_cost(filled) / step_cost)
        )
        if full:
            kept = (count + plan.capacity) // 2 - width
            active[:kept], filled = product(active[:filled].T, rotation[:, :kept]).T, kept
            projected[:kept, :kept] = np.diag(values[:kept])
    return None


def n_complete(values: Array, tol: float) -> int:
    """Return how many leading values of one iteration have no missed eigenvalue before them.

    A cluster as wide as a block may be an eigenvalue of higher multiplicity, so the count ends with
    the first such cluster.
    """
    run = lanczos_plan(len(values)).width
    gap = min(CLUSTER_WIDTH * tol, tol**0.5) if tol > DEFAULT_TOL else CLUSTER_WIDTH * DEFAULT_TOL
    repeated = values[run - 1 :] >= (1 - gap) * values[: 1 - run]
    return min(run + int(np.append(repeated, True).argmax()), len(values))


def orthonormal(columns: Array, basis: Array, rng: np.random.Generator) -> Array:
    """Return orthonormal columns that span what `columns` add to the orthonormal rows of `basis`.

    The method is Stathopoulos and Wu's SVQB (2002). Random directions replace dependent columns.
    """
    columns = columns / (np.abs(columns).max() or 1)
    for number in range(MAX_ROUNDS):
        if number:
            columns -= product(basis.T, product(basis, columns))
        values, rotation = np.linalg.eigh(product(columns.T, columns))
        floor = EPS * values[-1] or 1
        columns = product(columns, rotation / np.sqrt(values.clip(floor)))
        if values[0] < floor:
            noise = rng.standard_normal((len(columns), np.count_nonzero(values < floor)))
            columns[:, values < floor] += EPS**0.5 * noise / len(columns) ** 0.5
        elif number and values[0] > 0.5:
            break
    return columns
