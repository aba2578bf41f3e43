"""An agent's steps: choose an action, take in its outcome, learn from the episode.

`simulate` strings them together in a known process. A live environment calls the same steps one at
a time, through `respond`, so each rule of learning is written once.
"""

from typing import Any

import numpy as np
from numba import types

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import item, operation
from fastml._kernels.splitmix import uniform
from fastml._layouts.rl import EVERY_VISIT, FOLLOW_POLICY, Q_LEARNING, TIED, Agent, Process
from fastml._typing import Array, Read, Write

OVER = -1  # in place of an action, when the episode has ended
MIN_FINITE = float(np.finfo(np.float64).min)


@operation
def _either(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, for a coin toss, of which LLVM would otherwise make a branch."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@inline
def _uniform(run: Any) -> Any:
    run.draws += 1
    return uniform(run.seed, run.draws)


@inline
def _search(cumulative: Array, start: int, count: int, chance: float) -> int:
    """The first of `count` entries above `chance`, or else the last."""
    while count > 1:
        half = count >> 1
        start = _either(item(cumulative, start + half - 1) <= chance, start + half, start)
        count -= half
    return start


@inline
def _choose(agent: Agent, run: Any, state: int) -> int:
    """The policy's action, or else an epsilon-greedy one with ties broken at random."""
    table, n_actions = agent.table, agent.table.shape[1]
    if run.method == FOLLOW_POLICY:
        return _search(table[state], 0, n_actions, _uniform(run))
    exploring = _uniform(run) < agent.episodes[np.uint64(run.episode)].epsilon
    leader, drawn = agent.leaders[np.uint64(state)], int(_uniform(run) * n_actions)
    action: int = _either(exploring, drawn, leader.action)
    if action == TIED or item(table, (state, action)) == -np.inf:
        least = MIN_FINITE if exploring else leader.value
        action = drawn
        while item(table, (state, action)) < least:
            action = int(_uniform(run) * n_actions)
    return action


@inline
def _update(agent: Agent, run: Any, state: int, action: int, target: float) -> None:
    """Move an action's value towards `target`, and note its state's leader for the next choice."""
    q, pair = agent.table, (np.uint64(state), np.uint64(action))
    q[pair] += run.rate / (1 + agent.visits[pair] * run.fading) * (target - q[pair])
    agent.visits[pair] += 1
    best, second, leading = item(q, (state, 0)), -np.inf, 0
    for other in range(1, q.shape[1]):
        value = item(q, (state, other))
        leading = other if value > best else leading
        beaten = value if value < best else best
        second = beaten if beaten > second else second
        best = value if value > best else best
    leader = agent.leaders[pair[0]]
    leader.value, leader.action = best, leading if best > second else TIED


@inline
def _observe(
    agent: Agent, run: Any, state: int, action: int, reward: float, successor: int, cut: bool
) -> bool:
    """Take in one step, and return whether its episode is over."""
    if run.method == Q_LEARNING:
        _update(
            agent,
            run,
            state,
            action,
            reward + run.gamma * agent.leaders[np.uint64(successor)].value,
        )
    else:
        step = agent.trail[run.filled]
        step.state, step.action, step.reward = state, action, reward
        run.filled += 1
    episode = agent.episodes[np.uint64(run.episode)]
    episode.reward += reward
    episode.length += 1
    if not (cut or successor == len(agent.table) - 1 or episode.length == run.max_steps):
        return False
    episode.last = successor
    run.episode += 1
    if run.method != Q_LEARNING and run.method != FOLLOW_POLICY:
        _learn_from_returns(agent, run, successor)
    return True


@helper
def _learn_from_returns(agent: Agent, run: Any, last: int) -> None:
    """Move the trail's pairs towards their returns. What was cut off counts at its estimate."""
    for t in range(run.filled - 1, -1, -1):
        agent.first_step[agent.trail[t].state, agent.trail[t].action] = t
    to_come = agent.leaders[last].value
    for t in range(run.filled - 1, -1, -1):
        step = agent.trail[t]
        to_come = step.reward + run.gamma * to_come
        if run.method == EVERY_VISIT or agent.first_step[step.state, step.action] == t:
            _update(agent, run, step.state, step.action, to_come)
    run.filled = 0


@kernel
def accumulate(process: Process, cumulative: Write, start: int, stop: int) -> None:
    """Write the running sums of each pair's probabilities, for a run of states."""
    n_actions = process.rewards.shape[1]
    for pair in range(start * n_actions, stop * n_actions):
        total = 0.0
        for k in range(process.indptr[pair], process.indptr[pair + 1]):
            total += process.probabilities[k]
            cumulative[k] = total


@kernel
def simulate(
    agent: Agent, process: Process, cumulative: Read, openings: Read, chances: Read, steps: int
) -> None:
    """Play on for so many steps at most. `chances` are cumulative over the `openings` states."""
    _simulate(agent, process, cumulative, openings, chances, steps)


@helper
def _simulate(
    agent: Agent, process: Process, cumulative: Array, openings: Array, chances: Array, steps: int
) -> None:
    """Apart from its kernel, where each step would count references to the tuples' arrays."""
    run, n_actions = agent.run[0], agent.table.shape[1]
    state, over = run.state, agent.episodes[run.episode].length == 0
    for _ in range(steps):
        if over:
            if run.episode == len(agent.episodes) or run.filled >= steps:
                break
            state = openings[_search(chances, 0, len(chances), _uniform(run))]
        action = _choose(agent, run, state)
        pair = state * n_actions + action
        first = item(process.indptr, pair)
        outcome = _search(cumulative, first, item(process.indptr, pair + 1) - first, _uniform(run))
        if len(process.outcome_rewards):
            reward = item(process.outcome_rewards, outcome)
        else:
            reward = item(process.rewards, (state, action))
        successor = item(process.successors, outcome)
        over = _observe(agent, run, state, action, reward, successor, False)
        state = successor
    run.state = state


@kernel
def respond(
    runs: Write,
    table: Write,
    leaders: Write,
    visits: Write,
    first_step: Write,
    trail: Write,
    episodes: Write,
    state: int,
    reward: float,
    cut: bool,
) -> int:
    """The action to take on arriving in `state`, or OVER. An episode's first reward is not read.

    The agent comes field by field, since a tuple takes longer to pass than a step to learn.
    """
    agent, run = Agent(runs, table, leaders, visits, first_step, trail, episodes), runs[0]
    if run.action != OVER and _observe(agent, run, run.state, run.action, reward, state, cut):
        run.action = OVER
    else:
        run.state, run.action = state, _choose(agent, run, state)
    return int(run.action)


@kernel
def gather_evidence(
    agent: Agent, first: int, stop: int, every_visit: bool, slots: Write, evidence: Write
) -> int:
    """Write what the episodes on the trail tell of each value, and count the records.

    The keys are the states, then the pairs, and last the start. `slots` has an entry for each.
    """
    n_states, n_actions = len(agent.table) - 1, agent.table.shape[1]
    gamma, count, begin = agent.run[0].gamma, 0, 0
    for episode in agent.episodes[first:stop]:
        opened, to_come, tail = count, 0.0, 1.0 if episode.last < n_states else 0.0
        for t in range(begin + episode.length - 1, begin - 1, -1):
            step = agent.trail[t]
            to_come, tail = step.reward + gamma * to_come, gamma * tail
            keys = np.int64(step.state), n_states + step.state * n_actions + step.action
            for key in keys + (len(slots) - 1 if t == begin else -1,):
                if key < 0:
                    continue
                known = opened <= slots[key] < count and evidence[slots[key]].key == key
                if not known:
                    slots[key], count = count, count + 1
                record = evidence[slots[key]]
                if not (known and every_visit):  # an earlier visit replaces a later one
                    record.key, record.last = key, episode.last
                    record.count = record.total = record.tail = 0.0
                record.count += 1
                record.total += to_come
                record.tail += tail
        begin += episode.length
    return count
