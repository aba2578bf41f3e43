"""Run a Python program with fastml's estimators under scikit-learn's names."""

import runpy
import sys
from pathlib import Path
from types import ModuleType

from fastml import patch_sklearn

USAGE = """usage: python -m fastml script.py [argument ...]
       python -m fastml -m module [argument ...]"""


def main(arguments: list[str]) -> None:
    """All that follows the program's name is the program's, so argparse must not see it."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(USAGE, __doc__, sep="\n\n")
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            patch_sklearn()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if Path(script).is_file():
            sys.argv = arguments
            patch_sklearn()
            _run_script(Path(script).absolute())
        case _:
            fault = f"{arguments[0]!r} is not a file" if arguments else "no program was named"
            print(USAGE, f"error: {fault}", sep="\n", file=sys.stderr)
            sys.exit(2)


def _run_script(path: Path) -> None:
    """As Python does. `runpy` would take `__main__` away from threads and exit handlers."""
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))


if __name__ == "__main__":
    main(sys.argv[1:])
