"""Finite Markov decision processes: planning in a known one, and learning from episodes.

Planning solves the Bellman optimality equation, by value iteration with MacQueen's bounds or by
Howard's policy iteration. Learning estimates action values from episodes, by Q-learning or from
Monte Carlo returns. The kernels are Numba only.

Sources: Puterman, "Markov Decision Processes" (1994); Sutton and Barto, "Reinforcement Learning: An
Introduction" (second edition, 2018); van der Vorst, "Bi-CGSTAB" (1992).

Files:

- `build` turns arrays or a table of outcomes into a `Process`, and `process` checks one.
- `planning` has value iteration and policy iteration.
- `values` evaluates a policy exactly, with the linear solvers of `linear`.
- `graph` answers the questions of reachability that decide the values when gamma is 1.
- `play` runs episodes, in a `Process` or in a live `Environment`.
- `learning` has Q-learning and Monte Carlo control, and `monte_carlo` has Monte Carlo evaluation.

Routes of exact evaluation (`linear.choose_route`):

- "direct", up to 1,000 states: sparse LU factorisation.
- "krylov", above that: preconditioned BiCGSTAB, whose memory is proportional to the number of
  transitions. If rounds of 60 steps do not converge, `linear.choose_fallback` picks LU where a
  banded elimination takes at most 4e9 multiplications, and otherwise rounds of 20,000 steps.

Value iteration with gamma < 1 tries Aitken's extrapolation every 24 sweeps. Once MacQueen's bounds
meet `tol`, each state's equation must also hold to 100 `tol` (1 - gamma) times the size of its own
terms, or to a hundredth of that after this check has failed once. Policy iteration finishes what
the sweeps cannot bring that far. With gamma = 1, it takes over when the sweeps settle, or after
1,000 of them.
"""

from fastml.solvers.rl.build import process_from_arrays, process_from_outcomes
from fastml.solvers.rl.learning import Learned, fit_monte_carlo_control, fit_q_learning
from fastml.solvers.rl.monte_carlo import Estimates, fit_monte_carlo_evaluation
from fastml.solvers.rl.planning import Plan, fit_policy_iteration, fit_value_iteration
from fastml.solvers.rl.play import Environment
from fastml.solvers.rl.process import as_floats, check_process, outcome_matrix, read_only
from fastml.solvers.rl.values import policy_values

__all__ = [
    "Environment",
    "Estimates",
    "Learned",
    "Plan",
    "as_floats",
    "check_process",
    "fit_monte_carlo_control",
    "fit_monte_carlo_evaluation",
    "fit_policy_iteration",
    "fit_q_learning",
    "fit_value_iteration",
    "outcome_matrix",
    "policy_values",
    "process_from_arrays",
    "process_from_outcomes",
    "read_only",
]
