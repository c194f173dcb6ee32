"""Heads. A head is what kernels get of a distribution: its numbers, and by its class, its code."""

import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, cast

from fastpg.records.launch import Buffer

# The methods of a distribution that are compiled into kernels.
KERNEL_FUNCTIONS = (
    "prepare",
    "choose",
    "applied",
    "log_prob",
    "score",
    "add_entropy_slope",
    "metric",
    "divergence",
)


class Head(NamedTuple):
    """A distribution over an action of `size` numbers, which are its dimensions.

    `low` and `high` bound each dimension: as int32 if it is discrete, when it has `choices` values,
    and otherwise as float32. `own` are the parameters that do not depend on the observation. If
    they are learnt, they start at `learnt_at` in the policy's parameters; otherwise that is -1.
    """

    size: int
    choices: Buffer
    low: Buffer
    high: Buffer
    own: Buffer
    learnt_at: int


class Part(NamedTuple):
    """Which distribution serves one part of a Dict or Tuple action, and where its share begins."""

    tag: int
    size: int
    first_action: int = 0
    first_output: int = 0
    first_mask: int = 0
    first_own: int = 0


PART_WORDS = len(Part._fields)


class JointHead(NamedTuple):
    """Independent distributions side by side. `parts` is a table with a `Part` in each row.

    The arrays of `whole` are those of the parts, end to end. Its bounds are therefore a mixture of
    int32 and float32, which each part reads as its own type.
    """

    size: int
    whole: Head
    parts: Buffer
    part_count: int


type AnyHead = Head | JointHead


class HeadCode(Protocol):
    """What kernels know of a subclass of `fastpg.Distribution`, besides its KERNEL_FUNCTIONS."""

    tag: ClassVar[int]
    discrete: ClassVar[bool]


# The distributions that exported policies may use. `policies.distributions` fills it in.
EXPORTABLE: list[type[HeadCode]] = []


def _cached[Function: Callable[..., object]](function: Function) -> Function:
    """`functools.cache`, keeping the signature: mypy does not believe that classes are hashable."""
    return cast(Function, functools.cache(function))


@_cached
def head_class(distribution: type[HeadCode]) -> type[Head]:
    """The kind of `Head` for which kernels are compiled with this distribution's functions."""
    return type(_class_name(distribution), (Head,), {"distribution": distribution})


@_cached
def joint_head_class(distributions: tuple[type[HeadCode], ...]) -> type[JointHead]:
    """The kind of `JointHead` whose parts may be any of these distributions."""
    name = "_".join(["Joint", *map(_class_name, distributions)])
    return type(name, (JointHead,), {"distributions": distributions})


def _class_name(distribution: type[HeadCode]) -> str:
    """The kernel cache goes by records' names, so this one changes with the functions' source."""
    digest = hashlib.sha256(repr((distribution.tag, distribution.discrete)).encode())
    for file in sorted({inspect.getfile(getattr(distribution, f)) for f in KERNEL_FUNCTIONS}):
        try:
            digest.update(Path(file).read_bytes())
        except OSError:  # typed at a prompt, so no other process can be known to have the same
            digest.update(os.urandom(16))
    return f"{distribution.__name__}_{digest.hexdigest()[:16]}"
