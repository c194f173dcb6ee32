"""The policies whose model is a network, a matrix or a table."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.envs.simulator import Simulator
from fastpg.policies.base import Policy
from fastpg.policies.distributions import registered
from fastpg.policies.distributions.base import Distribution
from fastpg.policies.distributions.categorical import Categorical
from fastpg.policies.distributions.gaussian import Gaussian
from fastpg.policies.network import ACTIVATIONS, Layers
from fastpg.runtime.checks import choice
from fastpg.runtime.state import State


class NetworkPolicy(Policy):
    """A policy for any actions: Discrete, MultiDiscrete, MultiBinary, Box, or Dicts and Tuples.

    One network serves all the parts of an action, which are independent given the observation.
    A new policy ignores the observation: choices are even, and amounts centre on their ranges.

    Parameters
    ----------
    env : str, environment or callable
        Only its spaces are used.
    hidden : sequence of int
        The widths of the hidden layers. With none, the model is linear.
    activation : {"tanh", "relu"}
    std : float or array_like, optional
        One number, or one for each continuous number in the action. By default a quarter of each
        range, or 0.5 where that is unbounded.
    learn_std : bool
        If so, the log s.d.s are the last of `params`.
    distributions : sequence of str, optional
        Names of registered distributions; each part gets the first that serves it. By default all
        are tried, the latest first.
    seed : int, optional
        For the first weights, and for `act` and `sample`.

    Examples
    --------
    >>> from gymnasium.spaces import Box, Dict, Discrete
    >>> env = fastpg.Spaces(Box(-1, 1, (4,)), Dict(gear=Discrete(3), throttle=Box(0, 1, (1,))))
    >>> fastpg.NetworkPolicy(env).act(np.zeros(4), deterministic=True)
    {'gear': 0, 'throttle': array([0.5], dtype=float32)}
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        std: ArrayLike | None = None,
        learn_std: bool = True,
        distributions: Sequence[str] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(as_simulator(env), registered(distributions), seed, learn_std=learn_std)
        activation = choice("activation", activation, ACTIVATIONS)
        self.model = Layers(self.observation_format, hidden, self.distribution.outputs, activation)
        outputs = self.distribution.initial_outputs()
        self._start_from(self.model.initial_params(self._weights_seed, outputs), std)

    def recipe(self) -> State:
        """The constructor's arguments that decide the policy's shape, by name."""
        return super().recipe() | {"distributions": [kind.__name__ for kind in self._distributions]}


class CategoricalPolicy(NetworkPolicy):
    """A softmax over each choice of a Discrete or MultiDiscrete action.

    Parameters
    ----------
    env, hidden, activation, seed
        As for `NetworkPolicy`.

    Examples
    --------
    >>> fastpg.CategoricalPolicy("CartPole-v1").weights.shape
    (2, 4)
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        seed: int | None = None,
    ) -> None:
        simulator = as_simulator(env)
        require_served(simulator, Categorical)
        super().__init__(
            simulator,
            hidden=hidden,
            activation=activation,
            distributions=["Categorical"],
            seed=seed,
        )

    recipe = Policy.recipe  # the class says which distribution it has


class GaussianPolicy(NetworkPolicy):
    """Independent normal Box actions, whose standard deviations do not depend on the observation.

    Parameters
    ----------
    env, hidden, activation, std, learn_std, seed
        As for `NetworkPolicy`.

    Examples
    --------
    >>> fastpg.GaussianPolicy("Pendulum-v1", hidden=(32, 32)).std.tolist()
    [1.0]
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        std: ArrayLike | None = None,
        learn_std: bool = True,
        seed: int | None = None,
    ) -> None:
        simulator = as_simulator(env)
        require_served(simulator, Gaussian)
        super().__init__(
            simulator,
            hidden=hidden,
            activation=activation,
            std=std,
            learn_std=learn_std,
            distributions=["Gaussian"],
            seed=seed,
        )

    recipe = Policy.recipe  # the class says which distribution it has


STANDARD_POLICIES = (NetworkPolicy, CategoricalPolicy, GaussianPolicy)
_POLICY_OF: dict[type[Distribution] | None, type[NetworkPolicy]] = {
    Categorical: CategoricalPolicy,
    Gaussian: GaussianPolicy,
}


def default_policy(simulator: Simulator, *, seed: int | None, **shape: Any) -> Policy:
    """The policy that an agent makes when it is given none."""
    std = shape.pop("std", None)
    policy = _usual_class(simulator)(simulator, seed=seed, **shape)
    if std is not None:
        policy.std = std
    return policy


def require_served(simulator: Simulator, distribution: type[Distribution]) -> None:
    """Refuse an environment whose actions do not suit a policy with this one distribution."""
    if not distribution.serves(space := simulator.action_format.space):
        raise ValueError(
            f"a {distribution.__name__} distribution does not suit {space}; "
            f"use {_usual_class(simulator).__name__}"
        )


def _usual_class(simulator: Simulator) -> type[NetworkPolicy]:
    actions = simulator.action_format
    serving = (kind for kind in registered() if actions.is_plain and kind.serves(actions.space))
    return _POLICY_OF.get(next(serving, None), NetworkPolicy)
