"""Other libraries give the same numbers wherever their conventions overlap with ours."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import fastpg

rlax, torch = map(pytest.importorskip, ("rlax", "torch"))
torchrl = pytest.importorskip("torchrl.objectives.value.functional")
buffers = pytest.importorskip("stable_baselines3.common.buffers")

rng = np.random.default_rng(0)
R, V, Q, LOGS, NEXT = rng.normal(size=(5, 60)).astype(np.float32)
TERMINATED, TRUNCATED = rng.random((2, 60)) < 0.1
GAMMA, LAM, LAST = 0.9, 0.8, 1.5


def agree(ours, theirs):
    np.testing.assert_allclose(ours, np.squeeze(np.asarray(theirs)), atol=1e-5)


def test_rlax():
    ends = {"gamma": GAMMA, "terminated": TERMINATED, "last_value": LAST}
    discounts, all_values = GAMMA * ~TERMINATED, np.append(V, LAST)
    steps = (R, discounts, all_values[1:])
    agree(fastpg.discounted_returns(R, **ends), rlax.discounted_returns(*steps))
    agree(fastpg.lambda_returns(R, V, lam=LAM, **ends), rlax.lambda_returns(*steps, LAM))
    for n in (1, 4, 9):
        agree(fastpg.n_step_returns(R, V, n=n, **ends), rlax.n_step_bootstrapped_returns(*steps, n))
    agree(
        fastpg.gae(R, V, lam=LAM, **ends),
        rlax.truncated_generalized_advantage_estimation(R, discounts, LAM, all_values),
    )

    inputs = (V, all_values[1:], R, discounts, np.exp(LOGS))
    theirs = rlax.vtrace_td_error_and_advantage(*inputs, 1.0, 2.0, 3.0)
    ours = fastpg.vtrace(R, V, LOGS, rho_max=2, pg_rho_max=3, **ends)
    agree(ours, [V + theirs.errors, theirs.pg_advantage])
    agree(fastpg.vtrace(R, V, LOGS, lam=LAM, **ends).targets, V + rlax.vtrace(*inputs, LAM))
    errors = rlax.retrace_continuous(Q, Q[1:], all_values[1:], R, discounts, LOGS[1:], LAM)
    agree(fastpg.retrace(R, V, Q, LOGS, lam=LAM, **ends), Q + errors)


def test_torchrl():
    def column(array):
        return torch.from_numpy(array)[:, None]

    ends = {"gamma": GAMMA, "terminated": TERMINATED, "truncated": TRUNCATED, "next_values": NEXT}
    inputs = [column(a) for a in (V, NEXT, R, TERMINATED | TRUNCATED, TERMINATED)]
    advantages, targets = torchrl.generalized_advantage_estimate(GAMMA, LAM, *inputs)
    agree(fastpg.gae(R, V, lam=LAM, **ends), advantages)
    agree(fastpg.lambda_returns(R, V, lam=LAM, **ends), targets)
    _, targets = torchrl.vtrace_advantage_estimate(GAMMA, column(LOGS), column(0 * LOGS), *inputs)
    agree(fastpg.vtrace(R, V, LOGS, **ends).targets, targets)


def test_stable_baselines3():
    buffer = buffers.RolloutBuffer(60, Discrete(1), Discrete(1), "cpu", LAM, GAMMA)
    buffer.rewards[:, 0], buffer.values[:, 0], buffer.episode_starts[:, 0] = R, V, TERMINATED
    buffer.compute_returns_and_advantage(torch.tensor([LAST]), np.array([False]))
    ends = fastpg.from_episode_starts(TERMINATED, False)
    agree(
        fastpg.gae(R, V, gamma=GAMMA, lam=LAM, terminated=ends, last_value=LAST), buffer.advantages
    )
