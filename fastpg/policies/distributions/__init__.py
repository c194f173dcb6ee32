"""Distributions over actions, one to a file. To add one to fastpg, list it in `_BUILT_IN`."""

from collections.abc import Sequence

from fastpg.data.actions import ActionFormat
from fastpg.policies.distributions.base import Distribution
from fastpg.policies.distributions.bernoulli import Bernoulli
from fastpg.policies.distributions.categorical import Categorical
from fastpg.policies.distributions.gaussian import Gaussian
from fastpg.policies.distributions.joint import Joint
from fastpg.records import EXPORTABLE, KERNEL_FUNCTIONS

_BUILT_IN = (Categorical, Gaussian, Bernoulli)
_REGISTERED: dict[str, type[Distribution]] = {kind.__name__: kind for kind in _BUILT_IN}
EXPORTABLE.extend(_BUILT_IN)


def register_distribution[Kind: type[Distribution]](kind: Kind) -> Kind:
    """Make a distribution the default for the spaces that it serves. Use it as a decorator.

    Parameters
    ----------
    kind : subclass of Distribution
        Checkpoints know it by its name. It replaces any of yours that had the same name.

    Returns
    -------
    type
        `kind` itself.
    """
    if not (isinstance(kind, type) and issubclass(kind, Distribution)):
        raise ValueError(f"a distribution must be a subclass of fastpg.Distribution, not {kind!r}")
    name = kind.__name__
    required = [each for each in ("serves", *KERNEL_FUNCTIONS) if each != "applied"]
    missing = [each for each in required if getattr(kind, each) is getattr(Distribution, each)]
    missing += [each for each in ("tag", "discrete") if not hasattr(kind, each)]
    if missing:
        raise ValueError(f"{name} must define {', '.join(missing)}")
    if _REGISTERED.get(name) in _BUILT_IN:
        raise ValueError(f"{name} is the name of one of fastpg's distributions; choose another")
    for other in _REGISTERED.values():
        if other.tag == kind.tag and other.__name__ != name:
            raise ValueError(f"{name} needs a tag of its own: {kind.tag} is {other.__name__}'s")
    _REGISTERED.pop(name, None)
    _REGISTERED[name] = kind
    return kind


def registered(names: Sequence[str] | None = None) -> list[type[Distribution]]:
    """The distributions with these names, or else all of them, the latest first."""
    if names is None:
        return list(reversed(_REGISTERED.values()))
    if isinstance(names, str) or not all(name in _REGISTERED for name in names):
        raise ValueError(
            f"distributions must be a list of names from {list(_REGISTERED)}, not {names!r}; "
            "register one of your own before it is used or loaded"
        )
    return [_REGISTERED[name] for name in names]


def distribution_for(actions: ActionFormat, kinds: Sequence[type[Distribution]]) -> Distribution:
    """A distribution in which each part of the action has the first of `kinds` to serve it."""
    parts = [_first_to_serve(part, kinds) for part in actions.parts]
    return Joint(actions, parts) if len(parts) > 1 else parts[0]


def _first_to_serve(part: ActionFormat, kinds: Sequence[type[Distribution]]) -> Distribution:
    kind = next((kind for kind in kinds if kind.serves(part.space)), None)
    if kind is None:
        raise ValueError(f"none of {[kind.__name__ for kind in kinds]} serves {part.space}")
    distribution = kind(part)
    # Kernels rely on both: for the type of the bounds, and for room in the workspace.
    if kind.discrete != part.discrete:
        raise ValueError(f"{kind.__name__} serves {part.space}, so discrete is {part.discrete}")
    if distribution.outputs < part.size:
        raise ValueError(f"{kind.__name__} needs an output for each number in {part.space}")
    return distribution
