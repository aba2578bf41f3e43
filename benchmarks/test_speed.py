"""The pytest-benchmark suite: `pytest benchmarks`."""

from functools import cache

import pytest

from benchmarks.cases import CASES


@cache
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
    case.check(problem, case.run(implementation, problem), expected)
    benchmark.group = name
    benchmark(case.run, implementation, problem)
