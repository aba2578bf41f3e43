"""Who leads in a study, and by how much. The lead is Numba's, which large input gets by default."""

from benchmarks.report.isolated import Figure
from benchmarks.report.studies import Study

OURS = "numba", "cython"


def counts(figure: Figure | None) -> bool:
    """Whether it has a time that may be compared."""
    return figure is not None and figure.fault is None


def peers_in(study: Study) -> list[str]:
    return [name for name in study if name not in (*OURS, "sklearn", "reference")]


def fastest(study: Study, names: list[str]) -> str | None:
    """The fastest of `names` whose answer passed the check."""
    passed = [name for name in names if counts(study[name])]
    return min(passed, key=lambda name: study[name].seconds, default=None)


def rival(study: Study) -> str | None:
    return fastest(study, [name for name in study if name not in OURS])


def lead(study: Study, over: str | None) -> float | None:
    """The time of `over` as a multiple of Numba's."""
    if counts(study.get(over)) and counts(study["numba"]):
        return study[over].seconds / study["numba"].seconds
    return None
