"""A parameter that counts columns must stay on its column in every subset, or be refused."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fastml.feature_selection import (
    GeneticSelector,
    RecursiveEliminator,
    SelectKBest,
    SequentialSelector,
    information_gain,
)
from fastml.feature_selection._wrapper import SearchPath
from fastml.linear_model import Lasso, Ridge
from fastml.naive_bayes import MultinomialNB
from fastml.neighbors import KNeighborsRegressor
from fastml.tree import C45Classifier, DecisionTreeRegressor
from tests.support.subjects import RegressingWitness

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.random(120), "b": RNG.integers(4, size=120), "c": RNG.random(120)})
Y = (X.b % 2 + X.b / 2 + 2 * X.c + 0.1 * RNG.standard_normal(120)).to_numpy()


def encoding(chosen, transformer=None):
    step = transformer or OneHotEncoder(), chosen
    return make_pipeline(make_column_transformer(step, remainder="passthrough"), LinearRegression())


def boosting(**options):
    return HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=5, **options)


def filtering(places):
    best = SelectKBest(partial(information_gain, discrete_features=places), k=1)
    return make_pipeline(best, C45Classifier())


def lasso(*weights):
    return Lasso(0.1, penalty_weights=np.array(weights))


def neighbours(**options):
    return KNeighborsRegressor(
        metric="minkowski" if "w" in options else "seuclidean", metric_params=options
    )


COLUMN = FunctionTransformer(lambda values: np.c_[np.asarray(values) % 2])

# Each estimator as it is written for a, b and c, and as one would write it for b and c.
SAME = {
    "places": (C45Classifier(categorical_features=[1]), C45Classifier(categorical_features=[0])),
    "names": (C45Classifier(categorical_features=["b"]), C45Classifier(categorical_features=[0])),
    "left out": (C45Classifier(categorical_features=[True, False, False]), C45Classifier()),
    "function": (filtering([0, 1]), filtering([0])),
    "counts": (MultinomialNB(alpha=[1, 90, 3]), MultinomialNB(alpha=[90, 3])),
    "targets": (Ridge(alpha=[2.0]), Ridge(alpha=[2.0])),
    "monotonic": (
        DecisionTreeRegressor(monotonic_cst=[0, -1, 1]),
        DecisionTreeRegressor(monotonic_cst=[-1, 1]),
    ),
    "boosting": (
        boosting(monotonic_cst={"c": -1}, categorical_features=[1], interaction_cst=[[0, 1]]),
        boosting(monotonic_cst=[0, -1], categorical_features=[0], interaction_cst=[[0]]),
    ),
    "scaled": (
        make_pipeline(StandardScaler(), lasso(50, 0, 2)),
        make_pipeline(StandardScaler(), lasso(0, 2)),
    ),
    "search": (GridSearchCV(lasso(50, 0, 0.5), {}, cv=2), lasso(0, 0.5)),
    "vote": (VotingRegressor([("m", lasso(50, 0, 0.5))]), lasso(0, 0.5)),
    "weights": (neighbours(w=[9, 1, 50]), neighbours(w=[1, 50])),
    "variances": (neighbours(V=[0.1, 9, 1]), neighbours(V=[9, 1])),
    "transformer": (encoding([1]), encoding([0])),
    "from the end": (encoding([-2]), encoding([0])),
    "slice": (encoding(slice("b", "b")), encoding([0])),
    "by name": (encoding(["a", "b"], StandardScaler()), LinearRegression()),
    "by function": (encoding(lambda X: [1]), encoding([0])),
    "single": (encoding(1, COLUMN), encoding(0, COLUMN)),
}


@pytest.mark.parametrize("name", SAME)
def test_a_subset_is_scored_as_if_the_estimator_were_written_for_it(name, monkeypatch):
    whole, part = SAME[name]
    y, before = Y > 2 if is_classifier(whole) else Y, repr(whole)

    def search(self, engine, advance):
        return SearchPath([np.array([False, True, True])], 0)

    monkeypatch.setattr(SequentialSelector, "_search", search)
    found = SequentialSelector(whole, cv=2).fit(X, y)
    assert_allclose(found.score_, cross_val_score(part, X[["b", "c"]], y, cv=2).mean())
    assert repr(whole) == before


@pytest.mark.parametrize(
    "wrapper", [SequentialSelector, RecursiveEliminator, partial(GeneticSelector, random_state=0)]
)
def test_every_wrapper_keeps_a_number_numeric(wrapper):
    found = wrapper(C45Classifier(categorical_features=[0]), cv=2)
    assert found.fit(X[["b", "c", "a"]].to_numpy(), X.c > 0.5).support_.tolist() == [0, 1, 0]


class Picks(RegressingWitness):
    def __init__(self, columns=(1,)):
        self.columns = columns


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (make_pipeline(PCA(), lasso(1, 1, 1)), "penalty_weights refers to columns of the output"),
        (GridSearchCV(Lasso(), {"penalty_weights": [[1, 1, 0]]}), "candidates of a search"),
        (KNeighborsRegressor(metric="mahalanobis", metric_params={"VI": np.eye(3)}), "metric_par"),
        (Picks(), "columns refers to columns"),
        (lasso(1, 1), "each of 3 columns"),
        (encoding([3]), "lists 3"),
        (make_pipeline(make_column_transformer((PCA(), [1])), Ridge()), r"drops the columns \['a'"),
    ],
)
def test_what_cannot_follow_its_column_is_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        SequentialSelector(model, cv=2).fit(X, Y)
