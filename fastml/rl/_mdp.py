"""A finite Markov decision process."""

from typing import Any, Self

import numpy as np

from fastml._base.stored import Storable
from fastml._layouts.rl import Process
from fastml._typing import Array, Matrix
from fastml.rl._gymnasium import GymnasiumAdapter
from fastml.rl._numbering import check_ranges, plain_ranges
from fastml.solvers.rl import (
    check_process,
    outcome_matrix,
    process_from_arrays,
    process_from_outcomes,
    read_only,
)


class MDP(Storable):
    """A finite Markov decision process, checked and copied on entry.

    Parameters
    ----------
    transitions : array or sparse matrix
        `transitions[s, a, t]` is the probability that action a leads from state s to state t. The
        shape is (n_states, n_actions, n_states), or (n_states * n_actions, n_states) with the row
        `s * n_actions + a`. A list of sparse (n_states, n_states) matrices, one for each action,
        is accepted too. Each row must sum to 1 within 1e-6, and is then rescaled. An array of shape
        (n_actions, n_states, n_states) needs `.transpose(1, 0, 2)`; where the two counts are equal,
        a missing transpose cannot be detected.
    rewards : array or sparse matrix
        The reward of each state, of shape (n_states,); of each state and action, of shape
        (n_states, n_actions); or of each transition, in any form of `transitions`. Rewards must
        lie within ±1e140.
    terminal : state numbers or a boolean mask, optional
        Entering one of these states ends the episode. They are worth zero, and their own
        transitions and rewards are not used.
    start : int or array of shape (n_states,), optional
        The state in which episodes begin, or the probability of each. By default all states that
        are not terminal are equally likely.
    available : boolean array of shape (n_states, n_actions), optional
        The actions that can be taken; by default, all. The rows of the others are not used, and
        their action values are -inf.

    Attributes
    ----------
    n_states, n_actions : int
        The numbers of states and of actions.
    transitions : CSR array of shape (n_states * n_actions, n_states)
        What a row lacks to sum to 1 is its probability of ending the episode.
    rewards : ndarray of shape (n_states, n_actions)
        The expected reward; -inf where the action is not available.
    available : ndarray of shape (n_states, n_actions)
        Whether each action can be taken in each state.
    start : ndarray of shape (n_states,)
        The probability that an episode begins in each state.
    process : fastml.solvers.Process
        The arrays as the solvers take them.

    Notes
    -----
    All numbers are float64. An MDP takes 12 bytes for each possible transition, 8 more with rewards
    by transition, and 16 for each state and action. It can be stored with pickle, joblib or skops,
    and is checked on loading.

    Examples
    --------
    >>> from fastml.rl import MDP
    >>> transitions = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]  # in state 0, stay or move to state 1
    >>> MDP(transitions, rewards=[[0, 1], [0, 0]], terminal=[1])
    <MDP with 2 states and 2 actions>
    """

    def __init__(
        self,
        transitions: Matrix,
        rewards: Matrix,
        terminal: Any = None,
        *,
        start: Any = None,
        available: Any = None,
    ) -> None:
        self._set_process(
            process_from_arrays(transitions, rewards, terminal, start=start, available=available)
        )

    @classmethod
    def from_outcomes(
        cls,
        outcomes: Any,
        terminal: Any = None,
        *,
        start: Any = None,
        n_states: int | None = None,
        n_actions: int | None = None,
    ) -> Self:
        """Build an MDP from a table with one row for each outcome.

        Parameters
        ----------
        outcomes : array of shape (n_outcomes, 5) or (n_outcomes, 6)
            Rows of (state, action, probability, next state, reward, terminated). The last column is
            optional; it ends the episode with that outcome, whichever state it leads to. Several
            rows may lead to one state with different rewards. An action without rows is not
            available.
        terminal, start : optional
            As in `MDP`.
        n_states, n_actions : int, optional
            By default, one more than the highest number in the rows.

        Returns
        -------
        MDP
            The checked process.
        """
        counts = {"n_states": n_states, "n_actions": n_actions}
        process = process_from_outcomes(outcomes, terminal, start=start, **counts)
        return cls.__new__(cls)._set_process(process)

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """Build an MDP from the `P` and `initial_state_distrib` of a toy-text environment.

        Parameters
        ----------
        env : gymnasium.Env
            The environment. A wrapper that could change the steps is refused, as is Taxi's fickle
            passenger, because `P` shows neither.

        Returns
        -------
        MDP
            The process. Nothing follows a transition that terminates, and a time limit is not part
            of the process.
        """
        adapter = GymnasiumAdapter(env)
        return cls.__new__(cls)._set_process(adapter.model(), adapter.ranges)

    @property
    def process(self) -> Process:
        return read_only(Process(**self.arrays_))

    @property
    def n_states(self) -> int:
        return len(self.rewards)

    @property
    def n_actions(self) -> int:
        return int(self.rewards.shape[1])

    @property
    def transitions(self) -> Matrix:
        matrix = outcome_matrix(check_process(self.process))[:, :-1]
        # SciPy skips the work if its cached flags say that it is done, and they can be stale.
        matrix.has_sorted_indices = matrix.has_canonical_format = False
        matrix.sum_duplicates()
        return matrix

    @property
    def rewards(self) -> Array:
        return self.process.rewards

    @property
    def available(self) -> Array:
        return np.isfinite(self.rewards)

    @property
    def start(self) -> Array:
        return self.process.start

    def __repr__(self) -> str:
        return f"<MDP with {self.n_states:,} states and {self.n_actions:,} actions>"

    def _set_process(self, process: Process, ranges: list[Array] | None = None) -> Self:
        self.arrays_: dict[str, Array] = process._asdict()
        self._ranges = ranges or [plain_ranges(count) for count in process.rewards.shape]
        return self

    def _check_state(self) -> None:
        check_ranges(self._ranges, check_process(self.process).rewards.shape)


def as_mdp(problem: Any) -> MDP:
    """Return `problem` if it is an MDP, and otherwise the MDP of that Gymnasium environment."""
    return problem if isinstance(problem, MDP) else MDP.from_gymnasium(problem)
