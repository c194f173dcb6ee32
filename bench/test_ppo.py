"""PPO on CartPole against rejax and Stable-Baselines3, at equal settings."""

import runpy
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import rejax
from peak import peak_flops
from processes import python

import fastpg

STEPS_PER_ENV, EPOCHS, MINIBATCHES, RATE = 128, 4, 4, 1e-3
TARGETS = {(64, 4): 3.5, (64, 64): 5, (256, 4): 2, (256, 64): 2}


def our_agent(env, *, seed, width=64, num_envs=4):
    sizes = {"n_steps": STEPS_PER_ENV, "batch_size": num_envs * STEPS_PER_ENV // MINIBATCHES}
    settings = {"gamma": 0.99, "n_epochs": EPOCHS, "learning_rate": RATE}
    return fastpg.PPO(env, hidden=(width, width), num_envs=num_envs, seed=seed, **sizes, **settings)


def their_agent(steps, width=64, num_envs=4):
    return rejax.PPO.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=num_envs,
        num_steps=STEPS_PER_ENV,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        learning_rate=RATE,
        max_grad_norm=0.5,
        ent_coef=0.0,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (width, width)},
    )


@pytest.mark.parametrize("num_envs", [4, 64])
@pytest.mark.parametrize("width", [64, 16, 256])
def test_ppo(race, report, width, num_envs):
    steps = num_envs * STEPS_PER_ENV * (100 if num_envs == 4 else 24)

    def ours():
        agent = our_agent("CartPole-v1", seed=0, width=width, num_envs=num_envs)
        agent.learn(steps=steps)
        return agent

    peer = their_agent(steps, width, num_envs)
    train, key = jax.jit(peer.replace(eval_callback=lambda *_: ()).train), jax.random.key(0)
    their_return = float(peer.eval_callback(peer, train(key)[0], key)[1].mean())
    our_return = ours().evaluate(seed=0).mean()
    assert min(our_return, their_return) > 100  # a random policy earns 22

    peers = {"rejax": lambda: jax.block_until_ready(train(key))}
    target, rounds = TARGETS.get((width, num_envs)), 9 if width == 64 else 3
    seconds = race(ours, peers, target=target, steps=steps, rounds=rounds)
    weights = 2 * (4 + width) * width + 3 * width
    flops = steps * 2 * weights * (1 + 3 * EPOCHS) / seconds["fastpg"]
    share = flops / (peak_flops() * fastpg.get_num_threads())
    report(f"returns {our_return:.0f} and {their_return:.0f}; {share:.0%} of the arithmetic limit")


def test_32_seeds(race):
    steps, keys = 51_200, jax.random.split(jax.random.key(0), 32)
    train = jax.jit(jax.vmap(their_agent(steps).replace(eval_callback=lambda *_: ()).train))

    def ours():
        budget = {"seeds": 32, "steps": steps, "eval_episodes": 1}
        return fastpg.compare("CartPole-v1", our_agent, **budget)

    peers = {"rejax under vmap": lambda: jax.block_until_ready(train(keys))}
    race(ours, peers, target=4, steps=32 * steps, rounds=3)


def test_a_loss_of_your_own(race):
    """The example's KL penalty against the built-in clip, on the same batches."""
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/new_loss.py"))
    own, built_in = (
        lambda kind=kind: kind("Pendulum-v1", seed=0).learn(steps=65_536)
        for kind in (example["PenalizedPPO"], fastpg.PPO)
    )
    seconds = race(own, {"the clip": built_in}, target=0.8, steps=65_536)
    assert seconds["the clip"] / seconds["fastpg"] >= 0.8


# Ours is the command, with its 200,000 steps. The others stop at the first round of 8,192 steps
# after which 20 greedy episodes average 475.
SOLVERS = {
    "fastpg": "import fastpg.cli; fastpg.cli.main('train CartPole-v1 --seed 0'.split())",
    "rejax": """
        import jax, rejax
        from rejax.evaluate import evaluate
        def greedy(algo, ts, key):
            def act(obs, key):
                actions = algo.actor.apply(ts.actor_ts.params, obs[None], method="_action_dist")
                return actions.mode()[0]
            return evaluate(act, key, algo.env, algo.env_params, 20, 500)[1].mean()
        algo = rejax.PPO.create(
            env="CartPole-v1", total_timesteps=8192, eval_freq=8192, skip_initial_evaluation=True,
            num_envs=4, num_steps=128, num_epochs=4, num_minibatches=4, learning_rate=1e-3,
            max_grad_norm=0.5, ent_coef=0.0, agent_kwargs={"activation": "tanh"},
        ).replace(eval_callback=greedy)
        state, train = jax.jit(algo.init_state)(jax.random.key(0)), jax.jit(algo.train)
        while True:
            state, score = train(train_state=state)
            if score[-1] >= 475:
                break
    """,
    "SB3": """
        import torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.evaluation import evaluate_policy
        torch.set_num_threads(1)
        model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 4), seed=0, n_steps=128,
                    batch_size=128, n_epochs=4, learning_rate=1e-3)
        test = make_vec_env("CartPole-v1", 20, seed=0)
        while evaluate_policy(model.learn(8192, reset_num_timesteps=False), test, 20)[0] < 475:
            pass
    """,
}


@pytest.mark.parametrize("cache", ["warm", "empty"])
def test_process_start_to_solved(race, tmp_path, cache):
    def ours():
        folder = tmp_path / str(cache == "warm" or time.time())
        assert "return    500" in python(SOLVERS["fastpg"], NUMBA_CACHE_DIR=folder)

    persistent = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    peers = {name: lambda name=name: python(SOLVERS[name]) for name in ("rejax", "SB3")}
    if cache == "warm":
        peers["rejax with its cache"] = lambda: python(SOLVERS["rejax"], **persistent)
    race(ours, peers, target=5 if cache == "warm" else 1, rounds=3)


@pytest.mark.parametrize(("env_id", "steps"), [("CartPole-v1", 32_768), ("Acrobot-v1", 49_152)])
def test_learning_curves(report, env_id, steps):
    """Mean training return in each quarter of a run, over 5 seeds."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 10, "learning_rate": 3e-4}
    settings["gamma"] = 0.99
    plain = {"normalize_observations": False, "normalize_rewards": False}
    variants = {
        "fastpg": {},
        "no search": {"noise_hold": 1},
        "nor units": plain | {"noise_hold": 1},
    }
    curves = {name: [] for name in (*variants, "SB3")}
    for seed in range(5):
        for name, options in variants.items():
            options = settings | options | {"num_envs": 8, "kl_per_update": None}
            agent = fastpg.PPO(env_id, seed=seed, **options)
            history = agent.learn(steps=steps)
            ended = np.diff(history.counted, prepend=0)
            curves[name].append(
                quarters(np.repeat(history.steps, ended), np.repeat(history.returns, ended), steps)
            )
        envs = make_vec_env(env_id, 8, seed=seed)
        PPO("MlpPolicy", envs, seed=seed, **settings).learn(steps)
        ends = np.concatenate(
            [8 * np.cumsum(each) for each in envs.env_method("get_episode_lengths")]
        )
        curves["SB3"].append(
            quarters(ends, np.concatenate(envs.env_method("get_episode_rewards")), steps)
        )
    report("; ".join(f"{name} {np.mean(runs, 0).round()}" for name, runs in curves.items()))
    assert np.mean(curves["fastpg"]) >= np.mean(curves["SB3"])


def quarters(ends, returns, steps):
    quarter = (4 * (ends - 1)) // steps
    return np.bincount(quarter, returns) / np.bincount(quarter)
