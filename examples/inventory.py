"""A Numba simulator with invalid actions: restocking a shelf that holds at most ten items."""

from gymnasium.spaces import Box, Discrete

import fastpg

CAPACITY = 10


def reset(state, params, rng):
    state[0] = rng.integers(CAPACITY + 1)


def step(state, order, params, rng):
    price, unit_cost, delivery_cost, mean_demand = params
    stock = state[0] + order
    if stock > CAPACITY:
        raise ValueError("the shelf overflowed")
    sold = min(stock, rng.poisson(mean_demand))
    state[0] = stock - sold
    return price * sold - unit_cost * order - delivery_cost * (order > 0) - 0.1 * state[0], False


def action_mask(state, params, out):
    for order in range(len(out)):
        out[order] = state[0] + order <= CAPACITY


env = fastpg.NumbaEnv(
    reset,
    step,
    action_mask=action_mask,
    observation_space=Box(0, CAPACITY, (1,)),
    action_space=Discrete(CAPACITY + 1),
    params=[3, 1, 4, 3],
    max_steps=30,
)

agent = fastpg.PPO(env, seed=0)
before = agent.evaluate(episodes=2000, seed=1).mean()
agent.learn(steps=200_000)
after = agent.evaluate(episodes=2000, seed=1).mean()
print(f"profit a month: {before:.1f} -> {after:.1f}")
assert after > 1.2 * before
