"""What the linear models that choose their own penalty share: their folds and their scorer."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastml._base.estimator import Estimator
from fastml._base.inputs import target
from fastml._base.inputs.tables import indexable, take_rows
from fastml._crossval.fold_data import metadata_on_rows
from fastml._crossval.scores import FoldScorer
from fastml._crossval.splits import folds_of
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError, warn
from fastml.solvers.linear import ValidationCurve


class Routed(NamedTuple):
    """The arguments of a `fit` that are meant for its splitter and for its scorer."""

    groups: Any
    for_splitter: dict[str, Any]
    for_scorer: dict[str, Any]


class CrossValidated(Estimator):
    """An estimator with a `cv`, whose `fit` takes `groups` and then keeps subjects apart."""

    cv: Any
    __metadata_request__fit: ClassVar = {"groups": True}

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how `fit` passes metadata on to the splitter, and to any scorer.

        Returns
        -------
        MetadataRouter
        """
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if (scorer := self._scorer()) is not None:
            router.add(scorer=scorer, method_mapping=self._calls_to_scorer())
        return router

    def _validation_curve(self) -> tuple[ValidationCurve, str]:
        """Return the curve from which alpha was chosen, and the name of its score."""
        raise NotImplementedError

    def _scoring(self) -> Any:
        """Return the user's choice of a score, or None for the estimator's own."""
        return getattr(self, "scoring", None)

    def _score_name(self, default: str) -> str:
        scoring = self._scoring() or default
        return scoring if isinstance(scoring, str) else FoldScorer(self, scoring).name

    def _scorer(self) -> Any:
        scoring = self._scoring()
        is_name = isinstance(scoring, str) and scoring in get_scorer_names()
        if not (is_name or scoring is None or callable(scoring)):
            raise InvalidParameterError(
                f"scoring must be None, a scorer, or the name of one; got {scoring!r}."
            )
        return get_scorer(scoring)

    def _calls_to_scorer(self) -> MethodMapping:
        return MethodMapping().add(caller="fit", callee="score")

    def _routed(
        self, sample_weight: Any, groups: Any, params: dict[str, Any], method: str = "fit"
    ) -> Routed:
        given = {"sample_weight": sample_weight, "groups": groups}
        given = {name: value for name, value in given.items() if value is not None}
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **given, **params)
            for_splitter = dict(routed["splitter"].get("split", {}))
            for_scorer = dict(routed.get("scorer", {}).get("score", {}))
            return Routed(for_splitter.pop("groups", groups), for_splitter, for_scorer)
        if params:
            raise ValueError(
                f"Passing {', '.join(params)} to {method} is only supported if "
                "enable_metadata_routing=True: see sklearn.set_config."
            )
        return Routed(given.pop("groups", None), {}, given)

    def _folds(self, X: Matrix, y: Any, routed: Routed) -> list[tuple[Any, Any]]:
        """Return the training rows and the test rows of each fold."""
        cv, stratify, options = self.cv, is_classifier(self), routed.for_splitter
        (X,) = indexable(X)
        if routed.groups is None:
            folds = list(check_cv(cv, y, classifier=stratify).split(X, y, **options))
        else:
            if options:
                cv = list(cv.split(X, y, groups=target("groups", routed.groups), **options))
            checked = folds_of(cv, X, y, routed.groups, stratify=stratify)
            folds = [(fold.train, fold.test) for fold in checked]
        if not folds:
            raise ValueError("Cross-validation needs at least one fold.")
        return folds

    def _fold_scorer(
        self, X: Matrix, y: Array, rows: Array, params: dict[str, Any]
    ) -> Callable[[Any], float]:
        """Return a function that gives a model's score on some rows, by the user's scorer."""
        n_rows, X, y = len(y), take_rows(X, rows), y[rows]
        params = metadata_on_rows(params, rows, n_rows)
        if is_classifier(self) and params.keys() <= {"sample_weight"}:
            # It knows which scores are undefined on a fold that lacks a class.
            careful = FoldScorer(self, self._scoring())
            return lambda model: float(careful(model, X, y, params.get("sample_weight")))
        scorer = self._scorer()
        return lambda model: float(scorer(model, X, y, **params))


def check_defined(scores: Array, name: str, cause: str) -> None:
    """Warn of the folds, along the first axis, that hold a NaN score. Raise if all do."""
    undefined = np.flatnonzero(np.isnan(scores.reshape(len(scores), -1)).any(1))
    if len(undefined) == len(scores):
        raise UnsupportedOptionError(
            f"The score {name} is undefined on every fold, as it may be if {cause}. Choose another "
            "scoring or cv."
        )
    if len(undefined):
        warn(
            f"The score {name} is undefined on the folds {undefined.tolist()}, as it may be if "
            f"{cause}. The penalty is chosen on the other folds."
        )
