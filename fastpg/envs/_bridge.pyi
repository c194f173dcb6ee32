from numpy.typing import DTypeLike

from fastpg.records import Block, Functions

def call(function: int, block: Block) -> int: ...

class PythonSimulator:
    error: BaseException | None
    def __init__(
        self, observation_size: int, action_size: int, action_dtype: DTypeLike, mask_size: int
    ) -> None: ...
    def functions(self, host: object) -> Functions: ...
