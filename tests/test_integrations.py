import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("extra", "missing"), [("sb3", "stable_baselines3"), ("torchrl", "torch"), ("torch", "torch")]
)
def test_a_missing_framework_gives_the_install_command(monkeypatch, extra, missing):
    for name in [name for name in sys.modules if name.startswith(f"{missing}.")] + [missing]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"fastpg.integrations.{extra}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "fastpg-rl\[{extra}\]"'):
        importlib.import_module(f"fastpg.integrations.{extra}")
