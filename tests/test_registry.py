import math
import sys

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from toys import Counter, random_policy

import fastpg
from fastpg.envs.registry import from_recipe, make_simulator


@pytest.fixture
def register(monkeypatch):
    return lambda name: monkeypatch.setitem(gymnasium.registry, name, EnvSpec(name, Counter))


def test_a_bare_id_is_the_latest_version(register):
    for name in ("Tally-v2", "Tally-v11", "Tally-v100", "Tally-v99", "Tally-vault", "tally-v0"):
        register(name)
    found = [fastpg.make(name).spec.id for name in ("Tally", "TALLY", "tally", "TALLY-V2")]
    assert found == ["Tally-v100", "Tally-v100", "tally-v0", "Tally-v2"]


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("taxi", {"max_steps": 7, "is_rainy": True}, {7}),
        ("CartPole", {"max_steps": 3, "sutton_barto_reward": True}, {3}),
        ("Pendulum", {"max_steps": 4, "g": 2.0}, {4}),
        ("FrozenLake", {"desc": ["SG", "GG"], "render_mode": "ansi", "max_steps": 1}, {1}),
        ("Blackjack", {"max_steps": math.inf, "natural": True}, None),
    ],
)
def test_parameters_are_saved_with_the_id(tmp_path, name, params, expected):
    agent = fastpg.VanillaPG(make_simulator(name, params), num_envs=2, seed=0)
    agent.save(tmp_path / "agent")
    loaded = fastpg.load(tmp_path / "agent")
    assert loaded.simulator.recipe == {"env_id": agent.simulator.name} | params
    assert loaded.simulator.has_time_limit == bool(expected)
    lengths = fastpg.rollout(loaded.simulator, loaded.policy, episodes=5, seed=0).lengths
    assert expected is None or {*lengths} == expected


def test_a_recipe_reaches_no_code_of_others(register):
    register("Tally-v0")
    simulator = make_simulator("Tally", {"length": 3})
    assert fastpg.evaluate(simulator, random_policy(Counter()), episodes=1) == 3
    assert simulator.recipe is None
    for name in ("Tally-v0", "this:Taxi-v4", "GymV26Environment-v0"):
        with pytest.raises(ValueError, match="pass env"):
            from_recipe({"env_id": name})
    with pytest.raises(ValueError, match="entry_point"):
        from_recipe({"env_id": "CartPole-v1", "entry_point": "this:s"})
    assert "this" not in sys.modules


def test_a_parameter_that_is_code_leaves_no_recipe():
    assert make_simulator("Blackjack", {"natural": object()}).recipe is None
