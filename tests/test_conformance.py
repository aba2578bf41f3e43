"""The conformance run cannot be fooled. `make conformance` is the run itself."""

import warnings

import pytest

from conformance.verdict import Listed, Run, Verdict, summary
from conformance.witness import Seen
from conformance.wording import noting_other_words
from tests.support.helpers import run_python

LIST = """
absent_estimators = ["NuSVC"]
difference = [{reason = "refused", tests = ["a.py::refused[*-SVC]"]}]
wording = [{reason = "own words", tests = ["a.py::worded"]}]
private = [{reason = "a helper", tests = ["a.py::helper"]}]
"""
RAN = Seen(fastml_ran=True)


@pytest.mark.parametrize(
    ("run", "kind"),
    [
        (Run("a.py::plain", RAN), "passed"),
        (Run("a.py::plain", Seen(True, {"NuSVC"})), "passed"),
        (Run("a.py::plain", Seen(True, {"SVC"})), "fault"),
        (Run("a.py::plain", Seen(True, breaches=["called libsvm"])), "fault"),
        (Run("a.py::plain", Seen(False, {"NuSVC"})), "absent"),
        (Run("a.py::plain"), "fault"),
        (Run("a.py::plain", RAN, status="failed"), "fault"),
        (Run("a.py::plain", RAN, ["other words"]), "fault"),
        (Run("a.py::plain", status="skipped"), "skipped"),
        (Run("a.py::refused[1-SVC]", RAN, status="failed"), "difference"),
        (Run("a.py::refused[1-SVC]", RAN), "fault"),
        (Run("a.py::refused[1-SVR]", RAN, status="failed"), "fault"),
        (Run("a.py::worded[1]", RAN, ["other words"]), "wording"),
        (Run("a.py::worded[1]", RAN, ["other words"], "failed"), "fault"),
        (Run("a.py::helper"), "private"),
        (Run("a.py::helper", RAN), "fault"),
        (Run("a.py::helper_too"), "fault"),
    ],
)
def test_verdicts(run, kind):
    assert Listed(LIST, "1.9.1").judge(run).kind == kind


def test_entries_without_a_test_are_left_over():
    listed = Listed(LIST, "1.9.1")
    listed.judge(Run("a.py::helper"))
    assert listed.unused == {"NuSVC", "a.py::refused[*-SVC]", "a.py::worded"}


@pytest.mark.parametrize(("release", "tests"), [("1.9.1", {"old"}), ("1.10.0", {"new"})])
def test_an_entry_can_belong_to_some_releases(release, tests):
    text = """
    absent_estimators = []
    private = [
        {reason = "", until = "1.9", tests = ["old"]},
        {reason = "", since = "1.10", tests = ["new"]},
    ]
    """
    assert Listed(text, release).unused == tests


def test_differences_and_wording_count_as_not_passed():
    kinds = ["passed", "difference", "wording", "fault", "private", "absent", "idle", "skipped"]
    verdicts = {f"a.py::{kind}": Verdict(kind) for kind in kinds}
    verdicts["a.py::old"] = Verdict("difference", deprecated=True)
    assert summary(verdicts).splitlines()[-2:] == [
        "1 of 5 tests of the public API pass: 20.0%",
        "1 of 4 tests of it that need no deprecated option pass: 25.0%",
    ]


def test_only_the_words_are_forgiven():
    notes = []
    with noting_other_words(notes):
        with pytest.raises(ValueError, match="invalid literal"):
            int("x")
        assert not notes
        with pytest.raises(ValueError, match="no number"):
            int("x")
        with pytest.warns(UserWarning, match="this"):
            warnings.warn("that", stacklevel=1)
        with pytest.raises(TypeError), pytest.raises(ValueError, match="argument"):
            int(None)
        with pytest.raises(pytest.fail.Exception), pytest.raises(ValueError, match="anything"):
            int("1")
    assert len(notes) == 2


def test_the_witness_sees_whose_code_runs():
    code = """
        import numpy as np, sklearn.cluster, sklearn.mixture, sklearn.svm
        from conformance.witness import Seen, Witness

        theirs, witness, X, y = sklearn.svm.SVC, Witness(), np.eye(4), [0, 0, 1, 1]
        witness.install()

        def cheat(A, B):
            theirs().fit(X, y)
            return A @ B.T

        for step in [
            lambda: sklearn.svm.SVC(),
            lambda: sklearn.svm.SVC().fit(X, y),
            lambda: sklearn.mixture.BayesianGaussianMixture().fit(X),
            lambda: sklearn.svm.SVC(kernel=cheat).fit(X, y),
        ]:
            witness.seen = seen = Seen()
            step()
            print(seen.fastml_ran, *seen.others, len(seen.breaches))
    """
    expected = ["False 0", "True 0", "False BayesianGaussianMixture 0", "True 2"]
    assert run_python(code, FASTML_BACKEND="cython").splitlines() == expected
