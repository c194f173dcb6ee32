"""Three agents that share a policy learn to cover three landmarks, in `mpe2`'s simple_spread."""

import time

import numpy as np
from mpe2 import simple_spread_v4

import fastpg

COPIES = 8


def score(act, episodes=150):
    """The mean return of an agent, always from the same starts."""
    envs, total = [simple_spread_v4.parallel_env() for _ in range(episodes)], 0.0
    seen = [env.reset(seed=number)[0] for number, env in enumerate(envs)]
    while envs[0].agents:
        actions = act(np.array([list(each.values()) for each in seen]).reshape(3 * episodes, -1))
        for number, (env, its) in enumerate(zip(envs, actions.reshape(-1, 3), strict=True)):
            seen[number], rewards, *_ = env.step(dict(zip(env.agents, its, strict=True)))
            total += np.mean(list(rewards.values()))
    return total / episodes


def spread_by_stable_baselines3(seed, steps, n_steps):
    """Otherwise as in PettingZoo's tutorial. Returns the greedy score and the seconds."""
    import supersuit
    from stable_baselines3 import PPO
    from stable_baselines3.common.utils import set_random_seed

    env = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    env = supersuit.concat_vec_envs_v1(env, COPIES, num_cpus=2, base_class="stable_baselines3")
    set_random_seed(seed)
    model, began = (
        PPO("MlpPolicy", env, learning_rate=1e-3, batch_size=256, n_steps=n_steps),
        time.perf_counter(),
    )
    model.learn(steps)
    seconds = time.perf_counter() - began
    env.close()
    return score(lambda seen: model.predict(seen, deterministic=True)[0]), seconds


def spread_by_fastpg(seed, target, steps):
    """With the defaults. Returns the greedy score, the seconds of learning and the steps."""
    fastpg.PPO(simple_spread_v4.parallel_env, n_steps=4).learn(steps=1)  # so that it has compiled
    agent, reached = fastpg.PPO(simple_spread_v4.parallel_env, seed=seed), -np.inf
    while reached < target and agent.steps < steps:
        agent.learn(steps=40_000)
        reached = score(lambda seen: agent.policy.act(seen, deterministic=True))
    return reached, agent.history.time[-1], agent.steps
