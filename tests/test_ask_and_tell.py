"""A host that owns the loop: episodes in flight, steps that come late, and checkpoints."""

from typing import ClassVar

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformAction

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.learning.advantages import judgement
from fastpg.policies import draws

LINE = fastpg.Spaces(Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,)))


class Walkers:
    """Each walks a line, pays for its distance from 0, and stops by chance."""

    def __init__(self, count, ending=0.1):
        self.rng, self.ending = np.random.default_rng(0), ending
        self.places = self.rng.normal(0, 2, (count, 1))

    def ask(self, agent):
        count = len(self.places)
        self.ids = self.rng.permutation(count)[: self.rng.integers(count // 2, count) + 1]
        self.actions = agent.ask(self.places[self.ids], ids=self.ids)

    def tell(self, agent):
        ids, reached = self.ids[::-1], (self.places[self.ids] + self.actions)[::-1]
        ended, far = self.rng.random(len(ids)) < self.ending, np.abs(reached[:, 0])
        agent.tell_step(-far, reached, terminated=ended, ids=ids, metrics={"far": far})
        self.places[ids] = np.where(ended[:, None], self.rng.normal(0, 2, reached.shape), reached)

    def run(self, agent, steps):
        stop = agent.steps + steps
        while agent.steps < stop:
            self.ask(agent)
            self.tell(agent)


class Recorder(fastpg.Agent):
    """Keeps its batches, and moves its mean action after each."""

    wanted: ClassVar = fastpg.Quota(steps=50)

    def set_up(self):
        self.batches = []

    def quota(self):
        return self.wanted

    def update(self, batch):
        self.batches.append(batch)
        self.policy.bias = self.policy.bias + 0.01
        return {}


class EpisodeRecorder(Recorder):
    wanted = fastpg.Quota(episodes=2)


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_every_algorithm_learns_from_episodes_in_flight(kind):
    agent = kind(LINE, seed=0)
    Walkers(64).run(agent, 4000 if kind is fastpg.ImportanceSamplingPG else 30_000)
    assert agent.history.reward_per_step[-3:].mean() > -0.9
    np.testing.assert_allclose(agent.history.far, -agent.history.returns)


@pytest.mark.parametrize("kind", [fastpg.PPO, fastpg.AdvantagePG, fastpg.BaselinePG])
def test_episodes_may_never_end(kind):
    agent = kind(LINE, gamma=0.9, seed=0)
    Walkers(16, ending=0).run(agent, 60_000)
    rewards = agent.history.reward_per_step
    assert (agent.episodes, agent.never_ends) == (0, True)
    assert rewards[-1] > rewards[:2].mean()
    assert len(agent.host.flights) < 25_000


@pytest.mark.parametrize("kind", [Recorder, EpisodeRecorder])
def test_each_step_comes_once_and_is_weighted_for_its_sampler(kind):
    agent, told = kind(LINE, seed=0), {}
    world, times = Walkers(20), np.zeros(20, int)
    for _ in range(100):
        world.ask(agent)
        before = world.places.copy()
        for place, time in zip(before[world.ids, 0], times[world.ids], strict=True):
            told.setdefault(np.float32(place), []).append((agent.policy.bias[0], time))
        world.tell(agent)
        moved = before[world.ids] + world.actions
        times[world.ids] = np.where(
            (world.places[world.ids] == moved)[:, 0], times[world.ids] + 1, 0
        )
    assert sum(map(len, agent.batches)) + len(agent.host.flights) == agent.steps
    assert sum(batch.log_weights is not None for batch in agent.batches) > 5
    for update, batch in enumerate(agent.batches):
        seen, actions = batch.observations.ravel(), batch.actions.ravel()
        steps = zip(seen, batch.times.ravel(), strict=True)
        means = np.array([next(m for m, t in told[place] if t == time) for place, time in steps])
        expected = (
            ((actions - means) ** 2 - (actions - 0.01 * update) ** 2) / 2 / agent.policy.std**2
        )
        np.testing.assert_allclose(
            (batch.log_probs - batch.sampled_log_probs).ravel(), expected, atol=2e-3
        )
        reached = batch.next_observations.ravel()
        np.testing.assert_allclose(reached, seen + actions.clip(-1, 1), atol=1e-5)


def test_stale_targets_are_those_of_vtrace():
    agent, critic = Recorder(LINE, seed=0), fastpg.PPO(LINE, seed=0).value_function.inner
    Walkers(20).run(agent, 1000)
    batch = agent.batches[-1]
    critic.fit(batch, batch.rewards)
    values, reached = critic.values(batch)
    ends = {"terminated": batch.terminated, "truncated": batch.truncated, "next_values": reached}
    expected = fastpg.vtrace(batch.rewards, values, batch.log_weights, gamma=0.9, lam=0.8, **ends)
    np.testing.assert_allclose(judgement(batch, critic, 0.9, 0.8).targets, expected.targets, 1e-6)


@pytest.mark.parametrize("kind", [fastpg.PPO, fastpg.BaselinePG, fastpg.ImportanceSamplingPG])
def test_a_checkpoint_between_ask_and_tell_resumes(kind, tmp_path):
    def finished(is_interrupted):
        agent, world = kind(LINE, seed=0), Walkers(100)
        world.run(agent, 2500)
        agent.ask([[0.0], [1.0]], ids=["a", ("b", 1)])
        world.ask(agent)
        if is_interrupted:
            agent.save(tmp_path / "agent")
            agent = fastpg.load(tmp_path / "agent", env=LINE)
        agent.tell_step(0, [[0.0], [1.0]], terminated=True, ids=[("b", 1), "a"], metrics={"far": 0})
        world.tell(agent)
        world.run(agent, 2500)
        return np.concatenate([agent.policy.params, agent.history.returns, agent.history.far])

    np.testing.assert_array_equal(finished(True), finished(False))


def test_the_history_waits_for_long_episodes():
    agent, ages = EpisodeRecorder(LINE), np.zeros(100, int)
    for _ in range(12):
        agent.ask(np.zeros((100, 1)))
        ages += 1
        ended = ages == np.where(np.arange(100) < 50, 2, 10)
        agent.tell_step(1, np.zeros((100, 1)), terminated=ended)
        ages[ended] = 0
    history = agent.history
    assert set(history.counted[history.steps < 1000]) == {50}  # of 200 short ones that had ended
    assert history.counted[-1] > 300


def test_masks_single_observations_and_abandoned_episodes():
    agent = EpisodeRecorder(fastpg.Spaces(Discrete(3), Discrete(4)), seed=0)
    for name in ("lost", "kept"):
        assert agent.ask(1, ids=name, action_mask=[0, 0, 1, 0]) == 2
        agent.tell_step(1.0, 2, terminated=False, ids=name)
    agent.abandon(["lost"])
    agent.ask(2, ids="kept")
    agent.tell_step(2.0, 0, terminated=True, ids="kept")
    (batch,) = agent.batches
    assert (batch.lengths.tolist(), batch.truncated.tolist()) == ([1, 2], [True, False, False])
    assert batch.action_masks.sum(axis=1).tolist() == [1, 1, 4]
    assert agent.history.returns.tolist() == [3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [0, 2]}, "the id 2 has no action"),
        ({"ids": [1, 1]}, "only once"),
        ({"ids": [1]}, "2 rows, but 1 ids"),
        ({"rewards": [0, np.nan]}, "rewards must be finite"),
        ({"rewards": [0, 0, 0]}, "one entry for each of 2"),
        ({"terminated": [0, 2]}, "terminated must be"),
        ({"next_observations": [[0], [np.inf]]}, "next_observations must be finite"),
        ({"metrics": {"far": np.nan}}, "'far' must be finite"),
        ({"metrics": {}}, "holds .'far'"),
    ],
)
def test_a_bad_step_changes_nothing(change, message):
    agent = fastpg.PPO(LINE, metrics=["far"])
    agent.ask(np.zeros((2, 1)))
    good = {"rewards": [1, 2], "next_observations": [[0], [1]], "terminated": False}
    good["metrics"] = {"far": 0}
    with pytest.raises(ValueError, match=message):
        agent.tell_step(**good | change)
    agent.tell_step(**good)
    with pytest.raises(ValueError, match="ask before each tell_step"):
        agent.tell_step(**good)
    assert agent.steps == 2


@pytest.mark.parametrize("sampler", ["policy", "checkpoint", "export", "copy"])
def test_episodes_that_are_told_late_are_weighted(sampler, tmp_path):
    agent, seen = EpisodeRecorder(LINE, std=0.01, seed=0), np.linspace(0, 1, 200).reshape(4, 50, 1)
    if sampler == "export":
        rows = seen.reshape(-1, 1)
        _, actions, log_probs = fastpg.kernels.sample(agent.policy.export(), rows, np.array([0]))
        actions, log_probs = actions.reshape(seen.shape), log_probs.reshape(4, 50)
    else:
        actions, log_probs = (agent.policy.copy() if sampler == "copy" else agent.policy).sample(
            seen
        )
    if sampler == "checkpoint":
        agent.save(tmp_path / "agent")
        agent = fastpg.load(tmp_path / "agent", env=LINE, algorithm=EpisodeRecorder)
    for episode in range(4):
        given = {"log_probs": log_probs[episode]} if sampler == "copy" else {}
        agent.tell(seen[episode], actions[episode], np.zeros(50), terminated=True, **given)
    fresh, late = agent.batches
    assert fresh.log_weights is None
    np.testing.assert_allclose(late.sampled_log_probs, log_probs[2:].ravel(), atol=1e-3)
    assert late.log_weights.mean() == pytest.approx(-0.5, abs=0.3)
    assert not len(agent.policy.draw_log.state()["keys"])


def test_untold_draws_are_bounded(monkeypatch):
    monkeypatch.setattr(draws, "MOST_DRAWS", 100)
    agent = EpisodeRecorder(LINE)
    for _ in range(30):
        actions, _ = agent.policy.sample(np.zeros((40, 1)))
        agent.tell(np.zeros((2, 1)), actions[:2], [0, 0], terminated=True)
    assert 0 < len(agent.policy.draw_log.state()["keys"]) <= 200


def test_input_as_hosts_have_it():
    agent = fastpg.PPO(fastpg.Spaces(Dict(a=Discrete(2), b=Box(0, 1, (2,))), Discrete(9)), seed=0)
    assert agent.ask([], ids=[], action_mask=[]).shape == (0,)
    seen = {"a": np.array([0, 1, 1]), "b": np.zeros((3, 2))}
    assert len({tuple(agent.ask(seen, ids=[(0, 1), 0, 1])) for _ in range(4)}) > 1
    agent.abandon((0, 1))
    agent.tell_step([[1], [2]], {k: v[1:] for k, v in seen.items()}, terminated=0, ids=(0, 1))
    assert (agent.steps, len(agent.host)) == (2, 2)
    with pytest.raises(ValueError, match="each id must be"):
        agent.ask({"a": 0, "b": [0, 0]}, ids=[object()])


def test_callbacks_and_options_in_a_hosts_loop(tmp_path):
    agent, world = fastpg.PPO(LINE, n_steps=20, seed=0), Walkers(4, ending=0)
    scored_on = TransformAction(fastpg.make("LQR", A=[[1]], B=[[1]]), abs, LINE.action_format.space)
    callbacks = [fastpg.CsvLog(tmp_path / "log"), fastpg.Evaluation(500, env=scored_on, episodes=1)]
    stop = fastpg.EarlyStopping(-5000, episodes=1)
    while agent.steps < 4400:
        world.run(agent, 1)
        assert not any(callback(agent) for callback in (*callbacks, stop))
    assert len((tmp_path / "log").read_text().splitlines()) == len(agent.history) + 1
    assert np.isfinite(agent.history.evaluation).sum() == 8

    agent.limits, rows = {"new": 1}, len(agent.history)
    for _ in range(100):
        agent.ask(np.zeros((4, 1)))
        agent.tell_step(0, np.zeros((4, 1)), terminated=False, metrics={"new": 3})
    assert len(agent.history) > rows + 1
    assert agent.history.new_per_step[-1] == 3


def test_a_past_burst_or_ending_does_not_hold_updates_back():
    agent = EpisodeRecorder(LINE)
    agent.ask(np.zeros((400, 1)))
    agent.tell_step(0, np.zeros((400, 1)), terminated=True)
    updates = len(agent.batches)
    for _ in range(1000):
        agent.ask(np.zeros((2, 1)))
        agent.tell_step(0, np.zeros((2, 1)), terminated=False)
    assert [batch.lengths.tolist() for batch in agent.batches[updates:]] == [[1000, 1000]]
