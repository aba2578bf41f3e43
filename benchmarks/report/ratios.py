"""Who leads in a study, and by how much. The lead is that of the default backend."""

from benchmarks.report.isolated import Figure
from benchmarks.report.studies import Study

OURS = "numba", "cython"


def default(study: Study) -> Figure:
    """The figure of the kernels that "auto" takes for a job this short: Cython's, if any."""
    return study.get("cython") or study["numba"]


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
    """The time of `over` as a multiple of the default backend's."""
    if counts(study.get(over)) and counts(default(study)):
        return study[over].seconds / default(study).seconds
    return None
