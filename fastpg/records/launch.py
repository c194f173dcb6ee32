"""What every kernel takes."""

from typing import Any, NamedTuple, TypeAlias

Buffer: TypeAlias = Any  # a contiguous array in Python, and a pointer to its data in a kernel


class Task(NamedTuple):
    """Which share of a launch a kernel is to do. The launcher fills it in."""

    number: int
    total: int
    worker: int
    poll: int
    job: int
