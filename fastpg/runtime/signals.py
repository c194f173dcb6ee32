"""Holding Ctrl-C back from code that would lose it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Handle Ctrl-C or SIGTERM once the block ends, or at once if it comes a second time.

    LLVM calls back into Python through ctypes, which swallows an exception that a handler raises.
    """
    if threading.current_thread() is not threading.main_thread():  # handlers never run here
        yield
        return
    installed = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {int(number): handler for number, handler in installed.items() if callable(handler)}
    held: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if number in held:
            handlers[number](number, frame)
        else:
            held.append(number)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held:
            handlers[number](number, None)
