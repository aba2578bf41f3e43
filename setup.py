"""Build the Cython kernels, once for each instruction set that the machine may have at run time.

Without a compiler that takes them, fastml installs without these modules and runs on Numba. With
one, a module that fails to compile fails the build.
"""

import os
import platform
import shutil
import tempfile
import tomllib
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

SOURCES = Path("fastml/_ext")
GENERATED = Path("build/cython")
UTILITIES = "fastml._ext.cython_utilities"  # memory view code, compiled once for all modules
SETTINGS = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["tool"]["fastml"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "freethreading_compatible": True,  # no kernel keeps state between calls
}
# What every kernel needs: Python's headers, and the vector extensions of GCC 9 or Clang.
TRIAL_PROGRAM = """
#include <Python.h>
typedef float vector __attribute__((vector_size(16)));
typedef int integers __attribute__((vector_size(16)));
vector converted(integers v) { return __builtin_convertvector(v, vector); }
"""


def levels() -> list[str]:
    """The instruction sets to build for. Tests ask for the code that other processors run, too."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return ["baseline"]
    return ["baseline", "v3", "v4"] + ["portable"] * bool(os.environ.get("FASTML_BUILD_PORTABLE"))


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
        depends=[str(header) for header in SOURCES.rglob("*.h")],
        define_macros=[(f"PyInit_{stem}", f"PyInit_{stem}_{level}")],
        extra_compile_args=SETTINGS["c-flags"] + SETTINGS["levels"][level],
    )


def extensions() -> list[Extension]:
    sources = sorted(SOURCES.rglob("*.pyx"))
    wanted = [Extension(".".join(pyx.with_suffix("").parts), [str(pyx)]) for pyx in sources]
    translated = cythonize(
        [*wanted, Extension(UTILITIES, [], extra_compile_args=["-O2", "-g0"])],
        build_dir=str(GENERATED),
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=UTILITIES,
    )
    modules = []
    for module in translated:
        built_once = module.name in (UTILITIES, "fastml._ext.cpu")
        modules += [module] if built_once else [at_level(module, level) for level in levels()]
    return modules


class BuildKernels(build_ext):
    """Builds on the cores that this process may use, and leaves out what the compiler lacks."""

    def build_extensions(self) -> None:
        from joblib import cpu_count  # unlike os.cpu_count, it heeds affinity and container quotas

        self.parallel = self.parallel or cpu_count()
        options = {tuple(module.extra_compile_args) for module in self.extensions}
        usable = set(filter(self.compiler_takes, options))
        self.extensions = [
            module for module in self.extensions if tuple(module.extra_compile_args) in usable
        ]
        super().build_extensions()

    def compiler_takes(self, options: tuple[str, ...]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.c")
            source.write_text(TRIAL_PROGRAM)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=list(options))
                self.compiler.link_shared_object(objects, "trial.so", folder)
            except (CCompilerError, ExecError, PlatformError) as error:
                self.warn(f"The kernels with the options {options} are left out: {error}")
                return False
        return True


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildKernels})
