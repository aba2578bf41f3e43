import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from fastml import plot

FORMULA = r"$\nosuchcommand$"


@pytest.fixture(autouse=True)
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_each_cluster_is_a_shape_whose_area_is_its_sum():
    ax = plot.silhouettes([0.1, 0.5, 0.9, 0.3, 0.2], [FORMULA, "b", "b", FORMULA, "b"])
    ax.figure.savefig(io.BytesIO())
    for shape, area in zip(ax.collections, [0.4, 1.6], strict=True):
        x, y = shape.get_paths()[0].vertices.T
        assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(area)
    assert ax.get_yticklabels()[1].get_text() == "b (3)"
    assert ax.get_legend().get_texts()[0].get_text() == "mean = 0.40"


def test_many_clusters_get_few_names(rng):
    ax = plot.silhouettes(rng.uniform(-1, 1, 600), np.arange(600) % 100)
    assert 10 < len(ax.get_yticks()) < 30


def test_the_curve_is_sorted_and_marks_the_best():
    curve, best = plot.silhouette_curve({4: 0.3, 2: 0.4, 3: 0.6}).lines
    assert curve.get_xydata().tolist() == [[2, 0.4], [3, 0.6], [4, 0.3]]
    assert best.get_xydata().tolist() == [[3, 0.6]]
    ax = plot.silhouette_curve({FORMULA: 0.5, "HDBSCAN": 0.2})
    ax.figure.savefig(io.BytesIO())
    assert ax.get_xticklabels()[1].get_text() == "HDBSCAN"


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="between -1 and 1"):
        plot.silhouettes([0, 2], [0, 1])
    with pytest.raises(ValueError, match="2 entries"):
        plot.silhouettes([0, 1], [0, 1, 1])
    with pytest.raises(TypeError, match="dict"):
        plot.silhouette_curve(0.4)
