"""Every public name is documented and typed, and the docstrings' examples run."""

import doctest
import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import fastpg

ROOT = Path(__file__).parent.parent
PUBLIC = {name: getattr(fastpg, name) for name in fastpg.__all__}
# The methods that users call. The others serve the rest of the package.
METHODS = {
    "Agent": "learn tell evaluate save close",
    "Batch": "episode_returns episode_lengths next_observations times",
    "Collector": "collect close",
    "Comparison": "scores plot",
    "Critic": "predict fit values",
    "History": "columns latest to_csv plot recent_return",
    "ImportanceSampledValue": "add add_episode estimate value gradient objective loss",
    "Policy": "params weights bias act sample log_prob copy export",
}
PUBLIC |= {
    f"{owner}.{name}": getattr(PUBLIC[owner], name)
    for owner, names in METHODS.items()
    for name in names.split()
}


def test_the_reference_names_every_export():
    reference = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert set(fastpg.__all__) <= reference


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_names_every_argument(name):
    member = PUBLIC[name]
    assert len(member.__doc__ or "") > 20
    is_data = isinstance(member, property | functools.cached_property) or inspect.ismodule(member)
    is_error = inspect.isclass(member) and issubclass(member, Exception)
    if is_data or is_error or member in (fastpg.Batch, fastpg.Policy):  # which users never call
        return
    arguments = set(inspect.signature(member).parameters) - {"self"}
    assert arguments - set(re.findall(r"\w+", member.__doc__)) == set()


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if ">>>" in (x.__doc__ or "")])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"fastpg": fastpg, "np": np}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed == 0
