"""Small decision problems that several test modules use."""

from functools import cache

import gymnasium
import numpy as np

from fastml.rl import MDP, ValueIteration, evaluate_policy


def random_arrays(n_states, n_actions, seed=0):
    """Dense transitions, half of them zero, and rewards by state and action."""
    rng = np.random.default_rng(seed)
    transitions = rng.random((n_states, n_actions, n_states))
    transitions *= transitions >= np.median(transitions, axis=2, keepdims=True)
    return transitions / transitions.sum(2, keepdims=True), rng.normal(size=(n_states, n_actions))


@cache
def toy(name):
    return MDP.from_gymnasium(gymnasium.make(name))


def share_of_optimum(mdp, policy, gamma=0.99):
    """1 for an optimal policy, less the share of the optimal start value that it loses."""
    best = mdp.start @ ValueIteration(gamma).fit(mdp).value_
    return 1 - (best - mdp.start @ evaluate_policy(mdp, policy, gamma)) / abs(best)


class Scripted(gymnasium.Env):
    """An environment whose steps are `rule(state, action)`."""

    def __init__(self, states, actions, first, rule):
        self.observation_space, self.action_space = states, actions
        self.first, self.rule = first, rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.first
        return self.state, {}

    def step(self, action):
        assert action in self.action_space
        self.state, *outcome = self.rule(self.state, action)
        return self.state, *outcome, {}
