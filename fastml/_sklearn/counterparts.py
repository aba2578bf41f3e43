"""The classes that both libraries have, and how a model's state passes from one to the other.

Importing this module imports neither scikit-learn nor an estimator. `counterpart` loads one
family when it is first asked for.
"""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from fastml._sklearn.originals import original_class
from fastml._sklearn.parameters import OnLoss, refuse, translated
from fastml._sklearn.transfer import State, Transfer
from fastml.exceptions import UnsupportedOptionError


class Place(NamedTuple):
    """A class's public package, which both libraries name alike, and its module in `families`."""

    package: str
    family: str


PLACES = {
    "DBSCAN": Place("cluster", "cluster"),
    "HDBSCAN": Place("cluster", "hdbscan"),
    "KMeans": Place("cluster", "cluster"),
    "MeanShift": Place("cluster", "cluster"),
    "SpectralClustering": Place("cluster", "cluster"),
    "NMF": Place("decomposition", "decomposition"),
    "PCA": Place("decomposition", "decomposition"),
    "ExtraTreesClassifier": Place("ensemble", "forest"),
    "ExtraTreesRegressor": Place("ensemble", "forest"),
    "GradientBoostingClassifier": Place("ensemble", "boosting"),
    "GradientBoostingRegressor": Place("ensemble", "boosting"),
    "RandomForestClassifier": Place("ensemble", "forest"),
    "RandomForestRegressor": Place("ensemble", "forest"),
    "CountVectorizer": Place("feature_extraction.text", "features"),
    "SelectKBest": Place("feature_selection", "features"),
    "ElasticNet": Place("linear_model", "linear"),
    "ElasticNetCV": Place("linear_model", "linear"),
    "Lasso": Place("linear_model", "linear"),
    "LassoCV": Place("linear_model", "linear"),
    "LinearRegression": Place("linear_model", "linear"),
    "LogisticRegression": Place("linear_model", "linear"),
    "PoissonRegressor": Place("linear_model", "glm"),
    "Ridge": Place("linear_model", "linear"),
    "KNNImputer": Place("impute", "impute"),
    "LogisticRegressionCV": Place("linear_model", "linear_cv"),
    "RidgeCV": Place("linear_model", "linear_cv"),
    "GaussianMixture": Place("mixture", "mixture"),
    "GridSearchCV": Place("model_selection", "search"),
    "RandomizedSearchCV": Place("model_selection", "search"),
    "BernoulliNB": Place("naive_bayes", "naive_bayes"),
    "GaussianNB": Place("naive_bayes", "naive_bayes"),
    "MultinomialNB": Place("naive_bayes", "naive_bayes"),
    "KNeighborsClassifier": Place("neighbors", "neighbors"),
    "KNeighborsRegressor": Place("neighbors", "neighbors"),
    "NearestNeighbors": Place("neighbors", "neighbors"),
    "MLPClassifier": Place("neural_network", "mlp"),
    "MLPRegressor": Place("neural_network", "mlp"),
    "LinearSVC": Place("svm", "glm"),
    "SVC": Place("svm", "svm"),
    "SVR": Place("svm", "svm"),
    "DecisionTreeClassifier": Place("tree", "tree"),
    "DecisionTreeRegressor": Place("tree", "tree"),
}

COLUMNS = ("n_features_in_", "feature_names_in_")


class Counterpart(NamedTuple):
    """fastml's class and scikit-learn's of one name.

    The state is moved in place, between models that already have their parameters. Arrays are
    shared where both libraries keep them alike. What cannot be carried raises
    `UnsupportedOptionError`, and then neither model has changed.
    """

    ours: Any
    theirs: Any
    transfer: Transfer

    def export_state(self, ours: Any, theirs: Any, *, whole: bool = False) -> None:
        """Write the fitted state of fastml's model into scikit-learn's.

        Unless it is `whole`, neighbours get no search tree, and scikit-learn uses brute force.
        """
        if vars(ours).get("_time_columns"):
            raise UnsupportedOptionError(
                "It was fitted on dates or durations, which fastml reads as seconds and "
                "scikit-learn does not. Convert those columns to numbers, and fit it again."
            )
        state = self.transfer.exported(ours, theirs)
        _write(
            state | self.transfer.exported_slowly(ours, theirs) if whole else state, ours, theirs
        )

    def import_state(self, theirs: Any, ours: Any, *, whole: bool = False) -> None:
        """Write the fitted state of scikit-learn's model into fastml's.

        Unless it is `whole`, it lacks what takes a pass over the training rows or the nodes. Trees
        and forests can then only predict and `apply`, on rows that were cast to float32.
        """
        state = self.transfer.imported(theirs, ours)
        _write(
            state | self.transfer.imported_slowly(theirs, ours) if whole else state, theirs, ours
        )

    def their_parameters(self, ours: Any, on_loss: OnLoss = refuse) -> State:
        """Return the arguments for scikit-learn's class that mean what the model's do."""
        return translated(
            ours, self.ours, self.theirs, self.transfer.their_overrides(ours), on_loss
        )

    def our_parameters(self, theirs: Any) -> State:
        """Return the arguments for fastml's class that mean what the model's do."""
        return translated(
            theirs, self.theirs, self.ours, self.transfer.our_overrides(theirs), refuse
        )


@cache
def counterpart(name: str) -> Counterpart:
    """Return the two classes of a name in `PLACES`, with the means to pass between them."""
    package, family = PLACES[name]
    ours = getattr(import_module(f"fastml.{package}"), name)
    theirs = original_class(import_module(f"sklearn.{package}"), name)
    transfers = import_module(f"fastml._sklearn.families.{family}").TRANSFERS
    return Counterpart(ours, theirs, transfers[name])


def _write(state: State, source: Any, target: Any) -> None:
    given, written = vars(source), vars(target)
    for name in COLUMNS:
        if name in given:
            written[name] = given[name]
        else:
            written.pop(name, None)
    written.update(state)
