"""Score a fitted candidate, with `error_score` in place of a score that cannot be had."""

import traceback
from numbers import Number
from typing import Any

import numpy as np

from fastml._runtime.pool import checkpoint
from fastml._sklearn.scorers import scores_several
from fastml._typing import Matrix
from fastml.exceptions import warn


def score_model(
    model: Any, X: Matrix, y: Any, scorer: Any, params: dict[str, Any], error_score: Any
) -> Any:
    """Return the scorer's number, or its dict of several."""
    try:
        score = scorer(model, *([X] if y is None else [X, y]), **params)
    except Exception:
        if must_raise(error_score):
            raise
        return failed_score(error_score, traceback.format_exc())
    if not isinstance(score, dict):
        return _checked_score(score, scorer)
    return {
        # scikit-learn's scorer of several metrics gives the traceback of one that failed.
        name: failed_score(error_score, one)
        if isinstance(one, str) and scores_several(scorer)
        else _checked_score(one, name)
        for name, one in score.items()
    }


def must_raise(error_score: Any) -> bool:
    """Return whether a failure ends the search. A fit that was cancelled has not failed."""
    checkpoint()
    return isinstance(error_score, str)


def failed_score(error_score: Any, details: str) -> Any:
    """Warn that scoring has failed, and return the score that stands for that."""
    checkpoint()  # the scorer of several metrics catches a cancellation too
    warn(f"Scoring failed, so this candidate's score on this fold is {error_score}.\n{details}")
    return error_score


def _checked_score(score: Any, scorer: Any) -> Any:
    if hasattr(score, "item") and np.size(score) == 1:
        score = score.item()
    if not isinstance(score, Number):
        raise ValueError(f"scoring must return a number, but {scorer} returned {score!r}.")
    return score
