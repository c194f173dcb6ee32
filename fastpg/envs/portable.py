"""Functions that make environments in other processes, where this one's ids may be unknown."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

Env = gymnasium.Env[Any, Any]

_INTERPRETER = os.urandom(16)  # pids repeat across machines, and forks inherit this


class PortableMaker:
    """`create`, which makes `env_id`. Pickling it takes along the registrations it may rely on."""

    def __init__(self, create: Callable[[], Env], env_id: str | None) -> None:
        self._create, self._env_id = create, env_id

    def __call__(self) -> Env:
        return self._create()

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        specs = []
        for spec in gymnasium.registry.values():
            if spec.id == self._env_id or _is_made_by_running_code(spec):
                with contextlib.suppress(Exception):  # a worker that needs it says so by name
                    specs.append(cloudpickle.dumps(_without_main(spec)))
        return _arrive, (self._create, self._env_id, specs, _this_process())


def _is_made_by_running_code(spec: EnvSpec) -> bool:
    """Such an id may be made inside another environment's constructor."""
    return callable(spec.entry_point) or _is_in_main(spec)


def _is_in_main(spec: EnvSpec) -> bool:
    return isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:")


def _without_main(spec: EnvSpec) -> EnvSpec:
    """A worker's `__main__` is another module, so what is defined there has to go by value."""
    if not _is_in_main(spec):
        return spec
    creator: Any = load_env_creator(str(spec.entry_point))
    return dataclasses.replace(spec, entry_point=creator)


def _this_process() -> tuple[bytes, int]:
    return _INTERPRETER, os.getpid()


def _arrive(
    create: Callable[[], Env], env_id: str | None, specs: list[bytes], origin: tuple[bytes, int]
) -> PortableMaker:
    import cloudpickle

    for pickled in specs if origin != _this_process() else ():
        with contextlib.suppress(ImportError, AttributeError):  # it may serve some other purpose
            spec = cloudpickle.loads(pickled)
            gymnasium.registry[spec.id] = spec
    return PortableMaker(create, env_id)
