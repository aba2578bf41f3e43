"""The cases: each module here lists those of one algorithm in `CASES`."""

from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules

from benchmarks.case import Case


def load_cases(*tolerated: type[Exception]) -> dict[str, Case]:
    """Every case by name, but for those of a module whose import raises a `tolerated` error."""
    cases: list[Case] = []
    for module in iter_modules(__path__):
        with suppress(*tolerated):
            cases += import_module(f"{__name__}.{module.name}").CASES
    return {case.name: case for case in cases}
