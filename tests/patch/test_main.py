"""`python -m fastml` runs a program as Python would."""

import os
import subprocess
import sys

import pytest

from fastml.__main__ import main
from tests.support.helpers import ROOT, run_python

PROGRAM = """
import atexit, pickle, sys
from sklearn.svm import SVC, NuSVC

class Mine: ...

if __name__ == "__main__":
    SVC().fit([[0], [1]], [0, 1])
    print("fastml.solvers.svm" in sys.modules, sys.argv[1:])
    SVC(probability=True).fit([[0], [1]], [0, 1])
    NuSVC().fit([[0], [1]], [0, 1])
    pickle.dumps(Mine())
"""


def run(folder, *arguments):
    command = [sys.executable, "-m", "fastml", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_script(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/beside.py").write_text("STATUS = 7")
    ending = """
import beside
assert __builtins__.len("a") and __loader__.get_source("__main__")
atexit.register(lambda: print(sys.argv[0], len(pickle.dumps(Mine())) > 0))
sys.exit(beside.STATUS)
"""
    (tmp_path / "tools/fit.py").write_text(PROGRAM + ending)
    done = run(tmp_path, "tools/fit.py", "-h", "--", "a b")
    assert done.stdout.splitlines() == [
        "True ['-h', '--', 'a b']",
        "tools/fit.py True",
    ]
    assert "SVC.fit runs on scikit-learn" in done.stderr
    assert done.returncode == 7


def test_the_report_of_a_module_that_fails(tmp_path):
    (tmp_path / "fit.py").write_text(PROGRAM + "1 / 0")
    done = run(tmp_path, "--report", "-m", "fit", "-m")
    assert done.stdout.strip() == "True ['-m']"
    assert (done.returncode, "ZeroDivisionError" in done.stderr) == (1, True)
    rows = [line.split(maxsplit=3) for line in done.stderr.splitlines()[-3:]]
    assert sorted((call, times, place[:25]) for call, times, _, place in rows) == [
        ("NuSVC.fit", "1", "scikit-learn: The patch d"),
        ("SVC.fit", "1", "fastml"),
        ("SVC.fit", "1", "scikit-learn: probability"),
    ]


@pytest.mark.parametrize("arguments", [[], ["-m"], ["--report"], ["missing.py"]])
def test_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage" in capsys.readouterr().err


def test_importing_fastml_leaves_scikit_learn_alone():
    assert run_python("import sys, fastml; print('sklearn' in sys.modules)") == "False"


def test_compiling_ahead_of_time_fills_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert "'svn' is not one of cluster" in run(tmp_path, "--compile", "svn").stderr
    assert str(tmp_path) in run(tmp_path, "--compile", "preprocessing").stdout
    code = """
        import numba.core.event, numpy as np
        from fastml.preprocessing import RowStandardizer
        with numba.core.event.install_recorder("numba:compile") as compiles:
            RowStandardizer().fit_transform(np.eye(9, dtype="f4"))
        print(len(compiles.buffer))
    """
    assert run_python(code) == "0"
