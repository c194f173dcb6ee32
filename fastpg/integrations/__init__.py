"""Adapters for other frameworks. Each is imported only on use, and holds no estimator logic."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("sb3", "torch", "torchrl"):
        raise AttributeError(f"fastpg.integrations has no {name!r}; it has sb3, torch and torchrl")
    return importlib.import_module(f"{__name__}.{name}")
