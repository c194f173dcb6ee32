"""An ordered queue of work that any number of threads share.

An item is claimed only once those that it needs are finished, so a thread that waits holds nothing
up, and one thread alone can do all of it.
"""

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.memory import fetch_add, read_shared, replace_shared
from fastpg.compiler.simd.values import Pointer
from fastpg.records import QUEUE_WORDS

DROPPED = 2**48  # the next item is beyond this once the rest are dropped
_FINISHED, _SEATED = QUEUE_WORDS // 2, QUEUE_WORDS - 1  # cache lines away from the first counter


@inline
def take_seat(queue: Pointer[int], seats: int) -> bool:
    """Whether this thread is wanted, or would only draw the data away from others' caches."""
    return fetch_add(queue + _SEATED, 1) < seats


@inline
def next_item(queue: Pointer[int]) -> int:
    return read_shared(queue)


@inline
def finished_items(queue: Pointer[int]) -> int:
    return read_shared(queue + _FINISHED)


@inline
def claim(queue: Pointer[int], item: int) -> bool:
    """Whether this thread got it before any other."""
    return replace_shared(queue, item, item + 1)


@inline
def finish(queue: Pointer[int]) -> None:
    fetch_add(queue + _FINISHED, 1)


@inline
def drop_the_rest(queue: Pointer[int]) -> None:
    fetch_add(queue, DROPPED)
