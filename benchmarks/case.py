"""What a benchmark case is. Every suite times the same cases, and checks the answer first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import fastml

Run = Callable[[Any], Any]


@dataclass(frozen=True)
class Case:
    """A seeded problem and the ways to solve it. Each way takes the problem and gives an answer."""

    name: str
    make: Callable[[int], Any]  # the problem with so many rows
    rows: int  # few enough for the reference to need about a second
    large_rows: int  # for the comparison with scikit-learn
    fastml: Run
    reference: Run  # the same object as `sklearn`, where there is no NumPy code
    sklearn: Run | None
    check: Callable[[Any, Any, Any], None]  # (problem, answer, expected); raises if they disagree
    backends: tuple[str, ...] = ("numba", "cython")

    def run(self, implementation: str, problem: Any) -> Any:
        """Solve with a backend of fastml, "reference" or "sklearn"."""
        if implementation in self.backends:
            with fastml.config_context(backend=implementation):
                return self.fastml(problem)
        return getattr(self, implementation)(problem)
