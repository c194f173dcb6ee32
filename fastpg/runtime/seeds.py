"""From a user's seed to the keys of independent random streams."""

import numpy as np

from fastpg.runtime.checks import whole_number


def derive_seeds(seed: int | None, count: int) -> list[int]:
    """`count` unrelated 63-bit seeds; fresh ones each time if `seed` is None."""
    entropy = None if seed is None else whole_number("seed", seed, least=0, most=2**128)
    words = np.random.SeedSequence(entropy).generate_state(count, np.uint64)
    return [int(word) >> 1 for word in words]
