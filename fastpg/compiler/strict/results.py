"""What kernels pass to users' functions, and what they accept back."""

from collections.abc import Callable

from numba import types
from numba.core.errors import TypingError
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.decorators import by_types
from fastpg.runtime.arrays import Array

MISTAKE = "Wrong result: "


class WrongResult(ValueError):
    """A step's result has the right types, but the wrong size."""


@intrinsic  # type: ignore[untyped-decorator]
def read_only(typing_context: object, array: Kind) -> tuple[Signature, object]:
    """The same array, as a type that Numba will not write to. It must not own its memory."""
    return array.copy(readonly=True)(array), lambda context, builder, signature, values: values[0]


@by_types
def nothing(kind: Kind) -> Callable[..., object]:
    if kind != types.none:
        raise TypingError(
            f"{MISTAKE}fill the array that you are given and return nothing, not {kind}"
        )
    return lambda result: None


@by_types
def outcome(kind: Kind) -> Callable[..., object]:
    """A step's result, as two numbers."""
    parts = [_element(part) for part in kind] if isinstance(kind, types.BaseTuple) else []
    are_numbers = all(isinstance(p, types.Boolean | types.Integer | types.Float) for p in parts)
    is_pair = len(parts) == 2 and are_numbers
    if not is_pair or (isinstance(kind[0], types.Boolean) and isinstance(kind[1], types.Float)):
        raise TypingError(f"{MISTAKE}step must return (reward, terminated), not {kind}")
    return lambda result: (_number(result[0]), _number(result[1]) != 0)


@by_types
def share_outcome(kind: Kind, rewards: Kind, terminated: Kind) -> Callable[..., object]:
    """Write a step's result for each of several agents."""
    if not isinstance(kind, types.BaseTuple) or len(kind) != 2:
        raise TypingError(f"{MISTAKE}step must return (rewards, terminated), not {kind}")

    def write(result: tuple[Array, Array], rewards: Array, terminated: Array) -> None:
        for seat in range(len(rewards)):
            rewards[seat] = _for_seat(result[0], seat, len(rewards))
            terminated[seat] = _for_seat(result[1], seat, len(rewards)) != 0

    return write


@by_types
def _for_seat(kind: Kind, seat: Kind, seats: Kind) -> Callable[..., object]:
    def its_own(values: Array, seat: int, seats: int) -> object:
        if len(values) != seats:
            raise WrongResult("a reward or a flag must be one number, or one for each agent")
        return values[seat] * 1.0

    is_shared = isinstance(kind, types.Boolean | types.Number)
    return (lambda value, seat, seats: value * 1.0) if is_shared else its_own


def _element(kind: Kind) -> Kind:
    kind = kind.type if isinstance(kind, types.Optional) else kind
    return kind.dtype if isinstance(kind, types.Array) else kind


@by_types
def _number(kind: Kind) -> Callable[..., object]:
    def only_element(array: Array) -> object:
        if array.size != 1:
            raise WrongResult("the reward and the flag must be one number each, not longer arrays")
        return array.item() * 1.0

    return only_element if isinstance(kind, types.Array) else lambda number: number * 1.0
