"""Time the large cases beside scikit-learn: `python -m benchmarks.compare [prefix ...]`."""

import sys
import time
import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from benchmarks.case import Case
from benchmarks.cases import CASES

MOST_RUNS, ENOUGH_SECONDS = 5, 2.0


def best_time(case: Case, implementation: str, problem: Any) -> tuple[float, Any]:
    """The shortest of a few runs, and the answer."""
    times: list[float] = []
    while len(times) < MOST_RUNS and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        answer = case.run(implementation, problem)
        times.append(time.perf_counter() - start)
    return min(times), answer


def compare(case: Case) -> str:
    """A row of the table."""
    problem, small = case.make(case.large_rows), case.make(case.rows)
    theirs, expected = best_time(case, "sklearn", problem)
    ours = {}
    for backend in case.backends:
        case.run(backend, small)  # compiles
        ours[backend], answer = best_time(case, backend, problem)
        case.check(problem, answer, expected)
    cython = f"{ours['cython']:.3f}" if "cython" in ours else ""
    return (
        f"| {case.name} | {case.large_rows:,} | {theirs:.3f} | {ours['numba']:.3f} | {cython} "
        f"| {theirs / ours['numba']:.1f}x |"
    )


def main(prefixes: list[str]) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)  # some cases fix the number of iterations
    print("| case | rows | scikit-learn, s | Numba, s | Cython, s | scikit-learn / Numba |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, case in CASES.items():
        if case.sklearn and name.startswith(tuple(prefixes or [""])):
            print(compare(case), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
