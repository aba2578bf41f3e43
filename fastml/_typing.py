"""Type aliases shared by every floor."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # an array, a data frame or a SciPy sparse matrix, not yet checked
Index: TypeAlias = int | np.integer[Any]  # kernels index with unsigned ones, which never wrap
Seed: TypeAlias = int | np.random.RandomState | None

# A kernel's array parameters. Both are C-contiguous; Numba refuses to compile a write to a `Read`.
Read: TypeAlias = Annotated[Array, "read"]
Write: TypeAlias = Annotated[Array, "write"]
