"""Fit the six with an installed fastml: `installed.py cython`, or `numba` if no C was compiled."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import fastml
from fastml.cluster import DBSCAN, KMeans
from fastml.linear_model import Lasso
from fastml.mixture import GaussianMixture
from fastml.svm import SVC
from fastml.tree import DecisionTreeClassifier

assert Path(fastml.__file__).is_relative_to(sys.prefix), fastml.__file__
assert Path(fastml.__file__).with_name("py.typed").exists()

X, y = make_blobs(200, centers=10 * np.eye(3), random_state=0)
clusterers = KMeans(3, random_state=0), GaussianMixture(3, random_state=0), DBSCAN(eps=3)
for model in *clusterers, DecisionTreeClassifier(), SVC():
    assert adjusted_rand_score(y, model.fit(X, y).predict(X)) == 1, model
assert np.allclose(Lasso(1e-4).fit(X, X @ [1, 0, -2]).coef_, [1, 0, -2], atol=1e-3)

assert ("numba" if "numba" in sys.modules else "cython") == sys.argv[1]
