"""What the training loop drives: options, parts that learn, and an update."""

import abc
import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastpg.data.batch import Batch
from fastpg.data.metrics import metric_names
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.learning.limits import Multiplier, checked_limits
from fastpg.policies.base import Policy
from fastpg.policies.standard import default_policy
from fastpg.runtime.checks import fraction, whole_number
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import State, Stateful, holds_parts
from fastpg.sampling.host import Host
from fastpg.sampling.one_off import make_collector
from fastpg.sampling.running import CONTINUING_STEPS
from fastpg.training.history import History
from fastpg.training.options import Configurable, Option, Real, optional
from fastpg.training.uncounted import UncountedEpisodes

type Report = Mapping[str, float]  # what an update measured, by column of the history

POLICY_SHAPE = ("hidden", "activation", "std")
_NOT_OPTIONS = {"steps", "episodes", "history", "key", "name", "notes", "options", "saved", "state"}
_COLLECTING = ("env", "seed", "num_envs", "workers", "executor", "metrics", "limits")


class Quota(NamedTuple):
    """How much experience an update takes. Give either number, or both.

    Attributes
    ----------
    steps : int, optional
        Of each environment, whether or not its episodes end.
    episodes : int, optional
        Whole episodes. They are used if there is no `steps`, if the budget is in episodes, and for
        `tell`. Without this number, those cases take as many episodes as make up the steps.
    noise_hold : int
        How many steps each draw of the policy's noise lasts.
    """

    steps: int | None = None
    episodes: int | None = None
    noise_hold: int = 1


class _PolicyOption(Option[Policy]):
    def __set__(self, owner: Configurable, value: Policy | None) -> None:
        owner.assign(self.name, value)


class _ShapeOption[T](Option[T]):
    """Shapes the default policy, and from then on reads from it."""

    def __set__(self, owner: Configurable, value: T) -> NoReturn:
        raise AttributeError(f"{self.name} belongs to the policy; change or replace agent.policy")

    def current(self, kept: Any, owner: Configurable) -> Any:
        policy = owner.given["policy"]
        return getattr(policy, self.name, getattr(policy.model, self.name, None))


class Algorithm(Configurable, Stateful, abc.ABC, kw_only=False):
    """See `fastpg.Agent`, which adds the methods that users call."""

    env: Option[EnvLike] = Option("", "An id, an environment, or a function that makes one.")
    policy: _PolicyOption = _PolicyOption(None, "The policy to learn into; by default a new one.")  # type: ignore[arg-type]
    _: KW_ONLY
    hidden: _ShapeOption[Sequence[int] | None] = _ShapeOption(
        None, "The widths of a new policy's hidden layers; () is linear."
    )
    activation: _ShapeOption[str | None] = _ShapeOption(None, "A new policy's: tanh or relu.")
    std: _ShapeOption[ArrayLike | None] = _ShapeOption(None, "A new policy's action noise.")
    seed: Option[int | None] = Option(
        None,
        "Makes the run repeatable.",
        optional(functools.partial(whole_number, least=0, most=2**128)),
    )
    gamma: Real[float] = Real(0.99, "The discount of the return that is maximised.", fraction)
    num_envs: Option[int | None] = Option(
        None, "Copies of the environment that run side by side.", optional(whole_number)
    )
    workers: Option[int | None] = Option(
        None,
        "Processes that step a Python simulator. The command line's default is one for each core.",
        optional(functools.partial(whole_number, least=0)),
    )
    executor: Option[Executor | None] = Option(None, "Or these, such as a Dask cluster's.")
    metrics: Option[Sequence[str]] = Option(
        (), "Fields of the state, or keys of the info, to add to the history.", metric_names
    )
    limits: Option[Mapping[str, float] | None] = Option(
        None,
        "By metric, the most that its sum over an episode may average.",
        optional(checked_limits),
    )

    keeps_shapes = False
    name: ClassVar[str | None] = None  # of a built-in, in checkpoints and on the command line
    default_hidden: ClassVar[tuple[int, ...]] = ()
    default_envs: ClassVar[int | None] = None
    bootstraps: ClassVar[bool] = True  # whether it needs the state that a truncated episode reached

    def __init_subclass__(cls, *, name: str | None = None) -> None:
        super().__init_subclass__()
        for taken in _NOT_OPTIONS & cls.options.keys():
            raise TypeError(f"an option cannot be called {taken}, which every agent has already")
        cls.name = name
        cls.__doc__ = f"{textwrap.dedent(4 * ' ' + (cls.__doc__ or '')).strip()}\n{_help(cls)}"
        usual = cls.__init__ is Algorithm.__init__
        cls.__signature__ = cls.signature(("env", "policy")) if usual else None  # type: ignore[attr-defined]

    def __init__(self, env: EnvLike, policy: Policy | None = None, **options: object) -> None:
        super().__init__(env=env, policy=policy, **options)
        self.simulator, self.history, self.episodes = as_simulator(env), History(), 0
        self.waiting: list[Batch] = []  # whole episodes, too few so far for an update
        self.uncounted, self.host = UncountedEpisodes(), Host()
        self.multipliers: dict[str, Multiplier] = {}  # of the limits
        self.notes: State = {}  # how the run was started, for the command line to resume it alike
        _, policy_seed, self.key = derive_seeds(self.seed, 3)

        shape = {name: self.given[name] for name in POLICY_SHAPE if self.given[name] is not None}
        if policy is None:
            if np.size(shape.setdefault("hidden", self.default_hidden)):
                shape.setdefault("activation", self.default_activation())
            self.given["policy"] = default_policy(self.simulator, seed=policy_seed, **shape)
        elif shape:
            raise ValueError(f"{' and '.join(shape)} would shape a new policy, but one was given")
        self._make_collector()
        self._parts_are_scheduled = False
        self._not_parts = {*vars(self), "_not_parts", "_options_behind_parts"}
        self._make_parts()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.simulator.name}, after {self.steps:,} steps>"

    def __setattr__(self, name: str, value: object) -> None:
        # On a built-in, any other name would be ignored. Users' own classes may have any.
        is_new = name not in vars(self) and name not in self.options
        is_closed = is_new and self.name and "_options_behind_parts" in vars(self)
        if is_closed and not inspect.ismethod(getattr(self, name, None)):
            raise AttributeError(self.unknown_option(name))
        object.__setattr__(self, name, value)

    @property
    def has_experience(self) -> bool:
        """Whether its parts hold anything that a change of option must carry over."""
        return self.steps > 0

    @property
    def measured(self) -> tuple[str, ...]:
        """The metrics that are recorded: those asked for, and those that have limits."""
        return metric_names("metrics", [*self.given["metrics"], *(self.given["limits"] or ())])

    @property
    def never_ends(self) -> bool:
        """Whether the task is known to be a continuing one, or has run long enough to seem so."""
        if self.episodes or self.simulator.has_time_limit:
            return False
        width = len(self.host) or self.collector.width
        return self.simulator.never_ends or self.steps >= CONTINUING_STEPS * width

    def default_activation(self) -> str:
        """Of the network that it makes when it is given no policy."""
        return "tanh"

    def set_up(self) -> None:
        """Make the parts that learn, such as a critic and an optimiser, as attributes.

        Each part is saved in checkpoints, as are the plain attributes that `saved` names. If an
        option that was read here changes, this runs again and what was learnt is carried over.
        """

    @abc.abstractmethod
    def quota(self) -> Quota:
        """How much experience the next update takes."""

    @abc.abstractmethod
    def update(self, batch: Batch) -> Report:
        """Improve the policy from a batch that it collected, and say what was measured."""

    def run_episodes(self, count: int, absorb: Callable[[Batch], None]) -> None:
        """Run at most this many whole episodes, and give the loop all that end."""
        absorb(self.collector.collect_episodes(self.policy, count, salvage=absorb))

    def require_learnable(self) -> None:
        """Raise unless it can learn into its policy."""
        self.policy.require_scores()

    def observe(self, batch: Batch) -> None:
        """Learn the units of a batch that is about to be learnt from."""
        self.policy.observe_batch(batch)

    def learn_from(self, batch: Batch) -> Report:
        """What the loop calls: `update`, with all that goes before and after it."""
        self.observe(batch)
        return self.history.checked(self.update(batch))

    def stateful_names(self) -> Sequence[str]:
        attributes = vars(self)
        parts = [
            name
            for name in attributes.keys() - self._not_parts
            if holds_parts(attributes[name]) and attributes[name] is not self.given["policy"]
        ]
        return "policy", *sorted(parts), *self.saved

    def forget_experience(self) -> None:
        """Drop what was kept of past episodes, since the environment is now another."""
        self.waiting, self.host = [], Host()

    def follow_schedules(self) -> None:
        """Remake the parts, if they were made from a number that a schedule has since moved."""
        if self._parts_are_scheduled:
            self._remake_parts("its schedules")

    def option_changed(self, name: str, old: Any) -> None:
        old_collector = self.collector
        if name == "env":
            self.simulator = as_simulator(self.env)
        if name in _COLLECTING:
            self._make_collector()
        if name == "policy":
            self.collector.require_fit(self.policy)
            if self.has_experience and self.policy.recipe() != old.recipe():
                raise ValueError("what the agent has learnt does not suit that policy's shape")
            self.waiting = []  # the old policy ran those
            if _key_orders(self.policy) != _key_orders(old):
                self.host = Host()
        if name in ("env", "policy") or name in self._options_behind_parts:
            self._remake_parts(f"that {name}")
        if name in _COLLECTING:
            if name == "env":
                old_collector.drop_open_episodes()
                self.forget_experience()
            keys = {"keys": self.collector.keys} if name == "seed" else {}
            self.collector.restore(old_collector.state() | keys)
            old_collector.close()

    def _make_collector(self) -> None:
        self.history.require_room_for(self.measured)
        self.collector = make_collector(
            self.simulator,
            workers=self.workers,
            executor=self.executor,
            num_envs=self.num_envs or self.simulator.fixed_count or self.default_envs,
            seed=derive_seeds(self.seed, 3)[0],
            metrics=self.measured,
        )
        self.collector.require_fit(self.policy)

    def _make_parts(self) -> None:
        self.options_read = set()
        self.require_learnable()
        self.set_up()
        read = frozenset(self.options_read)
        self._parts_are_scheduled = any(
            isinstance(self.options[name], Real) and callable(self.given[name]) for name in read
        )
        self._options_behind_parts = read

    def _remake_parts(self, cause: str) -> None:
        learnt, is_kept = self.state(), self.has_experience
        self._make_parts()
        try:
            if is_kept:
                self.restore(learnt)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"what the agent has learnt does not suit {cause}") from error


def _key_orders(policy: Policy) -> object:
    return policy.observation_format.key_order, policy.action_format.key_order


def _help(kind: type[Configurable]) -> str:
    lines = ["", "Parameters", "----------"]
    for name, option in kind.options.items():
        lines.append(name if name == "env" else f"{name} : default {option.default!r}")
        lines.append(f"    {option.help}")
    return "\n".join(lines)
