import numpy as np
import pytest
from scipy import special

import fastpg


@pytest.mark.parametrize("shape", [(13,), (9, 3), (17, 21), (2, 16, 5)])
@pytest.mark.parametrize("order", "CF")
def test_padded_episodes(shape, order):
    rng = np.random.default_rng(0)
    for axis in range(len(shape)):
        mask = rng.random(shape) < 0.7
        ratios = np.where(mask, rng.normal(size=shape), np.nan).copy(order)
        sums = np.where(mask, ratios, 0).cumsum(axis)
        totals = fastpg.trajectory_log_weights(ratios, mask=mask, axis=axis)
        running = fastpg.cumulative_log_weights(ratios, mask=mask, axis=axis)
        np.testing.assert_allclose(totals, sums.take(-1, axis), atol=1e-13)
        np.testing.assert_allclose(running, np.where(mask, sums, -np.inf), atol=1e-13)


def test_episodes_end_to_end():
    lengths = [3, 0, 8, 1, 20]
    ratios = np.random.default_rng(0).normal(size=sum(lengths))
    episodes = np.split(ratios, np.cumsum(lengths)[:-1])
    totals = fastpg.trajectory_log_weights(ratios, lengths=lengths)
    running = fastpg.cumulative_log_weights(ratios, lengths=lengths)
    np.testing.assert_allclose(totals, [episode.sum() for episode in episodes])
    np.testing.assert_allclose(running, np.concatenate([episode.cumsum() for episode in episodes]))


def test_long_products_and_zero_weights():
    ratios = np.full(100_000, 0.1, np.float32)
    ratios[60_000] = -np.inf
    totals = fastpg.trajectory_log_weights(ratios, lengths=[50_000, 20_000, 30_000])
    np.testing.assert_allclose(totals, np.float64(ratios[0]) * np.array([5e4, -np.inf, 3e4]))


@pytest.mark.parametrize("lengths", [[2, 2], [4, -1], [1.5, 1.5], [[3]], [2**62] * 4 + [3]])
def test_bad_lengths(lengths):
    with pytest.raises(ValueError, match="lengths"):
        fastpg.trajectory_log_weights(np.zeros(3), lengths=lengths)


def test_mixture_weights():
    rng = np.random.default_rng(0)
    target, behavior, counts = rng.normal(size=37), 900 * rng.normal(size=(4, 37)), [3, 0, 1, 6]
    behavior[1], behavior[0, :5], target[7], behavior[:, 7] = np.nan, -np.inf, -np.inf, -np.inf
    mixture = special.logsumexp(behavior[[0, 2, 3]] + np.log([[0.3], [0.1], [0.6]]), axis=0)
    mixture[7] = 0
    np.testing.assert_allclose(
        fastpg.mixture_log_weights(target, behavior, counts), target - mixture
    )
    with pytest.raises(ValueError, match=r"\(37,\), \(37, 4\) and \(4,\)"):
        fastpg.mixture_log_weights(target, behavior.T, counts)
    with pytest.raises(ValueError, match="counts"):
        fastpg.mixture_log_weights(target, behavior, [1, -1, 1, 1])


def test_effective_sample_size():
    assert fastpg.effective_sample_size([-5000, -5000, -np.inf]) == 2
    assert fastpg.effective_sample_size([-np.inf]) == 0
    with pytest.raises(ValueError, match="nan"):
        fastpg.effective_sample_size([0, np.nan])
