"""The steps of an agent: choosing an action, observing its outcome, and learning from it.

`simulate` runs these steps in a loop over a known process. A live environment calls the same steps
one at a time, through `agent_step`, so each learning rule is written once.
"""

from typing import Any

import numpy as np
from numba import types

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import item, operation
from fastml._kernels.splitmix import uniform
from fastml._layouts.rl import EVERY_VISIT, FOLLOW_POLICY, Q_LEARNING, TIED, Agent, Process
from fastml._typing import Array, Read, Write

EPISODE_OVER = -1  # returned in place of an action when the episode has ended
MIN_FINITE = float(np.finfo(np.float64).min)


@operation
def _select(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Return `yes if condition else no`, with no branch for a random condition to mispredict."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@inline
def _uniform(run: Any) -> Any:
    """Return the run's next uniform random number, and count the draw."""
    run.n_draws += 1
    return uniform(run.seed, run.n_draws)


@inline
def _inverse_cdf(cumulative: Array, start: int, count: int, draw: float) -> int:
    """Return the index of the first of `count` entries from `start` that exceeds `draw`.

    This is a binary search. If no entry exceeds `draw`, it returns the index of the last one.
    """
    while count > 1:
        half = count >> 1
        start = _select(item(cumulative, start + half - 1) <= draw, start + half, start)
        count -= half
    return start


@inline
def _choose_action(agent: Agent, run: Any, state: int) -> int:
    """Sample the given policy's action, or else an epsilon-greedy one with ties broken at random.

    Ties and unavailable actions are handled by rejection sampling.
    """
    table, n_actions = agent.table, agent.table.shape[1]
    if run.method == FOLLOW_POLICY:
        return _inverse_cdf(table[state], 0, n_actions, _uniform(run))
    exploring = _uniform(run) < agent.episodes[np.uint64(run.episode)].epsilon
    greedy, drawn = agent.greedy[np.uint64(state)], int(_uniform(run) * n_actions)
    action: int = _select(exploring, drawn, greedy.action)
    if action == TIED or item(table, (state, action)) == -np.inf:
        threshold = MIN_FINITE if exploring else greedy.value
        action = drawn
        while item(table, (state, action)) < threshold:
            action = int(_uniform(run) * n_actions)
    return action


@inline
def _update(agent: Agent, run: Any, state: int, action: int, target: float) -> None:
    """Move an action's value towards `target`, and record the greedy action of its state."""
    q, pair = agent.table, (np.uint64(state), np.uint64(action))
    q[pair] += run.rate / (1 + agent.visits[pair] * run.decay) * (target - q[pair])
    agent.visits[pair] += 1
    best, second, best_action = item(q, (state, 0)), -np.inf, 0
    for other in range(1, q.shape[1]):
        value = item(q, (state, other))
        best_action = other if value > best else best_action
        smaller = value if value < best else best
        second = smaller if smaller > second else second
        best = value if value > best else best
    greedy = agent.greedy[pair[0]]
    greedy.value, greedy.action = best, best_action if best > second else TIED


@inline
def _observe(
    agent: Agent, run: Any, state: int, action: int, reward: float, successor: int, truncated: bool
) -> bool:
    """Learn from one step, or record it for Monte Carlo. Return whether the episode is over."""
    if run.method == Q_LEARNING:
        _update(
            agent,
            run,
            state,
            action,
            reward + run.gamma * agent.greedy[np.uint64(successor)].value,
        )
    else:
        step = agent.trajectory[run.n_recorded]
        step.state, step.action, step.reward = state, action, reward
        run.n_recorded += 1
    episode = agent.episodes[np.uint64(run.episode)]
    episode.reward += reward
    episode.length += 1
    if not (truncated or successor == len(agent.table) - 1 or episode.length == run.max_steps):
        return False
    episode.last_state = successor
    run.episode += 1
    if run.method != Q_LEARNING and run.method != FOLLOW_POLICY:
        _learn_from_returns(agent, run, successor)
    return True


@helper
def _learn_from_returns(agent: Agent, run: Any, last_state: int) -> None:
    """Move the value of each pair in the trajectory towards the return that followed it.

    The return of a truncated episode is bootstrapped from the value of `last_state`.
    """
    for t in range(run.n_recorded - 1, -1, -1):
        agent.first_step[agent.trajectory[t].state, agent.trajectory[t].action] = t
    episode_return = agent.greedy[last_state].value
    for t in range(run.n_recorded - 1, -1, -1):
        step = agent.trajectory[t]
        episode_return = step.reward + run.gamma * episode_return
        if run.method == EVERY_VISIT or agent.first_step[step.state, step.action] == t:
            _update(agent, run, step.state, step.action, episode_return)
    run.n_recorded = 0


@kernel
def cumulative_probabilities(process: Process, cumulative: Write, start: int, stop: int) -> None:
    """Write the cumulative probabilities of each pair's outcomes, for states `start` to `stop`."""
    n_actions = process.rewards.shape[1]
    for pair in range(start * n_actions, stop * n_actions):
        total = 0.0
        for k in range(process.indptr[pair], process.indptr[pair + 1]):
            total += process.probabilities[k]
            cumulative[k] = total


@kernel
def simulate(
    agent: Agent,
    process: Process,
    cumulative: Read,
    start_states: Read,
    start_cdf: Read,
    steps: int,
) -> None:
    """Continue the agent's episodes for at most `steps` steps.

    `start_cdf` holds the cumulative probabilities of the `start_states`.
    """
    _simulate(agent, process, cumulative, start_states, start_cdf, steps)


@helper
def _simulate(
    agent: Agent,
    process: Process,
    cumulative: Array,
    start_states: Array,
    start_cdf: Array,
    steps: int,
) -> None:
    """Run the loop of `simulate`. In the kernel, each step would count references to the arrays."""
    run, n_actions = agent.run[0], agent.table.shape[1]
    state, done = run.state, agent.episodes[run.episode].length == 0
    for _ in range(steps):
        if done:
            if run.episode == len(agent.episodes) or run.n_recorded >= steps:
                break
            state = start_states[_inverse_cdf(start_cdf, 0, len(start_cdf), _uniform(run))]
        action = _choose_action(agent, run, state)
        pair = state * n_actions + action
        first = item(process.indptr, pair)
        outcome = _inverse_cdf(
            cumulative, first, item(process.indptr, pair + 1) - first, _uniform(run)
        )
        if len(process.outcome_rewards):
            reward = item(process.outcome_rewards, outcome)
        else:
            reward = item(process.rewards, (state, action))
        successor = item(process.successors, outcome)
        done = _observe(agent, run, state, action, reward, successor, False)
        state = successor
    run.state = state


@kernel
def agent_step(
    runs: Write,
    table: Write,
    greedy: Write,
    visits: Write,
    first_step: Write,
    trajectory: Write,
    episodes: Write,
    state: int,
    reward: float,
    truncated: bool,
) -> int:
    """Observe the arrival in `state`, and return the next action or EPISODE_OVER.

    On an episode's first call, `reward` is ignored. The agent is passed field by field, because
    passing a tuple takes longer than learning from a step.
    """
    agent, run = Agent(runs, table, greedy, visits, first_step, trajectory, episodes), runs[0]
    if run.action != EPISODE_OVER and _observe(
        agent, run, run.state, run.action, reward, state, truncated
    ):
        run.action = EPISODE_OVER
    else:
        run.state, run.action = state, _choose_action(agent, run, state)
    return int(run.action)


@kernel
def sum_returns(
    agent: Agent, first: int, stop: int, every_visit: bool, slots: Write, return_sums: Write
) -> int:
    """Sum the returns of each recorded episode by key, and return the number of records written.

    The episodes are those from `first` to `stop`. The keys number the states, then the pairs, and
    last the start of an episode. `slots` is workspace that holds the index of each key's record.
    """
    n_states, n_actions = len(agent.table) - 1, agent.table.shape[1]
    gamma, count, begin = agent.run[0].gamma, 0, 0
    for episode in agent.episodes[first:stop]:
        first_record = count
        episode_return = 0.0
        discount = 1.0 if episode.last_state < n_states else 0.0
        for t in range(begin + episode.length - 1, begin - 1, -1):
            step = agent.trajectory[t]
            episode_return, discount = step.reward + gamma * episode_return, gamma * discount
            keys = np.int64(step.state), n_states + step.state * n_actions + step.action
            for key in keys + (len(slots) - 1 if t == begin else -1,):
                if key < 0:
                    continue
                known = first_record <= slots[key] < count and return_sums[slots[key]].key == key
                if not known:
                    slots[key], count = count, count + 1
                record = return_sums[slots[key]]
                if not (known and every_visit):  # an earlier visit replaces a later one
                    record.key, record.last_state = key, episode.last_state
                    record.count = record.total = record.discount = 0.0
                record.count += 1
                record.total += episode_return
                record.discount += discount
        begin += episode.length
    return count
