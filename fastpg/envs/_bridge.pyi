from numpy.typing import DTypeLike

from fastpg.records import Block, Functions
from fastpg.runtime.arrays import Array

def call(function: int, block: Block) -> int: ...

class PythonSimulator:
    error: BaseException | None
    metrics: Array
    def __init__(
        self,
        observation_size: int,
        action_size: int,
        action_dtype: DTypeLike,
        mask_size: int,
        most_metrics: int,
    ) -> None: ...
    def functions(self, host: object) -> Functions: ...
