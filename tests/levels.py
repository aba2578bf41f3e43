"""Test the kernels at each level of vector instructions below this processor's own.

The other tests see only the best level. On x86-64 the lower ones include "portable", the C code
that Arm runs. The tests are those marked `bounds`, whose shapes are awkward for vectors.
"""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
from fastml._ext.cpu import levels

NUMBA_FEATURES = {"baseline": "+sse2", "v3": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"}


def passes(settings):
    selection = "cython" if "FASTML_CYTHON_LEVEL" in settings else "not cython"
    command = [sys.executable, "-m", "pytest", "-q", "-m", "bounds", "-k", selection]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    print(settings, done.stdout, done.stderr, sep="\n", flush=True)
    return done.returncode == 0


def main():
    lower = levels()[1:]
    runs = [{"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": NUMBA_FEATURES[at]} for at in lower]
    portable = ["portable"] if platform.machine() == "x86_64" else []
    runs += [{"FASTML_CYTHON_LEVEL": level} for level in lower + portable]
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return int(not all(list(pool.map(passes, runs))))


if __name__ == "__main__":
    sys.exit(main())
