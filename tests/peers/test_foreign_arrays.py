import numpy as np
import pytest

import fastpg

torch, jax, pandas = map(pytest.importorskip, ("torch", "jax", "pandas"))
REWARDS, EXPECTED = [1.0, 0.0, 3.0], [1.75, 1.5, 3.0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_torch(dtype):
    rewards = torch.tensor(REWARDS, dtype=getattr(torch, dtype), requires_grad=True)
    result = fastpg.discounted_returns(rewards, gamma=torch.tensor(0.5), mask=torch.ones(3) > 0)
    assert result.dtype == (torch.float64 if dtype == "float64" else torch.float32)
    assert (result.tolist(), result.requires_grad) == (EXPECTED, False)


def test_torch_out():
    rewards, out = torch.tensor(REWARDS), torch.zeros(3)
    assert fastpg.discounted_returns(rewards, gamma=0.5, out=out) is out
    assert out.tolist() == EXPECTED
    with pytest.raises(ValueError, match="overlaps"):
        fastpg.discounted_returns(rewards, gamma=0.5, out=rewards)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_jax(dtype):
    rewards = jax.numpy.array(REWARDS, dtype)
    result = fastpg.discounted_returns(rewards, gamma=0.5)
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.tolist(), result.device) == (np.float32, EXPECTED, rewards.device)
    assert type(fastpg.cumulative_log_weights(rewards)) is np.ndarray  # JAX would narrow it


def test_jax_results_are_not_copied():
    from fastpg.runtime.arrays import like
    from fastpg.runtime.memory import allocate

    result = allocate((1000,), np.dtype(np.float32))
    assert like(jax.numpy.zeros(1000), result).unsafe_buffer_pointer() == result.ctypes.data


@pytest.mark.parametrize("dtype", ["float64", "Int64", "Float32", "object"])
def test_pandas(dtype):
    rewards = pandas.Series(REWARDS, index=[7, 5, 6]).astype(dtype)
    result = fastpg.discounted_returns(rewards, gamma=0.5, mask=pandas.array([True] * 3))
    assert (type(result), result.tolist()) == (np.ndarray, EXPECTED)


def test_autograd_sees_out():
    weight, saved = torch.ones(3, requires_grad=True), torch.zeros(3)
    loss = (weight * saved).sum()
    fastpg.discounted_returns(REWARDS, gamma=0.5, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="requires a gradient"):
        fastpg.discounted_returns(REWARDS, gamma=0.5, out=weight)
