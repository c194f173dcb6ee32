"""The main job, in a process that already holds much memory and two large frameworks."""

from processes import python

PROCESSES = 50
JOB = """
    import jax, numpy as np, torch
    held = [np.ones(2**27) for _ in range(8)]  # 8 GiB
    jax.numpy.ones(8).sum().block_until_ready(), torch.ones(8).sum()
    import fastpg
    agent = fastpg.PPO("LunarLander-v3", seed={seed})
    start = agent.policy.params
    agent.learn(steps=8192)
    moved = (agent.policy.params != start).any()
    print(agent.steps, moved, np.isfinite(agent.evaluate(episodes=2)).all())
"""


def test_ppo_trains_in_a_crowded_process(report):
    for seed in range(PROCESSES):
        assert python(JOB.format(seed=seed)).split()[-3:] == ["8192", "True", "True"]
    report(f"{PROCESSES} of {PROCESSES} processes trained")
