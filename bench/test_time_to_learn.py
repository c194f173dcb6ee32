"""CPU time until PPO's greedy policy earns 2,000 on Hopper, each library at its own defaults.

Each run is a process on one core, so that no library pays for threads that spin. Its clock starts
once the imports are done, and stops while the policy is evaluated.
"""

import statistics
import time
from pathlib import Path

import gymnasium
import numpy as np
from processes import side_by_side

TASK, GOAL, SEEDS = "Hopper-v5", 2000, (1000, 1001, 1002)
ROUND, MOST_STEPS = 20_480, 1_000_000


def fastpg_ppo():
    import fastpg

    def start(seed):
        agent = fastpg.PPO(TASK, seed=seed)
        return lambda: agent.learn(steps=ROUND), lambda x: agent.policy.act(x, deterministic=True)

    start(0)[0]()  # an earlier use on this machine would have filled the cache
    return start


def like_stable_baselines3(kind):
    def start(seed):
        model = kind("MlpPolicy", TASK, seed=seed)
        return (
            lambda: model.learn(ROUND, reset_num_timesteps=False),
            lambda x: model.predict(x, deterministic=True)[0],
        )

    return start


def sb3_ppo():
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    return like_stable_baselines3(PPO)


def sbx_ppo():
    from sbx import PPO

    return like_stable_baselines3(PPO)


def greedy_return(act, episodes=5):
    env, total = gymnasium.make(TASK), 0.0
    for seed in range(episodes):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + reward, terminated or truncated
    return total / episodes


def curve(library, seed):
    """CPU seconds, steps and the return after each round. A run is let off at `MOST_STEPS`."""
    start, began = library(), time.process_time()
    learn, act = start(seed)
    seconds, points = time.process_time() - began, []
    for steps in range(ROUND, MOST_STEPS + ROUND, ROUND):
        began = time.process_time()
        learn()
        seconds += time.process_time() - began
        points.append((seconds, steps, greedy_return(act)))
        if points[-1][2] >= GOAL:
            break
    return np.array(points)


def draw(names, curves):
    """The README's plot."""
    from matplotlib.figure import Figure

    figure = Figure((7, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, points in enumerate(curves):
        label = names[index] if index < len(names) else None
        axes.plot(points[:, 0], points[:, 2], f"C{index % len(names)}", label=label)
    axes.axhline(GOAL, color="grey", linestyle=":")
    axes.set(
        title=f"PPO on {TASK}, with no option set", xlabel="CPU seconds", ylabel="greedy return"
    )
    axes.legend(loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs" / "hopper.png", dpi=110)


def test_cpu_time_to_a_hopping_hopper(report):
    libraries = {"fastpg": fastpg_ppo, "Stable-Baselines3": sb3_ppo, "sbx": sbx_ppo}
    curves = side_by_side(curve, [(each, seed) for seed in SEEDS for each in libraries.values()])
    draw(list(libraries), curves)
    costs = np.reshape([points[-1, :2] for points in curves], (len(SEEDS), len(libraries), 2)).T
    for name, seconds, steps in zip(libraries, *costs, strict=True):
        report(f"{name}: {seconds.round()} s, {steps.astype(int)} steps")
    ours, *theirs = map(statistics.median, costs[0])
    report(f"{min(theirs) / ours:.1f}x the faster peer, by medians (target 3)")
    assert costs[1, 0].max() < MOST_STEPS
    assert min(theirs) / ours >= 3
