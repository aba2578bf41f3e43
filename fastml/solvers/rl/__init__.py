"""Finite Markov decision processes: `planning` in a known one, and `learning` from play.

Sources: Puterman, "Markov Decision Processes", and Sutton and Barto, "Reinforcement Learning".
"""

from fastml.solvers.rl.build import process_from_arrays, process_from_outcomes
from fastml.solvers.rl.learning import Learned, fit_monte_carlo_control, fit_q_learning
from fastml.solvers.rl.monte_carlo import Estimates, fit_monte_carlo_evaluation
from fastml.solvers.rl.planning import Plan, fit_policy_iteration, fit_value_iteration
from fastml.solvers.rl.play import Environment
from fastml.solvers.rl.process import check_process, floats, frozen, outcome_matrix
from fastml.solvers.rl.values import policy_values

__all__ = [
    "Environment",
    "Estimates",
    "Learned",
    "Plan",
    "check_process",
    "fit_monte_carlo_control",
    "fit_monte_carlo_evaluation",
    "fit_policy_iteration",
    "fit_q_learning",
    "fit_value_iteration",
    "floats",
    "frozen",
    "outcome_matrix",
    "policy_values",
    "process_from_arrays",
    "process_from_outcomes",
]
