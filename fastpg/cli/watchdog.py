"""Making sure that Ctrl-C and SIGTERM end the command, even if a simulator is stuck."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from typing import Self

from fastpg.runtime._alarm import wait_for_stop_signal

GRACE_SECONDS = 5  # for an orderly stop; Docker waits 10 before it kills
LONGEST_SECONDS = 20  # and for saving after that


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled as Ctrl-C is."""


class Watchdog:
    """A signal asks the main thread to stop. If it has not within the grace period, or a second
    signal comes, a thread calls `last_words` and ends the process.
    """

    def __init__(self) -> None:
        self.last_words: Callable[[], None] = lambda: None

    def __enter__(self) -> Self:
        # Python's handlers wait for the main thread, but the wakeup pipe is written at once.
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        self._usual_wakeup = signal.set_wakeup_fd(self._writing)
        self._usual_handler = signal.signal(signal.SIGTERM, _terminate)
        self._thread = threading.Thread(target=self._watch, name="fastpg-watchdog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        signal.signal(signal.SIGTERM, self._usual_handler)
        signal.set_wakeup_fd(self._usual_wakeup)
        os.write(self._writing, b"\0")
        self._thread.join()
        os.close(self._reading)
        os.close(self._writing)

    def _watch(self) -> None:
        if not (number := wait_for_stop_signal(self._reading, LONGEST_SECONDS)):
            return
        heard = select.select([self._reading], [], [], GRACE_SECONDS)[0]
        if heard and os.read(self._reading, 1) == b"\0":
            signal.alarm(0)
            return
        try:
            self.last_words()
        except Exception as error:
            print("fastpg:", error, file=sys.stderr)
        finally:
            print("fastpg: stopped without waiting for the run", file=sys.stderr, flush=True)
            os._exit(128 + number)


def _terminate(*_: object) -> None:
    raise Terminated


# A signal to a simulator's own subprocess is no signal to us.
os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
