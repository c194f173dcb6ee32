"""The distribution that trials are drawn from, whose width all past trials decide."""

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

_FIRST_RADIUS, _RADIUS_LIMITS = 0.28, (0.15, 1.2)
_ELONGATION = 2.0  # the most by which one parameter's spread differs from the usual
_PLAIN_SIZE = 3  # with more parameters, each is moved less, and the weights are tempered
_CROWDING_POWER = 0.75
# Harm is in e-folds of the gap below the best return.
_BEARABLE_HARM, _DISASTER = 0.25, 2.5
_LATEST_SHARE = 0.4  # of the harm that is expected, so that a bad trial tells at once
_RETREAT, _RECOVERY = 0.6, 1.03  # of the radius's ceiling: at a disaster, and at any other trial


class Region(Stateful):
    """A Gaussian around the best point so far. It widens for as long as trials do little harm.

    The harm that it would do is importance-sampled from every past trial, against the mixture of
    the Gaussians that they were drawn from. A trial has one ratio, however long it was.
    """

    saved = ("centre", "radius", "ceiling", "shape", "past_centres", "past_spreads", "log_mixture")
    keeps_shapes = False

    def __init__(self, size: int) -> None:
        self.centre, self.radius, self.shape = np.zeros(size), _FIRST_RADIUS, np.ones(size)
        self.past_centres = self.past_spreads = np.zeros((0, size))
        self.log_mixture, self.ceiling = np.zeros(0), _RADIUS_LIMITS[1]
        self._crowding = min(_PLAIN_SIZE / size, 1)

    @property
    def spread(self) -> Array:
        return np.asarray(self.radius * self._crowding**_CROWDING_POWER * self.shape)

    def draw(self, rng: np.random.Generator, count: int, share: float = 1.0) -> Array:
        """Points at distances from a seventh of the spread to a little beyond it."""
        distances = share * np.exp(rng.uniform(-2, 0.3, (count, 1)))
        return self.centre + distances * self.spread * rng.normal(size=(count, len(self.centre)))

    def note(self, points: Array) -> None:
        """The last of all these points has just been tried. Earlier ones gain one term."""
        self.past_centres = np.vstack([self.past_centres, self.centre])
        self.past_spreads = np.vstack([self.past_spreads, self.spread])
        earlier = np.logaddexp(
            self.log_mixture, _log_density(points[:-1], self.centre, self.spread)
        )
        latest = np.logaddexp.reduce(_log_density(points[-1], self.past_centres, self.past_spreads))
        self.log_mixture = np.append(earlier, latest)

    def log_weights(self, points: Array) -> Array:
        own = _log_density(points, self.centre, self.spread)
        return np.asarray(self._crowding * (own - self.log_mixture))

    def stretch(self, lengths: Array) -> None:
        """Go further along the parameters in which the score changes slowly."""
        relative = lengths / np.exp(np.log(lengths).mean())
        self.shape = np.clip(relative, 1 / _ELONGATION, _ELONGATION)

    def resize(self, log_weights: Array, harms: Array, latest: int) -> None:
        """By the harm that trials did, of which the last `latest` are new."""
        past = np.average(harms, weights=np.exp(log_weights - log_weights.max()))
        for harm in harms[-latest:]:
            expected = past + _LATEST_SHARE * (harm - past)
            self.ceiling = _RETREAT * self.radius if harm > _DISASTER else _RECOVERY * self.ceiling
            self.ceiling = min(self.ceiling, _RADIUS_LIMITS[1])
            grown = min(self.radius * np.exp(_BEARABLE_HARM - expected), self.ceiling)
            self.radius = float(max(grown, _RADIUS_LIMITS[0]))


def _log_density(points: Array, centres: Array, spreads: Array) -> Array:
    return np.asarray((-np.square((points - centres) / spreads) / 2 - np.log(spreads)).sum(axis=-1))
