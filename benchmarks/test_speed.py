"""The pytest-benchmark suite: `pytest benchmarks`."""

from functools import lru_cache

import pytest

from benchmarks.cases import load_cases

CASES = load_cases()


@lru_cache(maxsize=1)
def prepared(name):
    case = CASES[name]
    problem = case.make(case.rows)
    return problem, case.reference(problem)


@pytest.mark.parametrize(
    ("name", "implementation"),
    [(name, way) for name, case in CASES.items() for way in (*case.backends, "reference")],
)
def test_speed(benchmark, name, implementation):
    case, (problem, expected) = CASES[name], prepared(name)
    if implementation != "reference":
        case.check(problem, case.run(implementation, problem), expected)  # compiles, too
    if benchmark.enabled:
        benchmark.group = name
        benchmark(case.run, implementation, problem)
