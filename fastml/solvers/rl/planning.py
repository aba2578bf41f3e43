"""The optimal policy of a known process: solving v = max over actions of r + gamma P v.

Value iteration stops by MacQueen's bounds, and policy iteration is Howard's (Puterman, chapter 6).
Those bounds are the same for all states, so one huge value would excuse any error in the others.
Each state's Bellman residual is therefore also compared with the size of its own terms, which is
the componentwise backward error of Oettli and Prager.

With gamma = 1 the equation has many solutions once a cycle pays nothing, and a sweep bounds no
error. Both methods then end in policy iteration from a policy with finite values. It changes an
action only for a gain beyond rounding, so a new cycle can only be one whose return is unbounded.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.rl import Process
from fastml._runtime.pool import run_tasks
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.graph import TransitionGraph, near_best
from fastml.solvers.rl.linear import EPSILON, TINY, dot
from fastml.solvers.rl.process import check_process, outcome_matrix, read_only, state_blocks
from fastml.solvers.rl.values import chain_values, check_gamma, policy_chain

TIE_RTOL = 1e-13  # times the largest value: a smaller gain may be the rounding of an evaluation
SCALE_RANGE = 100  # values within this factor of the largest share its tolerance
PATIENCE = 4  # policy iteration takes over after this many times the sweeps of the large values
AITKEN_PERIOD = 24  # the sweeps between two attempts to extrapolate; each costs about one sweep
MAX_UNDISCOUNTED_SWEEPS = 1000  # after this many, exact evaluation gains more than further sweeps


class Plan(NamedTuple):
    """The result of `fit_value_iteration` or `fit_policy_iteration`.

    Attributes
    ----------
    values : ndarray of shape (n_states,)
        The greatest entry of each row of `q`.
    q : ndarray of shape (n_states, n_actions)
        The action values; -inf where an action is not available.
    policy : ndarray of shape (n_states,)
        The best action of each state.
    error_bound : float
        A bound on the distance of any value from the optimum.
    n_iter : int
        The number of sweeps and policy evaluations.
    converged : bool
        False if `max_iter` was reached first, or if a return is unbounded.
    """

    values: Array
    q: Array
    policy: Array
    error_bound: float
    n_iter: int
    converged: bool


def fit_value_iteration(
    process: Process, gamma: float, *, tol: float = 1e-8, max_iter: int = 100_000, verbose: int = 0
) -> Plan:
    """Find the optimal values and policy by repeated Bellman backups of every state.

    It warns if it reaches `max_iter` first, or if gamma is 1 and a return is unbounded.

    Parameters
    ----------
    process : Process
        The decision process.
    gamma : float from 0 to 1
        The discount factor.
    tol : float, default=1e-8
        The fit ends when no value can be further from the optimum than `tol` times the largest
        absolute value. States of much smaller value are held to `tol` times their own size.
    max_iter : int, default=100_000
        The maximum number of sweeps.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    Plan
        The values, the policy and a bound on the error.
    """
    gamma, tol = check_gamma(gamma), _checks.real("tol", tol, 0)
    max_iter, process = _checks.integer("max_iter", max_iter, 1), check_process(process)
    with progress("value iteration", None, _checks.verbosity(verbose)) as advance:
        if gamma < 1:
            plan = _discounted_sweeps(process, gamma, tol, max_iter, advance)
        else:
            plan = _undiscounted_sweeps(
                process, tol, min(max_iter, MAX_UNDISCOUNTED_SWEEPS), advance
            )
            if plan.converged or plan.n_iter < max_iter:
                # The sweeps can favour low-cost states from which the end takes very long to reach.
                guess = plan.q if plan.converged else None
                finish = _undiscounted_policy_iteration(process, guess, max_iter, advance)
                if finish is None and guess is not None:
                    finish = _undiscounted_policy_iteration(process, None, max_iter, advance)
                if finish is None:
                    return _warn_unbounded(plan)
                plan = finish._replace(n_iter=plan.n_iter + finish.n_iter - 1)
    return _warn_if_unconverged(plan, "Value iteration", max_iter)


def fit_policy_iteration(
    process: Process, gamma: float, *, max_iter: int = 10_000, verbose: int = 0
) -> Plan:
    """Evaluate a policy exactly and improve it, until no change gains more than rounding.

    It warns if it reaches `max_iter` first, or if gamma is 1 and a return is unbounded.

    Parameters
    ----------
    process : Process
        The decision process.
    gamma : float from 0 to 1
        The discount factor.
    max_iter : int, default=10_000
        The maximum number of policies to evaluate.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    Plan
        The values, the policy and a bound on the error.
    """
    gamma, max_iter = check_gamma(gamma), _checks.integer("max_iter", max_iter, 1)
    process = check_process(process)
    with progress("policy iteration", None, _checks.verbosity(verbose)) as advance:
        if gamma < 1:
            plan = _policy_iteration(
                process, gamma, process.rewards.argmax(1), None, max_iter, advance
            )
            # An evaluation fails only if gamma is within rounding of 1, where sweeps may still do.
            plan = plan or _discounted_sweeps(process, gamma, 0, max_iter, advance)
        else:
            plan = _undiscounted_policy_iteration(process, None, max_iter, advance)
        if plan is None:
            return _warn_unbounded(
                _undiscounted_sweeps(process, 0, MAX_UNDISCOUNTED_SWEEPS, advance)
            )
    return _warn_if_unconverged(plan, "Policy iteration", max_iter)


class _BellmanSweep(NamedTuple):
    """The values before and after one backup of every state, with their extremes."""

    before: Array
    values: Array  # the next sweep starts from these, and the one after overwrites them
    min_change: float
    max_change: float
    min_value: float
    max_value: float


def _sweeps(process: Process, gamma: float) -> Iterator[_BellmanSweep]:
    """Yield Jacobi sweeps without end, starting from values of zero.

    Each sweep reads only the one before, so the number of threads cannot change the result.
    """
    sweep, blocks = kernels.rl.planning.sweep, state_blocks(process)
    old, new = np.zeros((2, len(process.rewards) + 1))
    # If the end state can be reached, its change of zero counts among the changes.
    end = (0.0,) * int(process.successors.max() == len(process.rewards))

    def back_up(block: tuple[int, int]) -> tuple[float, ...]:
        return tuple(sweep(process, gamma, old, new, *block))

    while True:
        min_changes, max_changes, min_values, max_values = zip(
            *run_tasks(back_up, blocks), strict=True
        )
        yield _BellmanSweep(
            old[:-1],
            new[:-1],
            min(min_changes + end),
            max(max_changes + end),
            min(min_values),
            max(max_values),
        )
        old, new = new, old


def _with_aitken(sweeps: Iterator[_BellmanSweep], gamma: float) -> Iterator[_BellmanSweep]:
    """Yield the sweeps, with Aitken's extrapolation where their changes shrink geometrically.

    MacQueen's bounds hold whatever values a sweep starts from. An extrapolation that does not
    narrow them is undone.
    """
    while True:
        yield from islice(sweeps, AITKEN_PERIOD - 2)
        yield (sweep := next(sweeps))
        earlier = sweep.values - sweep.before
        yield (sweep := next(sweeps))
        later, span = sweep.values - sweep.before, sweep.max_change - sweep.min_change
        if not (scale := abs(earlier).max()):
            continue
        ratio = min(dot(later, earlier / scale) / dot(earlier, earlier / scale), gamma)
        if abs(later - ratio * earlier).max() < (1 - ratio) * span / 2:
            saved = sweep.values.copy()
            sweep.values[:] += ratio / (1 - ratio) * later
            extrapolated = next(sweeps)
            if extrapolated.max_change - extrapolated.min_change < span:
                yield extrapolated
            else:
                extrapolated.values[:] = saved


def _discounted_sweeps(
    process: Process, gamma: float, tol: float, max_iter: int, advance: Advance
) -> Plan:
    """Run value iteration for gamma < 1, until the bounds and each state's residual meet `tol`.

    By MacQueen's bounds, the optimum exceeds each value by between the sweep's least and greatest
    change, times gamma / (1 - gamma).
    """
    horizon, rounding, n_iter = gamma / (1 - gamma), _backup_rounding(process), 0
    looseness, next_check, last_check, n_reached = SCALE_RANGE, 0, 0, -1
    for sweep in islice(_with_aitken(_sweeps(process, gamma), gamma), min(max_iter, sys.maxsize)):
        lower, upper = horizon * sweep.min_change, horizon * sweep.max_change
        shift = min(max(0.0, lower), upper)  # the smallest shift that lies within the bounds
        largest = max(abs(sweep.min_value + shift), abs(sweep.max_value + shift))
        noise = rounding * (largest + horizon * max(abs(sweep.min_value), abs(sweep.max_value)))
        bound = max(upper - shift, shift - lower) + noise
        bounded, n_iter = bound <= max(tol * largest, 2 * noise), n_iter + 1
        advance(error=bound)
        if not (n_iter == max_iter or (bounded and n_iter >= next_check)):
            continue
        values = sweep.values + shift
        plan = _greedy(_action_values(process, gamma, values), bound, n_iter, False)
        rtol = looseness * tol * (1 - gamma) + SCALE_RANGE * rounding
        if bounded and _residuals_are_small(process, gamma, values, plan, rtol):
            return plan._replace(converged=True)
        looseness, next_check = 1, n_iter + 1 + n_iter // 8
        if (count := int(np.count_nonzero(values))) > n_reached:  # rewards reach further states
            n_reached, last_check = count, PATIENCE * (n_iter + AITKEN_PERIOD)
        # A value that shrinks towards zero never meets a tolerance relative to itself.
        if last_check < n_iter < max_iter and (
            exact := _policy_iteration(
                process, gamma, plan.policy, None, max_iter - n_iter, advance
            )
        ):
            return exact._replace(n_iter=n_iter + exact.n_iter)
    return plan


def _residuals_are_small(
    process: Process, gamma: float, values: Array, backed_up: Plan, rtol: float
) -> bool:
    """Return whether a backup changed no value by more than `rtol` times the size of its terms."""
    changes = abs(backed_up.values - values) - TINY
    if (changes <= rtol * abs(backed_up.values)).all():  # the terms are at least as large
        return True
    sizes = _term_sizes(process, gamma, backed_up.policy, abs(values))
    return bool((changes <= rtol * sizes).all())


def _undiscounted_sweeps(process: Process, tol: float, max_iter: int, advance: Advance) -> Plan:
    """Sweep with gamma = 1 until the changes are within `tol`. This bounds no error."""
    n_iter = 0
    for sweep in islice(_sweeps(process, 1.0), max_iter):
        change = max(-sweep.min_change, sweep.max_change)
        settled, n_iter = change <= tol * max(-sweep.min_value, sweep.max_value), n_iter + 1
        advance(change=change)
        if settled:
            break
    return _greedy(_action_values(process, 1.0, sweep.values), np.inf, n_iter, settled)


def _undiscounted_policy_iteration(
    process: Process, guess: Array | None, max_iter: int, advance: Advance
) -> Plan | None:
    """Run policy iteration with gamma = 1. Return None if a return is unbounded.

    The first policy leads every state to the end state or to a cycle without rewards, so that its
    values are finite. Where it can, it takes the best actions of `guess`, a table of action values.
    """
    graph = TransitionGraph(outcome_matrix(process))
    idle = graph.closed_actions(process.rewards == 0)
    # A state that cannot end is as good as ended, if it can go on for ever at no cost.
    safe = graph.end | np.append(idle.any(1), False) & ~graph.can_reach(graph.end)
    policy = idle.argmax(1)
    if guess is not None:
        ties = _tie_tolerances(process, 1.0, guess.argmax(1), abs(guess.max(1)))
        safe = graph.direct_to(policy, safe, near_best(guess, ties))
    safe = graph.direct_to(policy, safe, process.rewards > -np.inf)
    plan = _policy_iteration(process, 1.0, policy, idle, max_iter, advance) if safe.all() else None
    if plan is not None:
        ties = _tie_tolerances(process, 1.0, plan.policy, abs(plan.values))
        graph.prefer_terminating(plan.policy, plan.q, [ties])
    return plan


def _policy_iteration(
    process: Process,
    gamma: float,
    policy: Array,
    idle: Array | None,
    max_iter: int,
    advance: Advance,
) -> Plan | None:
    """Run Howard's policy iteration from `policy`. Return None if a value is not finite.

    With gamma = 1, `idle` marks the actions with which an agent can go on for ever without rewards.
    """
    actions = np.arange(process.rewards.shape[1])
    chain, rewards = policy_chain(process, policy[:, None] == actions)
    values, n_iter = chain_values(chain, rewards, gamma), 1
    while np.isfinite(values).all():
        q = _action_values(process, gamma, values)
        better = _improved_policy(policy, q, idle, TIE_RTOL * abs(values).max())
        if (better == policy).all() and (_improved_policy(policy, q, idle, 0) != policy).any():
            # A value's rounding error follows the absolute rewards in it, however they cancel.
            mixed = rewards.min() < 0 < rewards.max()
            sizes = chain_values(chain, abs(rewards), gamma) if mixed else abs(values)
            ties = np.maximum(
                *(_tie_tolerances(process, gamma, each, sizes) for each in (policy, q.argmax(1)))
            )
            better = _improved_policy(policy, q, idle, ties)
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


def _improved_policy(policy: Array, q: Array, idle: Array | None, tie: float | Array) -> Array:
    """Return the policy with the greedy action wherever that gains more than `tie`."""
    current, best = q[np.arange(len(q)), policy], q.max(1)
    improves = best > current + tie
    if idle is None or improves.any():
        return np.where(improves, q.argmax(1), policy)
    # Idling for ever is worth zero, which no single backup shows.
    return np.where(idle.any(1) & (current < -tie), idle.argmax(1), policy)


def _action_values(process: Process, gamma: float, values: Array) -> Array:
    kernel, with_end = kernels.rl.planning.action_values, np.append(values, 0.0)
    q = np.empty(process.rewards.shape)
    run_tasks(lambda block: kernel(process, gamma, with_end, q, *block), state_blocks(process))
    return q


def _greedy(q: Array, error_bound: float, n_iter: int, converged: bool) -> Plan:
    policy = q.argmax(1)
    return Plan(q[np.arange(len(q)), policy], q, policy, error_bound, n_iter, converged)


def _term_sizes(process: Process, gamma: float, policy: Array, sizes: Array) -> Array:
    """Return the sum of the absolute terms in each state's backup, given the values' `sizes`."""
    unsigned = process._replace(rewards=abs(process.rewards))
    return np.asarray(
        _action_values(read_only(unsigned), gamma, sizes)[np.arange(len(sizes)), policy]
    )


def _tie_tolerances(process: Process, gamma: float, policy: Array, sizes: Array) -> Array:
    """Return, for each state, the largest gain over the policy's action that may be rounding."""
    own = SCALE_RANGE * _term_sizes(process, gamma, policy, sizes)
    return np.asarray(TIE_RTOL * np.minimum(own, sizes.max()) + TINY)


def _backup_rounding(process: Process) -> float:
    """Return a bound on the rounding error of a backup, relative to the largest value."""
    return EPSILON * (int(np.diff(process.indptr).max()) + 2)


def _warn_if_unconverged(plan: Plan, method: str, max_iter: int) -> Plan:
    if not plan.converged:
        warn_unconverged(
            f"{method} did not converge in max_iter={max_iter} iterations: the bound on the error "
            f"of its values is {plan.error_bound:.3g}."
        )
    return plan


def _warn_unbounded(plan: Plan) -> Plan:
    warn_unconverged(
        "With gamma=1 the values do not converge: from some state, rewards or costs go on for "
        f"ever. Those returned are for the next {plan.n_iter + 1} steps. Use a gamma below 1, or "
        "give the problem an end."
    )
    return plan._replace(converged=False)
