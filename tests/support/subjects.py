"""Data whose first column is the subject, and models that fail if a subject is on both sides."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


def subject_data(n_subjects=12, rows=6, d=3, seed=0):
    """X, y and groups, with the subjects interleaved so that any split of rows would leak."""
    rng = np.random.default_rng(seed)
    groups = np.tile(np.arange(n_subjects), rows)
    y = np.repeat(np.arange(rows) % 2, n_subjects)
    return np.c_[groups, y[:, None] + rng.standard_normal((len(y), d - 1))], y, groups


class Leak(BaseException):
    """No Exception, or a search would turn it into a score."""


class _Witness(BaseEstimator):
    def __init__(self, knob=0):
        self.knob = knob

    def fit(self, X, y):
        self.seen_, self.classes_ = np.asarray(X)[:, 0].astype(int), np.unique(y)
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        if np.isin(np.asarray(X)[:, 0].astype(int), self.seen_).any():
            raise Leak
        return self.classes_[np.arange(len(X)) % len(self.classes_)]


class Witness(ClassifierMixin, _Witness):
    def predict_proba(self, X):
        return np.where(self.predict(X)[:, None] == self.classes_, 0.75, 0.25)


class RegressingWitness(RegressorMixin, _Witness):
    pass
