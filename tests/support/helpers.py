"""Small tools that several test modules use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
EPOCH = 1_750_000_000.0  # a Unix time: an offset that makes careless formulas cancel


def blobs(n, d, k, spread=3.0, dtype=np.float64, seed=0):
    """Rows about k random centres, and the centre of each row."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    X = spread * rng.standard_normal((k, d))[labels] + rng.standard_normal((n, d))
    return X.astype(dtype), labels


def start_python(code, cwd=ROOT, **environment):
    """Start `code` in a fresh interpreter, with its output piped."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    """What the process printed. It must succeed."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, cwd=ROOT, **environment):
    return output_of(start_python(code, cwd, **environment))
