"""Finite Markov decision processes: planning where the model is known, and learning from play."""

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
