"""CartPole rollouts against gymnax, recording the same fields."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import peak_growth

import fastpg

HIDDEN = {"linear": (), "64x64": (64, 64)}


def gymnax_rollout(policy, steps, num_envs, generator):
    env, settings = gymnax.make("CartPole-v1")
    layers = [jnp.asarray(matrix, jnp.float32) for matrix in policy.model.matrices(policy.params)]
    reset, step = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))

    @jax.jit
    def run(layers, key):
        def advance(carry, key):
            observations, states = carry
            x = observations
            for layer in layers[:-1]:
                x = jnp.tanh(x @ layer[:-1] + layer[-1])
            logits = jax.nn.log_softmax(x @ layers[-1][:-1] + layers[-1][-1])
            keys = jax.random.split(key, num_envs + 1)
            actions = jax.random.categorical(keys[0], logits)
            log_probs = jnp.take_along_axis(logits, actions[:, None], 1)[:, 0]
            *carry, rewards, done, _ = step(keys[1:], states, actions, settings)
            return tuple(carry), (observations, actions, log_probs, rewards, done)

        start = reset(jax.random.split(key, num_envs), settings)
        return jax.lax.scan(advance, start, jax.random.split(key, steps))[1]

    key = jax.random.key(0, impl=generator)
    return lambda: jax.block_until_ready(run(layers, key))


@pytest.mark.parametrize(
    ("num_envs", "steps"), [(1024, 128), (1000, 1000), (16, 2048), (1, 2048)], ids=str
)
@pytest.mark.parametrize("kind", HIDDEN)
def test_rollout(race, kind, num_envs, steps):
    policy = fastpg.CategoricalPolicy("CartPole-v1", hidden=HIDDEN[kind], seed=0)
    peers = {
        f"gymnax {generator}": gymnax_rollout(policy, steps, num_envs, generator)
        for generator in ("threefry2x32", "unsafe_rbg")
    }

    def ours():
        return fastpg.rollout("CartPole-v1", policy, steps=steps, num_envs=num_envs, seed=0)

    for peer in peers.values():
        np.testing.assert_allclose(ours().terminated.mean(), peer()[-1].mean(), rtol=0.2)
    target = 1 if num_envs < 1000 else 4 if HIDDEN[kind] else 12
    race(ours, peers, target=target, steps=steps * num_envs, rounds=7)


@pytest.mark.parametrize(
    "budget",
    [{"steps": 128, "num_envs": 1024}, {"steps": 1000, "num_envs": 1000}, {"episodes": 50_000}],
    ids=["1024-128", "1000-1000", "episodes"],
)
@pytest.mark.parametrize("kind", HIDDEN)
def test_two_threads(race, threads, kind, budget):
    policy = fastpg.CategoricalPolicy("CartPole-v1", hidden=HIDDEN[kind], seed=0)

    def on(count):
        threads(count)
        return fastpg.rollout("CartPole-v1", policy, seed=0, **budget)

    np.testing.assert_array_equal(on(1).observations, on(2).observations)
    race(lambda: on(2), {"one thread": lambda: on(1)}, target=1.7, steps=len(on(1)), rounds=21)


@pytest.mark.parametrize("budget", ["steps=20_000, num_envs=1000", "episodes=1_000_000"])
def test_rollout_memory(report, budget):
    growth, size = peak_growth(
        "policy = fastpg.CategoricalPolicy('CartPole-v1')\n"
        "fastpg.rollout('CartPole-v1', policy, episodes=1000)",
        f"batch = fastpg.rollout('CartPole-v1', policy, {budget})\n"
        "print(34 * len(batch))",  # the bytes in its per-step arrays
    )
    assert growth >= size
    report(f"peak {growth / 1e6:.0f} MB for {size / 1e6:.0f} MB of steps")
