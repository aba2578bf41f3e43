"""The state of the neural networks, with that of their optimisers, so that training can go on."""

from typing import Any

import numpy as np
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_random_state

from fastml._sklearn.transfer import State, Transfer, as_numpy, shared
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.mlp import DescentState

NETWORK = "coefs_", "intercepts_", "out_activation_", "n_layers_", "n_outputs_", "classes_"
REPORT = "n_iter_", "t_", "loss_"
CURVES = "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"


def _network(model: Any) -> State:
    state = shared(model, *NETWORK, *REPORT)
    if "classes_" in state and len(model.classes_) == 1:
        raise UnsupportedOptionError("It has one class, for which the two libraries answer unlike.")
    return state


def _exported(ours: Any, theirs: Any) -> State:
    dtype = np.float64 if "classes_" in vars(ours) else ours.coefs_[0].dtype  # of the losses
    state = _network(ours) | as_numpy(ours, "loss_", dtype=dtype)
    state["_random_state"] = check_random_state(theirs.random_state)
    # scikit-learn trains in place, so these must be copies.
    state["_best_coefs"] = [layer.copy() for layer in ours.coefs_]
    state["_best_intercepts"] = [layer.copy() for layer in ours.intercepts_]
    if "classes_" in state:
        state["_label_binarizer"] = _binarizer(ours)
    if theirs.solver == "lbfgs":
        return state | _places(ours)
    descent = ours._descent_state()
    return state | {
        **shared(ours, *CURVES),
        "loss_curve_": list(np.asarray(ours.loss_curve_, dtype)),
        "best_loss_": None if ours.best_loss_ is None else np.array(ours.best_loss_, dtype)[()],
        "validation_scores_": ours.validation_scores_ and list(ours.validation_scores_),
        "_no_improvement_count": descent.stale_epochs,
        "_optimizer": _optimizer(theirs, ours.coefs_ + ours.intercepts_, descent),
    }


def _binarizer(ours: Any) -> Any:
    binarizer = LabelBinarizer()
    binarizer.classes_, binarizer.sparse_input_ = ours.classes_, False
    if ours.out_activation_ == "softmax":
        binarizer.y_type_ = "multiclass"
    else:
        binarizer.y_type_ = "binary" if ours.n_outputs_ == 1 else "multilabel-indicator"
    return binarizer


def _spans(layers: list[Array]) -> list[tuple[int, int]]:
    """Return where each layer lies in the one vector of all parameters."""
    stops = np.cumsum([layer.size for layer in layers]).tolist()
    return list(zip([0, *stops], stops, strict=False))


def _places(ours: Any) -> State:
    spans, n = _spans(ours.coefs_ + ours.intercepts_), len(ours.coefs_)
    shaped = [(*span, layer.shape) for span, layer in zip(spans, ours.coefs_, strict=False)]
    return {"_coef_indptr": shaped, "_intercept_indptr": spans[n:]}


def _optimizer(theirs: Any, layers: list[Array], descent: DescentState) -> Any:
    rate, spans = theirs.learning_rate_init, _spans(layers)
    moments = [
        [row[slice(*span)].reshape(layer.shape) for span, layer in zip(spans, layers, strict=True)]
        for row in (() if descent.moments is None else descent.moments)
    ]
    # Moments of another solver, which `set_params` has replaced since the fit, are passed over.
    if theirs.solver == "sgd":
        momentum = theirs.momentum, theirs.nesterovs_momentum
        sgd = SGDOptimizer(layers, rate, theirs.learning_rate, *momentum, theirs.power_t)
        if len(moments) == 1:
            sgd.velocities, sgd.learning_rate = moments[0], rate * descent.rate_factor
        return sgd
    adam = AdamOptimizer(layers, rate, theirs.beta_1, theirs.beta_2, theirs.epsilon)
    if len(moments) == 2:
        (adam.ms, adam.vs), adam.t = moments, descent.steps
        adam.learning_rate = rate * np.sqrt(1 - adam.beta_2**adam.t) / (1 - adam.beta_1**adam.t)
    return adam


def _imported(theirs: Any, ours: Any) -> State:
    """After "lbfgs", scikit-learn has no curves."""
    unknown: State = dict(zip(CURVES, ([], theirs.loss_, None, None), strict=True))
    return _network(theirs) | unknown | shared(theirs, *CURVES) | {"_descent": _descent(theirs)}


def _descent(theirs: Any) -> State:
    optimizer, state = vars(theirs).get("_optimizer"), DescentState(rows_seen=theirs.t_)
    if isinstance(optimizer, AdamOptimizer):
        state = state._replace(moments=_joined(optimizer.ms, optimizer.vs), steps=optimizer.t)
    elif isinstance(optimizer, SGDOptimizer):
        factor = optimizer.learning_rate / optimizer.learning_rate_init
        state = state._replace(moments=_joined(optimizer.velocities), rate_factor=factor)
    if (best := vars(theirs).get("best_loss_")) is not None:
        state = state._replace(best_merit=-float(best), stale_epochs=theirs._no_improvement_count)
    return state._asdict()


def _joined(*moments: list[Array]) -> Array:
    return np.concatenate([part.ravel() for row in moments for part in row]).reshape(
        len(moments), -1
    )


TRANSFERS = dict.fromkeys(["MLPClassifier", "MLPRegressor"], Transfer(_exported, _imported))
