from typing import Any

import numpy as np
from numpy.typing import NDArray

def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...
def address_of(array: NDArray[Any]) -> int: ...
