"""Progress bars, which by default appear only where someone is watching."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(
    total: int, unit: str, shown: bool | None
) -> Iterator[Callable[[int, float], None]]:
    """Yields a function that takes the count so far and the latest return."""
    if not (is_watched() if shown is None else shown):
        yield lambda done, score: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, unit_scale=total >= 10_000) as bar:

        def advance(done: int, score: float) -> None:
            if not math.isnan(score):
                bar.set_postfix_str(f"return {score:.4g}", refresh=False)
            bar.update(min(done, total) - bar.n)

        yield advance
