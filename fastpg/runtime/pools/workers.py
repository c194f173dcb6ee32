"""Worker processes of our own, which are watched while they work and never outlive their parent.

loky starts them. Unlike multiprocessing it neither forks nor runs the main script again.
"""

import collections
import contextlib
import mmap
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import reduction, util
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import numpy as np
import psutil
from loky.backend import get_context

from fastpg.records import CALLS, EPISODE, STEP, WHEREABOUTS_SIZE
from fastpg.runtime import whereabouts
from fastpg.runtime._alarm import exit_after_parent
from fastpg.runtime.checks import positive
from fastpg.runtime.pools.base import Home, Pool, WorkerLost, answer, unpacked
from fastpg.runtime.threads import set_num_threads

TIMEOUT_VARIABLE = "FASTPG_WORKER_TIMEOUT"
USUAL_TIMEOUT, WARNING_SECONDS = 600, 10  # that one call of a simulator may take
NOWHERE = -1  # in place of an episode
_GRACE_SECONDS = 2  # for a worker to close its environments
_SECONDS_BETWEEN_LOOKS = 0.25


class Workers(Pool):
    """Up to `count` processes, each started when it is first needed. A failure ends them all."""

    def __init__(self, count: int) -> None:
        self.most_shares = count
        self._workers: list[_Worker] = []
        self._has_warned = False
        self._timeout = _timeout()
        # Unlike weakref's, this runs before multiprocessing waits for its children at exit.
        util.Finalize(self, _end, (self._workers,), exitpriority=10)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.most_shares,)

    def map[T](self, calls: Sequence[Callable[[], T]], *, watched: bool = True) -> Iterator[T]:
        return self._results([(None, call) for call in calls], watched)

    def homes(self) -> Sequence[Home]:
        return range(self.most_shares)

    def run_at[T](self, calls: Sequence[tuple[Any, Callable[[], T]]]) -> list[T | None]:
        return list(self._results(calls, watched=True))

    def notify(self, calls: Sequence[tuple[Any, Callable[[], object]]]) -> None:
        self.run_at([(home, call) for home, call in calls if home < len(self._workers)])

    def close(self) -> None:
        _end(self._workers)

    def _results[T](
        self, calls: Sequence[tuple[int | None, Callable[[], T]]], watched: bool
    ) -> Iterator[T]:
        """Each call is for the worker with that index, or for any."""
        unsent, answers = collections.deque(enumerate(calls)), dict[int, bytes | WorkerLost]()
        try:
            self._start(max([len(calls), *(index + 1 for index, _ in calls if index)]))
            for number in range(len(calls)):
                while number not in answers:
                    self._send(unsent)
                    self._listen(answers, watched)
                if isinstance(answered := answers.pop(number), WorkerLost):
                    raise answered
                self._send(unsent)
                yield unpacked(answered)
        finally:
            if any(worker.number is not None for worker in self._workers):
                self.close()

    def _start(self, count: int) -> None:
        self._workers[:] = [each for each in self._workers if each.parent == os.getpid()]
        while len(self._workers) < min(count, self.most_shares):
            self._workers.append(_Worker())

    def _send(self, unsent: collections.deque[Any]) -> None:
        for index, worker in enumerate(self._workers):
            if unsent and worker.number is None and unsent[0][1][0] in (None, index):
                number, (_, call) = unsent.popleft()
                worker.begin(number, cloudpickle.dumps(call))

    def _listen(self, answers: dict[int, bytes | WorkerLost], watched: bool) -> None:
        """A loss is an answer too, so that the calls before it still give their results."""
        busy = [(each.number, each) for each in self._workers if each.number is not None]
        busy = [(number, worker) for number, worker in busy if number not in answers]
        ready = wait([worker.pipe for _, worker in busy], _SECONDS_BETWEEN_LOOKS)
        for number, worker in busy:
            try:
                # A dead worker's own children may hold its pipe open.
                if worker.pipe in ready or not worker.process.is_alive():
                    answers[number] = worker.finish()
                elif watched:
                    self._check_progress(worker)
            except WorkerLost as loss:
                answers[number] = loss

    def _check_progress(self, worker: "_Worker") -> None:
        silence = worker.silence()
        if silence > self._timeout:
            raise WorkerLost(
                f"{worker.place}: its worker hung for {self._timeout:g} s; "
                f"if it was only slow, set {TIMEOUT_VARIABLE} to more seconds"
            )
        if silence > WARNING_SECONDS and worker.where[EPISODE] != NOWHERE and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"worker {worker.process.pid} has been in {worker.place} for {silence:.0f} s, "
                f"and will count as hung after {self._timeout:g}; see {TIMEOUT_VARIABLE}",
                stacklevel=2,
            )


class _Worker:
    def __init__(self) -> None:
        context, self.parent = get_context("loky"), os.getpid()
        self.pipe, theirs = context.Pipe()
        with tempfile.TemporaryFile() as file, theirs:
            file.truncate(8 * WHEREABOUTS_SIZE)
            self.where = _mapped(file.fileno())
            arguments = theirs, _Inherited(file.fileno()), self.parent
            self.process = context.Process(target=_serve, args=arguments, name="fastpg-worker")
            self.process.start()
        self.number: int | None = None  # of the call that it is working on
        self._calls: int | None = None
        self._silence = self._last_look = 0.0

    @property
    def place(self) -> str:
        episode, step = self.where[[EPISODE, STEP]]
        return "its set-up" if episode == NOWHERE else f"episode {episode}, step {step}"

    def begin(self, number: int, call: bytes) -> None:
        self.number, self.where[EPISODE], self._calls = number, NOWHERE, None
        with contextlib.suppress(OSError):  # if it has died, `finish` says so
            self.pipe.send_bytes(call)

    def finish(self) -> bytes:
        with contextlib.suppress(EOFError, OSError):
            if self.pipe.poll():
                answered, self.number = self.pipe.recv_bytes(), None
                return bytes(answered)
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode or 0
        fate = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        raise WorkerLost(f"{self.place}: its worker {fate}")

    def silence(self) -> float:
        """Seconds since its simulator was last called, without any for which all were suspended."""
        now, calls = time.monotonic(), int(self.where[CALLS])
        if calls != self._calls:
            self._calls, self._silence = calls, 0.0
        else:
            self._silence += min(now - self._last_look, 2 * _SECONDS_BETWEEN_LOOKS)
        self._last_look = now
        return self._silence


class _Inherited:
    """A file descriptor that a new process is to have too."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _detached, (reduction.DupFd(self._descriptor),)


def _detached(descriptor: Any) -> int:
    return int(descriptor.detach())


def _mapped(descriptor: int) -> Any:
    return np.frombuffer(mmap.mmap(descriptor, 0), np.int64)


def _timeout() -> float:
    setting = os.environ.get(TIMEOUT_VARIABLE, "").strip() or USUAL_TIMEOUT
    with contextlib.suppress(ValueError):
        setting = float(setting)  # type: ignore[assignment]
    return positive(TIMEOUT_VARIABLE, setting, infinite=True)


def _serve(pipe: Connection, descriptor: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    threading.Thread(target=exit_after_parent, args=(parent,), daemon=True).start()
    whereabouts.share(_mapped(descriptor))
    set_num_threads(1)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.send_bytes(answer(pipe.recv_bytes()))


def _end(workers: list[_Worker]) -> None:
    """Ask them to close their environments and exit, and then kill what is left."""
    ending, workers[:] = [each for each in workers if each.parent == os.getpid()], []
    offspring: list[psutil.Process] = []
    for worker in ending:
        if worker.process.is_alive():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(worker.process.pid)
                offspring += [process, *process.children(recursive=True)]
        worker.process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for worker in ending:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in offspring:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for worker in ending:
            worker.process.join()
            worker.pipe.close()
