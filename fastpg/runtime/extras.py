"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turns a missing optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install "fastpg-rl[{extra}]"'
        message = f'{error}: run {command}, or in a clone, pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
