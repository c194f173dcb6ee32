"""Keeping metrics within limits, by charging for them at prices that adapt."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from fastpg.data.batch import Batch
from fastpg.runtime.arrays import require_finite
from fastpg.runtime.checks import finite_number

_MARGIN = 0.15  # of a limit, since the price and the policy hunt around their aim
_INTEGRAL, _PROPORTIONAL = 0.03, 1.0  # gains, on the logarithm of the price
_NEWEST_SHARE = 0.3  # of the smoothed excess
_LARGEST_EXCESS = 2.0
# Prices, in spreads of the reward for each spread of the metric. A low start would let the policy
# settle beyond the limit, and lose the noise that it needs to find its way back.
_TYPICAL, _DEAREST = 0.5, 1e3


def checked_limits(name: str, limits: object) -> dict[str, float]:
    if not isinstance(limits, Mapping) or not all(isinstance(key, str) for key in limits):
        raise ValueError(f"{name} must be a dict from metrics to their limits, not {limits!r}")
    return {key: finite_number(f"the limit on {key}", value) for key, value in limits.items()}


@dataclasses.dataclass(frozen=True)
class Multiplier:
    """A Lagrange multiplier under proportional and integral control.

    It moves by ratios, and its `unit` comes from the first batch in which the metric varies, so the
    units of neither the reward nor the metric matter.
    """

    unit: float = 0.0
    integral: float = 0.0
    excess: float = 0.0  # over the aim, as a share of it

    @property
    def value(self) -> float:
        return (
            self.unit * _TYPICAL * max(math.expm1(self.integral + _PROPORTIONAL * self.excess), 0)
        )

    @property
    def is_over(self) -> bool:
        """Whether the metric has lately been beyond the limit itself."""
        return self.excess > _MARGIN / (1 - _MARGIN)

    def after(self, batch: Batch, name: str, limit: float, period: float) -> "Multiplier":
        """`limit` is on the metric's sum over `period` steps, which is NaN until it is known."""
        if name not in batch.metrics:  # its steps were taken before there was a limit
            return self
        require_finite(f"the metric {name!r}", metric := batch.metrics[name])
        if math.isnan(level := float(metric.mean()) * period):
            return self
        aim, unit = limit - _MARGIN * abs(limit), self.unit
        excess = np.clip((level - aim) / (abs(aim) or abs(level) or 1), -1, _LARGEST_EXCESS)
        if not unit and (spread := metric.std()):
            unit = float((batch.rewards.std() or 1) / spread)
        integral = np.clip(self.integral + _INTEGRAL * excess, 0, math.log(_DEAREST / _TYPICAL))
        smoothed = self.excess + _NEWEST_SHARE * (excess - self.excess)
        return Multiplier(unit, float(integral), float(smoothed))


def charged(batch: Batch, multipliers: Mapping[str, Multiplier]) -> Batch:
    """The batch with each metric's price taken from its rewards."""
    if not multipliers:
        return batch
    charges = sum(each.value * batch.metrics.get(name, 0) for name, each in multipliers.items())
    return dataclasses.replace(batch, rewards=batch.rewards - charges)
