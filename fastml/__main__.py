"""Run a Python program whose scikit-learn computes with fastml.

With --report, end with a table of what ran on fastml, what did not and why.
With --compile, fill Numba's cache instead: for the named packages, such as "svm", or for all.
"""

import atexit
import builtins
import os
import runpy
import sys
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from fastml import patch_sklearn
from fastml._patch import report, unlisted

USAGE = """usage: python -m fastml [--report] script.py [argument ...]
       python -m fastml [--report] -m module [argument ...]
       python -m fastml --compile [package ...]"""


def main(arguments: list[str]) -> None:
    """All that follows the program's name is the program's, so argparse must not see it."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(USAGE, __doc__, sep="\n\n")
        case ["--compile", *packages]:
            _compile(packages)
        case ["--report", *program] if program:
            _report_at_exit()
            main(program)
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            patch_sklearn()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if Path(script).is_file():
            sys.argv = arguments
            patch_sklearn()
            _run_script(Path(script).absolute())
        case _:
            _refuse(f"{arguments[0]!r} is not a file" if arguments else "no program was named")


def _refuse(fault: str) -> NoReturn:
    print(USAGE, f"error: {fault}", sep="\n", file=sys.stderr)
    sys.exit(2)


def _report_at_exit() -> None:
    """By then the program's threads have ended, and any traceback is printed."""
    stack, process = ExitStack(), os.getpid()
    totals = stack.enter_context(report.counting())
    unlisted.watch()

    @atexit.register
    def show() -> None:
        if os.getpid() == process:
            stack.close()
            print(f"\n{report.table(totals)}", file=sys.stderr)


def _compile(packages: list[str]) -> None:
    from fastml._kernels.jit import cache_folder
    from fastml._precompile import FAMILIES, precompile

    if unknown := [name for name in packages if name not in FAMILIES]:
        _refuse(f"{unknown[0]!r} is not one of {', '.join(FAMILIES)}")
    if (folder := cache_folder()) is None:
        _refuse("no cache folder is writable; set NUMBA_CACHE_DIR")
    precompile(packages or list(FAMILIES))
    print(f"The kernels are cached under {Path(folder).parent}.")


def _run_script(path: Path) -> None:
    """As Python does. `runpy` would take `__main__` away from threads and exit handlers."""
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(module).update(
        __file__=str(path), __cached__=None, __loader__=loader, __builtins__=builtins
    )
    exec(compile(path.read_bytes(), path, "exec"), vars(module))


if __name__ == "__main__":
    main(sys.argv[1:])
