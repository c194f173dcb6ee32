"""Callbacks that write a run's history out as it goes."""

import math
import os
import sys
import time
import weakref

from fastpg.runtime.extras import needing
from fastpg.runtime.files import PathLike, naming_errors
from fastpg.training.algorithm import Algorithm


class CsvLog:
    """Keeps a CSV file of the history up to date, so that a run that is killed leaves one.

    Parameters
    ----------
    path : str or path
        It is emptied at once. The first call writes the whole history, and later ones add to it.
    """

    def __init__(self, path: PathLike) -> None:
        with naming_errors(path):
            self._path, self._file = path, open(path, "w", newline="")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows = 0
        self._columns: tuple[str, ...] = ()

    def __call__(self, agent: Algorithm) -> None:
        if not (history := agent.history):
            return
        with naming_errors(self._path):
            if self._rows and (history.columns != self._columns or self._rows > len(history)):
                self._rows = 0  # a new column, or a new run, needs a new header
                if self._file.seekable():
                    self._file.seek(0)
                    self._file.truncate()
            self._file.write(history.csv_text(self._rows))
            self._file.flush()
        self._columns, self._rows = history.columns, len(history)


class TensorBoardLog:
    """Writes each new row of the history for TensorBoard, by steps. Needs the `tensorboard` extra.

    Parameters
    ----------
    directory : str or path
        It is created if need be. Give each run its own, and a resumed run the same one again.
    """

    def __init__(self, directory: PathLike) -> None:
        with needing("tensorboard"):
            # Unlike SummaryWriter, it starts no thread and holds nothing back from the disk.
            from tensorboardX.event_file_writer import EventsWriter

        self._directory = os.path.abspath(directory)
        with naming_errors(self._directory):
            os.makedirs(self._directory, exist_ok=True)
            # A file is named by the second, and would replace another that was begun in it.
            suffix = f".{time.time_ns()}"
            self._writer = EventsWriter(os.path.join(self._directory, "events"), suffix)
        weakref.finalize(self, self._writer.close)
        self._rows = 0

    def __call__(self, agent: Algorithm) -> None:
        from tensorboardX.proto.event_pb2 import Event

        if self._rows == len(agent.history):
            return
        self._rows = len(agent.history)
        event = Event(wall_time=time.time(), step=agent.steps)
        for name, value in agent.history.latest.items():
            if name != "steps" and not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        with naming_errors(self._directory):
            self._writer.write_event(event)
            self._writer.flush()


class LineLog:
    """Prints a line to stderr now and then, for output that a progress bar would litter."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._printed_at = seconds, time.monotonic()

    def __call__(self, agent: Algorithm) -> None:
        if time.monotonic() - self._printed_at < self._seconds:
            return
        self._printed_at, row = time.monotonic(), agent.history.latest
        score = "reward_per_step" if math.isnan(row["returns"]) else "returns"
        print(
            f"steps {agent.steps:,}  episodes {agent.episodes:,}  {score} {row[score]:.5g}  "
            f"time {row['time']:.0f} s",
            file=sys.stderr,
            flush=True,
        )
