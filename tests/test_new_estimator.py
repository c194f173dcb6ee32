"""One file and one registration add an estimator. The file is the example in the manual."""

import re
from pathlib import Path

PAGES = "".join(page.read_text() for page in sorted(Path(__file__).parents[1].glob("docs/*.md")))
(EXAMPLE,) = [
    code
    for code in re.findall(r"^```python\n(.*?)^```", PAGES, re.S | re.M)
    if "def clipped_gae" in code
]

COMPARISON = """
    import numba
    import numpy as np
    import pytest
    from clipped import clipped_gae

    import fastpg.kernels

    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, 21, 11))
    terminated, last = rng.random((21, 11)) < 0.2, rng.normal(size=11)
    following = np.vstack([values[1:], last])
    errors = np.clip(rewards + 0.9 * following * ~terminated - values, -0.7, 0.7)
    expected = np.zeros_like(errors)
    for start, sequence in np.ndindex(errors.shape):
        for time in range(start, len(errors)):
            expected[start, sequence] += (0.9 * 0.8) ** (time - start) * errors[time, sequence]
            if terminated[time, sequence]:
                break

    def from_python(limit):
        ends = {"terminated": terminated, "last_value": last}
        return clipped_gae(rewards, values, gamma=0.9, lam=0.8, limit=limit, **ends)

    @numba.njit
    def from_numba(limit):
        return fastpg.kernels.clipped_gae(rewards, values, 0.9, 0.8, limit, terminated, last)

    for call in (from_python, from_numba):
        np.testing.assert_allclose(call(0.7), expected, atol=1e-12)
        with pytest.raises(ValueError, match="limit must be 0 or more"):
            call(-1.0)
        print(call.__name__)
"""


def test_one_file_adds_an_estimator_to_python_and_numba(run_python, tmp_path):
    (tmp_path / "clipped.py").write_text(EXAMPLE)
    assert run_python(COMPARISON).split() == ["from_python", "from_numba"]


RAW_FLAGS = """
from fastpg.estimators.call import estimate
from fastpg.records.estimators import GAMMA, estimator, recurrence

@recurrence(slots=1)
def _with_bonus(step):
    step.write(step.accumulate(step.reward + step.read(step.series.terminated), step.gamma, True))

@estimator(_with_bonus, settings=(GAMMA,))
def with_bonus(rewards, *, gamma, terminated=None, axis=0, out=None):
    return estimate("with_bonus", locals())
"""


def test_a_recurrence_may_read_the_flags_and_never_be_cut(run_python, tmp_path):
    (tmp_path / "bonus.py").write_text(RAW_FLAGS)
    code = """
        import numpy as np
        from bonus import with_bonus
        print(with_bonus(np.ones(64), gamma=1, terminated=np.arange(64) == 40)[0])
    """
    assert float(run_python(code)) == 65
