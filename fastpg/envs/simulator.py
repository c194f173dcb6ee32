"""What the rollout loop needs from any kind of environment."""

import abc
import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from fastpg.data.actions import ActionFormat, format_for_actions
from fastpg.data.key_order import orders_differ
from fastpg.data.metrics import Fields, consecutive
from fastpg.data.observations import ObservationFormat
from fastpg.envs.worlds import Worlds
from fastpg.records import Functions
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import conforming

SAVED_STATES = "the environments' states"


class Overflow(ValueError):
    """An episode's numbers were not finite, as when a controller makes its plant unstable."""


class SimulatorError(RuntimeError):
    """A simulator raised an exception or reported a failure, with this `code` if it is native."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Instances:
    """Live instances of a simulator, behind the function pointers of fastpg.h."""

    def __init__(self, functions: Functions, count: int) -> None:
        self.functions = functions
        self.states: Array = np.zeros((count, functions.state_size))
        self.gave_masks = True

    def can_continue(self, actions: ActionFormat) -> bool:
        """Whether the open episodes are as they were left, and suit a policy with these actions."""
        return True

    def running(
        self, observations: ObservationFormat, actions: ActionFormat, current: Array | None
    ) -> contextlib.AbstractContextManager[None]:
        """Brackets a run whose policy has these formats, going on from `current` observations."""
        return contextlib.nullcontext()

    def watch(self, metrics: Sequence[str]) -> None:
        """From now on, leave these metrics in each instance's state."""

    def saved(self, states: Array) -> Array:
        """Rows from which `resume` brings back these instances, if the simulator is resumable."""
        return states.copy()

    def resume(self, saved: Array, states: Array) -> None:
        states[...] = conforming(SAVED_STATES, saved, states)

    def reseed(self) -> None:
        """Have instances that are seeded only once take a seed at their next reset."""

    def correct_returns(self, returns: Array, lengths: Array) -> None:
        """Put in the true returns of the episodes that have ended, if rewards were wrapped."""

    def failure(self, instance: int, action: Array) -> BaseException:
        """Why the last call failed on this instance."""
        return SimulatorError("it reported a failure")

    def close(self) -> None:
        """Release whatever was created for these instances."""


class Simulator(abc.ABC):
    """An environment, in a form that can be stepped many at a time."""

    name: str
    max_steps: int | None = None  # a limit for the loop to apply
    mask_size = 0
    seats = 0  # how many agents a copy can hold, unless it is made for just one
    borrowed: object = None  # the user's own object, if that is the one that is stepped
    fixed_count: int | None = None  # how many environments it holds
    thread_safe = False
    never_ends = False  # whether it is known to be a continuing task
    recipe: dict[str, Any] | None = None  # arguments of `make` that give this environment again
    resumable = False  # whether an instance can be saved in mid-episode
    in_lockstep = False  # whether its instances can only be stepped all together
    flattens_in_any_order = False  # whether it can follow a policy's order of Dict keys
    step_seconds = 0.05  # decides how work is split; assumed slow until it has been timed
    timed = False

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.observation_format = ObservationFormat(observation_space)
        self.action_format = format_for_actions(action_space)

    @property
    def has_time_limit(self) -> bool:
        """Whether something is known to end every episode."""
        return self.max_steps is not None

    @property
    def description(self) -> Any:
        """What to pass as `env` to get this simulator again, in another process too."""
        return self

    @property
    def why_not_in_workers(self) -> str | None:
        """What keeps other processes from stepping it, if anything."""
        if self.seats:
            return f"{self.name} holds several agents, so it takes no workers and no executor"
        if self.borrowed is not None:
            return (
                "workers cannot step your own object or vector; pass a function that makes one env"
            )
        return None

    def require_key_order(self, observations: ObservationFormat, actions: ActionFormat) -> None:
        """Refuse a policy with these formats, if its order of Dict keys cannot be followed."""
        for what, theirs, ours in (
            ("observations", observations.key_order, self.observation_format.key_order),
            ("actions", actions.key_order, self.action_format.key_order),
        ):
            if orders_differ(theirs, ours) and not self.flattens_in_any_order:
                raise ValueError(
                    f"the policy's {what} have the keys {theirs}, but {self.name} is compiled for "
                    f"{ours}; list its keys in the policy's order"
                )

    def metric_fields(self, names: Sequence[str]) -> Fields:
        """Where in an instance's state these metrics are."""
        if names:
            raise ValueError(f"{self.name} has no metrics, so it cannot report {names[0]!r}")
        return {}

    def check_states(self, states: Array) -> None:  # noqa: B027
        """Refuse state vectors from outside that the dynamics could not safely step from."""

    @abc.abstractmethod
    def open(self, count: int) -> Instances:
        """Create `count` instances, which have yet to be reset."""

    def open_worlds(self, count: int, metrics: Sequence[str]) -> Worlds:
        """The same for a simulator that has `seats`."""
        raise ValueError(f"{self.name} holds just one agent")


class Spaces(Simulator):
    """Stands for an environment that the host steps itself, through `agent.ask` or `agent.tell`.

    Parameters
    ----------
    observation_space, action_space : gymnasium.Space

    Examples
    --------
    >>> from gymnasium.spaces import Box, MultiBinary
    >>> agent = fastpg.PPO(fastpg.Spaces(Box(-1, 1, (3,)), MultiBinary(2)))
    >>> agent.policy.act([0, 0, 0]).shape
    (2,)
    """

    name = "the host's environment"
    flattens_in_any_order = True  # the policy does all the flattening

    def metric_fields(self, names: Sequence[str]) -> Fields:
        """The host may report any."""
        return consecutive(names, 0)

    def open(self, count: int) -> Instances:
        """Always raises, since only the host can step it."""
        raise ValueError(
            "Spaces cannot be stepped; use agent.tell or agent.ask, or pass a real env"
        )
