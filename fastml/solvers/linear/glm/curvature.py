"""Approximations of the Hessian, and the steps that follow from them. Costs are nanoseconds."""

from collections.abc import Callable

import numpy as np

from fastml._backend import kernels
from fastml._linalg.cholesky import factorise_and_invert
from fastml._typing import Array
from fastml.solvers.linear.glm.objective import GLMObjective, Point, inner
from fastml.solvers.linear.lasso.descent import (
    ROUNDING,
    DampedFactor,
    DescentLimits,
    ElasticNetPenalty,
    GramDescent,
)

Inverse = Callable[[Array], Array]

MIN_MEMORY, MAX_MEMORY = 12, 200  # the steps that L-BFGS remembers
MEMORY_SHARE = 0.1  # of the table's size, if that is more
LONG_MEMORY = 50
PROXIMAL_SWEEPS = 300
BLOCK_DAMPING = 2.0**-36  # relative to the diagonal, and well above its rounding


def inverse_hessian(
    objective: GLMObjective, theta: Array, n_coupled: int, whole: Array | None = None
) -> Inverse:
    """Return a function that inverts the Hessian's diagonal blocks of `n_coupled` classes each.

    If one block couples all classes, `whole` may give the loss's part of it.
    """
    if n_coupled == 1 and objective.has_small_blocks:
        return _inverse_of_small_blocks(objective, theta)
    free, blocks = np.flatnonzero(objective.norms), []
    l2 = np.tile(objective.min_curvature()[free], n_coupled)
    for classes in np.arange(objective.n_scores).reshape(-1, n_coupled):
        hessian = objective.hessian(theta, free, classes) if whole is None else whole
        factor = DampedFactor(hessian, l2, np.arange(len(l2)))
        blocks.append((np.ix_(classes, free), factor))

    def inverse(gradient: Array) -> Array:
        step = np.zeros_like(gradient)
        for place, factor in blocks:
            step[place] = factor.solve(gradient[place].ravel()).reshape(n_coupled, -1)
        # Adding one vector to all classes changes no probability; the penalty is least without it.
        return step - step.mean(0) if len(step) > 1 else step

    return inverse


def _inverse_of_small_blocks(objective: GLMObjective, theta: Array) -> Inverse:
    blocks, varies = objective.class_blocks(theta), objective.norms > 0
    blocks *= varies * varies[:, None]
    diagonals, roots = np.einsum("kii->ki", blocks), np.empty_like(blocks)
    diagonals += BLOCK_DAMPING * diagonals + objective.min_curvature() + ~varies
    factorise_and_invert(blocks, roots)

    def inverse(gradient: Array) -> Array:
        step: Array = np.einsum("kij,ki->kj", roots, np.einsum("kij,kj->ki", roots, gradient))
        return np.asarray(step - step.mean(0))

    return inverse


class LimitedBFGS:
    """The L-BFGS inverse Hessian: a diagonal or a factor, corrected by the recent steps."""

    def __init__(self, objective: GLMObjective) -> None:
        size = objective.n_scores * len(objective.norms)
        self.l2, self.diagonal = objective.l2, objective.inverse_diagonal()
        self.factor: Inverse | None = None
        self.count, affordable = 0, int(MEMORY_SHARE * objective.data.size / (2 * size))
        most = MAX_MEMORY if objective.data.blocks.in_memory else LONG_MEMORY  # on disk, stay small
        self.memory = min(max(affordable, MIN_MEMORY), most)
        self.pairs, self.ones = np.empty((self.memory, 2, size)), np.ones(size)

    def repenalise(self, objective: GLMObjective) -> None:
        """Make the remembered steps those of an objective that differs only in its L2 term."""
        pairs = self.pairs[: self.count].reshape(-1, 2, objective.n_scores, len(self.l2))
        pairs[:, 1] += (objective.l2 - self.l2) * pairs[:, 0]
        self.l2, self.diagonal, self.factor = objective.l2, objective.inverse_diagonal(), None

    def initial(self, gradient: Array) -> Array:
        return self.factor(gradient) if self.factor else np.asarray(self.diagonal * gradient)

    def remember(self, before: Point, after: Point) -> None:
        step, change = self.pairs[self.count % self.memory].reshape(2, *after.theta.shape)
        np.subtract(after.theta, before.theta, out=step)
        np.subtract(after.gradient, before.gradient, out=change)
        self.count += 1

    def solve(self, gradient: Array, moving: Array | None = None) -> Array:
        """Apply the inverse to the `moving` entries of `gradient`, by the two-loop recursion."""
        if not self.count:
            return self.initial(gradient)
        bfgs, order = kernels.linear.bfgs, np.arange(self.count)[-self.memory :] % self.memory
        mask = self.ones if moving is None else moving.ravel().astype(np.float64)
        step, (curvatures, alphas) = gradient.copy(), np.empty((2, self.memory))
        latest = bfgs.first_loop(self.pairs, order, mask, curvatures, alphas, step.ravel())
        step = np.ascontiguousarray(self.initial(step))
        if latest >= 0:
            move, change = (self.pairs[latest] * mask).reshape(2, *step.shape)
            size = inner(change, self.initial(change))
            if self.factor or self.memory < LONG_MEMORY:
                step *= curvatures[latest] / size
            else:
                # The scale above follows the largest curvatures, which many pairs correct anyway.
                # This is the geometric mean of it and of Barzilai and Borwein's other step.
                metric = np.where(self.diagonal > 0, self.diagonal, np.inf)
                step *= np.sqrt(inner(move, move / metric) / size)
        bfgs.second_loop(self.pairs, order, mask, curvatures, alphas, step.ravel())
        return step


class QuadraticModel:
    """The loss's Hessian in the `free` columns of theta, for proximal Newton steps.

    BFGS updates keep it current from step to step, and from one penalty to the next.
    """

    def __init__(self, objective: GLMObjective, hessian: Array, free: Array) -> None:
        self.hessian, self.free = hessian, free
        diagonal = np.einsum("ii->i", hessian).reshape(objective.n_scores, -1)
        diagonal += ROUNDING * objective.loss.scale * objective.norms[free] ** 2

    def direction(self, objective: GLMObjective, point: Point) -> Array:
        """Return the step to the minimum of the model plus the penalty."""
        count, free, direction = objective.n_scores, self.free, np.zeros_like(point.theta)
        places = np.concatenate([free] * count)
        penalty = ElasticNetPenalty(objective.l1[places], objective.l2[places], False)
        start = point.theta[:, free].ravel()
        neg_gradient = penalty.l2 * start - point.gradient[:, free].ravel()
        descent = GramDescent(self.hessian, start, neg_gradient, 2 * point.value, penalty)
        descent.run(DescentLimits(ROUNDING, 0, 0, PROXIMAL_SWEEPS, ROUNDING * point.value**0.5))
        direction[:, free] = (descent.coef - start).reshape(count, -1)
        if count > 1:  # a common shift changes nothing, and a large one would cost digits
            direction[:, objective.is_free] -= direction[:, objective.is_free].mean(0)
        return direction

    def update(self, objective: GLMObjective, before: Point, after: Point) -> None:
        """Make the model agree with the change of the gradient along a step."""
        step = (after.theta - before.theta)[:, self.free]
        change = (after.gradient - before.gradient)[:, self.free] - objective.l2[self.free] * step
        step, change = step.ravel(), change.ravel()
        predicted = np.einsum("ij,j", self.hessian, step)
        found, expected = inner(step, change), inner(step, predicted)
        if min(found, expected) > objective.rounding(before):
            kernels.linear.bfgs.update_matrix(
                self.hessian, change / found**0.5, predicted / expected**0.5
            )
