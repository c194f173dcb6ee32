"""The order of a space's Dict keys. Equal spaces can differ in it, and flat rows follow it."""

from collections.abc import Iterator, Sequence
from typing import Any

from gymnasium import spaces


def key_order(space: spaces.Space[Any]) -> list[str]:
    """The place and size of every Dict entry at any depth, in the order of flattening."""
    return list(_dict_entries(space))


def orders_differ(one: Sequence[str] | None, other: Sequence[str] | None) -> bool:
    """A space without keys, such as a flattened Dict, is taken to agree with any order."""
    return bool(one and other) and one != other


def reordered(what: str, space: spaces.Space[Any], order: Sequence[str]) -> spaces.Space[Any]:
    """An equal space whose `key_order` is `order`."""
    if sorted(order) != sorted(own := key_order(space)):
        raise ValueError(f"the {what} should have the keys and sizes {order}, not {own}")
    return _ordered(space, order)


def _label(path: str, key: object, part: spaces.Space[Any]) -> str:
    return f"{path}/{key}:{spaces.flatdim(part)}"


def _dict_entries(space: spaces.Space[Any], path: str = "") -> Iterator[str]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield _label(path, key, part)
            yield from _dict_entries(part, f"{path}/{key}")
    elif isinstance(space, spaces.Tuple | spaces.OneOf):
        for index, part in enumerate(space.spaces):
            yield from _dict_entries(part, f"{path}/{index}")


def _ordered(space: spaces.Space[Any], order: Sequence[str], path: str = "") -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        keys = sorted(space, key=lambda key: order.index(_label(path, key, space[key])))
        return spaces.Dict([(key, _ordered(space[key], order, f"{path}/{key}")) for key in keys])
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        parts = [_ordered(part, order, f"{path}/{k}") for k, part in enumerate(space.spaces)]
        return spaces.Tuple(parts) if isinstance(space, spaces.Tuple) else spaces.OneOf(parts)
    return space
