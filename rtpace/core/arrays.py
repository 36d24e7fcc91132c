"""Short names for array types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.floating[Any]]
"""float32. NumPy's stubs lose track of that in arithmetic."""
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Ids = NDArray[np.int32]
Records = NDArray[Any]
"""A structured array, whose fields are read by name."""
Arrays = Mapping[str, NDArray[Any]]
"""Plain numbers, by name."""
State = dict[str, Any]
"""A tree of such tables and lists. Its leaves are JSON values, inf, NaN, bytes, and arrays of numbers or of samples."""
