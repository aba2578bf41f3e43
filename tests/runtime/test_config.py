import contextvars
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_limits

import fastml
from fastml import _backend
from fastml._runtime.pool import run_tasks
from fastml._runtime.threads import thread_count
from tests.support.helpers import run_python


@pytest.fixture(autouse=True)
def fresh_settings(monkeypatch):
    monkeypatch.setattr("fastml._runtime.config._process", {})
    monkeypatch.delenv("FASTML_BACKEND", raising=False)


def test_a_context_overrides_set_config_which_overrides_the_environment(monkeypatch):
    assert fastml.get_config() == {"backend": "auto", "n_threads": None}
    monkeypatch.setenv("FASTML_BACKEND", "cython")
    assert fastml.get_config()["backend"] == "cython"
    fastml.set_config(backend="numba", n_threads=3)
    with fastml.config_context(backend="auto"), fastml.config_context(n_threads=None):
        assert fastml.get_config() == {"backend": "auto", "n_threads": None}
    assert fastml.get_config() == {"backend": "numba", "n_threads": 3}


def test_a_context_ends_with_its_block_even_on_an_error():
    with pytest.raises(KeyError), fastml.config_context(n_threads=7):
        raise KeyError
    assert fastml.get_config()["n_threads"] is None


def test_threads_share_set_config_and_keep_their_contexts():
    fastml.set_config(backend="numba")
    together = threading.Barrier(4)

    def settings_in(n_threads):
        with fastml.config_context(n_threads=n_threads):
            together.wait()
            return tuple(fastml.get_config().values())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(settings_in, range(1, 5))) == [("numba", n) for n in range(1, 5)]


def test_a_thread_that_inherits_context_variables_does_not_inherit_a_context():
    """Every new thread inherits them on free-threaded Python."""
    seen = []
    with fastml.config_context(n_threads=7):
        arguments = [lambda: seen.append(fastml.get_config()["n_threads"])]
        thread = threading.Thread(target=contextvars.copy_context().run, args=arguments)
        thread.start()
        thread.join()
    assert seen == [None]


@pytest.mark.parametrize(
    "bad", [{"backend": "cuda"}, {"backend": None}, {"n_threads": 0}, {"n_threads": 1.5}]
)
def test_a_bad_setting_is_named_and_changes_nothing(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        fastml.set_config(**{"backend": "numba", "n_threads": 2} | bad)
    assert fastml.get_config() == {"backend": "auto", "n_threads": None}


def test_a_bad_environment_variable_is_named(monkeypatch):
    monkeypatch.setenv("FASTML_BACKEND", "cuda")
    with pytest.raises(ValueError, match="FASTML_BACKEND"):
        fastml.get_config()


@pytest.mark.parametrize("workers", ["loky", "threading"])
def test_the_backend_follows_work_into_joblib(workers):
    def backends():
        tasks = (joblib.delayed(fastml.get_config)() for _ in range(12))
        return {each["backend"] for each in joblib.Parallel(2, backend=workers)(tasks)}

    with fastml.config_context(backend="cython"):
        assert backends() == {"cython"}
    assert backends() == {"auto"}


@pytest.mark.parametrize("workers", ["loky", "threading"])
def test_the_backend_follows_work_into_nested_pools(workers):
    def nested():
        return joblib.Parallel(2)(joblib.delayed(fastml.get_config)() for _ in range(4))

    with joblib.parallel_config(workers), fastml.config_context(backend="cython"):
        found = joblib.Parallel(2)([joblib.delayed(nested)() for _ in range(2)])
    assert {each["backend"] for inner in found for each in inner} == {"cython"}


def test_threads_follow_openmp_unless_they_are_set():
    import sklearn.cluster  # noqa: F401 (loads OpenMP)

    with threadpool_limits(1):
        assert thread_count() == 1
        with fastml.config_context(n_threads=5):
            assert thread_count() == 5
    with threadpool_limits(1000, "openmp"):
        assert thread_count() == joblib.cpu_count()


def test_omp_num_threads_is_read_where_no_openmp_is_loaded():
    code = "from fastml._runtime.threads import thread_count; print(thread_count())"
    assert run_python(code, OMP_NUM_THREADS="1,4") == "1"


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or joblib.cpu_count() < 2, reason="needs two Linux cores"
)
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}], ids=str)
def test_helpers_leave_the_core_to_which_openmp_binds_the_caller(binding, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = """
        import os, threading, sklearn.cluster
        from fastml._runtime.pool import run_tasks
        from fastml._runtime.threads import thread_count, threads_of
        assert threads_of(-1) == thread_count()
        together = threading.Barrier(2, timeout=60)
        cores = run_tasks(lambda _: (together.wait(), len(os.sched_getaffinity(0)))[1], "ab")
        print(thread_count(), *sorted(cores))
    """
    assert run_python(code, **binding) == f"{joblib.cpu_count()} 1 {len(os.sched_getaffinity(0))}"


def test_with_numba_switched_off_cython_serves_and_other_kernels_say_why_not():
    code = """
        import fastml, numpy as np, pytest
        fastml.show_config()
        from fastml.cluster import KMeans
        from fastml.tree import C45Classifier
        fastml._backend.LONG_JOB = 0
        X = np.arange(300.0)[:, None] % 2
        assert KMeans(2, random_state=0).fit(X).inertia_ == 0
        with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
            C45Classifier().fit(X[:8], X[:8, 0])
    """
    run_python(code, NUMBA_DISABLE_JIT="1")


def test_a_level_of_the_cython_kernels_can_be_chosen_if_it_was_built():
    code = """
        from fastml._backend import kernel_module
        try:
            print(kernel_module("linalg.moments").__name__)
        except ImportError as error:
            print(error)
    """
    assert run_python(code, FASTML_CYTHON_LEVEL="baseline") == "fastml._ext.linalg.moments_baseline"
    assert run_python(code, FASTML_CYTHON_LEVEL="v9").startswith("FASTML_CYTHON_LEVEL is 'v9'")


def backend_of(module="linalg.moments"):
    return "cython" if "._ext." in _backend.kernel_module(module).__name__ else "numba"


def test_auto_takes_numba_only_for_a_long_job_and_the_outermost_call_decides():
    assert backend_of() == "cython"
    with _backend.backend_for(10), _backend.backend_for(1e4):
        assert backend_of() == "cython"
    with _backend.backend_for(1e4), _backend.backend_for(10):
        with fastml.config_context(n_threads=2):
            assert run_tasks(lambda _: backend_of(), range(4)) == ["numba"] * 4
        with fastml.config_context(backend="cython"):
            assert backend_of() == "cython"
    assert backend_of() == "cython"


def test_a_kernel_without_a_twin_is_numbas_on_either_backend(backend):
    assert backend_of("rl.planning") == "numba"


def test_without_the_extension_auto_takes_numba_and_cython_says_why_not(monkeypatch):
    monkeypatch.setattr(_backend, "cython_level", lambda: None)
    assert "._kernels." in _backend.kernel_module("linalg.moments").__name__
    with fastml.config_context(backend="cython"), pytest.raises(ImportError, match="not built"):
        _backend.kernel_module("linalg.moments")


def test_show_config_reports_both_backends(capsys):
    with fastml.config_context(n_threads=3):
        fastml.show_config()
    facts = dict(line.strip().split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert facts["numba"].endswith("-bit vectors")
    assert facts["cython"].startswith("built")
    assert facts["threads"] == "3"
    assert facts["cache folder"]
