"""Adapters for other frameworks. Each is imported only on use, and holds no estimator logic."""

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("sb3", "torch", "torchrl"):
        raise AttributeError(f"fastpg.integrations has no {name!r}; it has sb3, torch and torchrl")
    return importlib.import_module(f"{__name__}.{name}")


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turns a missing optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install "fastpg-rl[{extra}]"'
        message = f'{error}: run {command}, or in a clone, pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
