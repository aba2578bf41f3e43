"""What 0.1.0 pickled under the names of modules that have moved since."""

import pickle

from numpy.testing import assert_allclose, assert_array_equal

from fastml import solvers
from tests.stored.zoo import FOLDER
from tests.support.helpers import run_python

FILE = FOLDER / "parts_format1.pickle"


def test_the_file_opens_before_anything_is_imported():
    assert run_python(f"import pickle; print(len(pickle.load(open({str(FILE)!r}, 'rb'))))") == "5"


def test_the_results_of_solvers_open():
    parts = pickle.loads(FILE.read_bytes())
    assert all(kind is getattr(solvers, kind.__name__) for kind in parts["classes"])
    (fit, labels), kmeans = parts["mixture"], parts["kmeans"]
    assert_array_equal(solvers.mixture_labels(fit.mixture, parts["X"]), labels)
    assert_array_equal(solvers.nearest_centres(parts["X"], kmeans.centres), kmeans.labels)


def test_a_model_that_holds_a_splitter_of_subjects_opens():
    parts = pickle.loads(FILE.read_bytes())
    model, predictions = parts["by_subject"]
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(parts["X"]), predictions)
    assert model.cv.get_n_splits(parts["X"][:20]) == 2
