"""An accepted assignment takes effect, and what is saved is what is used."""

import copy
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toys import Counter, random_policy

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

ENV = fastpg.make("LQR", horizon=8)
REPLAY = {"hidden": (4,), "effort": 0.005, "episodes_per_update": 12}

# For each option, a value that is no class's default, and any options that it needs to matter.
CHANGES = {
    "env": (fastpg.make("LQR", horizon=8, R=3), {}),
    "policy": (random_policy(ENV, scale=0.05), {"hidden": ()}),
    "seed": (5, {}),
    "gamma": (0.5, {}),
    "num_envs": (3, {"n_steps": 20}),
    "q_estimator": ("whole-return", {}),
    "exact_discounting": (True, {}),
    "episodes_per_update": (7, {}),
    "optimizer": ("sgd", {"learning_rate": 1e-4}),
    "learning_rate": (1e-5, {}),
    "baseline": ("min-variance", {"estimator": "gpomdp"}),
    "critic": ("exact", {"hidden": ()}),
    "features": (np.abs, {"critic": "least-squares"}),
    "critic_hidden": ((5,), {"critic": "network"}),
    "critic_learning_rate": (0.02, {"critic": "network"}),
    "lam": (0.3, {}),
    "n_steps": (11, {}),
    "normalize_observations": (False, {"critic": "network"}),
    "normalize_rewards": (False, {"critic": "network"}),
    "advantage": ("td", {}),
    "n": (3, {"advantage": "td"}),
    "max_kl": (1e-4, {}),
    "damping": (0.5, {}),
    "cg_iterations": (2, {}),
    "method": ("enac", {}),
    "batch_size": (33, {}),
    "n_epochs": (2, {}),
    "clip_range": (0.01, {}),
    "ent_coef": (0.3, {}),
    "max_grad_norm": (1e-3, {}),
    "target_kl": (1e-5, {}),
    "kl_per_update": (1e-6, {}),
    "noise_hold": (3.0, {}),
    "estimator": ("reinforce", {}),
    "direction": ("gradient", {}),
    "normalized": (False, {"estimator": "gpomdp"}),
    "min_ess": (0.99, {}),
    "penalty": (20.0, {}),
    "trace_decay": (0.1, {}),
    "window": (4, {}),
    "window_steps": (30, {}),
    "iterations": (3, {}),
    "model": (False, REPLAY),
    "effort": (0.03, REPLAY),
    "capacity": (20, REPLAY),
}
OWN_TESTS = {"executor", "workers", "metrics", "limits", "hidden", "activation", "std"}
# These replace a part that has learnt something, which only a new agent can do.
ONLY_AT_THE_START = {"features", "critic_hidden", "estimator"}

every_option = pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ALGORITHMS.values()
        for name in kind.options
        if name not in OWN_TESTS
    ],
)


def new_agent(kind, name, **options):
    needed = {key: value for key, value in CHANGES[name][1].items() if key in kind.options}
    if "policy" in options:
        del needed["hidden"]
    return kind(**{"env": ENV, "seed": 0} | needed | options)


def trained(agent):
    agent.learn(steps=4500 if agent.quota().steps else 200)
    return agent.policy.params.tolist()


def only_affects_speed(kind, name):
    return name == "num_envs" and "n_steps" not in kind.options


@every_option
def test_assigning_at_the_start_is_like_passing(kind, name):
    value = CHANGES[name][0]
    assigned, passed = new_agent(kind, name), new_agent(kind, name, **{name: copy.deepcopy(value)})
    setattr(assigned, name, copy.deepcopy(value))
    result = trained(assigned)
    assert (result == trained(new_agent(kind, name))) == only_affects_speed(kind, name)
    if name != "seed":  # which had already chosen the first weights
        assert result == trained(passed)


@every_option
def test_assigning_later_applies_and_is_saved(kind, name, tmp_path):
    value, (agent, untouched) = CHANGES[name][0], (new_agent(kind, name) for _ in range(2))
    trained(agent), trained(untouched)
    if name in ONLY_AT_THE_START:
        before = getattr(agent, name)
        with pytest.raises(ValueError, match=f"does not suit that {name}"):
            setattr(agent, name, value)
        assert getattr(agent, name) == before
        assert trained(agent) == trained(untouched)
        return
    setattr(agent, name, copy.deepcopy(value))
    agent.save(tmp_path / "agent")
    result = trained(agent)
    assert (result == trained(untouched)) == only_affects_speed(kind, name)
    assert result == trained(fastpg.load(tmp_path / "agent"))


@every_option
def test_a_bad_value_is_refused_and_changes_nothing(kind, name):
    agent = new_agent(kind, name)
    before = getattr(agent, name)
    for bad in (-3, "nonsense", [None]):
        with pytest.raises(ValueError, match=f"{name}|environment"):
            setattr(agent, name, bad)
    assert getattr(agent, name) == before


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_an_executor_can_be_assigned_in_mid_run(kind):
    here, there = (kind(ENV, seed=0) for _ in range(2))
    trained(here), trained(there)
    with ThreadPoolExecutor(1) as pool:
        there.executor = pool
        assert trained(there) == trained(here)
    with pytest.raises(RuntimeError, match="after shutdown"):
        trained(there)


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_the_default_policy_can_be_shaped(kind, tmp_path):
    kind(ENV, hidden=[7], activation="ReLU", std=0.25).save(tmp_path / "agent")
    agent = fastpg.load(tmp_path / "agent")
    assert (agent.hidden, agent.activation, agent.std.tolist()) == ((7,), "relu", [0.25, 0.25])
    for name in ("hidden", "activation", "std"):
        with pytest.raises(AttributeError, match=r"agent\.policy"):
            setattr(agent, name, getattr(agent, name))
        with pytest.raises(ValueError, match=f"{name} would shape a new policy"):
            kind(ENV, agent.policy, **{name: getattr(agent, name)})
    with pytest.raises(ValueError, match="std is for continuous actions"):
        kind("CartPole-v1", std=1)


def test_options_that_clash_are_refused_whichever_comes_last():
    for first, second in [("method", "n_steps"), ("n_steps", "method")]:
        values = {"method": "enac", "n_steps": 5}
        agent = fastpg.NaturalPG(ENV, **{first: values[first]})
        with pytest.raises(ValueError, match="whole episodes"):
            setattr(agent, second, values[second])


def test_an_environment_or_policy_that_does_not_fit_is_refused():
    agent, untouched = (fastpg.PPO(ENV, seed=0, n_steps=37) for _ in range(2))
    trained(agent), trained(untouched)
    with pytest.raises(ValueError, match="does not fit"):
        agent.env = "CartPole-v1"
    for other in (random_policy(ENV, (3,)), random_policy(ENV, (64, 64), activation="relu")):
        with pytest.raises(ValueError, match="does not suit that policy"):
            agent.policy = other
    assert trained(agent) == trained(untouched)


def test_a_new_environment_starts_new_episodes_and_closes_the_old():
    made = []
    agent = fastpg.PPO(lambda: made.append(Counter(50)) or made[-1], n_steps=30, num_envs=2)
    agent.learn(steps=1)
    agent.env = lambda: Counter(10)
    assert agent.learn(steps=1).returns[-1] == 10
    assert [env.closed for env in made] == [True, True]


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError, match="did you mean 'learning_rate'"):
        fastpg.PPO(ENV).learningrate = 0.1
    with pytest.raises(AttributeError, match="TRPO has no option 'clip_range'"):
        fastpg.TRPO(ENV).clip_range = 0.1
    with pytest.raises(TypeError, match="did you mean 'n_epochs'"):
        fastpg.PPO(ENV, epochs=3)


def test_a_subclass_changes_a_default_and_shows_its_options():
    class Myopic(fastpg.PPO):
        gamma = 0.1

    agent = Myopic(ENV)
    agent.note = "its own attributes are its own affair"
    with pytest.raises(ValueError, match="gamma must be in"):
        agent.gamma = 2
    assert agent.gamma == inspect.signature(Myopic).parameters["gamma"].default == 0.1
    assert fastpg.PPO.clip_range.help in Myopic.__doc__


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ALGORITHMS.values()
        for name, option in kind.options.items()
        if isinstance(option, fastpg.Real)
    ],
)
def test_a_schedule_is_like_assigning_after_every_batch(kind, name, tmp_path):
    value = CHANGES[name][0]
    schedule = fastpg.Linear(value, value / 4, steps=6000)
    scheduled, by_hand = (new_agent(kind, name, **{name: given}) for given in (schedule, value))
    trained(scheduled)
    scheduled.save(tmp_path / "agent")
    result = trained(fastpg.load(tmp_path / "agent"))
    for _ in range(2):
        by_hand.learn(
            steps=4500 if by_hand.quota().steps else 200,
            callback=lambda agent: setattr(agent, name, schedule(agent.steps)),
        )
    assert by_hand.policy.params.tolist() == result


def test_a_schedule_of_your_own_is_checked_and_passed_again(tmp_path):
    def falling(steps):
        return 1e-3 * (1 - steps / 4096)

    agent = fastpg.PPO(ENV, learning_rate=falling)
    agent.learn(steps=4096, save_to=tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="pass learning_rate again"):
        fastpg.load(tmp_path / "agent")
    agent = fastpg.load(tmp_path / "agent", learning_rate=falling)
    assert agent.learning_rate == 0
    with pytest.raises(ValueError, match="learning_rate must be 0 or more"):
        agent.learn(steps=4096)
    with pytest.raises(ValueError, match="gamma must be in"):
        agent.gamma = fastpg.Linear(0.9, 1.1, steps=10**9)
