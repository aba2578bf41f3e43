"""A converted model exports to ONNX, and answers there as it did in fastml."""

import numpy as np
import onnxruntime
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml import to_sklearn
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.ensemble import RandomForestClassifier
from fastml.linear_model import Lasso, LogisticRegression
from fastml.naive_bayes import GaussianNB
from fastml.neural_network import MLPClassifier
from fastml.svm import SVC, SVR
from fastml.tree import DecisionTreeRegressor
from tests.convert.checks import fitted

try:
    from skl2onnx import to_onnx
except ImportError:
    if sklearn.__version__.startswith("1.9."):
        raise
    pytest.skip("skl2onnx 1.20 imports what scikit-learn 1.10 removed", allow_module_level=True)

# New rows lie on a finer grid, so that many are midway between two training values.
RNG = np.random.default_rng(0)
X, NEW = RNG.integers(0, 20, (80, 4)) / 10, RNG.integers(0, 40, (200, 4)) / 20
REAL = X @ [3, -2, 1, 0] + RNG.normal(0, 0.1, 80)

MODELS = [
    make_pipeline(StandardScaler(), PCA(3), LogisticRegression()),
    RandomForestClassifier(5, random_state=0),
    DecisionTreeRegressor(),
    Lasso(0.01),
    GaussianNB(),
    SVC(),
    SVR(),
    KMeans(3, random_state=0),
    MLPClassifier(5, max_iter=5, random_state=0),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_onnx_gives_the_same_answers(model):
    model = fitted(model, X, np.digitize(REAL, [1, 3]) if is_classifier(model) else REAL)
    rows, options = NEW.astype(np.float32), {"zipmap": False} if is_classifier(model) else None
    graph = to_onnx(to_sklearn(model), rows[:1], options=options).SerializeToString()
    answers = onnxruntime.InferenceSession(graph).run(None, {"X": rows})
    if hasattr(model, "predict_proba"):
        assert_allclose(answers[1], model.predict_proba(NEW), atol=1e-4)
    elif is_classifier(model):
        assert_array_equal(answers[0], model.predict(NEW))
    else:
        assert_allclose(answers[0].ravel(), model.predict(NEW), atol=1e-4)
