import operator
import os
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import fastml
from fastml._runtime.pool import checkpoint, map_reduce, run_long_tasks, run_tasks
from tests.support.helpers import run_python


@pytest.fixture(autouse=True)
def three_threads():
    with fastml.config_context(n_threads=3):
        yield


def test_tasks_run_together_and_merge_in_order():
    together = threading.Barrier(3, timeout=60)

    def task(index):
        together.wait()
        time.sleep((2 - index % 3) / 200)  # the later finish first
        return [index]

    assert map_reduce(task, range(9), operator.add) == list(range(9))


def test_long_tasks_share_the_spare_threads_for_their_own_jobs():
    together = threading.Barrier(6, timeout=60)

    def task(_):
        return run_tasks(lambda _: (together.wait(), threading.get_ident())[1], range(3))

    with fastml.config_context(n_threads=6):
        first, second = run_long_tasks(task, range(2))
    assert len({*first, *second}) == 6


def test_the_last_long_task_takes_over_the_threads_that_become_free():
    started, threads = threading.Event(), set()

    def step(_):
        started.set()
        threads.add(threading.get_ident())
        if len(threads) < 2:
            time.sleep(0.005)

    def task(index):
        return started.wait(60) if index else run_tasks(step, range(2000))

    with fastml.config_context(n_threads=2):
        run_long_tasks(task, range(2))
    assert len(threads) == 2


def test_a_failure_cancels_the_nested_jobs_of_other_long_tasks():
    started, steps = threading.Event(), []

    def step(index):
        started.set()
        steps.append(index)
        time.sleep(0.002)

    def task(index):
        if index:
            started.wait(60)
            raise KeyError
        run_tasks(step, range(50_000))

    with fastml.config_context(n_threads=4), pytest.raises(KeyError):
        run_long_tasks(task, range(2))
    assert len(steps) < 50_000


@pytest.mark.parametrize("count", [1, 2, 8, 9, 65, 600])
def test_the_tree_of_merges_follows_from_the_number_of_tasks_alone(count):
    def merged():
        return map_reduce(lambda index: f"{index}", range(count), lambda a, b: f"({a} {b})")

    with fastml.config_context(n_threads=1):
        serial = merged()
    assert merged() == serial
    assert serial.replace("(", "").replace(")", "").split() == list(map(str, range(count)))


def test_each_of_many_short_tasks_runs_once():
    """Without the GIL, threads that share an iterator lose some items and repeat others."""
    ran = []
    assert run_tasks(lambda index: ran.append(index) or index, range(20_000)) == list(range(20_000))
    assert sorted(ran) == list(range(20_000))


def test_a_finished_job_holds_on_to_nothing():
    """A helper that was never needed stays in the pool's queue for a while."""
    for _ in range(200):
        data = np.zeros(1)
        reference = weakref.ref(data)
        run_tasks(data.__add__, range(3))
        del data
        assert reference() is None


def test_at_once_limits_the_threads():
    threads = run_tasks(lambda _: time.sleep(0.002) or threading.get_ident(), range(20), at_once=2)
    assert len(set(threads)) <= 2


def test_a_nested_job_runs_in_its_task_with_the_callers_settings():
    def task(_):
        inner = run_tasks(lambda _: (threading.get_ident(), fastml.get_config()["backend"]), "abc")
        return set(inner) == {(threading.get_ident(), "cython")}

    with fastml.config_context(backend="cython"):
        assert all(run_tasks(task, range(6)))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failure_ends_the_other_tasks_before_it_is_raised(error):
    together, running = threading.Barrier(3, timeout=60), set()

    def task(index):
        running.add(index)
        try:
            together.wait()
            while index:
                checkpoint()
                time.sleep(0.001)
            raise error
        finally:
            running.remove(index)

    with pytest.raises(error):
        run_tasks(task, range(100))
    assert not running
    assert run_tasks(abs, [-1, -2]) == [1, 2]


def test_jobs_still_run_while_the_interpreter_shuts_down():
    code = """
        import atexit, fastml
        from fastml._runtime.pool import run_tasks
        fastml.set_config(n_threads=2)
        atexit.register(lambda: print(run_tasks(abs, [-1, -2, -3])))
    """
    assert run_python(code) == "[1, 2, 3]"


def test_helpers_that_are_never_idle_do_not_multiply():
    """Each job finds the helpers of the jobs around it busy."""
    release, before = threading.Event(), threading.active_count()
    callers = [
        threading.Thread(target=fastml.config_context(n_threads=2)(run_tasks), args=arguments)
        for arguments in [(release.wait, [60, 60])] * (os.cpu_count() + 20)
    ]
    for caller in callers:
        caller.start()
    time.sleep(0.1)
    started = threading.active_count() - before - len(callers)
    release.set()
    for caller in callers:
        caller.join()
    assert started <= max(os.cpu_count(), 2)


def test_a_helper_that_runs_although_it_was_refused_is_waited_for(monkeypatch):
    together, caller = threading.Barrier(2, timeout=60), threading.current_thread()

    def submit(*call):
        threading.Thread(target=call[0], args=call[1:]).start()
        raise RuntimeError("can't start new thread")

    def task(index):
        together.wait()
        time.sleep(0 if threading.current_thread() is caller else 0.05)
        return index

    monkeypatch.setattr("fastml._runtime.pool._pool", lambda *_: SimpleNamespace(submit=submit))
    assert run_tasks(task, range(2)) == [0, 1]


def test_a_process_ends_after_ctrl_c_at_the_start_of_a_thread():
    code = """
        import threading
        import fastml
        from fastml._runtime.pool import run_tasks

        def interrupted(thread, start=threading.Thread.start):
            threading.Thread.start = start
            start(thread)
            raise KeyboardInterrupt

        threading.Thread.start = interrupted
        fastml.set_config(n_threads=2)
        try:
            run_tasks(abs, [-1, -2])
        except KeyboardInterrupt:
            print(run_tasks(abs, [-3, -4]))
    """
    assert run_python(code) == "[3, 4]"
