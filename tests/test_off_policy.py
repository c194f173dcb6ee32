import numpy as np
import pytest
from scipy import stats

import fastpg

METHODS = ("is", "wis", "pdis", "wpdis", "dr", "wdr")
GAMMA, HORIZON = 0.9, 5
# Three states and two actions; state 2 ends the episode.
MOVES = np.array([[[0.7, 0.2, 0.1], [0.1, 0.7, 0.2]], [[0.5, 0.3, 0.2], [0.2, 0.5, 0.3]]])
REWARDS = np.array([[0.0, 1], [2, -1]])
BEHAVIOR, TARGET = np.full((2, 2), 0.5), np.array([[0.35, 0.65], [0.6, 0.4]])


def true_value():
    values = np.zeros(3)
    for _ in range(HORIZON):
        values[:2] = (TARGET * (REWARDS + GAMMA * MOVES @ values)).sum(1)
    return values[0]


def logged_episodes(rng, count):
    """With a crude model of Q, which the doubly robust methods must survive."""
    states, rows, model = np.zeros(count, int), [], REWARDS + 0.7
    for _ in range(HORIZON):
        live, s, a = states < 2, states % 2, rng.integers(2, size=count)
        ratios = np.log(TARGET / BEHAVIOR)[s, a]
        rows.append((REWARDS[s, a], ratios, live, (TARGET * model).sum(1)[s], model[s, a]))
        moved = (rng.random((count, 1)) > MOVES[s, a].cumsum(1)).sum(1)
        states = np.where(live, moved, 2)
    names = ("rewards", "log_ratios", "mask", "values", "q_values")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def by_definition(method, rewards, log_ratios, mask, values, q_values):
    weights = np.exp(np.cumsum(np.vstack([0 * log_ratios[:1], log_ratios * mask]), 0))
    weights /= weights.sum(1, keepdims=True) if method[0] == "w" else weights.shape[1]
    discounts = GAMMA ** np.arange(len(rewards))[:, None] * mask
    if method in ("is", "wis"):
        return (discounts * weights[-1] * rewards).sum()
    if method.endswith("pdis"):
        return (discounts * weights[1:] * rewards).sum()
    return (discounts * (weights[1:] * (rewards - q_values) + weights[:-1] * values)).sum()


@pytest.mark.parametrize("method", METHODS)
def test_equals_the_definition_in_every_form(method):
    data = logged_episodes(np.random.default_rng(0), 40)
    expected = by_definition(method, **data)
    data = {name: np.insert(array, 3, 0, axis=1) for name, array in data.items()}  # all padding
    padded = fastpg.off_policy_value(**data, gamma=GAMMA, method=method, seed=0)
    assert padded.value == pytest.approx(expected, rel=1e-12)

    options = {"gamma": GAMMA, "method": method.upper(), "seed": 0}
    mask = data.pop("mask").T
    spoilt = {name: np.where(mask, array.T, np.nan) for name, array in data.items()}
    assert fastpg.off_policy_value(**spoilt, mask=mask, axis=1, **options) == padded
    flat = {name: array.T[mask] for name, array in data.items()}
    assert fastpg.off_policy_value(**flat, lengths=mask.sum(1), **options) == padded


@pytest.mark.parametrize("method", METHODS)
def test_bias_and_coverage(method):
    rng, truth = np.random.default_rng(1), true_value()
    results = [
        fastpg.off_policy_value(**logged_episodes(rng, 300), gamma=GAMMA, method=method, seed=seed)
        for seed in range(400)
    ]
    if method[0] != "w":
        assert stats.ttest_1samp([result.value for result in results], truth).pvalue > 0.01
    assert 0.92 <= np.mean([low < truth < high for _, (low, high), *_ in results]) <= 0.98
    assert results[0].warning is None


@pytest.mark.parametrize("method", ["wis", "wpdis"])
def test_weights_thousands_of_logs_apart(method):
    rewards, ratios = np.ones((4000, 5)) * [1, 2, 3, 4, 5], np.ones((4000, 5)) * np.arange(5)
    result = fastpg.off_policy_value(
        rewards, ratios, gamma=1, method=method, confidence=0.8, seed=0
    )
    assert result.value == pytest.approx(20_000, rel=1e-4)
    # One episode has all the weight, so the interval reaches far below what resampling finds.
    assert result.interval[0] < 0.5 * result.value
    assert result.interval[1] >= result.value
    assert (result.ess, result.max_weight_share) == (1, 1)
    assert "only 1.0 episodes" in result.warning
    with pytest.raises(ValueError, match="overflow; use the self-normalised 'wis'"):
        fastpg.off_policy_value(rewards, ratios, gamma=1, method="is")


def test_intervals_do_not_depend_on_threads(threads):
    data, results = logged_episodes(np.random.default_rng(0), 500), set()
    for count in (1, 5):
        threads(count)
        results.add(fastpg.off_policy_value(**data, gamma=GAMMA, seed=3))
    assert len(results) == 1


@pytest.mark.parametrize("method", METHODS)
def test_all_weights_zero(method):
    data = logged_episodes(np.random.default_rng(0), 9)
    data["log_ratios"][0] = -np.inf
    with pytest.raises(ValueError, match="weight is 0"):
        fastpg.off_policy_value(**data, gamma=1, method=method)
    data["log_ratios"][0, 0] = 0
    result = fastpg.off_policy_value(**data, gamma=1, method=method, seed=0)
    assert np.isfinite([result.value, *result.interval]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "wpids"}, "did you mean 'wpdis'"),
        ({"method": "dr"}, "needs values and q_values"),
        ({"rewards": [1, np.nan]}, "rewards must be finite"),
        ({"log_ratios": [0, np.inf]}, "log_ratios must be finite"),
        ({"log_ratios": [0]}, r"\(1,\).*\(2,\)"),
        ({"confidence": 95}, "confidence"),
        ({"lengths": [1]}, "lengths add up to 1"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        fastpg.off_policy_value(**{"rewards": [1, 2], "log_ratios": [0, 0], "gamma": 1} | change)


def test_negligible_weights_are_flagged():
    result = fastpg.off_policy_value(np.ones((3, 40)), np.full((3, 40), -300), gamma=1, method="is")
    assert "should average 1" in result.warning


@pytest.mark.parametrize("method", METHODS)
def test_rows_in_any_order(method):
    rng = np.random.default_rng(0)
    data, options = logged_episodes(rng, 40), {"gamma": GAMMA, "method": method, "seed": 0}
    order, (steps, episodes) = rng.permutation(200), np.indices((HORIZON, 40))
    columns = data | {"episode_ids": (100 + episodes).astype(str), "times": steps.astype("M8[s]")}
    rows = {name: array.ravel()[order] for name, array in columns.items()}
    assert fastpg.off_policy_value(**rows, **options) == fastpg.off_policy_value(**data, **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"episode_ids": [7, 7], "times": [3, 3]}, "episode 7 has two rows at time 3"),
        ({"episode_ids": [1, "1"]}, "mixes kinds"),
        ({"episode_ids": [1, np.nan]}, "missing"),
        ({"episode_ids": [1, 1], "times": ["9", "10"]}, "numbers or timestamps"),
        ({"times": [0, 1]}, "needs episode_ids"),
    ],
)
def test_ambiguous_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        fastpg.off_policy_value([1, 2], [0, 0], gamma=1, **rows)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_tail_shape(shape):
    weights = stats.genpareto.rvs(shape, size=(1, 20_000), random_state=0)
    result = fastpg.off_policy_value(weights, np.log(weights), gamma=1, seed=0)
    assert (len(result), result.tail_shape) == (5, pytest.approx(shape, abs=0.2))
    tail_alone = result._replace(ess=100, max_weight_share=0, mean_weight=1)
    assert (tail_alone.warning is None) == (shape < 0.7)
