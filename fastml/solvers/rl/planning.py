"""The best policy of a known process: solve v = max over actions of r + gamma P v.

Value iteration stops by MacQueen's bounds, and policy iteration is Howard's (Puterman, chapter 6).
Those bounds are the same for all states, so one huge value would excuse any error in the others.
So each state's equation is also judged against the size of its own terms (Oettli and Prager).

With gamma = 1 the equation has many solutions once a cycle pays nothing, and a sweep bounds no
error. There both methods end in policy iteration from a policy with finite values. It changes an
action only for a real gain, so a new cycle can only be one that pays without bound.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._layouts.rl import Process
from fastml._runtime.pool import run_tasks
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.graph import Graph, near_best
from fastml.solvers.rl.linear import EPSILON, TINY, dot
from fastml.solvers.rl.process import check_process, frozen, outcome_matrix, state_blocks
from fastml.solvers.rl.values import chain_values, check_gamma, policy_chain

TIE = 1e-13  # of the largest value: a smaller gain may be the rounding of an evaluation
SPREAD = 100  # values within this factor of the largest are judged by the largest
PATIENCE = 4  # times the sweeps that settled the large values, before policy iteration takes over
LEAP_PERIOD = 24  # sweeps between two tries at a leap, which costs about one
UNDISCOUNTED_SWEEPS = 1000  # after so many, an evaluation is a better buy than more sweeps


class Plan(NamedTuple):
    """What `fit_value_iteration` or `fit_policy_iteration` found."""

    values: Array  # the greatest of each row of q
    q: Array  # -inf where an action is not available
    policy: Array
    error_bound: float  # on the distance of any value from the optimum
    n_iter: int
    converged: bool


def fit_value_iteration(
    process: Process, gamma: float, *, tol: float = 1e-8, max_iter: int = 100_000, verbose: int = 0
) -> Plan:
    """Sweep until no value can be further from the optimum than `tol` times the largest value.

    States of much smaller value are held to `tol` times their own size. It warns if `max_iter`
    sweeps come first, or if gamma is 1 and a return has no bound.
    """
    gamma, tol = check_gamma(gamma), _checks.real("tol", tol, 0)
    max_iter, process = _checks.integer("max_iter", max_iter, 1), check_process(process)
    with progress("value iteration", None, _checks.verbosity(verbose)) as advance:
        if gamma < 1:
            plan = _discounted_sweeps(process, gamma, tol, max_iter, advance)
        else:
            plan = _undiscounted_sweeps(process, tol, min(max_iter, UNDISCOUNTED_SWEEPS), advance)
            if plan.converged or plan.n_iter < max_iter:
                # The sweeps can favour a cheap corner, from which it takes ages to reach the end.
                guess = plan.q if plan.converged else None
                finish = _undiscounted_policies(process, guess, max_iter, advance)
                if finish is None and guess is not None:
                    finish = _undiscounted_policies(process, None, max_iter, advance)
                if finish is None:
                    return _without_bound(plan)
                plan = finish._replace(n_iter=plan.n_iter + finish.n_iter - 1)
    return _reported(plan, "Value iteration", max_iter)


def fit_policy_iteration(
    process: Process, gamma: float, *, max_iter: int = 10_000, verbose: int = 0
) -> Plan:
    """Evaluate a policy exactly and improve it, until no change of action gains more than rounding.

    It warns if `max_iter` policies come first, or if gamma is 1 and a return has no bound.
    """
    gamma, max_iter = check_gamma(gamma), _checks.integer("max_iter", max_iter, 1)
    process = check_process(process)
    with progress("policy iteration", None, _checks.verbosity(verbose)) as advance:
        if gamma < 1:
            plan = _improve(process, gamma, process.rewards.argmax(1), None, max_iter, advance)
            # An evaluation fails only if gamma is within rounding of 1, where sweeps may still do.
            plan = plan or _discounted_sweeps(process, gamma, 0, max_iter, advance)
        else:
            plan = _undiscounted_policies(process, None, max_iter, advance)
        if plan is None:
            return _without_bound(_undiscounted_sweeps(process, 0, UNDISCOUNTED_SWEEPS, advance))
    return _reported(plan, "Policy iteration", max_iter)


class _Sweep(NamedTuple):
    before: Array
    values: Array  # the next sweep starts from these, and the one after overwrites them
    fall: float  # the least change
    rise: float
    low: float  # the least value
    high: float


def _sweeps(process: Process, gamma: float) -> Iterator[_Sweep]:
    """Each sweep reads only the one before, so that the threads cannot change the result."""
    sweep, blocks = numba_kernels("rl.planning").sweep, state_blocks(process)
    old, new = np.zeros((2, len(process.rewards) + 1))
    # If it can be reached, the end is a state too: one that never changes.
    end = (0.0,) * int(process.successors.max() == len(process.rewards))

    def back_up(block: tuple[int, int]) -> tuple[float, ...]:
        return tuple(sweep(process, gamma, old, new, *block))

    while True:
        falls, rises, lows, highs = zip(*run_tasks(back_up, blocks), strict=True)
        yield _Sweep(old[:-1], new[:-1], min(falls + end), max(rises + end), min(lows), max(highs))
        old, new = new, old


def _with_leaps(sweeps: Iterator[_Sweep], gamma: float) -> Iterator[_Sweep]:
    """Where the changes shrink by one ratio, add all that are to come at once (Aitken).

    The bounds hold whatever a sweep starts from, and a leap that widens them is taken back.
    """
    while True:
        yield from islice(sweeps, LEAP_PERIOD - 2)
        yield (sweep := next(sweeps))
        earlier = sweep.values - sweep.before
        yield (sweep := next(sweeps))
        later, spread = sweep.values - sweep.before, sweep.rise - sweep.fall
        if not (unit := abs(earlier).max()):
            continue
        ratio = min(dot(later, earlier / unit) / dot(earlier, earlier / unit), gamma)
        if abs(later - ratio * earlier).max() < (1 - ratio) * spread / 2:
            kept = sweep.values.copy()
            sweep.values[:] += ratio / (1 - ratio) * later
            landed = next(sweeps)
            if landed.rise - landed.fall < spread:
                yield landed
            else:
                landed.values[:] = kept


def _discounted_sweeps(
    process: Process, gamma: float, tol: float, max_iter: int, advance: Advance
) -> Plan:
    """The optimum exceeds each value by between `fall` and `rise` times gamma / (1 - gamma)."""
    ahead, rounding, n_iter = gamma / (1 - gamma), _backup_rounding(process), 0
    spread, next_check, last_check, n_reached = SPREAD, 0, 0, -1
    for sweep in islice(_with_leaps(_sweeps(process, gamma), gamma), min(max_iter, sys.maxsize)):
        below, above = ahead * sweep.fall, ahead * sweep.rise
        shift = min(max(0.0, below), above)  # the least that brings the values within the bounds
        largest = max(abs(sweep.low + shift), abs(sweep.high + shift))
        noise = rounding * (largest + ahead * max(abs(sweep.low), abs(sweep.high)))
        bound = max(above - shift, shift - below) + noise
        bounded, n_iter = bound <= max(tol * largest, 2 * noise), n_iter + 1
        advance(error=bound)
        if not (n_iter == max_iter or (bounded and n_iter >= next_check)):
            continue
        values = sweep.values + shift
        plan = _greedy(_action_values(process, gamma, values), bound, n_iter, False)
        share = spread * tol * (1 - gamma) + SPREAD * rounding
        if bounded and _holds_in_each_state(process, gamma, values, plan, share):
            return plan._replace(converged=True)
        spread, next_check = 1, n_iter + 1 + n_iter // 8
        if (count := int(np.count_nonzero(values))) > n_reached:  # rewards reach further states
            n_reached, last_check = count, PATIENCE * (n_iter + LEAP_PERIOD)
        # A value that shrinks towards zero never comes within a share of itself.
        if last_check < n_iter < max_iter and (
            exact := _improve(process, gamma, plan.policy, None, max_iter - n_iter, advance)
        ):
            return exact._replace(n_iter=n_iter + exact.n_iter)
    return plan


def _holds_in_each_state(
    process: Process, gamma: float, values: Array, backed_up: Plan, share: float
) -> bool:
    """Whether a backup changed no value by more than a share of the terms that add up to it."""
    changes = abs(backed_up.values - values) - TINY
    if (changes <= share * abs(backed_up.values)).all():  # the terms are at least as large
        return True
    sizes = _term_sizes(process, gamma, backed_up.policy, abs(values))
    return bool((changes <= share * sizes).all())


def _undiscounted_sweeps(process: Process, tol: float, max_iter: int, advance: Advance) -> Plan:
    n_iter = 0
    for sweep in islice(_sweeps(process, 1.0), max_iter):
        change = max(-sweep.fall, sweep.rise)
        settled, n_iter = change <= tol * max(-sweep.low, sweep.high), n_iter + 1
        advance(change=change)
        if settled:
            break
    return _greedy(_action_values(process, 1.0, sweep.values), np.inf, n_iter, settled)


def _undiscounted_policies(
    process: Process, guess: Array | None, max_iter: int, advance: Advance
) -> Plan | None:
    """Policy iteration from any guess at the action values. None if a return has no bound."""
    graph = Graph(outcome_matrix(process))
    resting = graph.lasting(process.rewards == 0)
    # A state that cannot end is as good as ended, if it can go on for ever at no cost.
    safe = graph.end | np.append(resting.any(1), False) & ~graph.leading_to(graph.end)
    policy = resting.argmax(1)
    if guess is not None:
        ties = _ties(process, 1.0, guess.argmax(1), abs(guess.max(1)))
        safe = graph.steer(policy, safe, near_best(guess, ties))
    safe = graph.steer(policy, safe, process.rewards > -np.inf)
    plan = _improve(process, 1.0, policy, resting, max_iter, advance) if safe.all() else None
    if plan is not None:
        ties = _ties(process, 1.0, plan.policy, abs(plan.values))
        graph.prefer_ending(plan.policy, plan.q, [ties])
    return plan


def _improve(
    process: Process,
    gamma: float,
    policy: Array,
    resting: Array | None,
    max_iter: int,
    advance: Advance,
) -> Plan | None:
    """Howard's iteration. `resting` marks the actions that can go on for ever without rewards."""
    actions = np.arange(process.rewards.shape[1])
    chain, rewards = policy_chain(process, policy[:, None] == actions)
    values, n_iter = chain_values(chain, rewards, gamma), 1
    while np.isfinite(values).all():
        q = _action_values(process, gamma, values)
        better = _better_policy(policy, q, resting, TIE * abs(values).max())
        if (better == policy).all() and (_better_policy(policy, q, resting, 0) != policy).any():
            # A value is as exact as the rewards that add up to it, however they cancel.
            mixed = rewards.min() < 0 < rewards.max()
            sizes = chain_values(chain, abs(rewards), gamma) if mixed else abs(values)
            ties = np.maximum(
                *(_ties(process, gamma, each, sizes) for each in (policy, q.argmax(1)))
            )
            better = _better_policy(policy, q, resting, ties)
        changed = int(np.count_nonzero(better != policy))
        advance(changed=changed)
        if changed and n_iter < max_iter:
            next_chain, rewards = policy_chain(process, better[:, None] == actions)
            next_values, n_iter = chain_values(next_chain, rewards, gamma), n_iter + 1
            # If the values do not rise, the gains were rounding, and chasing them could cycle.
            gains = (next_values - values)[better != policy]
            if not np.isfinite(next_values).all() or gains.sum() > 0:
                policy, chain, values = better, next_chain, next_values
                continue
            changed = 0
        best = q.max(1)
        residual = abs(best - values).max() + _backup_rounding(process) * abs(best).max()
        if gamma < 1:
            horizon = 1 / (1 - gamma)
        else:
            horizon = np.inf if changed else 1 + chain_values(chain, 1.0 * (values != 0), 1).max()
        bound = float(residual * horizon) if residual else 0.0
        return Plan(best, q, better if changed else policy, bound, n_iter, not changed)
    return None


def _better_policy(policy: Array, q: Array, resting: Array | None, tie: float | Array) -> Array:
    current, best = q[np.arange(len(q)), policy], q.max(1)
    gaining = best > current + tie
    if resting is None or gaining.any():
        return np.where(gaining, q.argmax(1), policy)
    # Resting for ever is worth zero, which no single step shows.
    return np.where(resting.any(1) & (current < -tie), resting.argmax(1), policy)


def _action_values(process: Process, gamma: float, values: Array) -> Array:
    kernel, with_end = numba_kernels("rl.planning").action_values, np.append(values, 0.0)
    q = np.empty(process.rewards.shape)
    run_tasks(lambda block: kernel(process, gamma, with_end, q, *block), state_blocks(process))
    return q


def _greedy(q: Array, error_bound: float, n_iter: int, converged: bool) -> Plan:
    policy = q.argmax(1)
    return Plan(q[np.arange(len(q)), policy], q, policy, error_bound, n_iter, converged)


def _term_sizes(process: Process, gamma: float, policy: Array, sizes: Array) -> Array:
    """The sum of the absolute terms in each state's backup, where the values have these sizes."""
    unsigned = process._replace(rewards=abs(process.rewards))
    return np.asarray(_action_values(frozen(unsigned), gamma, sizes)[np.arange(len(sizes)), policy])


def _ties(process: Process, gamma: float, policy: Array, sizes: Array) -> Array:
    """For each state, the gain over the policy's action that may be only rounding."""
    own = SPREAD * _term_sizes(process, gamma, policy, sizes)
    return np.asarray(TIE * np.minimum(own, sizes.max()) + TINY)


def _backup_rounding(process: Process) -> float:
    """The most that rounding changes a backup, as a share of the largest value."""
    return EPSILON * (int(np.diff(process.indptr).max()) + 2)


def _reported(plan: Plan, method: str, max_iter: int) -> Plan:
    if not plan.converged:
        warn_unconverged(
            f"{method} did not converge in max_iter={max_iter} iterations: the bound on the error "
            f"of its values is {plan.error_bound:.3g}."
        )
    return plan


def _without_bound(plan: Plan) -> Plan:
    warn_unconverged(
        "With gamma=1 the values do not converge: from some state, rewards or costs go on for "
        f"ever. Those returned are for the next {plan.n_iter + 1} steps. Use a gamma below 1, or "
        "give the problem an end."
    )
    return plan._replace(converged=False)
