"""Saving an agent while it learns."""

from types import TracebackType
from typing import Self

from fastpg.runtime.checks import whole_number
from fastpg.runtime.files import PathLike, require_writable
from fastpg.training.algorithm import Algorithm
from fastpg.training.archive import require_savable
from fastpg.training.checkpoint import write_checkpoint


class Autosave:
    """Saves to `path`, if there is one, `every` so many episodes and when its block ends."""

    def __init__(self, agent: Algorithm, path: PathLike | None, every: int | None) -> None:
        if path is None and every is not None:
            raise ValueError("save_every needs save_to")
        self._agent, self._path = agent, path
        self.every = None if every is None else whole_number("save_every", every)
        self._saved_episodes, self._saved_steps = agent.episodes, agent.steps
        self.steps_on_disk: int | None = None  # of the last checkpoint that was written whole
        if path is not None:
            require_writable(path)
            agent.notes["save_every"] = self.every
            require_savable(agent.state())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self._save()
        else:
            self.save_progress()

    def save_if_due(self) -> None:
        if self.every and self._agent.episodes - self._saved_episodes >= self.every:
            self._save()

    def save_progress(self) -> None:
        """Save only if there is something new, so a run that fails at once overwrites nothing."""
        if self._agent.steps > self._saved_steps:
            self._save()

    def _save(self) -> None:
        if self._path is not None:
            write_checkpoint(self._agent, self._path)
            self._saved_episodes = self._agent.episodes
            self._saved_steps = self.steps_on_disk = self._agent.steps
