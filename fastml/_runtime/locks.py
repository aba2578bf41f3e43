"""A lock for objects that outlive a call, and so may be inherited by a forked child."""

import os
import threading


class ProcessLock:
    """A lock of which each process has its own.

    A forked child inherits a plain lock as it was, but not the thread that would release it.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *error: object) -> None:
        self._locks[os.getpid()].release()
