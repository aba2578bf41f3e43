import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

from fastml import plot
from fastml.linear_model import ElasticNetCV, LassoCV, LogisticRegressionCV, Ridge, RidgeCV
from fastml.solvers import fit_lasso_path, fit_ridge_path
from fastml.solvers.linear import fit_glm_path
from tests.support.linear import classes_problem, linear_problem

X, Y = linear_problem(80, 4, noise=2)
ALPHAS = [0.1, 30.0, 0.01, 1.0]


@pytest.fixture(autouse=True)
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def drawn_lines(ax):
    """Each line of the legend, by its label."""
    legend = ax.get_legend()
    styles = {(line.get_color(), line.get_linestyle()): line for line in reversed(ax.lines)}
    return {
        text.get_text().partition(" =")[0]: styles[handle.get_color(), handle.get_linestyle()]
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
        if hasattr(handle, "get_color")
    }


@pytest.mark.parametrize(
    "model",
    [
        LassoCV(alphas=9),
        ElasticNetCV(alphas=9, l1_ratio=[0.3, 1]),
        RidgeCV(ALPHAS),
        LogisticRegressionCV(alphas=ALPHAS, scoring="neg_log_loss", use_legacy_attributes=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_validation_curve_marks_both_choices(model):
    y = Y > 2 if is_classifier(model) else Y
    best, simple = (clone(model).set_params(one_standard_error=b).fit(X, y) for b in (False, True))
    lines = drawn_lines(plot.validation_curve(simple))
    alphas, errors = lines["mean"].get_data()
    assert lines["best alpha"].get_xdata()[0] == best.alpha_ == alphas[errors.argmin()]
    assert lines["one-standard-error alpha"].get_xdata()[0] == simple.alpha_
    assert errors.min() > 0


@pytest.mark.parametrize("solve", [fit_lasso_path, fit_ridge_path, fit_glm_path])
def test_a_solvers_path_is_drawn_by_falling_alpha(solve):
    path = solve(X, Y > 2, ALPHAS)
    line = drawn_lines(plot.coefficient_path(path, list("abcd")))["a"]
    assert_allclose(line.get_xdata(), sorted(ALPHAS, reverse=True))
    assert_allclose(line.get_ydata(), path.coefs[np.argsort(-path.alphas), 0])


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_logistic_path_is_the_mean_of_its_folds(is_legacy):
    table, labels = classes_problem(90, 3, 3)
    table, model = pd.DataFrame(table, columns=list("abc")), LogisticRegressionCV(alphas=4, cv=2)
    expected = model.fit(table, labels).coefs_paths_[:, 0, :, 2, 1].mean(0)
    model.set_params(use_legacy_attributes=is_legacy).fit(table, labels)
    assert_allclose(drawn_lines(plot.coefficient_path(model, output=2))["b"].get_ydata(), expected)
    with pytest.raises(ValueError, match="3 targets or classes"):
        plot.coefficient_path(model)


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(NotFittedError):
        plot.validation_curve(RidgeCV())
    with pytest.raises(TypeError, match="got a Ridge"):
        plot.validation_curve(Ridge().fit(X, Y))
    with pytest.raises(TypeError, match="fit_ridge_path"):
        plot.coefficient_path(RidgeCV().fit(X, Y))
    with pytest.raises(ValueError, match="each target"):
        plot.validation_curve(RidgeCV(alpha_per_target=True).fit(X, np.c_[Y, -Y]))
    assert not pyplot.get_fignums()
