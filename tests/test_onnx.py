import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import fastpg

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

OBSERVATIONS = [
    Box(990, 1010, (2, 3)),
    Discrete(7, start=-2),
    Tuple([Discrete(3), Box(0, 1, (2,))]),
]
ACTIONS = [
    Discrete(4, start=-1),
    MultiDiscrete([[2, 3], [4, 2]]),
    MultiBinary(3),
    Box(np.float32([-0.5, 0, -np.inf]), np.float32([0.5, 9, np.inf])),
    Dict(amount=Box(-1, 1, (2,)), gear=Discrete(3, start=1), lights=MultiBinary(2)),
]


def session_for(policy, tmp_path, **options):
    policy.export_onnx(path := tmp_path / "policy.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


@pytest.mark.parametrize(("hidden", "activation"), [((), "tanh"), ((5, 4), "tanh"), ((6,), "relu")])
@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("observations", OBSERVATIONS)
def test_the_model_acts_as_the_policy_does(observations, actions, hidden, activation, tmp_path):
    rng, spaces = np.random.default_rng(0), fastpg.Spaces(observations, actions)
    policy = fastpg.NetworkPolicy(spaces, hidden=hidden, activation=activation)
    policy.params = rng.normal(size=policy.params.size)
    observations.seed(0)
    seen, taken = policy.observation_format, policy.action_format
    states = seen.present(*seen.rows([observations.sample() for _ in range(50)]))
    policy.observe(states)
    policy.standardizer.limit = 1.0  # an old checkpoint's policy clips its inputs
    mask = rng.random((50, taken.options)) < 0.5
    for start, count in zip(np.cumsum(taken.choices) - taken.choices, taken.choices, strict=True):
        if count:
            mask[range(50), start + rng.integers(count, size=50)] = True

    for masks in [{}, {"action_mask": mask}] if taken.options else [{}]:
        session = session_for(policy, tmp_path, masked=bool(masks))
        (found,) = session.run(["action"], {"observation": states} | masks)
        expected = taken.rows(policy.act(states, deterministic=True, **masks), (50,))
        assert found.shape == (50, *taken.shape)
        assert found.dtype == (np.int64 if taken.discrete else np.float32)
        np.testing.assert_allclose(found.reshape(50, -1), expected, atol=1e-4)


@pytest.mark.parametrize("state", [-1, 16])
def test_a_state_outside_the_space_is_an_error(state, tmp_path):
    session = session_for(fastpg.CategoricalPolicy("FrozenLake-v1"), tmp_path)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"observation": np.array([state])})


def test_what_cannot_be_exported_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match="discrete actions"):
        fastpg.GaussianPolicy("LQR").export_onnx(tmp_path / "policy.onnx", masked=True)
    law = fastpg.FunctionPolicy("Pendulum-v1", lambda observation, gains, out: None, [1.0])
    with pytest.raises(ValueError, match="your own code"):
        law.export_onnx(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
