"""No splitter inside an estimator may put a subject on both sides."""

import inspect
import re
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE, RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.model_selection import (
    BaseCrossValidator,
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
)
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import all_estimators

from fastml import neural_network
from fastml._crossval import hidden_splits
from fastml.feature_selection import RecursiveEliminator, SequentialSelector
from fastml.linear_model import LassoCV
from fastml.model_selection import cross_validate_report
from fastml.tree import C45Classifier
from tests.support.subjects import Leak, RegressingWitness, Witness, subject_data

X, Y, GROUPS = subject_data(n_subjects=24)
SUBJECTS = np.c_[GROUPS, GROUPS].astype(float)  # every subset of the columns shows the subject


def search(model, grid=None, **options):
    return GridSearchCV(model, grid or {}, cv=2, **options)


def selector():
    return SequentialFeatureSelector(Witness(), n_features_to_select=1, cv=2)


NESTED = {
    "search": search(Witness(), {"knob": [0, 1]}),
    "shuffled": GridSearchCV(Witness(), {}, cv=KFold(2, shuffle=True)),
    "calibrated": CalibratedClassifierCV(Witness(), cv=2),
    "calibrated once": CalibratedClassifierCV(Witness(), cv=2, ensemble=False),
    "threshold": TunedThresholdClassifierCV(Witness(), cv=0.3),
    "stack": ensemble.StackingClassifier([("a", Witness())], cv=2),
    "regressing stack": ensemble.StackingRegressor([("a", RegressingWitness())], cv=2),
    "pipeline": make_pipeline(selector(), Witness()),
    "beside no routing": make_pipeline(selector(), ensemble.AdaBoostRegressor(n_estimators=1)),
    "columns": make_pipeline(make_column_transformer((selector(), [0, 1])), Witness()),
    "in a search": search(make_pipeline(make_column_transformer((selector(), [0, 1])), Witness())),
    "three deep": search(CalibratedClassifierCV(search(Witness()), cv=2)),
    "in processes": search(make_pipeline(selector(), Witness()), n_jobs=2),
    "cv in the grid": search(CalibratedClassifierCV(Witness()), {"cv": [2, KFold(3)]}),
    "in the grid": search(Pipeline([("m", search(Witness()))]), {"m": [search(Witness(1))]}),
    "bagged": ensemble.BaggingClassifier(search(Witness()), n_estimators=2, random_state=0),
}


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield
        assert sklearn.get_config()["enable_metadata_routing"] is request.param


@pytest.mark.parametrize("name", NESTED)
def test_inner_splitters_keep_subjects_apart(name, routing):
    model, before = NESTED[name], repr(NESTED[name])
    found = cross_validate_report(model, SUBJECTS, Y, GROUPS, cv=2)
    assert np.isfinite(found.scores).all()
    assert repr(model) == before


@pytest.mark.parametrize("name", sorted(set(NESTED) - {"in processes"}))
def test_they_would_leak_if_left_alone(name):
    with pytest.raises(Leak):
        sklearn.clone(NESTED[name]).fit(SUBJECTS, Y)


class Halves(BaseCrossValidator):
    """Splits by the first column, and insists that the groups which it is given are that column."""

    calls = 0

    def split(self, X, y=None, groups=None):
        assert np.array_equal(X[:, 0], groups)
        Halves.calls += 1
        first = np.isin(groups, np.unique(groups)[::2])
        return [(first, ~first), (~first, first)]

    def get_n_splits(self, X=None, y=None, groups=None):
        return 2


@pytest.mark.parametrize("inside_a_search", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        LassoCV(alphas=3, cv=Halves()),
        linear_model.LassoCV(alphas=3, cv=Halves()),
        linear_model.RidgeCV(cv=Halves()),
        make_pipeline(
            SelectFromModel(LassoCV(alphas=3, cv=Halves()), threshold="mean"), linear_model.Ridge()
        ),
        RFECV(linear_model.Ridge(), cv=Halves()),
    ],
    ids=["lasso", "their lasso", "ridge", "embedded", "rfe"],
)
def test_linear_models_get_the_subjects_of_their_rows(model, inside_a_search, routing):
    Halves.calls = 0
    cross_validate_report(search(model) if inside_a_search else model, X, Y, GROUPS, cv=2)
    assert Halves.calls >= 2


def test_a_target_encoder_cannot_learn_a_subjects_label(routing):
    model = make_pipeline(TargetEncoder(), linear_model.LinearRegression())
    found = cross_validate_report(model, SUBJECTS, GROUPS + 0.5, GROUPS, 2, return_estimator=True)
    assert all(fitted[-1].coef_.sum() < 0 for fitted in found.estimators)  # a leak makes it 1


def test_a_word_named_cv_is_no_splitter():
    model = make_pipeline(CountVectorizer(vocabulary={"cv": 0}), linear_model.RidgeClassifier())
    assert cross_validate_report(model, np.array(["no", "cv"])[Y], Y, GROUPS).report.accuracy == 1


class SplitsByAnotherName(Witness):
    def __init__(self, inner=None):
        self.inner = inner

    def fit(self, X, y):
        cross_val_predict(Witness(), X, y, cv=self.inner)
        return super().fit(X, y)


def test_a_splitter_is_found_under_any_name():
    model = SplitsByAnotherName(KFold(2))
    assert len(cross_validate_report(model, X, Y, GROUPS, cv=2).scores) == 2


class TakesGroups(Witness):
    def fit(self, X, y, groups=None):
        assert np.array_equal(X[:, 0], groups)
        return super().fit(X, y)


def test_a_fit_that_names_groups_is_given_them(routing):
    for model in TakesGroups(), search(make_pipeline(TakesGroups())):
        assert len(cross_validate_report(model, X, Y, GROUPS, cv=2).scores) == 2


def record_groups(monkeypatch, classes, holds_out):
    """Return a list that collects the groups given to each fit of a model that holds out rows.

    The models' own tests show that a fit which has groups holds out whole subjects.
    """
    received = []

    def recording(fit):
        @wraps(fit)
        def recorded_fit(self, X, y, **options):
            if holds_out(self):
                received.append(options.get("groups"))
            return fit(self, X, y, **options)

        return recorded_fit

    for kind in classes:
        monkeypatch.setattr(kind, "fit", recording(kind.fit))
    return received


def network(**options):
    return neural_network.MLPClassifier((2,), max_iter=2, random_state=0, **options)


STOPPING = network(early_stopping=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "stops"),
    [
        (STOPPING, True),
        (make_pipeline(STOPPING), True),
        (make_pipeline(SequentialFeatureSelector(STOPPING, cv=2), network()), True),
        (search(network(), {"early_stopping": [True]}), True),
        (search(Pipeline([("m", network())]), {"m": [STOPPING]}), True),
        (ensemble.BaggingClassifier(STOPPING, n_estimators=2), True),
        (ensemble.BaggingClassifier(network(), n_estimators=2), False),
        (
            ensemble.AdaBoostRegressor(neural_network.MLPRegressor(max_iter=1), n_estimators=2),
            False,
        ),
        (ensemble.StackingClassifier([("a", network())], cv=2), False),
        (search(Pipeline([("m", network())]), {"m": [network(), Witness()]}), False),
    ],
)
def test_networks_stop_early_on_whole_subjects(model, stops, routing, monkeypatch):
    classes = neural_network.MLPClassifier, neural_network.MLPRegressor
    calls = record_groups(monkeypatch, classes, lambda network: network.early_stopping)
    assert np.isfinite(cross_validate_report(model, X, Y, GROUPS, cv=2).scores).all()
    assert bool(calls) == stops
    assert all(subjects is not None for subjects in calls)


PRUNING = C45Classifier(pruning="reduced_error")


@pytest.mark.parametrize(
    "model",
    [
        PRUNING,
        make_pipeline(TargetEncoder(), PRUNING),
        make_pipeline(SequentialSelector(PRUNING, cv=2), C45Classifier()),
        make_pipeline(RecursiveEliminator(PRUNING, n_repeats=1, cv=2), PRUNING),
        search(C45Classifier(), {"pruning": [None, "reduced_error"]}),
        CalibratedClassifierCV(PRUNING, cv=2),
        ensemble.BaggingClassifier(PRUNING, n_estimators=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_c45_prunes_on_whole_subjects(model, routing, monkeypatch):
    calls = record_groups(
        monkeypatch, [C45Classifier], lambda tree: tree.pruning == "reduced_error"
    )
    cross_validate_report(model, SUBJECTS, Y, GROUPS, cv=2)
    assert calls
    assert all(subjects is not None for subjects in calls)


class HoldsOut(Witness):
    def __init__(self, holdout_size=0.2):
        self.holdout_size = holdout_size


class MakesItsOwnSearch(Witness):
    def fit(self, X, y):
        self.parts_ = [make_pipeline(linear_model.RidgeCV()).fit(X, y)]
        return super().fit(X, y)


def test_a_hold_out_that_is_switched_off_passes():
    assert len(cross_validate_report(HoldsOut(None), X, Y, GROUPS, cv=2).scores) == 2


def test_scikit_learn_splits_rows_only_where_that_is_known():
    """If a release of scikit-learn fails this, review `nested.py` and `hidden_splits.py`."""
    root = Path(sklearn.__file__).parent
    call = re.compile(r"^[^>.#\n]*\b(train_test_split|\w*ShuffleSplit|\w*KFold)\(", re.MULTILINE)
    files = (file for file in root.rglob("*.py") if not {"tests", "utils"} & {*file.parts[-3:]})
    assert {file.stem for file in files if call.search(file.read_text("utf-8"))} <= {
        "_classification_threshold",
        "_gb",
        "_multilayer_perceptron",
        "_split",
        "_stochastic_gradient",
        "gradient_boosting",
    }
    names = {name for _, kind in all_estimators() for name in inspect.signature(kind).parameters}
    suspects = set(filter(hidden_splits.SUGGESTS_SPLIT.search, names))
    assert suspects == hidden_splits.HARMLESS | {"validation_fraction"}


@pytest.mark.parametrize(
    "around",
    [
        lambda model: make_pipeline(make_union(SelectFromModel(model, threshold=0)), model),
        lambda model: make_pipeline(RFE(model, n_features_to_select=3), model),
        lambda model: ensemble.VotingRegressor([("a", model)]),
        TransformedTargetRegressor,
    ],
)
def test_estimators_that_are_trusted_to_keep_their_rows_do(around):
    Halves.calls = 0
    cross_validate_report(around(linear_model.RidgeCV(cv=Halves())), X, Y, GROUPS, cv=2)
    assert Halves.calls >= 2


class PassesNothingOn(Witness):
    def __init__(self, inner=None):
        self.inner = inner

    def fit(self, X, y):
        sklearn.clone(self.inner).fit(X, y)
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_stack_of_selecting_pipelines_needs_a_final_estimator_with_folds(routing):
    selecting = make_pipeline(SequentialSelector(Witness(), cv=2), Witness())
    stack = ensemble.StackingClassifier([("a", selecting)], cv=2)
    with pytest.raises(ValueError, match="final estimator"):
        cross_validate_report(stack, SUBJECTS, Y, GROUPS, cv=2)
    stack.set_params(final_estimator=linear_model.LogisticRegressionCV(Cs=2, cv=2))
    assert len(cross_validate_report(stack, SUBJECTS, Y, GROUPS, cv=2).scores) == 2


@pytest.mark.parametrize(
    "model",
    [
        ensemble.AdaBoostClassifier(STOPPING),
        ensemble.AdaBoostClassifier(PRUNING),
        HoldsOut(),
        search(HoldsOut(None), {"holdout_size": [0.1]}),
        make_pipeline(MakesItsOwnSearch()),
        ensemble.VotingClassifier([("a", STOPPING), ("b", PassesNothingOn(STOPPING))]),
        search(Pipeline([("m", Witness())]), {"m": [STOPPING]}),
        search(Pipeline([("m", STOPPING)]), {"m": [STOPPING, Witness()]}),
        search(SplitsByAnotherName(), {"inner": [KFold(2)]}),
        search(search(search(Witness())), {"param_grid": [{"cv": [KFold(2)]}]}),
        search(
            Pipeline([("m", Witness())]),
            {"m": [Pipeline([("n", MLPClassifier())])], "m__n__early_stopping": [True]},
        ),
        search(
            ensemble.HistGradientBoostingClassifier(validation_fraction=None),
            {"early_stopping": [True], "validation_fraction": [0.2]},
        ),
        GridSearchCV(Witness(), {}, cv=[(np.arange(20), np.arange(20, 30))]),
        ensemble.AdaBoostClassifier(CalibratedClassifierCV(Witness())),
        search(CalibratedClassifierCV(Witness(), ensemble=False)),
        search(Pipeline([("m", Witness())]), {"m": [Witness(), search(Witness())]}),
        MLPClassifier(early_stopping=True),
        search(ensemble.GradientBoostingClassifier(), {"n_iter_no_change": [None, 2]}),
        search(Pipeline([("m", Witness())]), {"m": [MLPClassifier()], "m__early_stopping": [True]}),
        search(MLPClassifier(), {"early_stopping": [False, True]}),
        OneVsOneClassifier(linear_model.SGDClassifier(early_stopping=True)),
        ensemble.GradientBoostingClassifier(n_iter_no_change=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_what_cannot_keep_subjects_apart_is_refused(model, routing):
    with pytest.raises(ValueError, match="subject"):
        cross_validate_report(model, SUBJECTS, Y, GROUPS, cv=2)
