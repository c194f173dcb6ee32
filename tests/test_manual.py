"""The examples, and the code in the README and the docs, run as written."""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = {
    page.name: "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def skip_without_frameworks(code):
    if '"c++"' in code and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    for name in re.findall(
        r"^(?:import|from) (torchrl|torch|stable_baselines3|distributed)\b", code, re.M
    ):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")


@pytest.mark.parametrize("page", [page for page, code in SAMPLES.items() if code])
def test_page(run_python, page):
    skip_without_frameworks(SAMPLES[page])
    assert run_python(SAMPLES[page] + "\nprint('finished')").endswith("finished\n")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(run_python, example):
    """Each example asserts its own outcome."""
    skip_without_frameworks(example.read_text())
    assert run_python(f"import runpy; runpy.run_path({str(example)!r}, run_name='__main__')")
