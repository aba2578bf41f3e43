"""The classes and functions that the patch serves.

fastml's `CountVectorizer` gives other columns, so only a step of scikit-learn's is served.
"""

from typing import NamedTuple

from fastml._sklearn.vectorisers import COUNTING
from fastml.exceptions import UnsupportedOptionError


class NothingToGain(UnsupportedOptionError):
    """The call is short, or is scikit-learn's own. Only the log's level DEBUG tells of it."""


class Served(NamedTuple):
    """What the patch needs to know of one name.

    Both libraries have the name in `package`. A class lists its `methods`, and a function has none.
    A method that only calls served ones, as `score` calls `predict`, needs no entry. `rule` names a
    function of `fastml._patch.rules`, for a name that means something else to fastml.
    """

    package: str
    methods: str = ""
    rule: str | None = None
    fits_folds: bool = False  # then the rule gets scikit-learn's function, and returns one to call


REGRESSOR = "fit predict"
CLASSIFIER = "fit predict predict_proba"
BAYES = f"{CLASSIFIER} partial_fit predict_log_proba predict_joint_log_proba"
TRANSFORMER = "fit fit_transform transform"
MIXTURE = f"{CLASSIFIER} fit_predict score_samples"
SEARCH = "fit kneighbors __getstate__"
RADIUS = "radius_neighbors radius_neighbors_graph"

# `k_means`, `dbscan`, `kneighbors_graph` and their like gain through the classes that they call.
SERVED = {
    "DBSCAN": Served("cluster", "fit", "cluster.dbscan"),
    "HDBSCAN": Served("cluster", "fit", "hdbscan.hdbscan"),
    "KMeans": Served("cluster", f"{TRANSFORMER} predict score", "cluster.kmeans"),
    "MeanShift": Served("cluster", "fit predict", "cluster.mean_shift"),
    "SpectralClustering": Served("cluster", "fit", "cluster.spectral"),
    "estimate_bandwidth": Served("cluster", rule="cluster.estimate_bandwidth"),
    "kmeans_plusplus": Served("cluster", rule="cluster.kmeans_plusplus"),
    "NMF": Served("decomposition", TRANSFORMER, "decomposition.nmf"),
    "PCA": Served("decomposition", TRANSFORMER, "decomposition.pca"),
    "ExtraTreesClassifier": Served("ensemble", "fit predict_proba apply", "categories.forest"),
    "ExtraTreesRegressor": Served("ensemble", "fit predict apply", "categories.forest"),
    "GradientBoostingClassifier": Served("ensemble", "fit decision_function", "boosting.boosting"),
    "GradientBoostingRegressor": Served("ensemble", "fit predict", "boosting.boosting"),
    "RandomForestClassifier": Served("ensemble", "fit predict_proba apply", "categories.forest"),
    "RandomForestRegressor": Served("ensemble", "fit predict apply", "categories.forest"),
    "ElasticNet": Served("linear_model", REGRESSOR, "linear.lasso"),
    "ElasticNetCV": Served("linear_model", REGRESSOR, "linear.lasso_cv"),
    "Lasso": Served("linear_model", REGRESSOR, "linear.lasso"),
    "LassoCV": Served("linear_model", REGRESSOR, "linear.lasso_cv"),
    "LinearRegression": Served("linear_model", REGRESSOR, "linear.least_squares"),
    "LogisticRegression": Served("linear_model", "fit decision_function", "linear.logistic"),
    "PoissonRegressor": Served("linear_model", "fit", "glm.poisson"),
    "Ridge": Served("linear_model", REGRESSOR, "linear.ridge"),
    "enet_path": Served("linear_model", rule="linear.path"),
    "lasso_path": Served("linear_model", rule="linear.path"),
    "KNNImputer": Served("impute", "transform", "impute.knn_imputer"),
    "LogisticRegressionCV": Served("linear_model", "fit", "linear_cv.logistic"),
    "RidgeCV": Served("linear_model", "fit", "linear_cv.ridge"),
    "silhouette_samples": Served("metrics", rule="silhouette.silhouette_samples"),
    "CountVectorizer": Served("feature_extraction.text", COUNTING, "text.count_terms"),
    "TfidfVectorizer": Served("feature_extraction.text", COUNTING, "text.count_terms"),
    "GaussianMixture": Served("mixture", MIXTURE, "mixture.gaussian_mixture"),
    "GridSearchCV": Served("model_selection", "fit", "validation.on_engine", fits_folds=True),
    "RandomizedSearchCV": Served("model_selection", "fit", "validation.on_engine", fits_folds=True),
    "cross_validate": Served("model_selection", rule="validation.on_engine", fits_folds=True),
    "cross_val_predict": Served(
        "model_selection", rule="validation.predictions_on_threads", fits_folds=True
    ),
    "learning_curve": Served("model_selection", rule="validation.on_engine", fits_folds=True),
    "validation_curve": Served("model_selection", rule="validation.on_engine", fits_folds=True),
    "BernoulliNB": Served("naive_bayes", BAYES, "naive_bayes.counting"),
    "GaussianNB": Served("naive_bayes", BAYES, "naive_bayes.gaussian"),
    "MultinomialNB": Served("naive_bayes", BAYES, "naive_bayes.counting"),
    "KNeighborsClassifier": Served("neighbors", f"{SEARCH} {CLASSIFIER}", "neighbors.search"),
    "KNeighborsRegressor": Served("neighbors", SEARCH, "neighbors.search"),
    "NearestNeighbors": Served("neighbors", f"{SEARCH} {RADIUS}", "neighbors.search"),
    "MLPClassifier": Served("neural_network", f"{CLASSIFIER} partial_fit", "mlp.network"),
    "MLPRegressor": Served("neural_network", f"{REGRESSOR} partial_fit", "mlp.network"),
    "LinearSVC": Served("svm", "fit decision_function", "glm.linear_svc"),
    "SVC": Served("svm", "fit predict decision_function", "svm.machine"),
    "SVR": Served("svm", REGRESSOR, "svm.machine"),
    "DecisionTreeClassifier": Served("tree", f"{CLASSIFIER} apply", "categories.tree"),
    "DecisionTreeRegressor": Served("tree", f"{REGRESSOR} apply", "categories.tree"),
}

PACKAGE_OF = {  # the classes of models
    name: served.package
    for name, served in SERVED.items()
    if served.methods not in ("", COUNTING) and not served.fits_folds
}
