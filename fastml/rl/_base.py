"""What planners and learners share: a table of action values, and the policy that acts on it."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._base.estimator import Estimator
from fastml._typing import Array
from fastml.rl._numbering import check_ranges, numbers_of, values_of


class Tabular(Estimator):
    """An estimator that is fitted to a decision problem, and predicts actions."""

    value_: Array
    q_: Array
    policy_: Array
    _ranges: list[Array]  # of the states, and of the actions

    def predict(self, states: Any) -> Any:
        """The policy's action in one state, or in each of an array of states.

        States and actions are the problem's own: where a Gymnasium space has a `start`, they count
        from there, and where it has several parts, these lie along the last axis. A state
        may also keep the shape of its space.
        """
        rows = self.state_index(states)
        return values_of(self.policy_[rows], self._ranges[1])

    def state_index(self, states: Any) -> Any:
        """The row of each state in `value_`, `q_` and `policy_`."""
        check_is_fitted(self, "policy_")
        return numbers_of(states, self._ranges[0])

    def _check_state(self) -> None:
        q, policy = self.q_, self.policy_
        check_ranges(self._ranges, q.shape)
        if not (
            q.dtype.kind == self.value_.dtype.kind == "f"
            and policy.dtype.kind == "i"
            and self.value_.shape == policy.shape == q.shape[:1]
            and 0 <= policy.min() <= policy.max() < q.shape[1]
        ):
            raise ValueError("value_, q_ and policy_ do not agree.")
        self._check_values()

    def _check_values(self) -> None:
        chosen = self.q_[np.arange(len(self.q_)), self.policy_]
        if not (np.isfinite([self.value_, chosen]).all() and (self.q_.max(1) == self.value_).all()):
            raise ValueError("its values are not finite, or not the best of q_.")
