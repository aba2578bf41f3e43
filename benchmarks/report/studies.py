"""What is measured for a case. A study gives a figure for each entrant, and checks its answer."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

import fastml
from benchmarks import scaling
from benchmarks.case import Case
from benchmarks.cases import load_cases
from benchmarks.report.isolated import OWN_SECONDS, PEER_SECONDS, Figure, Prepare, describe, measure
from benchmarks.report.peers import Peer, peers_of
from benchmarks.report.six import SIX, same_predictions
from benchmarks.scaling import Scaling

Study = dict[str, Figure]  # by entrant
Check = Callable[[Any, Any, Any], None]


def studies_of(case: Case, rows: int) -> dict[str, Study]:
    """All but the first call."""
    oracle = "sklearn" if case.reference is case.sklearn else "reference"
    studies = {"small": _solve(case, case.make(case.rows), case.rows, oracle, case.backends)}
    if case.sklearn is None:
        return studies
    problem = case.make(rows)
    studies["fit"] = _solve(case, problem, rows, "sklearn", case.backends, peers_of(case))
    if case.name in SIX:
        tenth = max(rows // 10, min(rows, case.rows // 4))
        studies["tenth"] = _solve(case, case.make(tenth), tenth, "sklearn", case.backends)
        race = partial(_race, problem, rows, "sklearn", case.backends)
        studies["one thread"] = race(partial(_on_one_core, case, problem), case.check)
        studies["predict"] = race(partial(_predictor, case, problem), same_predictions)
    return studies


def first_calls(case: Case, rows: int) -> Study:
    """The first call in a new process: by default, then on Numba with an empty and a full cache."""
    multiprocessing.set_forkserver_preload([__name__])
    entrants = {"auto": "auto", "cold": "numba", "warm": "numba"}
    with tempfile.TemporaryDirectory() as cache:
        return {
            entrant: measure(
                partial(_newcomer, case.name, backend, rows, f"{cache}/{backend}"),
                rows,
                OWN_SECONDS,
                runs=1,
                start="forkserver",
            )[0]
            for entrant, backend in entrants.items()
        }


def scaling_of(case: Case, rows: int) -> Scaling:
    """The simulated speed-ups of a fit on the default backend, and the GIL's share of it."""

    def prepare() -> Callable[[], Scaling]:
        return partial(scaling.measure, partial(case.fastml, case.make(rows)))

    figure, found = measure(prepare, rows, OWN_SECONDS, runs=1)
    if found is None:
        raise RuntimeError(figure.fault or "the simulation took too long")
    return found


def _solve(
    case: Case,
    problem: Any,
    rows: int,
    baseline: str,
    backends: tuple[str, ...],
    peers: list[Peer] | None = None,
) -> Study:
    def prepare(way: str) -> Callable[[], Any]:
        return partial(case.run, way, problem)

    others = [
        (peer.name, lambda peer=peer: partial(peer.load(case), problem), peer.check or case.check)
        for peer in peers or []
    ]
    return _race(problem, rows, baseline, backends, prepare, case.check, *others)


def _race(
    problem: Any,
    rows: int,
    baseline: str,
    backends: tuple[str, ...],
    prepare: Callable[[str], Callable[[], Any]],
    check: Check,
    *peers: tuple[str, Prepare, Check],
) -> Study:
    """Every answer is checked against the baseline's, or the first backend's if that gave none."""
    study: Study = {}
    expected = None
    ways = [(way, partial(prepare, way), check) for way in (baseline, *backends)]
    for name, prepared, agree in [*ways, *peers]:
        limit = OWN_SECONDS if name in backends else PEER_SECONDS
        study[name], answer = measure(prepared, rows, limit, compiles=name in ("numba", "skglm"))
        if name in backends and study[name].over:
            study[name] = Figure(rows, fault=f"no answer in {limit} s")
        if expected is None:
            expected = answer
        elif answer is not None:
            try:
                agree(problem, answer, expected)
            except Exception as error:
                study[name].fault = describe(error)
    return study


def _on_one_core(case: Case, problem: Any, way: str) -> Callable[[], Any]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # `n_jobs=-1` follows this
    threadpool_limits(1)
    fastml.set_config(n_threads=1)
    return partial(case.run, way, problem)


def _predictor(case: Case, problem: Any, way: str) -> Callable[[], Any]:
    if way in case.backends:
        fastml.set_config(backend=way)
    return partial(*SIX[case.name]("fastml" if way in case.backends else way, problem))


def _newcomer(name: str, backend: str, rows: int, cache: str) -> Callable[[], Any]:
    os.environ["NUMBA_CACHE_DIR"] = cache
    case = load_cases()[name]
    fastml.set_config(backend=backend)
    return partial(case.fastml, case.make(rows))
