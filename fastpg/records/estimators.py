"""The table of estimators, from which the Python, `@njit` and C entry points all work.

A row joins a public function, whose signature names the arrays, to a `Recurrence`, which says what
happens at one step. docs/extending.md shows how to add one.
"""

import hashlib
import inspect
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fastpg.records.sequences import BAD_ARGUMENT, BAD_GAMMA, BAD_LAM

NUMBER_ARRAYS = ("rewards", "values", "log_ratios", "q_values", "next_values")
FLAG_ARRAYS = ("terminated", "truncated", "mask")
BOTH_KINDS_OF_VALUE = "give next_values or last_value, not both"


class Setting(NamedTuple):
    """An argument that is one number. No entry point takes a boolean for it."""

    name: str
    requirement: str
    least: float
    most: float
    whole: bool = False
    per_step: bool = False  # whether Python also takes an array, which the sweep then checks
    fault: int = BAD_ARGUMENT

    def allows(self, number: float, floor: Callable[[float], float]) -> bool:
        """For a float in Python or in a kernel, each with its own `floor`. NaN is never allowed."""
        within = (number >= self.least) & (number <= self.most)
        return within & (number == floor(number)) if self.whole else within

    @property
    def complaint(self) -> str:
        return f"{self.name} must be {self.requirement}"


GAMMA = Setting("gamma", "in [0, 1]", 0.0, 1.0, per_step=True, fault=BAD_GAMMA)
LAM = Setting("lam", "in [0, 1]", 0.0, 1.0, per_step=True, fault=BAD_LAM)
WINDOW = Setting("n", "a whole number of at least 1", 1.0, sys.float_info.max, whole=True)


def ratio_limit(name: str) -> Setting:
    return Setting(name, "0 or more", 0.0, math.inf)


class Recurrence:
    """`visit(step, **options)` says what happens at one `Step`.

    It runs only while a kernel is compiled. It may carry `slots` values from step to step, and its
    keyword-only parameters name the settings that it needs besides `gamma` and `lam`. If it
    `forgets` distant steps, threads try to share one long sequence.
    """

    def __init__(
        self, visit: Callable[..., None], slots: int, forward: bool, forgets: bool
    ) -> None:
        self.visit, self.slots, self.forward, self.forgets = visit, slots, forward, forgets
        self.options = _parameters(visit)[1]

    def __repr__(self) -> str:
        return _fingerprint(self.visit)


class Windows(NamedTuple):
    """The recurrences of an n-step estimator, whose long windows take several passes."""

    longest_short: int
    short: Recurrence
    counts: Recurrence
    tails: Recurrence
    heads: Recurrence


class Estimator:
    """One row of the table. The public function's signature says which arrays it takes."""

    def __init__(
        self,
        function: Callable[..., object],
        recurrence: Recurrence | Windows,
        fixed: dict[str, float],
        settings: tuple[Setting, ...],
        record: type[Any] | None,
        per_sequence: bool,
    ) -> None:
        self.function, self.recurrence, self.fixed = function, recurrence, fixed
        self.settings, self.record, self.per_sequence = settings, record, per_sequence
        self.name, self.settings_by_name = function.__name__, {each.name: each for each in settings}
        self.single_pass = recurrence.short if isinstance(recurrence, Windows) else recurrence
        self.arrays, keywords = _parameters(function)
        self.optional_arrays = tuple(
            name for name in keywords if name in (*NUMBER_ARRAYS, *FLAG_ARRAYS, "last_value")
        )
        self.inputs = (*self.arrays, *self.optional_arrays, *self.settings_by_name)
        self.outputs = ("out", *record._fields[1:]) if record else ("out",)  # as fastpg.h has them

    def __repr__(self) -> str:
        return repr((_fingerprint(self.function), self.recurrence))


ESTIMATORS: dict[str, Estimator] = {}


def recurrence(
    *, slots: int, forward: bool = False, forgets: bool = False
) -> Callable[[Callable[..., None]], Recurrence]:
    return lambda visit: Recurrence(visit, slots, forward, forgets)


def estimator[Function: Callable[..., object]](
    recurrence: Recurrence | Windows,
    *,
    settings: tuple[Setting, ...] = (),
    record: type | None = None,
    per_sequence: bool = False,
    **fixed: float,
) -> Callable[[Function], Function]:
    """Enter a public function in the table.

    Its result is one array, or a `record` of them, with an entry per step or `per_sequence`.
    `fixed` are options of the recurrence that the function does not take.
    """

    def enter(function: Function) -> Function:
        row = Estimator(function, recurrence, fixed, settings, record, per_sequence)
        ESTIMATORS[row.name] = row
        return function

    return enter


def _parameters(function: Callable[..., object]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the positional parameters, and of the keyword-only ones."""
    arguments, positional = inspect.getargs(function.__code__).args, function.__code__.co_argcount
    return tuple(arguments[:positional]), tuple(arguments[positional:])


def _fingerprint(function: Callable[..., object]) -> str:
    """Part of a cached kernel's name, so that editing the function's file compiles it again."""
    source = Path(inspect.getfile(function)).read_bytes()
    return f"{function.__qualname__}:{hashlib.sha256(source).hexdigest()}"
