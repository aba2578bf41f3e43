"""The estimators that the patch replaces, each with its package, which both libraries name alike.

`CountVectorizer` must never be listed: fastml's gives other columns.
"""

PACKAGE_OF = {
    "DBSCAN": "cluster",
    "KMeans": "cluster",
    "MeanShift": "cluster",
    "SpectralClustering": "cluster",
    "NMF": "decomposition",
    "PCA": "decomposition",
    "RandomForestClassifier": "ensemble",
    "RandomForestRegressor": "ensemble",
    "ElasticNet": "linear_model",
    "ElasticNetCV": "linear_model",
    "Lasso": "linear_model",
    "LassoCV": "linear_model",
    "LinearRegression": "linear_model",
    "LogisticRegression": "linear_model",
    "Ridge": "linear_model",
    "GaussianMixture": "mixture",
    "BernoulliNB": "naive_bayes",
    "GaussianNB": "naive_bayes",
    "MultinomialNB": "naive_bayes",
    "KNeighborsClassifier": "neighbors",
    "KNeighborsRegressor": "neighbors",
    "NearestNeighbors": "neighbors",
    "MLPClassifier": "neural_network",
    "MLPRegressor": "neural_network",
    "SVC": "svm",
    "SVR": "svm",
    "DecisionTreeClassifier": "tree",
    "DecisionTreeRegressor": "tree",
}

# scikit-learn's classes whose names the patch has taken, until it gives them back.
replaced: dict[str, type] = {}

# Defaults of scikit-learn's that fastml words otherwise. docs/patching.md lists what they mean.
OTHER_DEFAULTS: dict[tuple[str, str], tuple[object, ...]] = {
    ("GaussianMixture", "reg_covar"): (1e-6,),
    ("LogisticRegression", "solver"): ("auto", "lbfgs"),
}
