"""Users' own executors, and Dask's, whose workers can be told apart."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from typing import Any

import cloudpickle

from fastpg.runtime.pools.base import Home, Pool, answer, unpacked

_SECONDS_BETWEEN_ROLL_CALLS = 1


class ExecutorPool(Pool):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def map[T](self, calls: Sequence[Callable[[], T]], *, watched: bool = True) -> Iterator[T]:
        futures = [self._executor.submit(answer, cloudpickle.dumps(call)) for call in calls]
        with _cancelling(futures):
            for future in futures:
                yield unpacked(future.result())


class DaskPool(ExecutorPool):
    """Takes a client, or the executor that it gave."""

    def __init__(self, executor: Any) -> None:
        self._client = getattr(executor, "_client", executor)
        self._settings: dict[str, Any] = getattr(executor, "_kwargs", {}) | {"pure": False}
        super().__init__(self._client.get_executor(**self._settings))

    def homes(self) -> Sequence[Home]:
        """Waits for a first worker. Those that the executor's settings rule out are left out."""
        while not (suitable := self._suitable()):
            time.sleep(_SECONDS_BETWEEN_ROLL_CALLS)
        return suitable

    def run_at[T](self, calls: Sequence[tuple[Home, Callable[[], T]]]) -> list[T | None]:
        from distributed import KilledWorker

        futures = {self._submit_at(home, call): home for home, call in calls}
        with _cancelling(list(futures)):
            waiting = set(futures)
            while waiting := wait(waiting, _SECONDS_BETWEEN_ROLL_CALLS).not_done:
                alive = self._client.nthreads()  # a task would wait for its dead worker for ever
                waiting = {future for future in waiting if futures[future] in alive}
            return [
                unpacked(each.result())
                if each.done() and not isinstance(each.exception(), KilledWorker)
                else None
                for each in futures
            ]

    def notify(self, calls: Sequence[tuple[Home, Callable[[], object]]]) -> None:
        from distributed import fire_and_forget

        alive = self._client.nthreads() if self._client.status == "running" else ()
        for home, call in calls:
            if home in alive:
                fire_and_forget(self._client.submit(call, workers=[home], pure=False))

    def _submit_at(self, home: Home, call: Callable[[], object]) -> Future[bytes]:
        pinned = self._settings | {"workers": [home], "allow_other_workers": False}
        return self._client.get_executor(**pinned).submit(answer, cloudpickle.dumps(call))  # type: ignore[no-any-return]

    def _suitable(self) -> list[Home]:
        named = self._settings.get("workers")
        needs = self._settings.get("resources") or {}
        names = {named} if isinstance(named, str | int) else set(named or ())
        return sorted(
            address
            for address, worker in self._client.scheduler_info(n_workers=-1)["workers"].items()
            if not names or names & {address, worker["name"], worker["host"]}
            if all(worker["resources"].get(name, 0) >= amount for name, amount in needs.items())
        )


@contextlib.contextmanager
def _cancelling(futures: Sequence[Future[Any]]) -> Iterator[None]:
    try:
        yield
    finally:
        for future in futures:
            future.cancel()
