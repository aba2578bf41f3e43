"""Dask frames: their shuffles, their column types and their labels."""

import itertools
from decimal import Decimal

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.exceptions import UnsupportedOptionError
from fastml.linear_model import Lasso, LinearRegression, LogisticRegression
from fastml.mixture import GaussianMixture
from fastml.naive_bayes import GaussianNB
from fastml.solvers import fit_least_squares
from tests.support.by_blocks import assert_same_fit
from tests.support.helpers import run_python

dd = pytest.importorskip("dask.dataframe", exc_type=ImportError)  # it needs pyarrow

from tests.support.frames import COLUMNS, SHUFFLES, from_parquet, shuffled, table  # noqa: E402

TABLE = table()
SEEDS = itertools.count()
START = np.array([[0.0, 0], [0.1, 0], [0, 0.1]])
MODELS = {
    "least-squares": LinearRegression(),
    "lasso": Lasso(0.1, tol=1e-10),
    "logistic": LogisticRegression(tol=1e-8),
    "kmeans": KMeans(3, init=START),
    "mixture": GaussianMixture(1),
}
FORMS = {
    "frames": lambda X, y, w: (X, y, w),
    "values": lambda X, y, w: (X.values, y.values, w.values),
    "lengths": lambda *parts: [part.to_dask_array(lengths=True) for part in parts],
    "rechunked": lambda X, y, w: (X.to_dask_array(lengths=True).rechunk(250), y.values, w),
}


@pytest.fixture(autouse=True)
def fickle_shuffles(monkeypatch):
    """Threads leave the order of a shuffle to chance. Here it changes for certain."""
    from dask.dataframe.dask_expr import _shuffle

    collect, turns = _shuffle.collect, itertools.count()

    def rotated(*arguments):
        part = collect(*arguments)
        if "_fastml_source" in part:  # the pieces of the sources change places, each as a whole
            return part.iloc[np.argsort((part._fastml_source + next(turns)) % 3, kind="stable")]
        return part.iloc[np.roll(np.arange(len(part)), next(turns))]

    monkeypatch.setattr(_shuffle, "collect", rotated)
    with dask.config.set(scheduler="sync"):
        yield


def parts(frame, model=None):
    return frame[COLUMNS], frame["label" if model and is_classifier(model) else "y"], frame.w


def reordered(partition):
    return partition.sample(frac=1, random_state=next(SEEDS))


def assert_fit_of_table(found):
    expected = clone(found).fit(*parts(TABLE, found))
    vars(expected).pop("labels_", None)
    assert_same_fit(found, expected, 1e-6)


@pytest.mark.parametrize(("name", "step"), list(zip(MODELS, itertools.cycle(SHUFFLES))))
def test_every_model_keeps_rows_with_their_targets_and_weights(name, step):
    lazy = parts(shuffled(step, 3), MODELS[name])
    found = clone(MODELS[name]).fit(*lazy)
    assert_fit_of_table(found)
    assert found.score(*lazy) == pytest.approx(found.score(*parts(TABLE, found)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("step", SHUFFLES)
def test_arrays_of_a_shuffled_frame_stay_together(step, form):
    assert_fit_of_table(LinearRegression().fit(*FORMS[form](*parts(shuffled(step)))))


def test_a_solver_takes_a_shuffled_frame():
    X, y, w = parts(shuffled("merge"))
    expected = LinearRegression().fit(*parts(TABLE))
    assert_allclose(fit_least_squares(X, y, sample_weight=w).coef, expected.coef_)


def test_a_stream_of_shuffled_frames():
    found, expected = GaussianNB(), GaussianNB()
    for step in SHUFFLES:
        for model, frame in (found, shuffled(step)), (expected, TABLE):
            X, y, w = parts(frame, model)
            model.partial_fit(X, y, ["ash", "birch", "oak"], w)
    assert_allclose(found.theta_, expected.theta_)


def test_a_transformed_frame_stays_with_its_targets():
    frame, model = shuffled("merge"), make_pipeline(PCA(2), LinearRegression())
    found = clone(model).fit(frame[COLUMNS], frame.y)
    assert_same_fit(found[-1], model.fit(TABLE[COLUMNS], TABLE.y)[-1])


@pytest.mark.parametrize("step", SHUFFLES)
def test_columns_of_parquet_files_stay_together(tmp_path, step):
    frame = SHUFFLES[step](from_parquet(tmp_path))
    assert_fit_of_table(LinearRegression().fit(*parts(frame)))


def test_arrays_that_dask_planned_in_different_ways_are_refused(tmp_path):
    frame = SHUFFLES["merge"](from_parquet(tmp_path))
    X, y = frame[[*COLUMNS, "w", "id"]].values, frame.y.values
    assert X.numblocks[0] != y.numblocks[0]
    with pytest.raises(ValueError, match="same Dask frame"):
        LinearRegression().fit(X, y)


def test_a_merge_with_one_partition_keeps_the_order_of_its_left_side(tmp_path):
    frame, sites = from_parquet(tmp_path), dd.from_pandas(pd.DataFrame({"site": range(20)}), 1)
    columns = [*COLUMNS, "w", "id"]
    kept, interleaved = frame.merge(sites, on="site"), sites.merge(frame, on="site")
    expected = LinearRegression().fit(TABLE[columns], TABLE.y)
    assert_same_fit(LinearRegression().fit(kept[columns].values, kept.y.values), expected)
    assert_same_fit(LinearRegression().fit(interleaved[columns], interleaved.y), expected)
    with pytest.raises(ValueError, match="same Dask frame"):
        LinearRegression().fit(interleaved[columns].values, interleaved.y.values)


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("step", SHUFFLES)
def test_rows_that_were_taken_apart_are_refused(step, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        X, y, w = parts(shuffled(step))
        for name, given in [
            ("y", (X, y.compute())),
            ("y", (X.values, TABLE.y)),
            ("y", (X.persist(), y)),
            ("sample_weight", (X, y, w.compute())),
        ]:
            with pytest.raises(ValueError, match=f"matched with those of {name}.*same Dask frame"):
                LinearRegression().fit(*given)


def test_an_outer_merge_on_a_unique_key_promises_no_order():
    frame = dd.from_pandas(TABLE, 3)
    merged = frame[[*COLUMNS, "id"]].merge(frame[["id"]], on="id", how="outer")
    with pytest.raises(ValueError, match="same Dask frame"):
        LinearRegression().fit(merged[COLUMNS], TABLE.sort_values("id").y)


@pytest.mark.parametrize("step", ["set_index", "sort_values"])
def test_a_unique_key_puts_rows_in_an_order_that_memory_can_share(step):
    X, _, _ = parts(getattr(dd.from_pandas(TABLE, 4), step)("id"))
    _, y, w = parts(TABLE.sort_values("id"))
    assert_fit_of_table(LinearRegression().fit(X, y, w))
    assert_fit_of_table(LinearRegression().fit(X.values, y, w))


def test_a_shuffle_that_dask_lays_out_in_another_way_is_refused(monkeypatch):
    monkeypatch.setattr("fastml._data.dask.shuffle.BARRIER", "fence")
    with pytest.raises(UnsupportedOptionError, match="Persist the frame"):
        PCA().fit(shuffled("merge")[COLUMNS])


@pytest.mark.parametrize("step", SHUFFLES)
def test_a_seed_and_the_lazy_results_do_not_depend_on_chance(step):
    X = shuffled(step)[COLUMNS]
    model, again = (KMeans(4, random_state=0, tol=0.1).fit(X) for _ in range(2))
    assert_array_equal(model.cluster_centers_, again.cluster_centers_)
    assert_array_equal(model.labels_.compute(), model.predict(X).compute())
    values = X.values
    model = KMeans(3, init=START, tol=0.1).fit(values)
    rows, labels, predicted = dask.compute(values, model.labels_, model.predict(values))
    assert_array_equal(labels, model.predict(rows))
    assert_array_equal(predicted, labels)


@pytest.mark.parametrize("name", ["kmeans", "least-squares"])
def test_partitions_may_change_their_order_in_every_pass(name):
    frame = dd.from_pandas(TABLE, 2).map_partitions(reordered, meta=TABLE)
    assert_fit_of_table(clone(MODELS[name]).fit(*parts(frame)))


LABELS = {
    "Int64": lambda y: y.astype("Int64"),
    "boolean": lambda y: y.astype("boolean"),
    "Float64": lambda y: y.astype("Float64"),
    "arrow": lambda y: y.astype("int8[pyarrow]"),
    "string": lambda y: y.astype("string"),
    "category": lambda y: y.astype("category"),  # whose categories Dask does not know
    "known": lambda y: y.astype(pd.CategoricalDtype([7, 1, 0])),
    "text-category": lambda y: y.astype("string").astype("category"),
}


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
@pytest.mark.parametrize("model", [GaussianNB(), LogisticRegression(tol=0.1)], ids=repr)
@pytest.mark.parametrize("kind", LABELS)
def test_labels_are_taken_as_in_memory(model, kind):
    rows = TABLE.assign(y=(TABLE.y > 0).astype(int)).sort_values("y", ignore_index=True)
    frame = dd.from_pandas(rows.assign(id=rows.index), 3)
    frame, rows = frame[frame.id >= 200], rows[200:]  # which leaves a partition empty
    y = LABELS[kind](frame.y)
    expected = clone(model).fit(rows[COLUMNS], LABELS[kind](rows.y))
    for lazy in y, y.values:
        found = clone(model).fit(frame[COLUMNS], lazy)
        assert_array_equal(found.classes_, expected.classes_)
        assert found.classes_.dtype.kind == expected.classes_.dtype.kind
    assert_array_equal(found.predict(frame[COLUMNS]).compute(), expected.predict(rows[COLUMNS]))
    score = expected.score(rows[COLUMNS], LABELS[kind](rows.y))
    assert found.score(frame[COLUMNS], y) == pytest.approx(score)


@pytest.mark.parametrize(
    "model", [GaussianNB(), LogisticRegression(), LinearRegression()], ids=repr
)
@pytest.mark.parametrize("dtype", ["Int64", "boolean", "string", "category", "float"])
def test_a_missing_label_is_refused(model, dtype):
    y = pd.Series([0, 1] * 300, dtype="Int64")
    frame = dd.from_pandas(TABLE.assign(y=y.mask(y.index == 450).astype(dtype)), 2)
    with pytest.raises(ValueError, match="y contains NaN or other missing"):
        clone(model).fit(frame[COLUMNS], frame.y)
    with pytest.raises(ValueError, match="y contains NaN or other missing"):
        clone(model).fit(TABLE[COLUMNS], y.astype(dtype)).score(frame[COLUMNS], frame.y)


def test_columns_are_taken_as_in_memory():
    rows = pd.DataFrame(
        {
            "count": TABLE.site.astype("Int64"),
            "flag": (TABLE.a > 0).astype("boolean"),
            "level": TABLE.w.astype("category"),
            "day": pd.to_datetime(TABLE.id, unit="D").astype("datetime64[ms]"),
            "price": TABLE.id.map(lambda cents: Decimal(cents % 97) / 100),
        }
    )
    frame = dd.from_pandas(rows.assign(y=TABLE.y.astype("Float64"), w=TABLE.w.astype("Int8")), 3)
    X = frame[list(rows)]
    found = LinearRegression().fit(X, frame.y, frame.w)
    expected = LinearRegression().fit(rows, TABLE.y, TABLE.w)
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6)
    assert_allclose(found.predict(X.astype({"day": "M8[s]"})).compute(), expected.predict(rows))
    with pytest.raises(ValueError, match="contains NaN"):
        found.fit(X.assign(count=X["count"].mask(X["count"] == 3)), frame.y)
    with pytest.raises(ValueError, match="Column 'text' of X should hold numbers"):
        found.fit(X.assign(text="tall"), frame.y)
    with pytest.raises(ValueError, match="y must hold real numbers"):
        found.fit(X, frame.day.astype("category"))


@pytest.mark.skipif(dask.__version__ == "2025.1.0", reason="Dask itself fails under that setting")
def test_query_planning_for_arrays_changes_nothing():
    code = """
        import dask
        dask.config.set({"array.query-planning": True, "scheduler": "sync"})
        import dask.array as da, numpy as np, fastml
        from fastml.cluster import KMeans
        from fastml.linear_model import LogisticRegression
        from tests.support.frames import COLUMNS, shuffled, table

        fastml.set_config(backend="cython")
        rows, frame = table(), shuffled("merge")
        X, y, w = rows[COLUMNS].to_numpy(), rows.label.to_numpy(str), rows.w.to_numpy()
        lazy = da.from_array(X, (250, 1)) + 0
        assert hasattr(lazy, "expr")
        expected = LogisticRegression().fit(X, y, w)
        found = LogisticRegression().fit(frame[COLUMNS], frame.label, frame.w)
        assert np.allclose(found.coef_, expected.coef_)
        found.fit(lazy, da.from_array(y, 200), w)
        shares = found.predict_proba(lazy)
        assert isinstance(shares, da.Array)
        assert np.allclose(shares[:, 1].compute(), expected.predict_proba(X)[:, 1])
        assert np.isclose(found.score(lazy, y), expected.score(X, y))
        clusters = KMeans(3, random_state=0).fit(lazy.persist())
        print((clusters.labels_.compute() == clusters.predict(X)).all())
    """
    assert run_python(code).strip() == "True"


def test_arrow_dates_count_as_dates_in_the_fit():
    days = pd.Series(pd.date_range("2024-01-01", periods=30).date).astype("date32[pyarrow]")
    diary = pd.DataFrame({"day": days, "y": 2.0 * np.arange(30)})
    frame = dd.from_pandas(diary, 3)
    model = LinearRegression().fit(frame[["day"]], frame["y"])
    assert_allclose(model.predict(diary[["day"]]), diary["y"], atol=1e-6)


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("model", [LinearRegression(), KMeans(2)], ids=repr)
def test_a_fit_names_the_column_that_is_not_finite(model, value, fault):
    rows = pd.DataFrame(np.arange(90.0).reshape(30, 3), columns=["age", "dose", "y"])
    rows.loc[25, "dose"] = value
    frame = dd.from_pandas(rows, 3)
    with pytest.raises(ValueError, match=f"contains {fault} in column 'dose'"):
        clone(model).fit(frame[["age", "dose"]], frame["y"])
