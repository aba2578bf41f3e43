"""Build the Cython kernels, once for each instruction set that the machine may have at run time."""

import os
import platform
import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = Path("fastml/_ext")
GENERATED = Path("build/cython")
UTILITIES = "fastml._ext.cython_utilities"  # memory view code, compiled once for all modules
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"]
LEVELS = {"baseline": []}
if platform.machine() in ("x86_64", "AMD64"):
    LEVELS["v3"] = ["-march=x86-64-v3"]
    LEVELS["v4"] = ["-march=x86-64-v4", "-mprefer-vector-width=512"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
}


def at_level(module: Extension, level: str) -> Extension:
    """The translated `module`, to be compiled for one instruction set as `<module>_<level>`."""
    stem = module.name.rpartition(".")[2]
    translated = Path(module.sources[0])
    # Object files are named after their source, so each level needs a source of its own.
    source = shutil.copy2(translated, translated.with_stem(f"{stem}_{level}"))
    return Extension(
        f"{module.name}_{level}",
        [str(source)],
        include_dirs=[str(SOURCES)],
        depends=[str(header) for header in SOURCES.glob("*.h")],
        define_macros=[(f"PyInit_{stem}", f"PyInit_{stem}_{level}")],
        extra_compile_args=FLAGS + LEVELS[level],
    )


def extensions() -> list[Extension]:
    wanted = [Extension(f"fastml._ext.{pyx.stem}", [str(pyx)]) for pyx in SOURCES.glob("*.pyx")]
    translated = cythonize(
        [*wanted, Extension(UTILITIES, [], extra_compile_args=["-O2", "-g0"])],
        build_dir=str(GENERATED),
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=UTILITIES,
    )
    modules = []
    for module in translated:
        portable = module.name in (UTILITIES, "fastml._ext.cpu")
        modules += [module] if portable else [at_level(module, level) for level in LEVELS]
    for module in modules:
        module.optional = True  # without a C compiler the package installs, and runs on Numba
    return modules


setup(ext_modules=extensions(), options={"build_ext": {"parallel": os.cpu_count()}})
