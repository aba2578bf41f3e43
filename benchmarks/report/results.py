"""The raw figures of a run, kept as JSON, with what they were measured on."""

import json
import platform
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Self

import joblib
from threadpoolctl import threadpool_info

from benchmarks.peak import Share
from benchmarks.report.isolated import Figure
from benchmarks.report.peers import DISTRIBUTIONS
from benchmarks.report.studies import Study
from benchmarks.scaling import Scaling


def describe_machine() -> str:
    from fastml._kernels import simd

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"Python {platform.python_version()}"]
    for name in ("numpy", "scipy", "numba", "scikit-learn", *DISTRIBUTIONS):
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    blas = {
        f"{library['internal_api']} ({library.get('architecture', 'default')} kernels)"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    return (
        f"{joblib.cpu_count()} cores of {processor[1] if processor else platform.machine()} with "
        f"{8 * simd.VECTOR_BYTES}-bit vectors; {', '.join(versions)}; "
        f"BLAS is {' and '.join(sorted(blas))}"
    )


@dataclass
class Results:
    machine: str
    commands: list[str] = field(default_factory=list)  # the run, and each rerun merged into it
    cases: dict[str, dict[str, Study]] = field(default_factory=dict)  # by case, then by study
    failures: dict[str, str] = field(default_factory=dict)  # cases that could not be set up
    scaling: dict[str, Scaling] = field(default_factory=dict)  # by case
    peak: list[Share] = field(default_factory=list)

    def study(self, title: str) -> dict[str, Study]:
        """The cases that have this study."""
        return {
            name: studies[title] for name, studies in sorted(self.cases.items()) if title in studies
        }

    def faults(self) -> list[tuple[str, str, str, Figure]]:
        """The case, study and entrant of each figure with a fault."""
        return [
            (name, title, entrant, figure)
            for name, studies in self.cases.items()
            for title, study in studies.items()
            for entrant, figure in study.items()
            if figure.fault
        ]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(self), indent=1))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        def revive(fields: dict) -> Figure | dict:
            return Figure(**fields) if "seconds" in fields else fields

        results = cls(**json.loads(path.read_text(), object_hook=revive))
        results.scaling = {name: Scaling(*fields) for name, fields in results.scaling.items()}
        results.peak = [Share(*fields) for fields in results.peak]
        return results
