from collections.abc import Callable
from typing import Any

from fastpg.records import Extent, Series
from fastpg.records.estimators import Estimator, Recurrence, Setting

type Plan = tuple[int, Extent, bool]

def loosened(series: Series) -> Series: ...

class Shortcut:
    def __init__(
        self,
        row: Estimator,
        recurrence: Recurrence,
        settings: dict[str, Setting],
        plan: Callable[[dict[str, Any]], Plan | None],
    ) -> None: ...
    def run(self, arrays: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
