"""Finite Markov decision processes: planning with a known model, and learning from episodes."""

from fastml.rl._learning import MonteCarloControl, MonteCarloEvaluation, QLearning
from fastml.rl._mdp import MDP
from fastml.rl._planning import PolicyIteration, ValueIteration, evaluate_policy

__all__ = [
    "MDP",
    "MonteCarloControl",
    "MonteCarloEvaluation",
    "PolicyIteration",
    "QLearning",
    "ValueIteration",
    "evaluate_policy",
]
