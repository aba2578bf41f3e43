"""What scikit-learn's tools and SHAP read of gradient boosting beyond its public methods."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from fastml._typing import Array
from fastml.exceptions import warn


def constant_model(model: Any, prior: Array, loss: str, alpha: float, **_: object) -> Any:
    """Return scikit-learn's fitted dummy estimator that predicts the prior of a boosted model."""
    if is_classifier(model):
        dummy, n = DummyClassifier(strategy="prior"), len(prior)
        state = {"classes_": np.arange(float(n)), "n_classes_": n, "class_prior_": prior}
        state |= {"_strategy": "prior", "sparse_output_": False}
    else:
        quantile = {"squared_error": None, "quantile": alpha}.get(loss, 0.5)
        dummy = DummyRegressor(strategy="quantile" if quantile else "mean", quantile=quantile)
        state = {"constant_": prior.reshape(1, 1)}
    vars(dummy).update(state, n_outputs_=1, n_features_in_=model.n_features_in_)
    return dummy


class BoostingOverrides:
    """Replaces the private methods of gradient boosting that scikit-learn's tools call."""

    estimators_: Array
    _init: Any
    _settings: dict[str, Any]
    _scores: Any

    def _raw_predict(self, X: Any) -> Array:
        return np.asarray(self._scores(X).T)

    def _compute_partial_dependence_recursion(self, grid: Any, target_features: Any) -> Array:
        if self._init is not None:
            warn("Partial dependence by recursion leaves out the predictions of init.")
        lines = [
            sum(tree._compute_partial_dependence_recursion(grid, target_features) for tree in own)
            for own in self.estimators_.T
        ]
        return np.asarray(self._settings["learning_rate"] * np.array(lines))
