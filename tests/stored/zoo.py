"""A small fitted model of every estimator, made from synthetic data.

`python -m tests.stored.zoo` stores those that the current format's folder lacks. A stored file is
never replaced: every later release must load it and predict the same.
"""

import pickle
import pkgutil
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import sparse

import fastml
from fastml._base.stored import FORMAT_VERSION, Storable
from fastml.linear_model import LinearRegression
from tests.support.helpers import blobs

FOLDER = Path(__file__).parent
METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "score_samples",
    "transform",
    "kneighbors",
)
SMALL = {
    "n_estimators": 3,
    "hidden_layer_sizes": (4,),
    "n_clusters": 3,
    "n_components": 2,
    "n_episodes": 50,
    "n_generations": 2,
    "random_state": 0,
}
INTERCEPTS = {"fit_intercept": [True, False]}
SEARCH = {"estimator": LinearRegression(), "error_score": "raise"}
PARAMETERS = {
    "CountVectorizer": {"stemmer": "english", "stop_words": "english"},
    "CurveRegressor": {"model": "exponential"},
    "DBSCAN": {"eps": 1.5},
    "ElasticNetCV": {"alphas": 5},
    "GeneticSelector": {"estimator": LinearRegression()},
    "GridSearchCV": SEARCH | {"param_grid": INTERCEPTS},
    "LassoCV": {"alphas": 5},
    "LogisticRegressionCV": {"Cs": [0.1, 1], "cv": 2},
    "MLPClassifier": {"learning_rate_init": 0.05, "tol": 0.01},
    "MLPRegressor": {"learning_rate_init": 0.05, "tol": 0.01},
    "MonteCarloEvaluation": {"policy": [0, 1, 0, 1]},
    "NMF": {"tol": 0.01},
    "RandomizedSearchCV": SEARCH | {"param_distributions": INTERCEPTS, "n_iter": 2},
    "RecursiveEliminator": {"estimator": LinearRegression()},
    "SequentialSelector": {"estimator": LinearRegression()},
}
NOTES = ["No chest pain when running", "Type 1 diabetes", "The pain runs down the left arm"]


def public_estimators():
    found = {}
    for package in pkgutil.walk_packages(fastml.__path__, "fastml."):
        if package.ispkg and "._" not in package.name:
            module = import_module(package.name)
            found |= {name: getattr(module, name) for name in getattr(module, "__all__", ())}
    return {
        name: kind
        for name, kind in sorted(found.items())
        if isinstance(kind, type) and issubclass(kind, Storable) and hasattr(kind, "fit")
    }


ESTIMATORS = public_estimators()


def fitted(name):
    """The model, and input for it."""
    model = ESTIMATORS[name](**PARAMETERS.get(name, {}))
    model.set_params(**{key: SMALL[key] for key in SMALL.keys() & model.get_params().keys()})
    X, labels = blobs(45, 4, 3)
    X, package = X - X.min(), type(model).__module__.removeprefix("fastml.")
    if name == "SelectKBest":
        return model.set_params(k=2).fit(X, labels), X[:8]
    if package == "rl":
        return model.fit(decision_process()), np.arange(4)
    if package == "feature_extraction.text":
        return model.fit(NOTES), NOTES
    X = X[:, :1] if package == "curves" else X
    X = X * (X.mean() < X) if name == "BernoulliNB" else X
    is_classifier = model.__sklearn_tags__().estimator_type == "classifier"
    y = np.array(["a", "b", "c"])[labels] if is_classifier else X[:, 0] + labels
    return model.fit(X, y), X[:8] * 1.01


def decision_process():
    from fastml.rl import MDP

    rng = np.random.default_rng(0)
    return MDP(rng.dirichlet(np.ones(4), (4, 2)), rng.normal(size=(4, 2)), terminal=[3])


def answers(model, X):
    """All that the model says of X; if it has no method for new rows, its labels."""
    found = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    return {
        name: answer.toarray() if sparse.issparse(answer) else np.asarray(answer)
        for name, answer in (found or {"labels_": model.labels_}).items()
    }


def main():
    folder = FOLDER / f"format{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name in ESTIMATORS:
        if not (file := folder / f"{name}.pickle").exists():
            model, X = fitted(name)
            file.write_bytes(pickle.dumps((model, X, answers(model, X))))


if __name__ == "__main__":
    main()
