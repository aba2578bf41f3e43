"""The cases: each module here lists those of one algorithm in `CASES`."""

from importlib import import_module
from pkgutil import iter_modules

from benchmarks.case import Case

CASES: dict[str, Case] = {
    case.name: case
    for module in iter_modules(__path__)
    for case in import_module(f"{__name__}.{module.name}").CASES
}
