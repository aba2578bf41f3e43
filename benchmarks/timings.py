"""The asv suite, with a class for each case: `asv run`, `asv continuous`, `asv publish`.

asv runs these files, as they are now, against the fastml of any commit. What that commit lacks is
skipped, which asv's `setup` says by raising `NotImplementedError`.
"""

from benchmarks.case import Case
from benchmarks.cases import load_cases

PREFIX = "case_"


class _Timing:
    case: Case | None = None
    params = ("numba", "cython", "reference")
    param_names = ("implementation",)
    timeout = 600

    def setup(self, implementation: str) -> None:
        case = self.case
        if case is None or implementation not in (*case.backends, "reference"):
            raise NotImplementedError
        self.problem = case.make(case.rows)
        try:
            answer = case.run(implementation, self.problem)  # compiles, too
        except ImportError as error:  # installed without a C compiler
            raise NotImplementedError from error
        if implementation != "reference":
            case.check(self.problem, answer, case.reference(self.problem))

    def time_run(self, implementation: str) -> None:
        self.case.run(implementation, self.problem)


def __getattr__(name: str) -> type:
    """asv asks by name for a case that it found at a later commit."""
    if not name.startswith(PREFIX):
        raise AttributeError(name)
    return type(name, (_Timing,), {})


for _name, _case in load_cases(ImportError, AttributeError).items():
    _name = PREFIX + _name.replace("-", "_")
    globals()[_name] = type(_name, (_Timing,), {"case": _case})
