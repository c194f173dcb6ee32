"""Each distribution against its definition, and adding one."""

import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy import special, stats

import fastpg
from fastpg.learning.gradients import parameter_units, weighted_scores

SEEN = Box(-1, 1, (2,))
MIXED = Dict(
    push=Box(-1, 1, (2,)),
    gear=Discrete(3, start=-1),
    rest=Tuple([MultiBinary(2), Dict(size=Box(0, 8, (), np.float64), pair=MultiDiscrete([2, 3]))]),
)
SWITCHES = MultiBinary((2, 2))
# For each number in a flat action: how it is drawn, from which outputs, and its lowest value.
LAYOUTS = {
    "switches": (SWITCHES, [("switch", [k], 0) for k in range(4)]),
    "mixed": (
        MIXED,
        [
            ("amount", [0], None),
            ("amount", [1], None),
            ("choice", [2, 3, 4], -1),
            ("switch", [5], 0),
            ("switch", [6], 0),
            ("amount", [7], None),
            ("choice", [8, 9], 0),
            ("choice", [10, 11, 12], 0),
        ],
    ),
}


class Oracle:
    """A linear policy as one SciPy distribution for each number in the action."""

    def __init__(self, space, layout, masked):
        self.layout, rng = layout, np.random.default_rng(0)
        self.policy = fastpg.NetworkPolicy(fastpg.Spaces(SEEN, space), seed=0)
        self.params = self.policy.params = rng.normal(0, 0.5, self.policy.params.size)
        self.observation = np.array([0.5, -0.75])
        options = self.policy.action_format.options
        self.mask = np.arange(options) % 5 != 1 if masked else np.ones(options, bool)
        self.masked = masked

    def marginals(self, params):
        width = 1 + self.layout[-1][1][-1]
        outputs = np.append(self.observation, 1) @ params[: 3 * width].reshape(3, width)
        log_stds, allowed = iter(params[3 * width :]), iter(self.mask)
        for kind, units, low in self.layout:
            if kind == "amount":
                yield stats.norm(outputs[units[0]], np.exp(next(log_stds)))
                continue
            logits = outputs[units] if kind == "choice" else [0, outputs[units[0]]]
            chances = special.softmax([x if next(allowed) else -np.inf for x in logits])
            yield stats.rv_discrete(values=(low + np.arange(len(chances)), chances))

    def log_probs(self, params, rows):
        pairs = zip(self.marginals(params), rows.T, strict=True)
        return sum(d.logpmf(x) if hasattr(d, "pk") else d.logpdf(x) for d, x in pairs)

    def entropy(self, params):
        return sum(each.entropy() for each in self.marginals(params))

    def kl(self, params):
        total = 0
        for p, q in zip(self.marginals(self.params), self.marginals(params), strict=True):
            if hasattr(p, "pk"):
                total += special.rel_entr(p.pk, q.pk).sum()
            else:
                nodes, weights = np.polynomial.hermite_e.hermegauss(5)
                x = p.mean() + p.std() * nodes
                total += weights @ (p.logpdf(x) - q.logpdf(x)) / weights.sum()
        return total

    def slope(self, function, at=None, step=1e-5):
        at = self.params if at is None else at
        nudges = step * np.eye(at.size)
        return np.array([function(at + h) - function(at - h) for h in nudges]) / (2 * step)

    def sample(self, count):
        seen = np.tile(self.observation, (count, 1))
        masks = np.tile(self.mask, (count, 1)) if self.masked else None
        actions, log_probs = self.policy.sample(seen, action_mask=masks)
        return self.policy.decisions(seen, actions, masks, np.float64)[0], log_probs


@pytest.fixture(params=[(name, masked) for name in LAYOUTS for masked in (False, True)], ids=str)
def oracle(request):
    name, masked = request.param
    return Oracle(*LAYOUTS[name], masked)


def test_samples_and_their_log_probabilities(oracle):
    taken, log_probs = oracle.sample(50_000)
    expected = oracle.log_probs(oracle.params, taken.actions)
    np.testing.assert_allclose(log_probs, expected, atol=2e-5)
    np.testing.assert_allclose(oracle.policy.log_probs_of(taken, oracle.params), expected)
    for marginal, drawn in zip(oracle.marginals(oracle.params), taken.actions.T, strict=True):
        if hasattr(marginal, "pk"):
            frequencies = (drawn[:, None] == marginal.xk).mean(0)
            np.testing.assert_allclose(frequencies, marginal.pk, atol=0.008)
        else:
            assert stats.kstest(drawn, marginal.cdf).pvalue > 1e-3
    varying = taken.actions.T[taken.actions.std(0) > 0]
    assert np.abs(np.corrcoef(varying) - np.eye(len(varying))).max() < 0.02


def test_the_deterministic_action_is_the_clipped_mode(oracle):
    policy = oracle.policy
    action = policy.act(oracle.observation, deterministic=True, action_mask=oracle.mask)
    marginals, actions = oracle.marginals(oracle.params), policy.action_format
    modes = [d.xk[d.pk.argmax()] if hasattr(d, "pk") else d.mean() for d in marginals]
    expected = np.clip(modes, actions.low, actions.high)
    np.testing.assert_allclose(actions.rows(action, ())[0], expected, atol=1e-6)


def test_scores_and_the_entropys_slope(oracle):
    taken, weights = oracle.sample(70)[0], np.random.default_rng(1).normal(size=70)
    expected = oracle.slope(lambda p: weights @ oracle.log_probs(p, taken.actions))
    found = weighted_scores(oracle.policy, taken, weights, params=oracle.params)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    found = weighted_scores(
        oracle.policy, taken, 0 * weights, params=oracle.params, entropy_weight=2.0
    )
    np.testing.assert_allclose(found, 2 * 70 * oracle.slope(oracle.entropy), atol=1e-6)


def test_kl_and_its_curvature(oracle):
    taken, params = oracle.sample(3)[0], oracle.params
    direction = np.random.default_rng(2).normal(0, 0.3, params.size)
    log_probs, kls = oracle.policy.compare(taken, params + direction)
    np.testing.assert_allclose(kls, oracle.kl(params + direction))
    np.testing.assert_allclose(log_probs, oracle.log_probs(params + direction, taken.actions))
    ahead, behind = (oracle.slope(oracle.kl, params + h * direction, 1e-4) for h in (1e-3, -1e-3))
    found = weighted_scores(
        oracle.policy, taken, np.ones(3) / 3, params=params, direction=direction
    )
    np.testing.assert_allclose(found, (ahead - behind) / 2e-3, atol=1e-5)


def test_each_part_has_its_own_units_and_divergence_check():
    policy = fastpg.NetworkPolicy(fastpg.Spaces(SEEN, MIXED))
    np.testing.assert_allclose(policy.std, [0.5, 0.5, 2])
    policy.std = [2, 3, 4]
    units = parameter_units(policy, np.ones((1, 2)))
    np.testing.assert_allclose(units[-16:], [2, 3, 1, 1, 1, 1, 1, 4, 1, 1, 1, 1, 1, *[0.25] * 3])
    with pytest.raises(fastpg.DivergenceError):
        fastpg.move_policy(policy, np.append(policy.params[:-1], -100))


def test_a_new_distribution_is_one_file_and_one_registration(run_python):
    page = (
        (Path(__file__).parent.parent / "docs/extending.md")
        .read_text()
        .split("## A distribution")[1]
    )
    code = re.search(r"^```python\n(.*?)^```", page, re.S | re.M)[1]
    code += """
import numpy as np, pytest
from gymnasium.spaces import Discrete, Tuple
assert agent.evaluate(seed=0).mean() > before / 2
agent.save("agent.npz")
assert type(fastpg.load("agent.npz").policy.distribution) is Laplace
with pytest.raises(ValueError, match="Laplace is your own code"):
    agent.policy.export()
mixed = fastpg.NetworkPolicy(fastpg.Spaces(Box(0, 1), Tuple([Discrete(2), Box(-1, 1)])))
assert np.isclose(mixed.log_prob([0], (1, [SCALE])), -1 - math.log(4 * SCALE))
print("finished")
"""
    assert run_python(code).endswith("finished\n")


def test_editing_a_distribution_compiles_it_again(run_python, tmp_path):
    source = """
from fastpg.kernels import ops
from fastpg.policies.distributions.bernoulli import Bernoulli

class Constant(Bernoulli):
    tag = 100

    @staticmethod
    def log_prob(head, work, column):
        return ops.broadcast({}, work.outputs)
"""
    code = """
        import sys, fastpg, own
        from gymnasium.spaces import Box, MultiBinary
        fastpg.register_distribution(own.Constant)
        policy = fastpg.NetworkPolicy(fastpg.Spaces(Box(0, 1), MultiBinary(1)))
        print(policy.log_prob([0], [1]), "numba" in sys.modules)
    """
    for value in (-1.0, -20.0):
        (tmp_path / "own.py").write_text(source.format(value))
        assert run_python(code).startswith(f"{value} ")
    assert run_python(code) == "-20.0 False\n"


def test_bad_registrations():
    bernoulli = type(fastpg.NetworkPolicy(fastpg.Spaces(SEEN, SWITCHES)).distribution)
    for kind, message in [
        (int, "subclass of fastpg.Distribution"),
        (type("Empty", (fastpg.Distribution,), {}), "Empty must define serves, prepare.*tag"),
        (type("Twin", (bernoulli,), {}), "3 is Bernoulli's"),
        (type("Gaussian", (bernoulli,), {"tag": 100}), "choose another"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastpg.register_distribution(kind)
