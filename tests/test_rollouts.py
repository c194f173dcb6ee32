import signal
import time

import gymnasium
import numpy as np
import pytest
from toys import FIELDS, Counter, assert_same_batch, random_policy

import fastpg


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "LQR"])
@pytest.mark.parametrize("hidden", [(), (32, 32)])
@pytest.mark.parametrize("budget", [{"steps": 230, "num_envs": 333}, {"episodes": 1500}], ids=str)
def test_one_seed_gives_the_same_bits_on_any_threads(threads, env, hidden, budget):
    policy, results = random_policy(env, hidden, 0.1), []
    for count in (1, 2, 5):
        threads(count)
        batch = fastpg.rollout(env, policy, seed=3, **budget)
        results.append((batch, fastpg.policy_gradient(policy, batch, batch.rewards)))
    for batch, gradient in results[1:]:
        assert_same_batch(batch, results[0][0])
        np.testing.assert_array_equal(gradient, results[0][1])


@pytest.mark.parametrize("budget", [{"steps": 70, "num_envs": 19}, {"episodes": 60}], ids=str)
def test_every_recorded_step_is_a_gymnasium_step(budget):
    env, reference = (
        fastpg.make("CartPole-v1", max_steps=20),
        gymnasium.make("CartPole-v1").unwrapped,
    )
    batch = fastpg.rollout(env, random_policy(env), seed=0, **budget)
    assert batch.terminated.any()
    assert batch.truncated.any()
    assert batch.episode_returns.max() == 20
    assert len(batch.episode_returns) == (batch.terminated | batch.truncated).sum()
    for index in np.ndindex(batch.rewards.shape):
        reference.reset()
        reference.state = batch.observations[index].astype(np.float64)
        reached, reward, terminated, *_ = reference.step(batch.actions[index])
        np.testing.assert_allclose(batch.next_observations[index], reached, atol=1e-6)
        assert (batch.rewards[index], batch.terminated[index]) == (reward, terminated)


def test_episodes_do_not_depend_on_how_many_run_at_once():
    policy = random_policy("CartPole-v1", (8,))
    alone = fastpg.rollout("CartPole-v1", policy, episodes=9000, num_envs=1, seed=0)
    assert_same_batch(alone, fastpg.rollout("CartPole-v1", policy, episodes=9000, seed=0))
    returns = fastpg.evaluate("CartPole-v1", policy, episodes=9000, seed=0)
    np.testing.assert_array_equal(returns, alone.lengths)


def test_a_collector_continues_where_it_stopped():
    policy = random_policy("CartPole-v1")
    collector = fastpg.Collector("CartPole-v1", num_envs=7, seed=0)
    parts = [collector.collect(policy, steps=steps) for steps in (1, 40, 59)]
    whole = fastpg.rollout("CartPole-v1", policy, steps=100, num_envs=7, seed=0)
    for name in (*FIELDS, "next_observations", "episode_returns"):
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, name))
    later = collector.collect(policy, episodes=20)
    assert not np.isin(later.observations[:, 0], whole.observations[..., 0]).any()


def test_one_step_episodes_overflow_no_log():
    env = fastpg.make("CartPole-v1", max_steps=1)
    batch = fastpg.rollout(env, random_policy(env), steps=500, num_envs=70, seed=0)
    assert batch.truncated.all()
    np.testing.assert_array_equal(batch.episode_returns, np.ones(35_000))


def test_a_batch_is_not_overwritten_while_any_of_it_lives():
    policy = random_policy("CartPole-v1")
    kept = fastpg.rollout("CartPole-v1", policy, steps=200, num_envs=1000, seed=0).log_probs[5:]
    expected = kept.copy()
    for seed in (1, 2):
        fastpg.rollout("CartPole-v1", policy, steps=200, num_envs=1000, seed=seed)
    np.testing.assert_array_equal(kept, expected)


def test_two_policies_meet_the_same_episodes():
    env = fastpg.make("LQR", B=np.zeros((4, 2)), P=1)
    first, second = (
        fastpg.rollout(env, random_policy(env, scale=scale), episodes=5, seed=1) for scale in (0, 1)
    )
    np.testing.assert_array_equal(first.observations, second.observations)


def test_the_users_own_object_is_stepped_and_no_further():
    env = Counter(3)
    batch = fastpg.rollout(env, random_policy(env), episodes=4)
    assert (env.resets, env.total_steps, env.closed) == (4, 12, False)
    assert batch.next_observations.ravel().tolist() == [1, 2, 3] * 4
    with pytest.raises(ValueError, match="num_envs is 2"):
        fastpg.rollout(env, random_policy(env), steps=4, num_envs=2)


def test_environments_from_a_function_are_closed():
    made = []

    def create():
        made.append(Counter(2 + len(made)))
        return made[-1]

    batch = fastpg.rollout(create, random_policy(Counter()), episodes=7, num_envs=3)
    assert [env.closed for env in made] == [True] * 3
    assert sum(env.total_steps for env in made) == len(batch)
    assert batch.times.tolist() == batch.observations.ravel().tolist()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "either episodes or steps"),
        ({"episodes": 1, "steps": 1}, ValueError, "either episodes or steps"),
        ({"steps": 0}, ValueError, "steps must be at least 1"),
        ({"steps": 10**9, "num_envs": 10**5}, MemoryError, "GiB"),
        ({"episodes": 10**13}, MemoryError, "GiB"),
        ({"episodes": 1, "seed": -1}, ValueError, "seed"),
    ],
)
def test_bad_requests(arguments, error, message):
    with pytest.raises(error, match=message):
        fastpg.rollout("CartPole-v1", random_policy("CartPole-v1"), **arguments)


def test_faults_are_named():
    with pytest.raises(ValueError, match="does not fit Pendulum-v1: its observations"):
        fastpg.rollout("Pendulum-v1", random_policy("CartPole-v1"), episodes=1)
    env = Counter(reward=lambda t: np.nan if t == 3 else 1)
    with pytest.raises(ValueError, match=r"non-finite reward .* episode 0, step 2"):
        fastpg.rollout(env, random_policy(env), episodes=1)
    env = Counter(reward=lambda t: 1 / (t - 2))
    with pytest.raises(fastpg.SimulatorError, match="episode 0, step 1: ZeroDivisionError"):
        fastpg.rollout(env, random_policy(env), steps=3)
    env = fastpg.make("LQR", A=[[1e10]], B=[[1]], P=1)
    with pytest.raises(ValueError, match="non-finite observation"):
        fastpg.evaluate(env, random_policy(env))
    env = Counter(10**9)
    with pytest.raises(ValueError, match="max_steps"):
        fastpg.evaluate(env, random_policy(env))


@pytest.mark.parametrize("episodes", [1, 500])
def test_ctrl_c_stops_an_endless_call(start_python, episodes):
    process = start_python(f"""
        import fastpg
        env = fastpg.make("Pendulum-v1", max_steps=10**15)
        policy = fastpg.GaussianPolicy(env)
        fastpg.evaluate("Pendulum-v1", policy)
        try:
            print("running", flush=True)
            fastpg.evaluate(env, policy, episodes={episodes})
        except KeyboardInterrupt:
            print(len(fastpg.evaluate("Pendulum-v1", policy)))
    """)
    assert process.stdout.readline() == "running\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "100\n"
