"""Teams with different policies are one agent each: hounds chase hares along many tracks."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import fastpg

TRACKS, rng = 64, np.random.default_rng(0)
gap_seen = Box(-np.inf, np.inf, (1,))
hounds = fastpg.PPO(fastpg.Spaces(gap_seen, Box(-1, 1, (1,))), seed=0)  # any speed up to 1
hares = fastpg.PPO(fastpg.Spaces(gap_seen, Discrete(2)), seed=1)  # a hop of 0.5, left or right

gaps, ages = rng.uniform(-5, 5, (TRACKS, 1)), rng.integers(30, size=TRACKS)
while hounds.steps < 100_000:
    gaps = gaps + (hares.ask(gaps)[:, None] - 0.5) - hounds.ask(gaps)
    ages += 1
    caught, escaped = np.abs(gaps[:, 0]) < 0.3, ages >= 30
    hounds.tell_step(-1.0, gaps, terminated=caught, truncated=escaped)
    hares.tell_step(1.0, gaps, terminated=caught, truncated=escaped)
    over = caught | escaped
    gaps[over], ages[over] = rng.uniform(-5, 5, (over.sum(), 1)), 0

behind_and_ahead = [[-2.0], [2.0]]
chase = hounds.policy.act(behind_and_ahead, deterministic=True).ravel()
flight = hares.policy.act(behind_and_ahead, deterministic=True)
print(f"with the hare at -2 and at 2, a hound runs {chase.round(1)} and the hare hops {flight}")
assert chase[0] < -0.5 < 0.5 < chase[1]
assert flight.tolist() == [0, 1]
