"""The asv suite: `asv run`, or `asv run --python=same` for the working tree."""

from typing import ClassVar

from benchmarks.cases import CASES


class Cases:
    params: ClassVar = [list(CASES), ["numba", "cython", "reference"]]
    param_names: ClassVar = ["case", "implementation"]
    timeout = 600

    def setup(self, name: str, implementation: str) -> None:
        case = CASES[name]
        if implementation not in (*case.backends, "reference"):
            raise NotImplementedError  # asv's way to skip
        self.problem = case.make(case.rows)
        answer = case.run(implementation, self.problem)  # compiles, too
        case.check(self.problem, answer, case.reference(self.problem))

    def time_case(self, name: str, implementation: str) -> None:
        CASES[name].run(implementation, self.problem)
