import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Counter

import fastpg

OPTIONS = {"gamma": 0.9, "lam": 0.8}


def value(observations):
    return 10.0 + np.asarray(observations)[..., 0]


def test_episode_starts():
    starts = np.array([[1.0, 0, 1, 0], [1, 0, 0, 0]])
    ends = fastpg.from_episode_starts(starts, [0, 1], axis=1)
    assert ends.tolist() == [[0, 1, 0, 0], [0, 0, 0, 1]]
    with pytest.raises(ValueError, match=r"next_start has shape \(4,\)"):
        fastpg.from_episode_starts(starts, np.zeros(4), axis=1)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("steps", [2, 3, 4, 7])
def test_every_autoreset_mode_gives_the_true_advantages(mode, steps):
    """One environment terminates after 2 steps; the other is cut off after 3."""
    makers = [lambda: Counter(2), lambda: gymnasium.wrappers.TimeLimit(Counter(9), 3)]
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    observations, ended_before = envs.reset()[0], False
    for _ in range(5):
        values, rewards, terminated, truncated, finals = np.zeros((5, steps, 2))
        for t in range(steps):
            values[t] = value(observations)
            observations, rewards[t], terminated[t], truncated[t], info = envs.step([0, 0])
            done = (terminated[t] + truncated[t]) > 0
            for index in np.flatnonzero(done):
                finals[t, index] = value(info.get("final_obs", observations)[index])
            if mode is AutoresetMode.DISABLED and done.any():
                observations = envs.reset(options={"reset_mask": done})[0]

        record = values, terminated, truncated
        if mode is AutoresetMode.NEXT_STEP:
            extra = {"ended_before": ended_before, "last_value": value(observations)}
            keywords, ended_before = fastpg.next_step_autoreset(*record, **extra), done
        else:
            extra = {"final_values": finals, "last_value": value(observations)}
            keywords = fastpg.same_step_autoreset(*record, **extra)
        # Every real step pays 1 and raises the value by 1.
        truth = {"terminated": terminated, "truncated": truncated, "next_values": values + 1}
        np.testing.assert_allclose(
            fastpg.gae(rewards, values, **OPTIONS, **keywords),
            fastpg.gae(rewards, values, **OPTIONS, **truth, mask=rewards),
        )
