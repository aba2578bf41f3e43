import numpy as np
import pytest

from fastml import to_sklearn
from fastml.exceptions import UnsupportedOptionError
from fastml.linear_model import PoissonRegressor
from fastml.svm import LinearSVC
from tests.convert.checks import check_both_ways
from tests.support.linear import classes_problem


@pytest.mark.parametrize(
    "model",
    [
        PoissonRegressor(),
        PoissonRegressor(fit_intercept=False, solver="auto"),
        LinearSVC(),
        LinearSVC(fit_intercept=False),
        LinearSVC("l1", dual=True),
        LinearSVC(loss="hinge", dual=False),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_both_ways(model, n_classes):
    check_both_ways(model, *classes_problem(60, 4, n_classes))


@pytest.mark.parametrize("kind", [PoissonRegressor, LinearSVC])
def test_penalty_weights_cannot_be_exported(kind):
    with pytest.raises(UnsupportedOptionError, match="penalty_weights"):
        to_sklearn(kind(penalty_weights=np.arange(4)))
