"""The generator that `random_state=None` stands for, also in fits that run side by side.

It is NumPy's global one, so that `numpy.random.seed` makes a program repeat. Threads would draw
from that in any order, so each of several fits gets a generator of its own, seeded from it.
"""

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

_source: ContextVar[Callable[[], np.random.RandomState]] = ContextVar(
    "fastml_generator", default=lambda: np.random.mtrand._rand
)


def default_generator() -> np.random.RandomState:
    """Return the generator of an estimator that has no seed."""
    return _source.get()()


def with_own_generators(calls: Sequence[Callable[[], Result]]) -> list[Callable[[], Result]]:
    """Return the calls, each with its own default generator. If none draws, nothing is drawn."""
    source, lock = _source.get(), threading.Lock()
    entropy = cache(lambda: source().randint(2**31, size=4).tolist())

    def generator(number: int) -> np.random.RandomState:
        with lock:
            return np.random.RandomState([*entropy(), number])

    def run(number: int) -> Result:
        token = _source.set(cache(partial(generator, number)))
        try:
            return calls[number]()
        finally:
            _source.reset(token)

    return [partial(run, number) for number in range(len(calls))]
