import json
from pathlib import Path

import numpy as np
import oracle
import pytest
from problems import assert_matches_oracle, every_estimator, problem

import fastpg
from fastpg import kernels
from fastpg.estimators import layout

CASES = json.loads(Path(__file__).with_name("estimator_cases.json").read_text())


def as_numbers(value):
    if isinstance(value, list):
        return [as_numbers(entry) for entry in value]
    return float(value) if isinstance(value, str) else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_known_case(case):
    function = getattr(fastpg, case["function"])
    arguments = {name: as_numbers(value) for name, value in case["arguments"].items()}
    if case["expected"] == "ValueError":
        with pytest.raises(ValueError, match=r"next_values|shape"):
            function(**arguments)
    else:
        np.testing.assert_allclose(function(**arguments), case["expected"], rtol=1e-12)


@every_estimator
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("bootstrap", ["next_values", "last_value"])
@pytest.mark.parametrize(("outer", "inner"), [(2, 1), (2, 3), (2, 11), (19, 1)])
def test_equals_the_oracle(name, count, options, masked, bootstrap, outer, inner):
    rng = np.random.default_rng(inner)
    for steps in (1, 7, 8, *rng.integers(2, 40, 3)):
        arrays, keywords = problem(rng, (outer, steps, inner), count, 1, masked, bootstrap)
        assert_matches_oracle(name, arrays, keywords | options)


@pytest.mark.parametrize("inner", [2, 4, 5, 6, 7, 8, 16])
def test_every_interleaving(inner):
    rng = np.random.default_rng(inner)
    for steps in (1, 5, 24):
        arrays, keywords = problem(rng, (steps, inner), 2, bootstrap="last_value")
        assert_matches_oracle("td_advantages", arrays, keywords | {"n": 7})


@pytest.mark.parametrize(
    "shape", [(40, 5000, 1), (40_000, 5, 1), (3, 60, 4100), (1, 3000, 200), (1, 2500, 520)]
)
def test_threads_change_no_bit(threads, shape):
    arrays, keywords = problem(np.random.default_rng(0), shape, 2, axis=1)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(fastpg.gae(*arrays, lam=0.8, **keywords))
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
    corner = np.s_[-1, :, -1]
    alone = {k: v[corner] if np.ndim(v) else v for k, v in keywords.items()} | {"axis": 0}
    expected = fastpg.gae(*(array[corner] for array in arrays), lam=0.8, **alone)
    np.testing.assert_allclose(results[0][corner], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options", "masked", "bootstrap", "shape"),
    [
        ("gae", {"lam": 0.8}, False, "last_value", (250, 37, 1)),
        ("gae", {"lam": 0.8}, True, "next_values", (9, 190, 5)),
        ("n_step_returns", {"n": 3}, False, "last_value", (8, 70, 16)),
        ("td_advantages", {"n": 9}, True, "next_values", (7, 33, 37)),
    ],
)
def test_a_large_input_has_a_kernel_of_its_own_that_agrees(name, options, masked, bootstrap, shape):
    arrays, keywords = problem(np.random.default_rng(0), shape, 2, 1, masked, bootstrap)
    assert arrays[0].size >= layout.SPECIALISED_FROM
    assert_matches_oracle(name, arrays, keywords | options)


@pytest.mark.parametrize("gamma", [0.9, 1.0], ids=["forgets", "never forgets"])
def test_threads_share_one_sequence_and_change_no_bit(threads, gamma):
    rewards = np.random.default_rng(0).normal(size=1_000_003)
    terminated = np.zeros(len(rewards), np.uint8)
    terminated[700_000::1000] = 1
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(fastpg.discounted_returns(rewards, gamma=gamma, terminated=terminated))
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
    terminated[12_345] = 2
    with pytest.raises(ValueError, match="only 0 and 1"):
        fastpg.discounted_returns(rewards, gamma=gamma, terminated=terminated)


@pytest.mark.parametrize("steps", [3, 9000])
def test_a_last_value_with_no_axes(steps):
    for shape, last_value in [((steps,), np.array(5.0)), ((steps, 1), np.array([5.0]))] * 2:
        assert (
            fastpg.discounted_returns(np.zeros(shape), gamma=1, last_value=last_value) == 5
        ).all()


def test_a_repeated_call_is_still_checked():
    x = np.ones(3)
    for _ in range(2):
        assert fastpg.gae(x, x, gamma=1, lam=1, last_value=0).tolist() == [2, 1, 0]
    for change, error, message in [
        ({"lam": 2}, ValueError, "lam must be"),
        ({"lam": True}, ValueError, "lam must be"),
        ({"out": x}, ValueError, "overlaps"),
        ({"mask": x[:2]}, ValueError, "mask has shape"),
        ({"lambda_": 1}, TypeError, "lambda_"),
        ({"values": x}, TypeError, "multiple values"),
        ({"value_weight": 1.0}, TypeError, "value_weight"),
    ]:
        with pytest.raises(error, match=message):
            fastpg.gae(x, x, **{"gamma": 1, "lam": 1, "last_value": 0} | change)


@pytest.mark.parametrize("gamma", [-0.1, 1.01, np.nan, "0.9", None])
def test_gamma_outside_the_unit_interval(gamma):
    with pytest.raises(ValueError, match="gamma"):
        fastpg.discounted_returns([1.0], gamma=gamma)


def test_shape_errors_print_both_shapes():
    with pytest.raises(ValueError, match=r"terminated has shape \(3, 1\), but rewards has \(3,\)"):
        fastpg.discounted_returns(np.ones(3), gamma=1, terminated=np.ones((3, 1)))
    with pytest.raises(ValueError, match=r"last_value has shape \(3,\).*\(2,\)"):
        fastpg.discounted_returns(np.ones((3, 2)), gamma=1, last_value=np.ones(3))
    with pytest.raises(ValueError, match="no time axis 2"):
        fastpg.discounted_returns(np.ones((3, 2)), gamma=1, axis=2)


@pytest.mark.parametrize("n", [0, -1, 2.5, True])
def test_bad_window(n):
    with pytest.raises(ValueError, match="n must"):
        fastpg.n_step_returns([1.0], [1.0], gamma=1, n=n, last_value=0)


@every_estimator
def test_per_step_gamma_and_lambda(name, count, options):
    rng = np.random.default_rng(0)
    arrays, keywords = problem(rng, (90,), count)
    for key in {"gamma", "lam"} & (keywords | options).keys():
        options = options | {key: np.where(keywords["mask"], rng.choice([0, 0.5, 1], 90), 7)}
    assert_matches_oracle(name, arrays, keywords | options)
    with pytest.raises(ValueError, match=r"every gamma must be in \[0, 1\]"):
        getattr(fastpg, name)(*arrays, **keywords | options | {"gamma": np.full(90, 1.5)})


@every_estimator
def test_a_missing_value_is_never_guessed(name, count, options):
    estimator, arrays = getattr(fastpg, name), np.ones((count, 4))
    with pytest.raises(ValueError, match="pass next_values"):
        estimator(*arrays, gamma=0.5, truncated=[0, 1, 0, 0], last_value=1.0, **options)
    with pytest.raises(ValueError, match="not both"):
        estimator(*arrays, gamma=0.5, next_values=arrays[0], last_value=1.0, **options)
    # The last step that exists is the one that counts, and termination wins over truncation.
    flags = {"terminated": [0, 0, 1, 0], "truncated": [0, 0, 1, 1], "gamma": 0.5} | options
    assert_matches_oracle(name, arrays, flags | {"mask": [1, 1, 1, 0]})
    if name != "discounted_returns":
        with pytest.raises(ValueError, match="pass last_value or next_values"):
            estimator(*arrays, **flags | {"mask": [1, 1, 0, 0]})


@every_estimator
@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_nothing_crosses_a_stop(name, count, options, poison, flag):
    arrays, keywords = problem(np.random.default_rng(0), (40,), count, masked=False)
    keywords[flag][18] = True
    clean = getattr(fastpg, name)(*arrays, **keywords, **options)
    for array in arrays:
        array[19:] = poison
    result = getattr(fastpg, name)(*arrays, **keywords, **options)
    np.testing.assert_array_equal(np.array(result)[..., :19], np.array(clean)[..., :19])


@pytest.mark.parametrize("n", [1, 4, 7, 30, 10**30])
@pytest.mark.parametrize("poison", [np.nan, 1e300])
def test_a_reward_stays_in_its_windows(n, poison):
    rewards, values = np.random.default_rng(0).normal(size=(2, 100))
    expected = oracle.estimate("n_step_returns", rewards, values, gamma=1, n=n, last_value=2.0)
    rewards[60] = poison
    result = fastpg.n_step_returns(rewards, values, gamma=1, n=n, last_value=2.0)
    sees_it = np.array([t <= 60 < t + n for t in range(100)])
    np.testing.assert_allclose(result[~sees_it], expected[~sees_it], atol=1e-13)
    assert not (result[sees_it] < 1e299).any()


@every_estimator
def test_tiny_gamma_and_integer_rewards(name, count, options):
    arrays = np.random.default_rng(0).integers(-3, 4, (count, 30))
    for gamma in (0, 1e-200, 0.5):
        assert_matches_oracle(name, arrays, {"gamma": gamma, "last_value": 1} | options)


@every_estimator
@pytest.mark.parametrize("gamma", [1.0, 0.99999])
def test_float32_keeps_five_digits_over_100_000_steps(name, count, options, gamma):
    arrays = np.full((count, 100_000), 0.1, np.float32)
    options = options | {key: 1.0 for key in ("lam", "c_max") if key in options}
    options |= {"n": 30_000} if options.get("n") == 7 else {}
    single, double = (
        np.array(
            getattr(fastpg, name)(*arrays.astype(dtype), gamma=gamma, last_value=0.0, **options)
        )
        for dtype in (np.float32, np.float64)
    )
    assert single.dtype == np.float32
    assert np.abs(single - double).max() < 1e-6 * np.abs(double).max()


@pytest.mark.parametrize("function", [fastpg.td_advantages, kernels.td_advantages])
def test_long_windows_keep_small_advantages_beside_large_values(function):
    rewards, values = np.full((2, layout.SPECIALISED_FROM), [[1e-4], [1e4]], np.float32)
    found = function(rewards, values, gamma=1.0, n=10, last_value=1e4)
    np.testing.assert_allclose(found[:-10], 1e-3, rtol=1e-5)


@pytest.mark.parametrize("log_ratios", [[0, 0, 800], [0, 400, 400]])
def test_an_unlimited_trace_stops_at_the_last_step(log_ratios):
    keywords = {"gamma": 0.9, "c_max": np.inf, "last_value": 0}
    with np.errstate(over="ignore"):
        assert_matches_oracle("vtrace", [np.ones(3), np.zeros(3), log_ratios], keywords)


def test_a_strided_out_keeps_its_precision():
    out = np.empty(6)[::2]
    assert fastpg.discounted_returns(np.ones(3, np.float32), gamma=0.9, out=out)[1] == 1.9


def test_identities():
    (rewards, values), keywords = problem(
        np.random.default_rng(1), (50, 11), 2, 0, True, "last_value"
    )
    kept, zeros = np.where(keywords["mask"], values, 0), np.zeros((50, 11))

    def same(first, second):
        np.testing.assert_allclose(first, second, atol=1e-12, equal_nan=False)

    returns = fastpg.discounted_returns(rewards, **keywords)
    same(fastpg.gae(rewards, values, lam=1, **keywords), returns - kept)
    same(fastpg.n_step_returns(rewards, values, n=50, **keywords), returns)
    errors = fastpg.td_advantages(rewards, values, **keywords)
    same(fastpg.gae(rewards, values, lam=0, **keywords), errors)
    mixed = fastpg.lambda_returns(rewards, values, lam=0.7, **keywords)
    same(fastpg.vtrace(rewards, values, zeros, lam=0.7, **keywords).targets, mixed)
    same(fastpg.retrace(rewards, values, values, zeros, lam=0.7, **keywords), mixed)
    same(fastpg.vtrace(rewards, values, zeros - np.inf, **keywords).targets, kept)
