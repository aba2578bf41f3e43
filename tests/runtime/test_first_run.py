"""What a first run does not wait for, and what it says when it must."""

import io
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest

from fastml import _backend, _precompile
from fastml._runtime import compile_notice
from fastml._runtime.compile_notice import NOTICE, CompileNotice
from tests.support.helpers import ROOT, run_python


def test_nothing_that_the_patch_serves_imports_numba():
    code = """
        import sys, warnings
        from importlib import import_module
        from fastml._patch.listed import PACKAGE_OF
        from fastml._precompile import _fit_and_answer

        warnings.simplefilter("ignore")
        quick = {"max_iter": 3, "n_estimators": 2, "cv": 2, "alphas": 2, "n_init": 1}
        for name, package in PACKAGE_OF.items():
            model = getattr(import_module(f"fastml.{package}"), name)()
            model.set_params(**{key: quick[key] for key in quick.keys() & model.get_params()})
            _fit_and_answer([(40, 4), (300, 70)], model)
            assert "numba" not in sys.modules, name
    """
    run_python(code)


def test_precompiling_reaches_every_kernel(monkeypatch):
    """The twins stand in for Numba's kernels here, since only the names matter."""
    reached, find = set(), _backend._KernelModule.__getattribute__

    def noting(module, name):
        reached.add(f"{find(module, '_name')}.{name}")
        return find(module, name)

    monkeypatch.setattr(_backend._KernelModule, "__getattribute__", noting)
    monkeypatch.setattr(_backend, "wanted_backend", lambda: "cython")
    monkeypatch.setattr(_precompile, "compile_notice", CompileNotice())
    _precompile.precompile(list(_precompile.FAMILIES))
    defined = set()
    for path in (ROOT / "fastml/_kernels").glob("*/*.py"):
        name = f"{path.parent.name}.{path.stem}"
        module = import_module(f"fastml._kernels.{name}")
        for function in vars(module).values():
            is_kernel = getattr(function, "__code__", None) and function.__code__.co_name == "call"
            if is_kernel and function.__module__ == module.__name__:
                defined.add(f"{name}.{function.__name__}")
    assert len(defined) > 100
    assert defined - reached == set()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "n_lines"), [(Terminal, 2), (io.StringIO, 0)])
def test_a_run_of_compilations_is_announced_once_and_only_to_a_person(monkeypatch, stream, n_lines):
    monkeypatch.setattr(sys, "stderr", stream())
    notice = CompileNotice()
    for pause in 3600, 3600, -1:
        monkeypatch.setattr(compile_notice, "PAUSE", pause)
        notice.started()
        notice.started()  # an inner function
        notice.ended()
    assert sys.stderr.getvalue().splitlines() == [NOTICE] * n_lines


def test_a_stream_that_only_writes_or_is_closed_does_not_stop_a_compilation(monkeypatch):
    written, closed = [], io.StringIO()
    closed.close()
    for stream in SimpleNamespace(write=written.append), closed, None:
        monkeypatch.setattr(sys, "stderr", stream)
        CompileNotice().started()
    assert written == []


def test_a_kernel_is_announced_when_it_compiles_and_not_when_it_is_loaded(tmp_path):
    code = """
        import sys
        sys.stderr, sys.modules["ipykernel"] = sys.stdout, None
        from fastml.solvers import standardise_rows
        standardise_rows([[0.0, 1.0]])
    """
    assert [run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == [NOTICE, ""]
