"""Random inputs for the estimators."""

import numpy as np
import oracle
import pytest

import fastpg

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
