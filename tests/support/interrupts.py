"""Ctrl-C in the middle of a fit."""

import gc
import signal
import time
from contextlib import contextmanager

import pytest

PATIENCE = 0.5  # seconds


@contextmanager
def ended_by_ctrl_c(after, clock=time.process_time):
    """The block must end promptly when Ctrl-C comes.

    It comes `after` so many seconds of processor time, so other load cannot upset the test.
    """
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    gc.disable()  # Hypothesis has a callback there, which would swallow the interrupt
    try:
        start = clock()
        signal.setitimer(signal.ITIMER_PROF, after)
        with pytest.raises(KeyboardInterrupt):
            yield
        assert clock() - start < after + PATIENCE
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
