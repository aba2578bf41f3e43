import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml._base.stored import CHECKSUM_KEY, FORMAT_KEY, checksum
from fastml.solvers.c45.fit import c45_probabilities, fit_c45
from fastml.solvers.c45.prune import children_of, pessimistic_errors
from fastml.tree import C45Classifier
from tests.support.helpers import EPOCH

CATEGORICAL = np.array([True, False, True, False, False])


@parametrize_with_checks([C45Classifier()])
def test_estimator_contract(estimator, check):
    check(estimator)


def patients(n, seed=0, missing=0.15):
    rng = np.random.default_rng(seed)
    X = np.c_[
        rng.integers(4, size=n),
        rng.standard_normal(n),
        rng.integers(2, size=n),
        rng.integers(6, size=n),
        rng.standard_normal(n),
    ]
    risk = (X[:, 0] % 2) * X[:, 2] * 2 + X[:, 1] + X[:, 3] / 4 + 0.6 * rng.standard_normal(n)
    X[rng.random(X.shape) < missing] = np.nan
    return X, np.digitize(risk, [0.5, 2])


def bits(weights):
    return stats.entropy(weights, base=2) if np.sum(weights) else 0.0


def column_test(x, y, w, categorical, penalty):
    """The gain, split information and known branches of a column's best test, from definitions."""
    known = ~np.isnan(x)
    values, least = np.unique(x[known]), 2 - 1e-9
    if categorical:
        tests = [[x == value for value in values]]
    else:
        least = max(least, penalty * min(w[known].sum() / 30, 25) - 1e-9)
        tests = [[x <= value, x > value] for value in values[:-1]]
    tests = [test for test in tests if sum(w[branch].sum() >= least for branch in test) >= 2]

    def loss(rows):
        return w[rows].sum() * bits(np.bincount(y[rows], w[rows]))

    gains = [(loss(known) - sum(map(loss, test))) / w.sum() for test in tests]
    if not tests:
        return None
    best = tests[np.argmax(np.array(gains) >= max(gains) - 1e-12)]
    gain = max(gains)
    if penalty and not categorical and (gain := gain - np.log2(len(tests)) / w.sum()) < 1e-12:
        return None
    return gain, bits([w[branch].sum() for branch in [*best, ~known]]), best


def divided(weights, branches):
    unknown, sizes = ~np.any(branches, axis=0), [weights[branch].sum() for branch in branches]
    return [weights * (b + unknown * s / sum(sizes)) for b, s in zip(branches, sizes, strict=True)]


def branches_at(tree, node, X):
    x, threshold = X[:, tree.feature[node]], tree.threshold[node]
    if np.isnan(threshold):
        return [x == category for category in tree.category[children_of(tree, node)]]
    return [x <= threshold, x > threshold]


def weights_at_nodes(tree, X):
    weights = {0: np.ones(len(X))}
    for node in np.flatnonzero(tree.feature >= 0):
        parts = divided(weights[node], branches_at(tree, node, X))
        weights.update(enumerate(parts, tree.first_child[node]))
    return weights


@pytest.mark.bounds
@pytest.mark.parametrize("criterion", ["gain_ratio", "information_gain"])
@pytest.mark.parametrize("penalty", [False, True])
def test_every_test_is_quinlans(criterion, penalty):
    X, y = patients(90)
    X = X.round(1)
    options = {"criterion": criterion, "threshold_penalty": penalty, "pruning": None}
    tree = fit_c45(X, y, categorical=CATEGORICAL, **options)
    for node, weights in weights_at_nodes(tree, X).items():
        assert_allclose(tree.class_weights[node], np.bincount(y, weights), atol=1e-12)
        rows = weights > 0
        here = y[rows], weights[rows]
        tests = {j: column_test(X[rows, j], *here, CATEGORICAL[j], penalty) for j in range(5)}
        tests = {j: test for j, test in tests.items() if test}
        if tree.feature[node] < 0:
            assert not tests or np.ptp(y[rows]) == 0
            continue
        merits = {j: gain for j, (gain, *_) in tests.items()}
        if criterion == "gain_ratio":
            average = np.mean(list(merits.values())) - 1e-9
            merits = {j: gain / tests[j][1] for j, gain in merits.items() if gain >= average}
        assert merits[tree.feature[node]] == pytest.approx(max(merits.values()))
        assert_array_equal(branches_at(tree, node, X[rows]), tests[tree.feature[node]][2])


def test_pessimistic_errors_are_those_of_the_book():
    rates = pessimistic_errors(np.array([[6.0, 0], [9, 0], [0, 1]]), 0.25) / [6, 9, 1]
    assert_allclose(rates, [0.206, 0.143, 0.750], atol=5e-4)
    X, y = np.repeat([[0.0], [1], [2]], [6, 9, 1], axis=0), np.arange(16) // 15
    assert len(fit_c45(X, y, categorical=[True], pruning=None).feature) == 4
    assert len(fit_c45(X, y, categorical=[True]).feature) == 1


@given(st.integers(0, 2**32 - 1))
def test_no_subtree_is_left_that_a_leaf_would_beat(seed):
    X, y = patients(200, seed)
    tree = fit_c45(X, y, categorical=CATEGORICAL, threshold_penalty=False)
    for node, weights in weights_at_nodes(tree, X).items():
        assert_allclose(tree.class_weights[node], np.bincount(y, weights), atol=1e-9)
    errors = pessimistic_errors(tree.class_weights, 0.25)
    for node in np.flatnonzero(tree.feature >= 0)[::-1]:
        assert errors[children_of(tree, node)].sum() + 0.1 < errors[node]
        errors[node] = errors[children_of(tree, node)].sum()
    assert_allclose(c45_probabilities(tree, np.full((1, 5), np.nan))[0], np.bincount(y) / 200)


@pytest.mark.bounds
def test_a_heavy_branch_is_raised():
    X = np.repeat([[0.0, 0], [0, 1], [1, 1], [0, 1]], [25, 15, 10, 10], axis=0)
    y = np.repeat([0, 1, 1, 0], [25, 15, 10, 10])
    y[:7] = 1
    options = {"categorical": [True, True], "threshold_penalty": False}
    assert fit_c45(X, y, pruning=None, **options).feature[:2].tolist() == [0, 1]
    assert fit_c45(X, y, **options).feature.tolist() == [1, -1, -1]


@given(st.integers(0, 2**32 - 1))
def test_no_subtree_is_left_that_its_heaviest_branch_would_beat(seed):
    X, y = patients(120, seed)
    tree = fit_c45(X, y, categorical=CATEGORICAL, threshold_penalty=False)

    def errors(node, weights):
        if tree.feature[node] < 0:
            return pessimistic_errors(np.bincount(y, weights), 0.25)
        branches, shares = branches_at(tree, node, X), tree.share[children_of(tree, node)]
        parts = weights * (branches + np.outer(shares, ~np.any(branches, axis=0)))
        return sum(errors(*child) for child in enumerate(parts, tree.first_child[node]))

    for node, weights in weights_at_nodes(tree, X).items():
        if tree.feature[node] >= 0:
            shares = tree.share[children_of(tree, node)]
            heaviest = tree.first_child[node] + shares.round(9).argmax()
            assert errors(node, weights) + 0.1 < errors(heaviest, weights)


@pytest.mark.bounds
def test_reduced_error_pruning_keeps_only_what_helps():
    (X, y), (X_val, y_val) = patients(600, missing=0), patients(300, 1, missing=0)
    whole = C45Classifier(pruning=None, threshold_penalty=False).fit(X, y)
    pruned = C45Classifier(pruning="reduced_error", threshold_penalty=False)
    tree = pruned.fit(X, y, X_val=X_val, y_val=y_val).tree_
    assert 1 < pruned.get_n_leaves() < whole.get_n_leaves() / 2
    assert pruned.score(X_val, y_val) > whole.score(X_val, y_val)
    right = pruned.predict(X_val) == y_val
    for node, weights in weights_at_nodes(tree, X_val).items():
        as_leaf = weights @ (y_val == tree.class_weights[node].argmax())
        assert tree.feature[node] < 0 or weights @ right > as_leaf
    grown_on = pruned.set_params(validation_fraction=0.4).fit(X, y).tree_.class_weights[0]
    assert_allclose(grown_on, 0.6 * np.bincount(y), atol=1)


@pytest.mark.parametrize("limit", [2, 3, 9, 10_000, 2**63, 10**30])
def test_limits_on_leaves_and_depth(limit):
    X, y = patients(400)
    tree = C45Classifier(pruning=None, categorical_features=CATEGORICAL)
    leaves, depth = tree.fit(X, y).get_n_leaves(), tree.get_depth()
    assert tree.set_params(max_leaf_nodes=limit).fit(X, y).get_n_leaves() == min(limit, leaves)
    tree.set_params(max_leaf_nodes=None, max_depth=limit)
    assert tree.fit(X, y).get_depth() == min(limit, depth)


@pytest.mark.parametrize("n_subjects", [2, 3, 12, 40])
def test_pruning_holds_out_whole_subjects(n_subjects):
    """Each subject has a category of its own, so a branch would show a divided subject."""
    groups = np.tile(np.arange(n_subjects), 5)
    y = groups % 2
    model, X = C45Classifier(pruning="reduced_error"), groups.astype(str)[:, None]
    tree = model.fit(X, y, groups=X[:, 0]).tree_
    assert tree.class_weights[0].sum() == 5 * (n_subjects - max(n_subjects // 4, 1))
    assert n_subjects == 2 or tree.class_weights[0].all()
    assert (tree.class_weights[1:].sum(axis=1) == 5).all()


CLINIC = pd.DataFrame({"cough": np.repeat(["no", "yes"], [160, 40])})
FLU = np.where((np.arange(200) < 4) | (np.arange(200) >= 188), "flu", "well")


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"class_weight": "balanced"}, None),
        ({"class_weight": {"flu": 9}}, None),
        ({"class_weight": {"flu": 9}, "pruning": "reduced_error"}, None),
        ({}, np.where(FLU == "flu", 6.25, 0.54)),
    ],
)
def test_the_text_counts_cases_whatever_they_weigh(options, weights):
    model = C45Classifier(**options).fit(CLINIC, FLU, weights)
    assert pickle.loads(pickle.dumps(model)).export_rules() == (
        "IF cough = no THEN well (156 of 160 cases, 98%)\n"
        "IF cough = yes THEN flu (12 of 40 cases, 30%)\n"
    )
    assert "yes: flu (12 of 40 cases, 30%)" in model.export_text()


def test_whole_weights_are_cases_beside_class_weights():
    model = C45Classifier(class_weight={"flu": 9}).fit(CLINIC, FLU, 3)
    assert "flu (36 of 120 cases, 30%)" in model.export_rules()


@pytest.mark.parametrize(
    ("class_weight", "text"),
    [(None, "well (184 of 200 cases, 92%)"), ({"flu": 9}, "flu (weight 108 of 136, 79%)")],
)
def test_a_model_of_the_first_format_calls_weights_weights(class_weight, text):
    state = C45Classifier(class_weight=class_weight).fit(CLINIC, FLU)._stored_state()
    del state["_cases"]
    model = C45Classifier()
    model.__setstate__(state | {FORMAT_KEY: 1, CHECKSUM_KEY: checksum(state)})
    assert text in pickle.loads(pickle.dumps(model)).export_rules()


@pytest.mark.parametrize("empty", [None, np.nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("later", ["frail", 3, np.inf, True, pd.Timestamp("2020"), None])
def test_a_column_that_was_empty_has_no_effect(empty, later):
    model = C45Classifier(class_weight="balanced").fit(CLINIC.assign(note=empty), FLU)
    expected = C45Classifier(class_weight="balanced").fit(CLINIC, FLU).predict_proba(CLINIC)
    assert_array_equal(model.predict_proba(CLINIC.assign(note=later)), expected)


def test_weights_equal_repeats(rng):
    (X, y), weights = patients(300), rng.integers(4, size=300)
    tree = C45Classifier(categorical_features=[0, 2])
    repeated = tree.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict_proba(X)
    assert_allclose(tree.fit(X, y, weights).predict_proba(X), repeated)
    with pytest.warns(UserWarning, match="counts weights as cases"):
        tree.fit(X, y, weights / weights.sum())


def test_a_class_without_weight_is_absent():
    X, y = np.arange(101.0)[:, None], np.r_[np.arange(100) < 4, 2]
    absent = C45Classifier().fit(X[:100], y[:100])
    assert C45Classifier().fit(X, y, y < 2).export_text() == absent.export_text()


def test_same_bits_on_any_number_of_threads():
    X, y = patients(40_000)
    stored = set()
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            stored.add(pickle.dumps(fit_c45(X, y, categorical=CATEGORICAL, max_depth=3)))
    assert len(stored) == 1


def test_a_tree_deeper_than_pythons_stack():
    X, y = EPOCH + np.arange(1200.0)[:, None], np.arange(1200) % 2
    tree = C45Classifier(threshold_penalty=False).fit(X, y, sample_weight=50)
    assert (tree.get_depth(), tree.score(X, y)) == (1199, 1)
    assert len(tree.export_text().splitlines()) == 2 * 1199


WARD = {
    "smoker": [True] * 8 + [False] * 8 + [None],
    "blood group": ["A", "A", "B", "B"] * 2 + ["A"] * 8 + [None],
    "bmi": [25.0] * 8 + [18.5, 19.0, 22.3, 22.3, 27.1, 27.1, 31.0, 35.0, None],
}
OUTCOME = ["ill", "ill", "frail", "frail"] * 2 + ["well"] * 9


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(WARD),
        pd.DataFrame(WARD).convert_dtypes(),
        pd.DataFrame(WARD).astype({"blood group": "category", "bmi": "float32"}),
        pl.DataFrame(WARD),
        pl.DataFrame(WARD).cast({"blood group": pl.Categorical, "bmi": pl.Float32}),
        pl.DataFrame(WARD).cast({"blood group": pl.Enum(["B", "A", "O"])}),
    ],
)
def test_frames_need_no_encoding(frame):
    tree = C45Classifier(pruning=None, criterion="information_gain").fit(frame, OUTCOME)
    assert tree.export_text() == (
        "smoker = False: well (8.5 of 8.5 cases, 100%)\n"
        "smoker = True (8.5 cases)\n"
        "|   'blood group' = A: ill (4 of 4.2 cases, 94%)\n"
        "|   'blood group' = B: frail (4 of 4.2 cases, 94%)\n"
    )
    assert tree.categories_[2] is None
    assert_allclose(tree.feature_importances_ > 0, [1, 1, 0])
    new = pd.DataFrame({"smoker": True, "blood group": ["A", "B", "AB", None], "bmi": None})
    a, b, unseen, missing = tree.predict_proba(new)
    assert_allclose([unseen, missing], [(a + b) / 2] * 2)


@pytest.mark.parametrize(
    ("make", "listed"),
    [
        (lambda codes: pd.DataFrame({"ward": pd.array(codes, "Int64")}), ["ward"]),
        (lambda codes: pd.DataFrame({"ward": pd.Categorical(pd.array(codes, "Int64"))}), None),
        (lambda codes: pl.DataFrame({"ward": codes}), ["ward"]),
    ],
)
@pytest.mark.parametrize("first", [1, 2**60])
def test_integer_codes_stay_whole_beside_a_missing_one(make, listed, first):
    X, y = make([first] * 4 + [first + 1] * 4 + [None]), np.arange(9) > 3
    tree = C45Classifier(categorical_features=listed).fit(X, y)
    assert tree.export_text().startswith(f"ward = {first}: False")
    assert_array_equal(tree.predict(make([first + 1, first])), [True, False])


@pytest.mark.parametrize("kind", ["Int64", "Float32", "Float64", "Sparse[float]", object])
def test_numbers_of_any_pandas_type(kind):
    X = pd.DataFrame({"dose": [1, 1, 1, 1, 2, 2, 2, None]}).astype(kind)
    tree = C45Classifier().fit(X, np.arange(8) // 4)
    assert tree.export_text().startswith("dose <= 1: 0 (4 of 4.6 cases")


@pytest.mark.parametrize("cut", [0.1, 0.7])  # float32 rounds one up and one down
@pytest.mark.parametrize("later", [np.float32, np.float64])
def test_a_threshold_meets_its_rule_in_either_precision(cut, dtype, later):
    tree = C45Classifier().fit(np.repeat([[cut], [3]], 4, axis=0).astype(dtype), np.arange(8) // 4)
    assert f"IF x0 <= {cut} THEN 0" in tree.export_rules()
    assert_array_equal(tree.predict(np.array([[cut], [cut + 1e-6]], later)), [0, 1])
    assert_array_equal(tree.predict([[-1e300], [1e300]]), [0, 1])


def test_rules_merge_bounds_and_keep_text_as_text(dtype):
    X = pd.DataFrame({"dose\nIF": np.repeat([0.1, 0.7, 3], [3, 5, 4]).astype(dtype)})
    y = np.repeat(["a", "b THEN c", "a"], [3, 5, 4])
    assert C45Classifier(pruning=None).fit(X, y).export_rules() == (
        "IF 0.1 < 'dose\\nIF' <= 0.7 THEN 'b THEN c' (5 of 5 cases, 100%)\n"
        "IF 'dose\\nIF' > 0.7 THEN a (4 of 4 cases, 100%)\n"
        "IF 'dose\\nIF' <= 0.1 THEN a (3 of 3 cases, 100%)\n"
    )
    stump = C45Classifier().fit([[1], [1], [1]], [0, 1, 1])
    assert stump.export_rules() == "ALWAYS 1 (2 of 3 cases, 67%)\n"
    assert stump.export_text() == "all cases: 1 (2 of 3 cases, 67%)\n"


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({}, {"X": pd.DataFrame({"seen": pd.to_datetime(["2020", "2021"])})}, "'seen'"),
        ({}, {"X": [[np.inf], [0]]}, "infinity"),
        ({}, {"y": [0, 1, 1]}, "shape"),
        ({}, {"X_val": [[0]], "y_val": [0]}, "reduced_error"),
        ({"pruning": "reduced_error"}, {"X_val": [[0]]}, "both"),
        ({"pruning": "reduced_error"}, {"X_val": [[0]], "y_val": ["a"]}, "none of the classes"),
        ({"pruning": "reduced_error"}, {"X_val": [["tall"]], "y_val": [0]}, "'x0'"),
        ({"pruning": "reduced_error"}, {}, "holds out none"),
        ({"pruning": "reduced_error"}, {"groups": ["a", "a"]}, "two subjects"),
        ({}, {"groups": ["a", None]}, "missing"),
        ({"pruning": "cost"}, {}, "pruning"),
        ({"confidence": 0.9}, {}, "confidence"),
        ({"categorical_features": ["age"]}, {}, "'age'"),
    ],
)
def test_bad_input_is_named(options, change, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        C45Classifier(**options).fit(**({"X": [[0.0], [1.0]], "y": [0, 1]} | change))


@pytest.mark.parametrize("field", ["feature", "first_child", "n_children"])
def test_a_damaged_tree_is_refused(field):
    X, y = patients(100)
    tree = fit_c45(X, y)
    getattr(tree, field)[0] += 7
    with pytest.raises(ValueError, match="damaged"):
        c45_probabilities(tree, X)
