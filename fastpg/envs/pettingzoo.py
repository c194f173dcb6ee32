"""PettingZoo's parallel environments, whose agents all share one policy."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from fastpg.data.metrics import Fields, consecutive
from fastpg.envs.infos import InfoMetrics
from fastpg.envs.python import copies
from fastpg.envs.seal import Seal
from fastpg.envs.simulator import Instances, Simulator, SimulatorError
from fastpg.envs.worlds import Results, Worlds
from fastpg.runtime.arrays import Array

_MASKED = {"observation", "action_mask"}  # PettingZoo's keys for an observation with a mask


class PettingZooSimulator(Simulator):
    """The user's one `env`, or with `create`, as many like it as are asked for."""

    def __init__(self, env: Any, create: Callable[[], Any] | None = None) -> None:
        self.name = getattr(env, "metadata", {}).get("name") or type(env.unwrapped).__name__
        agents = getattr(env, "possible_agents", None)
        if not agents:
            raise ValueError(f"{self.name} must list its possible_agents, or else use agent.ask")
        seen, actions = env.observation_space(agents[0]), env.action_space(agents[0])
        for other in agents:
            if (env.observation_space(other), env.action_space(other)) != (seen, actions):
                raise ValueError(
                    f"{agents[0]!r} and {other!r} have different spaces, so they cannot share a "
                    "policy; give each team an agent of its own, and use ask and tell_step"
                )
        self.observes_masks = isinstance(seen, spaces.Dict) and seen.keys() == _MASKED
        super().__init__(seen["observation"] if self.observes_masks else seen, actions)
        self.seat_of = {agent: seat for seat, agent in enumerate(agents)}
        self.seats, self.mask_size = len(agents), self.action_format.options
        if create is None:
            self.borrowed, self.fixed_count = env.unwrapped, 1
        self._idle, self._create = [env], create

    def metric_fields(self, names: Sequence[str]) -> Fields:
        return consecutive(names, 0)

    def open(self, count: int) -> Instances:
        raise ValueError(f"{self.name} holds several agents, so it is opened as worlds")

    def open_worlds(self, count: int, metrics: Sequence[str]) -> Worlds:
        envs = copies(self._idle, self._create, count)
        return _PettingZooWorlds(self, envs, metrics, owned=self._create is not None)


class _PettingZooWorlds(Worlds):
    def __init__(
        self, simulator: PettingZooSimulator, envs: list[Any], metrics: Sequence[str], owned: bool
    ) -> None:
        shape = len(envs), simulator.seats
        super().__init__(shape, simulator.observation_format.size, simulator.mask_size)
        self._simulator, self._envs, self._owned = simulator, envs, owned
        self._infos = InfoMetrics(simulator.name, metrics, self.present.size)
        self._seal, self.gave_masks = Seal(env.unwrapped for env in envs), False

    def can_continue(self) -> bool:
        return self._seal.intact

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._seal.lift()
        yield
        self._seal.apply()
        self._infos.warn_of_unseen()

    def reset(self, worlds: Array, seeds: Array) -> None:
        for world, seed in zip(worlds.tolist(), seeds.tolist(), strict=True):
            env = self._envs[world]
            seen, infos = self._call(env.reset, seed=seed % 2**31)
            self._record(world, seen, infos, env.agents)
            if not env.agents:
                raise ValueError(f"{self._simulator.name} has no agents after a reset")

    def step(self, worlds: Array, actions: Array) -> Results:
        simulator, seats = self._simulator, self._simulator.seats
        rewards, terminated, truncated = numbers = np.zeros((3, len(worlds), seats))
        chosen = simulator.action_format.each(actions.reshape(-1, actions.shape[-1]))
        for row, world in enumerate(worlds.tolist()):
            env, here = self._envs[world], self.present[world].tolist()
            acting = {agent: seat for agent, seat in simulator.seat_of.items() if here[seat]}
            given = {agent: chosen[row * seats + seat] for agent, seat in acting.items()}
            seen, *results, infos = self._call(env.step, given)
            staying = set(env.agents)
            for agent, seat in acting.items():
                numbers[:, row, seat] = [each.get(agent, 0) for each in results]
                if terminated[row, seat] or truncated[row, seat]:
                    staying.discard(agent)
                elif agent not in staying:  # it left without a word
                    truncated[row, seat] = True
                if self._infos.names:
                    info = infos.get(agent, {})
                    self._infos.read(world * seats + seat, info.get, info)
            self._record(world, seen, infos, staying)
        taped = self._infos.rows.reshape(*self.present.shape, len(self._infos.names))[worlds]
        metrics = {name: taped[..., column] for column, name in enumerate(self._infos.names)}
        return Results(rewards, terminated != 0, truncated != 0, metrics)

    def close(self) -> None:
        self._seal.lift()
        while self._owned and self._envs:
            self._envs.pop().close()

    def _call(self, method: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        try:
            return method(*arguments, **keywords)
        except Exception as error:
            raise SimulatorError(f"{self._simulator.name} failed: {error!r}") from error

    def _record(
        self, world: int, seen: Mapping[Any, Any], infos: Mapping[Any, Any], staying: Any
    ) -> None:
        simulator = self._simulator
        for agent in staying:
            if agent not in seen or agent not in simulator.seat_of:
                raise ValueError(f"{agent!r} needs an observation, and a place in possible_agents")
        for agent, seat in simulator.seat_of.items():
            self.present[world, seat] = is_present = agent in staying
            if agent not in seen:
                continue
            observation, mask = seen[agent], infos.get(agent, {}).get("action_mask")
            if simulator.observes_masks:
                observation, mask = observation["observation"], observation["action_mask"]
            self.observations[world, seat] = simulator.observation_format.flatten(
                observation
            ).ravel()
            if is_present and mask is not None and simulator.mask_size:
                self.masks[world, seat] = simulator.action_format.mask_row(mask)
                self.gave_masks = True
            elif self.gave_masks:
                self.masks[world, seat] = True
