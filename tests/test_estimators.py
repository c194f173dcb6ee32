import json
from pathlib import Path

import numpy as np
import oracle
import pytest

import fastpg

CASES = json.loads(Path(__file__).with_name("estimator_cases.json").read_text())
ESTIMATORS = {
    "returns": ("discounted_returns", 1, {}),
    "gae": ("gae", 2, {"lam": 0.8}),
    "td": ("td_advantages", 2, {}),
    "short-window": ("n_step_returns", 2, {"n": 3}),
    "long-window": ("td_advantages", 2, {"n": 7}),
    "lambda": ("lambda_returns", 2, {"lam": 0.8}),
    "vtrace": ("vtrace", 3, {"lam": 0.8, "rho_max": 1.5, "c_max": 0.9, "pg_rho_max": np.inf}),
    "retrace": ("retrace", 4, {"lam": 0.8}),
}
every_estimator = pytest.mark.parametrize(
    ("name", "count", "options"), ESTIMATORS.values(), ids=ESTIMATORS
)


def as_numbers(value):
    if isinstance(value, list):
        return [as_numbers(entry) for entry in value]
    return float(value) if isinstance(value, str) else value


def problem(rng, shape, count, axis=0, masked=True, bootstrap="next_values"):
    """Random arrays and boundaries, with rubbish wherever it must not matter."""
    arrays = list(rng.normal(size=(count, *shape)))
    rate = rng.choice([0.02, 0.3])
    keywords = {"gamma": 0.9, "axis": axis, "terminated": rng.random(shape) < rate}
    if bootstrap == "next_values":
        keywords["truncated"] = rng.random(shape) < rate
        keywords["next_values"] = np.where(keywords["terminated"], np.nan, rng.normal(size=shape))
    else:
        keywords["last_value"] = rng.normal(size=np.delete(shape, axis))
    if masked:
        keywords["mask"] = rng.random(shape) < rng.choice([0.2, 0.9])
        for array in arrays:
            array[~keywords["mask"]] = np.nan
    return arrays, keywords


def assert_matches_oracle(name, arrays, keywords, tolerance=1e-12):
    result = getattr(fastpg, name)(*arrays, **keywords)
    expected = oracle.estimate(name, *arrays, **keywords)
    np.testing.assert_allclose(result, expected, atol=tolerance, rtol=tolerance, equal_nan=False)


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
@pytest.mark.parametrize("inner", [1, 3, 11])
def test_equals_the_oracle(name, count, options, masked, bootstrap, inner):
    rng = np.random.default_rng(inner)
    for steps in (1, 7, 8, *rng.integers(2, 40, 3)):
        arrays, keywords = problem(rng, (2, steps, inner), count, 1, masked, bootstrap)
        assert_matches_oracle(name, arrays, keywords | options)


@pytest.mark.parametrize("inner", [2, 4, 5, 6, 7, 8, 16])
def test_every_interleaving(inner):
    rng = np.random.default_rng(inner)
    for steps in (1, 5, 24):
        arrays, keywords = problem(rng, (steps, inner), 2, bootstrap="last_value")
        assert_matches_oracle("td_advantages", arrays, keywords | {"n": 7})


@pytest.mark.parametrize("shape", [(40, 5000, 1), (3, 60, 4100), (1, 3000, 200)])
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
