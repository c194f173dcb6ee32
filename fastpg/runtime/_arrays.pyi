from typing import Any

import numpy as np
from numpy.typing import NDArray

def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...
def need_no_conversion(
    shape: tuple[int, ...], numbers: tuple[object, ...], flags: tuple[object, ...]
) -> bool: ...
