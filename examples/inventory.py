"""A Numba simulator with invalid actions: restocking a shelf that holds at most ten items."""

from gymnasium.spaces import Box, Discrete

import fastpg

CAPACITY = 10


def reset(state, params, rng):
    state.stock = rng.integers(CAPACITY + 1)


def step(state, order, params, rng):
    stock = state.stock + order
    if stock > CAPACITY:
        raise ValueError("the shelf overflowed")
    demand = rng.poisson(params.mean_demand)
    sold = min(stock, demand)
    state.stock, state.missed = stock - sold, demand - sold
    costs = params.unit_cost * order + params.delivery_cost * (order > 0) + 0.1 * state.stock
    return params.price * sold - costs, False


def action_mask(state, params, out):
    for order in range(len(out)):
        out[order] = state.stock + order <= CAPACITY


env = fastpg.NumbaEnv(
    reset,
    step,
    action_mask=action_mask,
    observation_space=Box(0, CAPACITY, (1,)),
    action_space=Discrete(CAPACITY + 1),
    state=[("stock", "i8"), ("missed", "i8")],
    params={"price": 3.0, "unit_cost": 1.0, "delivery_cost": 4.0, "mean_demand": 3.0},
    max_steps=30,
)

agent = fastpg.PPO(env, metrics=["missed"], seed=0)
before = agent.evaluate(episodes=2000, seed=1).mean()
agent.learn(steps=200_000)
after = agent.evaluate(episodes=2000, seed=1).mean()
print(f"profit a month: {before:.1f} -> {after:.1f}, missing {agent.history.missed[-1]:.1f} sales")
assert after > 1.2 * before
