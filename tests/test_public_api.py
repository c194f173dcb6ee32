import re
from pathlib import Path

import fastpg


def test_the_reference_names_every_export():
    reference = set(
        re.findall(r"\w+", Path(__file__).parent.parent.joinpath("docs/api.md").read_text())
    )
    assert set(fastpg.__all__) <= reference
