"""The compile cache, on a private copy of the package."""

import os
import re
import shutil

import pytest

from fastml._kernels.jit import IMPORTED
from tests.support.helpers import ROOT, output_of, run_python, start_python

MEAN = """
    import numba.core.event, numpy as np
    from fastml._data.blocks import LocalBlocks
    from fastml._linalg.column_moments import column_moments
    X = np.arange(9, dtype="{dtype}")[:, None]
    with numba.core.event.install_recorder("numba:compile") as compiles:
        mean = column_moments(LocalBlocks(X, work_per_value=1)).mean[0]
    print(mean, "compiled" if compiles.buffer else "cached")
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    skipped = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(ROOT / "fastml", tmp_path / "fastml", ignore=skipped)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("FASTML_BACKEND", "numba")
    return tmp_path


def test_concurrent_first_runs_leave_a_cache_that_an_edit_to_a_callee_outdates(install):
    codes = [MEAN.format(dtype=dtype) for dtype in ("f4", "f8", "f4", "f8")]
    for process in [start_python(code, install) for code in codes]:
        assert output_of(process).startswith("4.0")
    assert [run_python(code, install) for code in codes[:2]] == ["4.0 cached"] * 2

    callee = install / "fastml/_kernels/simd/vector_types.py"
    callee.write_text(callee.read_text().replace('"add", "fadd"', '"add", "fsub"'))
    assert run_python(codes[0], install) == "-4.0 compiled"


def test_another_release_of_numba_gets_files_of_its_own(install):
    code = MEAN.format(dtype="f8")
    run_python(code, install)
    run_python("    import numba; numba.__version__ += '.post1'" + code, install)
    assert len(list((install / "fastml/_kernels/linalg/__pycache__").glob("*add_rows*.nbi"))) == 2


def test_an_install_where_nothing_is_writable_compiles_in_memory(install):
    # A file where a folder should be stops even root, whom permissions do not.
    for folder in "fastml/_kernels", "fastml/_kernels/linalg":
        (install / folder / "__pycache__").touch()
    code = MEAN.format(dtype="f8") + "    import fastml; fastml.show_config()"
    output = run_python(code, install, HOME=os.devnull, XDG_CACHE_HOME=os.devnull)
    assert output.startswith("4.0 compiled")
    assert "none is writable" in output


def test_a_cache_that_cannot_be_read_is_done_without(install):
    code = MEAN.format(dtype="f8")
    run_python(code, install)
    (index,) = (install / "fastml/_kernels/linalg/__pycache__").glob("*add_rows*.nbi")
    index.write_bytes(b"")
    assert run_python(code, install) == "4.0 compiled"
    index.unlink()
    index.mkdir()
    assert run_python(code, install) == "4.0 compiled"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_compilation_can_compile(install):
    code = """
        import os, signal, threading, numba.core.event, numpy as np
        from fastml._kernels.linalg.moments import add_columns

        def total(dtype):
            totals, rows = np.zeros((3, 1)), np.arange(3)
            add_columns(np.ones((1, 3), dtype), rows, np.empty(0), np.zeros(1), totals)
            return int(totals[0, 0])

        compiling = threading.Event()
        class Listener(numba.core.event.Listener):
            on_start = on_end = lambda self, event: compiling.set()
        numba.core.event.register("numba:compile", Listener())
        threading.Thread(target=total, args=["f4"]).start()
        compiling.wait()
        if os.fork() == 0:
            signal.alarm(300)
            os._exit(total("f8"))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code, install) == "3"


def test_the_cache_follows_every_import_among_kernels_and_layouts():
    for file in [*ROOT.glob("fastml/_kernels/**/*.py"), *ROOT.glob("fastml/_layouts/*.py")]:
        source = file.read_text(encoding="utf-8")
        imported = re.findall(r"^ *(?:from|import) (fastml\S*|\.\S*)", source, re.MULTILINE)
        no_code = "fastml._typing", "fastml._runtime.compile_notice"  # neither is compiled
        assert [name for name in imported if name not in no_code] == IMPORTED.findall(source)
