"""What several fits of one table keep for each other, within one search."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

Result = TypeVar("Result")


class Memo:
    """The results that `n_fits` fits have in common.

    A solver that takes a memo says in which arguments those fits may differ. All others, and the
    data, must be the same.
    """

    def __init__(self, n_fits: int = 1) -> None:
        self.n_fits, self.is_shared = n_fits, n_fits > 1
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the result that is kept under `key`. If there is none, one thread computes it."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = compute()
            return cast(Result, self._kept[key])

    def take(self, key: Hashable) -> Any:
        """Remove and return what is kept under `key`, or None.

        A fit takes the state that it will change, so that a failure leaves none of it to the next.
        """
        return self._kept.pop(key, None)

    def keep(self, key: Hashable, value: object) -> None:
        """Leave a value for a later fit to take."""
        if self.is_shared:
            self._kept[key] = value
