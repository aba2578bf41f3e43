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
ROUNDING = 16 * EPS  # of a product, relative to its size: no residual need be smaller
MAX_ROUNDS = 8  # of orthogonalisation; two suffice unless the columns are dependent
SOME_PASSES = 10  # what even one eigenpair takes on a spectrum that falls well
BEST_GAIN = 50  # a step seldom shrinks the worst residual by more
USUAL_RESIDUAL = 1e-8  # in float64
SAME_VALUE = 100  # times the residual: closer eigenvalues may be copies of one
MAX_PASSES = 2000  # a spectrum that needs more is better factorised


class Eigenpairs(NamedTuple):
    values: Array  # in descending order
    vectors: Array  # a column for each

    def first(self, count: int) -> "Eigenpairs":
        return Eigenpairs(self.values[:count], self.vectors[:, :count])


class Plan(NamedTuple):
    """The shape of a search for some eigenpairs."""

    width: int  # of a block: whole vector registers, since narrower ones cost as much
    capacity: int  # of the basis
    passes: float  # that are to be expected

    def step_cost(self, size: int) -> float:
        """Rough nanoseconds of one step, besides the operator's."""
        return 2e5 + size * (self.capacity + 20 * self.width) * (0.4 + 0.02 * self.width)

    def cost(self, size: int) -> float:
        """The same for a whole search."""
        return self.passes * self.step_cost(size) + 2 * eigh_cost(self.capacity)


def plan_for(count: int) -> Plan:
    width = 8 if count <= 24 else 16 if count <= 100 else 24
    return Plan(width, 3 * count + 16 * width, SOME_PASSES + 3 * count / width)


def eigh_cost(size: int) -> float:
    """Rough nanoseconds of LAPACK's eigendecomposition."""
    return size**2 * (60 + 0.07 * size)


def product_cost(size: int, width: int) -> float:
    """Rough nanoseconds of a square matrix's product with a block."""
    return size**2 * (0.15 + 0.008 * width)


def eigenpairs(matrix: Array) -> Eigenpairs:
    """All those of a symmetric matrix, from its upper triangle."""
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
    """The next `count` after those that are `known`; None if they cost more than the `budget`.

    Each has a residual of at most `tol` times its value, or else within the operator's rounding.
    An eigenvalue is found no more often than a block has columns.
    """
    (size, locked), plan, rng = known.vectors.shape, plan_for(count), np.random.default_rng(0)
    width, step_cost = plan.width, pass_cost + plan.step_cost(size)
    basis = np.empty((locked + plan.capacity, size))
    basis[:locked], own = known.vectors.T, basis[locked:]
    projected = np.zeros((plan.capacity, plan.capacity))  # the operator in that basis
    block = orthonormal(rng.standard_normal((size, width)), basis[:locked], rng)
    filled, wait = 0, count // width + 1  # steps until the residuals are looked at
    near = 0  # an image has only rounding along earlier vectors, which `orthonormal` takes out
    for _ in range(int(min(budget / step_cost, MAX_PASSES))):
        own[filled : filled + width], filled = block.T, filled + width
        used, last, image = basis[: locked + filled], slice(filled - width, filled), times(block)
        overlaps = np.zeros((len(used), width))
        overlaps[near:] = product(used[near:], image)
        projected[:filled, last] = overlaps[locked:]
        image -= product(used[near:].T, overlaps[near:])
        block, wait = orthonormal(image, used, rng), wait - 1
        full = filled + width > plan.capacity
        near = 0 if locked or full else last.start
        if wait > 0 and not full:
            continue
        values, rotation = eigenpairs(projected[:filled, :filled])
        top = max(values[0], 0)
        floor = ROUNDING * top**0.5 * known.values.max(initial=top) ** 0.5
        residuals = np.hypot.reduce(product(block.T, image) @ rotation[last, :count])
        excess = (residuals / np.maximum(tol * values[:count], floor or 1)).max()
        if excess <= 1:
            return Eigenpairs(values[:count], product(own[:filled].T, rotation[:, :count]))
        wait = int(max(math.log(excess, BEST_GAIN), 2 * eigh_cost(filled) / step_cost))
        if full:
            kept = (count + plan.capacity) // 2 - width
            own[:kept], filled = product(own[:filled].T, rotation[:, :kept]).T, kept
            projected[:kept, :kept] = np.diag(values[:kept])
    return None


def uncopied(values: Array, tol: float) -> int:
    """How many of the values of one search can have no missed copies before them."""
    run = plan_for(len(values)).width
    gap = min(SAME_VALUE * tol, tol**0.5) if tol > USUAL_RESIDUAL else SAME_VALUE * USUAL_RESIDUAL
    repeated = values[run - 1 :] >= (1 - gap) * values[: 1 - run]
    return min(run + int(np.append(repeated, True).argmax()), len(values))


def orthonormal(columns: Array, basis: Array, rng: np.random.Generator) -> Array:
    """Orthonormal columns that span what the given ones add to the orthonormal rows of `basis`.

    Random directions make up for those that are missing (Stathopoulos and Wu's SVQB, 2002).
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
