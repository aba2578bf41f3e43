"""The base class of planners and learners: a table of action values, and its policy."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._base.estimator import Estimator
from fastml._typing import Array
from fastml.rl._numbering import check_ranges, decode, encode


class TabularEstimator(Estimator):
    """An estimator that is fitted to a decision problem, and predicts actions."""

    value_: Array
    q_: Array
    policy_: Array
    _ranges: list[Array]  # of the states, and of the actions

    def predict(self, states: Any) -> Any:
        """Return the policy's action in one state, or in each of an array of states.

        Parameters
        ----------
        states : state, or array of states
            The problem's own observations. Where a Gymnasium space has a `start`, they count from
            there. Where it has several parts, these lie along the last axis, or keep the shape of
            the space.

        Returns
        -------
        actions : int or ndarray
            The problem's own actions. The parts of a compound action lie along the last axis.
        """
        rows = self.state_index(states)
        return decode(self.policy_[rows], self._ranges[1])

    def state_index(self, states: Any) -> Any:
        """Return the row of each state in `value_`, `q_` and `policy_`.

        The rows number the states from zero. The last part of a compound state varies fastest, and
        the keys of a `Dict` space are sorted.

        Parameters
        ----------
        states : state, or array of states
            The problem's own observations, as in `predict`.

        Returns
        -------
        rows : int or ndarray
            The row of each state.
        """
        check_is_fitted(self, "policy_")
        return encode(states, self._ranges[0])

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
