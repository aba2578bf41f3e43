"""How much memory this process could have at best."""

import math
import os
from functools import cache


@cache
def memory_limit() -> float:
    """The machine's memory in bytes, or infinity where the system does not tell."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
