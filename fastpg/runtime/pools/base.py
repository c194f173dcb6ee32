"""What every pool does, and how results and exceptions come back from another process."""

import abc
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import cloudpickle

type Home = Hashable  # names a process


class WorkerLost(RuntimeError):
    """A worker crashed or hung."""


class Pool(abc.ABC):
    """Calls go by cloudpickle, which carries the lambdas that executors' own pickling refuses."""

    most_shares = 64  # into which it pays to cut a batch of steps

    @abc.abstractmethod
    def map[T](self, calls: Sequence[Callable[[], T]], *, watched: bool = True) -> Iterator[T]:
        """Their results, in order. If `watched`, they step simulators all the time, or hang."""

    def homes(self) -> Sequence[Home]:
        """The processes that can be called by name, and so can keep things between calls."""
        return ()

    def run_at[T](self, calls: Sequence[tuple[Home, Callable[[], T]]]) -> list[T | None]:
        """Their results, with None for each call whose home is gone."""
        raise NotImplementedError

    def notify(self, calls: Sequence[tuple[Home, Callable[[], object]]]) -> None:  # noqa: B027
        """As `run_at`, for calls that tidy up, and that nobody need wait for."""

    def close(self) -> None:  # noqa: B027
        """End any processes that it started. It starts new ones if it is used again."""


def answer(call: bytes) -> bytes:
    """What a worker does. Pickling an exception drops its cause and traceback, so they go apart."""
    try:
        return bytes(cloudpickle.dumps((cloudpickle.loads(call)(), None)))
    except Exception as error:
        story = "".join(traceback.format_exception(error))
        chain = [_sendable(each) for each in (error, error.__cause__)]
        return bytes(cloudpickle.dumps((None, (*chain, story))))


def unpacked(answered: bytes) -> Any:
    result, failure = cloudpickle.loads(answered)
    if failure is None:
        return result
    error, cause, story = failure
    error.add_note(f"\nIn the worker:\n{story}")
    raise error from cause


def _sendable(error: BaseException | None) -> BaseException | None:
    try:
        return cloudpickle.loads(cloudpickle.dumps(error))  # type: ignore[no-any-return]
    except Exception:
        return RuntimeError(repr(error))
