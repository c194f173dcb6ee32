"""Networks that learn the same thing from the same whitened inputs."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastpg.learning.regressor import Regressor
from fastpg.learning.replay.whitening import Whitening
from fastpg.policies.network import plain_layers
from fastpg.runtime.arrays import Array
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import Stateful

_MOST_GROWTH = 2.0  # of an input's weights, when its range widens


class Ensemble(Stateful):
    """`count` networks of these `widths`, from the inputs' to the outputs'."""

    saved: ClassVar[tuple[str, ...]] = ("whitening", "members")

    def __init__(
        self, count: int, widths: Sequence[int], activation: str, seed: int, *, mixes: bool
    ) -> None:
        inputs, *hidden, outputs = widths
        self.whitening = Whitening(inputs, mixes)
        self.members = [
            Regressor(plain_layers(inputs, hidden, outputs, activation), its_seed)
            for its_seed in derive_seeds(seed, count)
        ]

    @property
    def is_new(self) -> bool:
        return not self.whitening.standardizer.seen.count

    def follow_inputs(self, typical: Array, steps: int) -> None:
        """Whiten by rows that are typical of this many steps, keeping what has been learnt.

        Weights that were fitted to a narrow range would saturate over a much wider one, so they
        shrink. Those of an input that had never varied start from zero.
        """
        whitening, units = self.whitening, self.whitening.standardizer
        if self.is_new:
            return whitening.fit(typical, steps)
        had_varied, old_shift, old_scale = units.seen.varies, units.shift, units.scale
        raw_layers = [whitening.raw_layer(_first_layer(member)) for member in self.members]
        whitening.fit(typical, steps)
        kept = had_varied * np.minimum(_MOST_GROWTH * units.scale / old_scale, 1)
        for member, raw in zip(self.members, raw_layers, strict=True):
            raw[-1] += ((old_shift * (1 - kept))[:, None] * raw[:-1]).sum(axis=0)
            raw[:-1] *= kept[:, None]
            member.params = member.params.copy()
            _first_layer(member)[:] = whitening.white_layer(raw)

    def predictions(self, white: Array) -> list[Array]:
        """Each member's, [rows, outputs], for inputs that have been through `whitening`."""
        return [member.predictions(white) for member in self.members]

    def mean(self, inputs: Array) -> Array:
        first, *others = self.predictions(self.whitening(inputs))
        return np.asarray(sum(others, first) / len(self.members))


def _first_layer(member: Regressor) -> Array:
    return member.layers.matrices(member.params)[0]
