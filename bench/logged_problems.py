"""Problems whose target policy's value is known exactly, and logs drawn from them.

Each takes a `gap`, from 0 where the target is the logging policy to 1 where it is far from it.
"""

from functools import partial

import numpy as np

COLUMNS = ("rewards", "log_ratios", "mask", "values", "q_values")


def as_log(rows):
    return dict(zip(COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True))


def draw(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)


class Tabular:
    """Episodes start in state 0, and end with chance `stops[s, a]` or at the horizon.

    The target moves a share `gap` of the logging policy's probability to the `favoured` actions.
    `pay` turns mean rewards into drawn ones. The logged Q is off by `model_error` times its spread.
    """

    def __init__(
        self, gap, moves, means, stops, behavior, favoured, gamma, horizon, pay=None, model_error=0
    ):
        self.moves, self.means, self.behavior, self.gamma = moves, means, behavior, gamma
        self.stops, self.pay = np.broadcast_to(stops, means.shape), pay
        self.target = (1 - gap) * behavior + gap * np.eye(means.shape[1])[favoured]
        self.q_values, values = np.zeros((horizon, *means.shape)), np.zeros(len(means))
        for step in reversed(range(horizon)):
            self.q_values[step] = means + gamma * (1 - self.stops) * (moves @ values)
            values = (self.target * self.q_values[step]).sum(1)
        self.truth = values[0]
        errors = np.random.default_rng(0).normal(size=means.shape)
        self.q_values += model_error * self.q_values[0].std() * errors

    def log(self, rng, episodes):
        state, alive, rows = np.zeros(episodes, int), np.ones(episodes, bool), []
        with np.errstate(divide="ignore"):
            log_ratios = np.log(self.target / self.behavior)
        for q_values in self.q_values:
            taken = state, draw(rng, self.behavior[state])
            rewards = self.pay(rng, self.means[taken]) if self.pay else self.means[taken]
            values = (self.target * q_values).sum(1)[state]
            rows.append((rewards, log_ratios[taken], alive, values, q_values[taken]))
            state = draw(rng, self.moves[taken])
            alive = alive & (rng.random(episodes) >= self.stops[taken])
            if not alive.any():
                break
        return as_log(rows)


def random_mdp(gap, *, seed, states, actions, stop, gamma, favour=np.argmax, **options):
    """Rewards in [0, 1]. `stop` is one chance of ending, or a range of them."""
    rng = np.random.default_rng(seed)
    moves, means = rng.dirichlet(np.ones(states), (states, actions)), rng.random((states, actions))
    behavior = rng.dirichlet(4 * np.ones(actions), states)
    stops = rng.uniform(*np.broadcast_to(stop, 2), means.shape)
    options = {"horizon": 150} | options
    return Tabular(gap, moves, means, stops, behavior, favour(means, axis=1), gamma, **options)


def with_noise(rng, means):
    return means + 0.5 * rng.normal(size=means.shape)


def exponential(rng, means):
    return rng.exponential(means)


# The constants of `fastpg.estimators.intervals` were chosen on these.
TUNING = {
    "medium": partial(random_mdp, seed=1, states=6, actions=3, stop=0.12, gamma=0.95),
    "short": partial(
        random_mdp, seed=2, states=4, actions=4, stop=0.35, gamma=1.0, pay=exponential
    ),
    "long": partial(random_mdp, seed=3, states=10, actions=2, stop=0.05, gamma=0.9, pay=with_noise),
    "worse target": partial(
        random_mdp, seed=4, states=8, actions=3, stop=(0.05, 0.3), gamma=0.99, favour=np.argmin
    ),
}


def coin(rng, means):
    return 1.0 * (rng.random(means.shape) < 0.05 * means)


def rescaled(gap, *, scale, shift, **options):
    base = random_mdp(gap, **options)
    parts = base.moves, scale * base.means + shift, base.stops, base.behavior
    return Tabular(gap, *parts, base.means.argmax(1), base.gamma, len(base.q_values), model_error=1)


def sparse(gap):
    problem = random_mdp(gap, seed=13, states=5, actions=3, stop=0.15, gamma=0.97, pay=coin)
    problem.truth, problem.q_values = 0.05 * problem.truth, 0.05 * problem.q_values
    return problem


class Continuous:
    """Normal actions whose mean the target shifts by `gap`. The reward is -(action - 1)^2."""

    gamma, horizon = 1.0, 6

    def __init__(self, gap):
        self.gap, self.per_step = gap, -((gap - 1) ** 2) - 1
        self.truth = self.horizon * self.per_step

    def log(self, rng, episodes):
        rows = []
        for left in range(self.horizon, 0, -1):
            actions, values = rng.normal(size=episodes), np.full(episodes, left * self.per_step)
            log_ratios = self.gap * (actions - self.gap / 2)
            alive, q_values = np.ones(episodes, bool), values + actions - self.gap
            rows.append((-((actions - 1) ** 2), log_ratios, alive, values, q_values))
        return as_log(rows)


# Written after the constants were fixed. All but "sparse" have inexact values.
_fixed = partial(rescaled, states=5, stop=0.0, gamma=1.0, scale=1, shift=0)
HELD_OUT = {
    "bandit": partial(_fixed, seed=10, actions=20, horizon=1),
    "fixed horizon": partial(_fixed, seed=11, actions=3, horizon=12),
    "shifted": partial(_fixed, seed=12, actions=2, horizon=8, shift=50),
    "negative": partial(_fixed, seed=14, actions=3, stop=0.15, gamma=0.95, horizon=80, shift=-1),
    "sparse": sparse,
    "continuous": Continuous,
}
