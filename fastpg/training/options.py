"""Options that are declared once, with their default, help and check."""

import copy
import difflib
import inspect
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Self, dataclass_transform, overload

from fastpg.runtime.checks import choice, finite_number, flag, whole_number
from fastpg.training.schedules import Linear, Schedule
from fastpg.training.spellings import our_spelling

type Check[T] = Callable[[str, Any], T]  # from a name and a value to the clean value, or raises


def unchecked[T](name: str, value: T) -> T:
    return value


def optional[T](check: Check[T]) -> Check[T | None]:
    return lambda name, value: None if value is None else check(name, value)


def one_of(choices: Collection[str], *, or_function: bool = False) -> Check[Any]:
    def check(name: str, value: object) -> object:
        return value if or_function and callable(value) else choice(name, value, choices)

    return check


def function[T](name: str, value: T) -> T:
    if not callable(value):
        raise ValueError(f"{name} must be a function, not {value!r}")
    return value


_CHECKS_BY_TYPE: dict[type, Check[Any]] = {bool: flag, int: whole_number, float: finite_number}


class Option[T]:
    """Declares a keyword of an agent, which is also an attribute that can be assigned.

    Every value is checked as it is given, and is saved in checkpoints.

    Parameters
    ----------
    default
    help : str
        One sentence, for `help(YourAgent)` and `fastpg list`.
    check : callable, optional
        `check(name, value)` returns the value to keep, or raises `ValueError`. Without one, a
        value must be a flag, a whole number from 1 or a finite number, if the default is.

    Examples
    --------
    >>> class Patient(fastpg.PPO):
    ...     patience: fastpg.Option[int] = fastpg.Option(5, "Updates to wait.")
    >>> Patient("CartPole-v1", patience=8).patience
    8
    """

    def __init__(self, default: T, help: str, check: Check[T] | None = None) -> None:
        self.default, self.help = default, help
        self._check = check or _CHECKS_BY_TYPE.get(type(default), unchecked)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, owner: None, kind: type) -> Self: ...
    @overload
    def __get__(self, owner: "Configurable", kind: type) -> T: ...
    def __get__(self, owner: "Configurable | None", kind: type) -> Self | T:
        if owner is None:
            return self
        owner.options_read.add(self.name)
        return self.current(owner.given[self.name], owner)

    def __set__(self, owner: "Configurable", value: T) -> None:
        owner.assign(self.name, value)

    def with_default(self, default: T) -> Self:
        """The same option for a subclass."""
        option = copy.copy(self)
        option.default = default
        return option

    def checked(self, value: object, owner: "Configurable") -> object:
        """What to keep of a value that the user gave."""
        return self._check(self.name, value)

    def current(self, kept: Any, owner: "Configurable") -> T:
        """The value to use now."""
        return kept  # type: ignore[no-any-return]


class Real[T](Option[T]):
    """An `Option` that is a real number, and so may be given as a schedule too.

    It takes the same `default`, `help` and `check`. A schedule is a function of `agent.steps`, such
    as `Linear`. Reading the option gives the number that applies now.
    """

    def __init__(self, default: T, help: str, check: Check[T] | None = None) -> None:
        usual: Check[Any] = finite_number
        super().__init__(default, help, check or usual)

    def __set__(self, owner: "Configurable", value: T | Schedule) -> None:
        owner.assign(self.name, value)

    def checked(self, value: object, owner: "Configurable") -> object:
        if not callable(value):
            return self._check(self.name, value)
        self.current(value, owner)
        if isinstance(value, Linear):
            self._check(self.name, value.end)
        return value

    def current(self, kept: Any, owner: "Configurable") -> T:
        return self._check(self.name, kept(owner.steps)) if callable(kept) else kept


@dataclass_transform(kw_only_default=True, eq_default=False)  # so that editors list the options
class Configurable:
    """An object whose keywords are the `Option`s that its class and the bases declare."""

    options: ClassVar[dict[str, Option[Any]]] = {}

    def __init_subclass__(cls, *, kw_only: bool = True) -> None:
        super().__init_subclass__()
        for name, inherited in cls.options.items():
            if not isinstance(new_default := vars(cls).get(name, inherited), Option):
                setattr(cls, name, inherited.with_default(new_default))
        cls.options = {
            name: getattr(cls, name)
            for base in reversed(cls.__mro__)
            for name, member in vars(base).items()
            if isinstance(member, Option)
        }

    def __init__(self, **given: object) -> None:
        self.steps = 0
        self.options_read: set[str] = set()
        for name in given.keys() - self.options.keys():
            raise TypeError(self.unknown_option(name))
        self.given: dict[str, Any] = {
            name: option.checked(given.get(name, option.default), self)
            for name, option in self.options.items()
        }

    def assign(self, name: str, value: object) -> None:
        """Change an option. If that raises, nothing has changed."""
        attributes = dict(vars(self))
        try:
            self.given = self.given | {name: self.options[name].checked(value, self)}
            self.option_changed(name, attributes["given"][name])
        except BaseException:
            object.__setattr__(self, "__dict__", attributes)
            raise

    def option_changed(self, name: str, old: Any) -> None:
        """Bring up to date whatever depends on the option, by replacing attributes."""

    @classmethod
    def unknown_option(cls, name: str) -> str:
        if ours := our_spelling(name, cls.options):
            return f"{cls.__name__} has no option {name!r}; use {ours}"
        close = difflib.get_close_matches(name, cls.options, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(cls.options)}"
        return f"{cls.__name__} has no option {name!r}; {advice}"

    @classmethod
    def signature(cls, positional: Collection[str]) -> inspect.Signature:
        kinds = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [
                inspect.Parameter(name, kinds[name in positional], default=option.default)
                for name, option in cls.options.items()
            ]
        )
