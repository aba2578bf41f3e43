"""Stratified folds of subjects, who have two rows on average and a rare event."""

from typing import Any

import numpy as np
import sklearn.model_selection

from benchmarks.case import Case
from fastml.model_selection import StratifiedGroupKFold

Problem = tuple[np.ndarray, np.ndarray]  # each row's outcome and subject


def stays(n: int) -> Problem:
    rng = np.random.default_rng(0)
    return rng.random(n) < 0.1, rng.integers(n // 2, size=n)


def held_out_rows(splitter: Any, problem: Problem) -> np.ndarray:
    return np.concatenate([test for _, test in splitter.split(problem[0], *problem)])


def sklearn_folds(problem: Problem) -> np.ndarray:
    return held_out_rows(sklearn.model_selection.StratifiedGroupKFold(), problem)


CASES = [
    Case(
        name="stratified-group-folds",
        make=stays,
        rows=5_000,
        large_rows=30_000,
        fastml=lambda problem: held_out_rows(StratifiedGroupKFold(), problem),
        reference=sklearn_folds,
        sklearn=sklearn_folds,
        check=lambda _, found, expected: np.testing.assert_array_equal(found, expected),
    )
]
