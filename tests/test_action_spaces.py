"""MultiBinary, Dict and Tuple actions, from environments to checkpoints and exports."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate
from test_distributions import MIXED, SEEN, SWITCHES
from toys import Noise, assert_same_batch

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

SPACES = {"switches": SWITCHES, "mixed": MIXED, "one part": Tuple([Discrete(3)])}


def random_policy(env, **options):
    policy = fastpg.NetworkPolicy(env, seed=0, **options)
    policy.params = np.random.default_rng(0).normal(0, 0.5, policy.params.size)
    return policy


class Panel(gymnasium.Env):
    """Pays for gear 2, the first lamp alone and a dial at 0.5. One low gear is always jammed."""

    observation_space = SEEN

    def __init__(self, direction=1, flat_masks=False):
        parts = [("gear", Discrete(3)), ("dial", Box(-1, 1, (1,))), ("lamps", MultiBinary(2))]
        self.action_space = Dict(parts[::direction])
        self.direction, self.flat_masks = direction, flat_masks

    def observe(self):
        self.gears = np.int8([self.t % 2, 1 - self.t % 2, 1])
        flat = np.concatenate([self.gears, np.ones(4, np.int8)][:: self.direction])
        mask = flat if self.flat_masks else {"gear": self.gears, "dial": None}
        return np.float32([self.t / 4, 0]), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.gears[action["gear"]]
        lamps = float(action["lamps"] @ [1, -1])
        reward = (action["gear"] == 2) + lamps - abs(float(action["dial"][0]) - 0.5)
        self.t += 1
        observation, info = self.observe()
        return observation, reward, self.t == 4, False, info


def compiled(space):
    """Pays the sum of the flat action, and forbids the first option."""

    def reset(state, params, rng):
        state[0] = rng.uniform(-1, 1)

    def step(state, action, params, rng):
        return -abs(action[0] - 0.5) + action[1:].sum(), False

    def action_mask(state, params, out):
        out[0] = False

    spaces = {"observation_space": SEEN, "action_space": space}
    return fastpg.NumbaEnv(reset, step, **spaces, action_mask=action_mask, max_steps=4)


@pytest.fixture(scope="module", params=[SWITCHES, MIXED], ids=["switches", "mixed"])
def numba_env(request):
    return compiled(request.param)


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_actions_come_and_go_as_gymnasium_has_them(space):
    policy = random_policy(Noise(SEEN, space), hidden=(5,))
    seen, batched = np.random.default_rng(0).normal(size=(3, 2)), batch_space(space, 3)
    assert space.contains(policy.act(seen[0]))
    assert batched.contains(policy.act(seen))
    actions, log_probs = policy.sample(seen)
    singles = list(iterate(batched, actions))
    for form in (
        actions,
        singles,
        policy.action_format.rows(actions, (3,)).reshape(3, *policy.action_format.shape),
    ):
        np.testing.assert_allclose(policy.log_prob(seen, form), log_probs, atol=1e-5)
    assert policy.log_prob(seen[1], singles[1]) == pytest.approx(log_probs[1], abs=1e-5)


def test_masks_as_gymnasium_has_them():
    policy = random_policy(Noise(SEEN, MIXED))
    mask = {
        "push": None,
        "gear": np.int8([0, 0, 1]),
        "rest": (np.int8([0, 2]), {"pair": ([0, 1], [1, 0, 0])}),
    }
    actions = policy.act(np.zeros((200, 2)), action_mask=[mask] * 200)
    switches, inner = actions["rest"]
    assert set(actions["gear"]) == {1}
    assert set(map(tuple, switches)) == {(0, 0), (0, 1)}
    assert set(map(tuple, inner["pair"])) == {(1, 0)}
    forbidden = policy.act([0, 0], action_mask=mask) | {"gear": 0}
    assert policy.log_prob([0, 0], forbidden, action_mask=mask) == -np.inf


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
def test_every_algorithm_learns_and_resumes(algorithm, numba_env, tmp_path):
    agent = algorithm(numba_env, seed=0)
    before = agent.evaluate(episodes=2000, seed=0).mean()
    agent.learn(episodes=400 if algorithm is fastpg.ImportanceSamplingPG else 4000)
    assert agent.evaluate(episodes=2000, seed=0).mean() > before + 0.5
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", env=numba_env)
    agent.learn(episodes=20), resumed.learn(episodes=20)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
def test_every_algorithm_can_be_told(algorithm):
    env = fastpg.Spaces(SEEN, MIXED)
    policy, rng = fastpg.NetworkPolicy(env, learn_std=False, seed=0), np.random.default_rng(0)
    agent = algorithm(env, policy, seed=0)
    while not policy.params.any() and agent.episodes < 200:
        seen, masks = rng.normal(size=(50, 2)), [{"gear": [0, 1, 1]}] * 50
        actions, _ = policy.sample(seen, action_mask=masks)
        listed = list(iterate(batch_space(MIXED, 50), actions))
        agent.tell(seen, listed, actions["gear"], terminated=True, action_masks=masks)
    assert policy.params.any()


def test_a_compiled_step_gets_the_flat_row(numba_env):
    policy = random_policy(numba_env)
    batch, actions = fastpg.rollout(numba_env, policy, steps=50, seed=0), policy.action_format
    rows = np.clip(batch.actions.reshape(50, -1), actions.low, actions.high)
    expected = rows[:, 1:].sum(1) - abs(rows[:, 0] - 0.5)
    np.testing.assert_allclose(batch.rewards.ravel(), expected, atol=1e-5)
    numba_env.reset(seed=0)
    assert numba_env.step(actions.each(rows)[0])[1] == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.parametrize("flat_masks", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: SyncVectorEnv([f] * 2)], ids=["", "vec"])
def test_gymnasium_follows_the_policys_order_of_keys(wrap, flat_masks):
    policy = random_policy(Panel())
    envs = [wrap(lambda way=way: Panel(way, flat_masks)) for way in (1, -1)]
    own, other = (fastpg.rollout(env, policy, steps=30, seed=0) for env in envs)
    assert_same_batch(own, other)
    assert own.action_masks[0, 0].tolist() == other.action_masks[0, 0].tolist() == [0, *[1] * 6]


def test_policies_of_either_order_share_a_collector():
    collector = fastpg.Collector(Panel(), seed=0)
    collector.collect(random_policy(Panel()), steps=2)
    batch = collector.collect(random_policy(Panel(-1)), steps=1)
    assert batch.action_masks.ravel().tolist() == [1, 1, 1, 1, 0, 1, 1]


def test_a_checkpoint_resumes_alike_in_either_order(tmp_path):
    agent = fastpg.BaselinePG(Panel, seed=0)
    agent.learn(episodes=40)
    agent.save(tmp_path / "agent")
    with ThreadPoolExecutor(2) as executor:
        resumed = fastpg.load(tmp_path / "agent", env=lambda: Panel(-1), executor=executor)
        agent.learn(episodes=40), resumed.learn(episodes=40)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)


def test_a_compiled_simulator_refuses_another_order():
    env = compiled(Panel(-1).action_space)
    with pytest.raises(ValueError, match="list its keys in the policy's order"):
        fastpg.evaluate(env, random_policy(Panel()))


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_an_export_acts_as_the_policy_does(space):
    policy = random_policy(Noise(SEEN, space), hidden=(5,))
    data, actions = policy.export(), policy.action_format
    seen = np.random.default_rng(0).normal(size=(100, 2))
    masks = np.tile(np.arange(actions.options) % 5 != 1, (100, 1))
    expected = actions.rows(policy.act(seen, deterministic=True, action_mask=masks), (100,))
    np.testing.assert_array_equal(fastpg.kernels.act(data, seen, masks), expected)
    clipped, raw, log_probs = fastpg.kernels.sample(data, seen, np.array([1]), masks)
    np.testing.assert_array_equal(clipped, np.clip(raw, actions.low, actions.high))
    expected = policy.log_prob(seen, raw.reshape(100, *actions.shape), action_mask=masks)
    np.testing.assert_allclose(log_probs, expected, atol=1e-4)


def test_to_module():
    torch = pytest.importorskip("torch")
    from fastpg.integrations.torch import to_module

    policy = random_policy(Noise(SEEN, MIXED))
    module = to_module(policy)
    np.testing.assert_allclose(module(torch.zeros(2)).detach(), policy.bias, atol=1e-6)
    np.testing.assert_allclose(module.std, policy.std, rtol=1e-6)
    assert module.high.tolist() == [1, 1, 8]


GOOD = {"gear": 0, "dial": [0.0], "lamps": [0, 1]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.log_prob([0, 0], {"gear": 0}), "should have the keys"),
        (lambda p: p.log_prob([0, 0], GOOD | {"lamps": [0, 2]}), "whole numbers"),
        (lambda p: p.log_prob([0, 0], np.array([0.5, 0, 0, 0])), "whole numbers"),
        (lambda p: p.log_prob([0, 0], GOOD | {"dial": [np.nan]}), "finite"),
        (lambda p: p.log_prob([0, 0], 3), "not an action"),
        (lambda p: p.log_prob(np.zeros((3, 2)), [GOOD] * 2), "3 observations, but 2 actions"),
        (lambda p: p.act([0, 0], action_mask={"gears": [1, 1, 1]}), "should have the keys"),
        (lambda p: p.act([0, 0], action_mask={"dial": [1]}), "need discrete actions"),
        (lambda p: p.act([0, 0], action_mask={"lamps": [True, True]}), "two booleans per switch"),
        (lambda p: p.act([0, 0], action_mask={"lamps": [1, 1, 0, 0]}), "no valid action"),
        (lambda p: fastpg.GaussianPolicy(Panel()), "use NetworkPolicy"),
        (lambda p: fastpg.NetworkPolicy(Panel(), distributions=["Beta"]), "register one"),
        (lambda p: fastpg.NetworkPolicy(Panel(), distributions=["Gaussian"]), "serves Discrete"),
        (lambda p: fastpg.PPO(Noise(SEEN, SWITCHES), std=1), "std is for continuous"),
        (lambda p: fastpg.Spaces(SEEN, Dict(a=Box(0, 9, (1,), int))), "a float Box"),
        (lambda p: fastpg.evaluate(Noise(SEEN, MIXED), p), "does not fit"),
    ],
)
def test_bad_input(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(fastpg.NetworkPolicy(Panel()))
