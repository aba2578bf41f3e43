"""Naive Bayes: Gaussian fits and predictions on dense rows, and the others on sparse counts."""

from functools import partial
from typing import Any

import numpy as np
import sklearn.naive_bayes

import fastml.naive_bayes
from benchmarks.case import Case
from benchmarks.data import clusters
from benchmarks.words import word_counts


def dense(n: int) -> tuple[Any, Any]:
    y = np.random.default_rng(1).integers(5, size=n)
    return clusters(n, 50, 1, 1.0) + 0.1 * y[:, None], y


def fitted_means(library: Any, problem: Any) -> Any:
    return library.GaussianNB().fit(*problem).theta_


def probabilities(name: str, library: Any, problem: Any) -> Any:
    return getattr(library, name)().fit(*problem).predict_proba(problem[0])


def case(name: str, make: Any, large_rows: int, run: Any) -> Case:
    theirs = partial(run, sklearn.naive_bayes)
    return Case(
        name=f"naive-bayes-{name}",
        make=make,
        rows=large_rows // 50,
        large_rows=large_rows,
        fastml=partial(run, fastml.naive_bayes),
        reference=theirs,
        sklearn=theirs,
        check=lambda _, found, expected: np.testing.assert_allclose(found, expected, atol=1e-7),
    )


CASES = [
    case("gaussian-fit", dense, 1_000_000, fitted_means),
    case("gaussian-fit-predict", dense, 1_000_000, partial(probabilities, "GaussianNB")),
    case("multinomial-sparse", word_counts, 100_000, partial(probabilities, "MultinomialNB")),
    case("bernoulli-sparse", word_counts, 100_000, partial(probabilities, "BernoulliNB")),
]
