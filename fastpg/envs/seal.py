"""Noticing that someone else has used an environment between two collections."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.vector import VectorEnv

_MOVES = ("reset", "step")
_VECTOR_MOVES = (*_MOVES, "reset_async", "step_async", "async_reset", "send")


class Seal:
    """Stays `intact` until anyone resets or steps one of `envs`, through whichever wrappers.

    Gymnasium keeps no record of that, so the methods are shadowed on the objects themselves. The
    first call takes the shadows off again, which leaves stepping at its full speed.
    """

    def __init__(self, envs: Iterable[object]) -> None:
        self._envs = list({id(env): env for env in envs}.values())
        self._shadowed: list[tuple[object, str, object]] = []  # with any attribute that it hides

    @property
    def intact(self) -> bool:
        return bool(self._shadowed)

    def apply(self) -> None:
        for env in self._envs:
            for name in _VECTOR_MOVES if isinstance(env, VectorEnv) else _MOVES:
                if hasattr(env, name):
                    self._shadow(env, name, functools.partial(self._move, getattr(env, name)))
            self._shadow(env, "__reduce_ex__", functools.partial(self._reduce, env))

    def lift(self) -> None:
        while self._shadowed:
            env, name, hidden = self._shadowed.pop()
            if hidden is None:
                with contextlib.suppress(AttributeError):
                    delattr(env, name)
            else:
                setattr(env, name, hidden)

    def _shadow(self, env: object, name: str, shadow: object) -> None:
        # Not through `vars(env)`, after which CPython reads all its attributes more slowly.
        found = getattr(env, name)
        method: Any = getattr(type(env), name, None)
        from_class = hasattr(method, "__get__") and found == method.__get__(env)
        self._shadowed.append((env, name, None if from_class else found))
        setattr(env, name, shadow)

    def _move(self, method: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        self.lift()
        return method(*args, **kwargs)

    def _reduce(self, env: object, protocol: int) -> tuple[Any, ...]:
        """Copies and pickles get no shadows, which would step the original."""
        self.lift()
        try:
            parts = env.__reduce_ex__(protocol)
            return tuple(dict(part) if part is vars(env) else part for part in parts)
        finally:
            self.apply()
