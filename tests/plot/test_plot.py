import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError

from fastml import plot
from fastml.cluster import suggest_eps
from fastml.curves import PolynomialRegressor
from fastml.feature_selection import GeneticSelector, RecursiveEliminator, SequentialSelector
from fastml.inference import confidence_band
from fastml.linear_model import LinearRegression
from fastml.metrics import diagnostic_report
from fastml.mixture import GaussianMixture
from fastml.tree import C45Classifier
from tests.support.helpers import blobs
from tests.support.linear import linear_problem

FORMULA = r"_$\nosuchcommand$"  # hidden from a legend by its first sign, and a broken formula


@pytest.fixture(autouse=True)
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def drawn(ax):
    """The picture as SVG, with its text as text."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_confusion_matrix_has_a_row_for_each_true_class():
    report = diagnostic_report(["a", "a", "a", FORMULA], ["a", "a", "c", "a"], ["a", FORMULA, "c"])
    given = pyplot.subplots()[1]
    assert plot.confusion_matrix(report, ax=given) is given
    assert_allclose(given.images[0].get_array(), [[2 / 3, 0, 1 / 3], [1, 0, 0], [0, 0, 0]])
    counts = {text.get_position(): text.get_text() for text in given.texts}
    assert (counts[0, 0], counts[2, 0], counts[0, 1], counts[0, 2]) == ("2", "1", "1", "0")
    assert drawn(given).count(f">{FORMULA}<") == 2


@pytest.mark.parametrize("kind", [SequentialSelector, RecursiveEliminator, GeneticSelector])
def test_a_history_marks_the_step_that_was_kept(kind):
    selector = kind(LinearRegression()).fit(*linear_problem(40, 4))
    curve, kept = plot.selection_history(selector).lines
    assert_array_equal(curve.get_ydata(), selector.history_["score"])
    step = selector.best_step_ if kind is GeneticSelector else selector.support_.sum()
    assert_array_equal(kept.get_xydata(), [[step, selector.score_]])


@pytest.mark.parametrize("last", [0.1, 0])
def test_a_path_names_its_coefficients_as_they_enter(last):
    coefs = [[3, 0, 0], [0, 0, 0], [2, 1, 0]]
    ax = plot.lasso_path([last, 1, 10], coefs, ["late", "never", FORMULA], chosen=1)
    assert legend(ax)[1:] == ["late", "alpha = 1"]
    assert_array_equal(ax.lines[0].get_xydata(), [[10, 0], [1, 1], [last, 2]])
    assert f">{FORMULA}<" in drawn(ax)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("model", [LinearRegression(), PolynomialRegressor(2)], ids=str)
def test_a_curve_is_drawn_with_both_its_bands(model, frame, rng):
    x = rng.uniform(size=30)
    X, y = frame({FORMULA: x}), x + rng.standard_normal(30)
    ax = plot.fitted_curve(model.fit(X, y), X, y, 0.9, prediction=True)
    grid, fitted = ax.lines[0].get_data()
    band = confidence_band(model, X, y, frame({FORMULA: grid}), 0.9)
    assert_allclose(fitted, band.fitted)
    inner, outer = (shade.get_paths()[0].vertices[:, 1] for shade in ax.collections[1:])
    assert_allclose(np.unique(inner), np.unique([band.low, band.high]))
    assert_allclose(np.unique(outer), np.unique([band.prediction_low, band.prediction_high]))
    assert f">{FORMULA}<" in drawn(ax)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_an_ellipse_holds_its_share_of_a_component(kind, rng):
    X = pd.DataFrame(blobs(300, 3, 2)[0] @ rng.normal(size=(3, 3)), columns=["a", "b", "c"])
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    ax = plot.mixture_ellipses(model, X, ("c", 0), coverage=0.8)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")
    assert [len(each.get_offsets()) for each in ax.collections] == [*np.bincount(model.predict(X))]
    for k, outline in enumerate(ax.lines):
        own = model.covariances_ if kind == "tied" else model.covariances_[k]
        whole = own if kind in ("full", "tied") else own * np.eye(3)
        offsets = outline.get_xydata() - model.means_[k, [2, 0]]
        distances = (offsets @ np.linalg.inv(whole[np.ix_([2, 0], [2, 0])]) * offsets).sum(axis=1)
        assert_allclose(stats.chi2(2).cdf(distances), 0.8)


def test_the_k_distances_are_cut_at_eps():
    found = suggest_eps(blobs(100, 2, 3)[0])
    curve, level, knee = plot.k_distance(found).lines
    assert_array_equal(curve.get_ydata(), found.distances)
    assert level.get_ydata()[0] == found.eps
    assert knee.get_xdata() == found.knee


@pytest.mark.filterwarnings("error")
def test_long_names_and_legends_fit_in_the_figure():
    names, X = ["a long name of a diagnosis " * 3, "b"], blobs(400, 2, 25)[0]
    for ax in [
        plot.confusion_matrix(diagnostic_report(names, names)),
        plot.lasso_path([2, 1], np.eye(2), names),
        plot.mixture_ellipses(GaussianMixture(25, random_state=0).fit(X)),
    ]:
        ax.figure.draw_without_rendering()
        assert all(ax.figure.bbox.padded(1).contains(*at) for at in ax.get_tightbbox().corners())
        assert ax.bbox.size.min() > 2 * ax.figure.dpi


@pytest.mark.filterwarnings("error")
def test_a_path_on_which_nothing_enters_spans_its_alphas():
    left, right = plot.lasso_path([10, 1], np.zeros((3, 2))).get_xlim()
    assert left >= 10 > 1 >= right


def test_a_row_without_weight_is_not_drawn(rng):
    X, y, weights = rng.random((9, 1)), rng.random(9), np.arange(9) % 3
    ax = plot.fitted_curve(LinearRegression().fit(X, y, weights), X, y, sample_weight=weights)
    assert_array_equal(ax.collections[0].get_offsets(), np.c_[X, y][weights > 0])


def test_an_outlier_does_not_flatten_the_knee():
    ax = plot.k_distance(suggest_eps(np.r_[blobs(100, 2, 3)[0], [[1e5, 0]]]))
    height = (ax.transData + ax.transAxes.inverted()).transform(ax.lines[2].get_xydata())[0, 1]
    assert height > 0.03


def test_a_tree_has_a_box_for_each_node_and_none_overlap():
    X, y = blobs(400, 3, 4, spread=1)
    model = C45Classifier(max_leaf_nodes=12).fit(pd.DataFrame(X, columns=[FORMULA, "b", "c"]), y)
    ax = plot.c45_tree(model, max_depth=50)
    assert len(ax.texts) == len(model.tree_.feature)
    assert "nosuchcommand$" in drawn(ax)
    ax.figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)

    first_level = plot.c45_tree(model, max_depth=1).texts
    goes_on = model.tree_.feature[1:3] >= 0
    assert [text.get_text().endswith("…") for text in first_level] == [False, *goes_on]


def test_a_tree_is_shaded_by_the_risk_of_the_event():
    x = np.repeat([0, 1, 2], 100)
    y = np.where(np.arange(300) % 100 < np.array([2, 20, 60])[x], "yes", "no")
    model = C45Classifier(pruning=None, categorical_features=[0], class_weight="balanced")
    model.fit(x[:, None], y)
    for event, name, by_depth in [(None, "yes", [1, 2, 0, 3]), ("no", "no", [3, 0, 2, 1])]:
        ax = plot.c45_tree(model, event=event)
        lightness = [sum(text.get_bbox_patch().get_facecolor()) for text in ax.texts]
        assert np.argsort(lightness)[::-1].tolist() == by_depth
        assert ax.figure.axes[1].get_xlabel() == f"risk of '{name}'"
    assert ax.figure.axes[1].get_xlim() == pytest.approx((0, 0.98))
    with pytest.raises(ValueError, match="event must be one of the classes"):
        plot.c45_tree(model, event="maybe")


def test_a_tree_of_one_leaf():
    (box,) = plot.c45_tree(C45Classifier().fit([[0], [0]], ["a", "a"])).texts
    assert box.get_text() == "all cases\na (2 of 2 cases, 100%)"


def test_bad_input_is_named_and_opens_no_figure():
    X, y = blobs(50, 2, 2)
    wide, codes = C45Classifier(pruning=None, categorical_features=[0]), np.arange(1_001).repeat(4)
    wide.fit(codes[:, None], codes % 2)
    crowded = diagnostic_report(np.arange(61), np.arange(61))
    for error, message, draw in [
        (TypeError, "report of a classifier", lambda: plot.confusion_matrix(np.eye(2))),
        (ValueError, "61 classes", lambda: plot.confusion_matrix(crowded)),
        (TypeError, "keeps a history", lambda: plot.selection_history(LinearRegression())),
        (ValueError, "coefs must have shape", lambda: plot.lasso_path([2, 1], np.ones((2, 3)))),
        (ValueError, "1 names for 2", lambda: plot.lasso_path([2, 1], np.eye(2), ["a"])),
        (ValueError, "one column", lambda: plot.fitted_curve(LinearRegression().fit(X, y), X, y)),
        (NotFittedError, "not fitted", lambda: plot.mixture_ellipses(GaussianMixture())),
        (ValueError, "two of", lambda: plot.mixture_ellipses(GaussianMixture().fit(X), X, (0, 2))),
        (TypeError, "suggest_eps", lambda: plot.k_distance(X)),
        (ValueError, "1,001 ends", lambda: plot.c45_tree(wide)),
    ]:
        with pytest.raises(error, match=message):
            draw()
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"fastml-core\[plot\]"):
        plot.lasso_path([2, 1], np.eye(2))
