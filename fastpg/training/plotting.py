"""Learning curves, with Matplotlib."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.extras import needing
from fastpg.runtime.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 24


def require_plottable(path: PathLike) -> None:
    """Fail now, rather than after the run that was to be plotted."""
    with needing("plot"):
        from matplotlib.backend_bases import FigureCanvasBase
    kinds = FigureCanvasBase.get_supported_filetypes()
    if os.path.splitext(path)[1][1:].lower() not in kinds:
        raise ValueError(f"cannot plot to {path}; end its name in .png, .svg or .pdf")


@contextlib.contextmanager
def figure_for(path: PathLike | None, height: float = 4) -> Iterator["Figure"]:
    """A figure that is saved to `path`, or without one belongs to pyplot, as notebooks expect."""
    with needing("plot"):
        if path is None:
            from matplotlib.pyplot import figure as new_figure
        else:
            from matplotlib.figure import Figure as new_figure
    figure = new_figure(figsize=(7, height), layout="constrained")
    yield figure
    if path is not None:
        figure.savefig(path, dpi=120)


@contextlib.contextmanager
def axes_for(path: PathLike | None, x: str, y: str) -> Iterator["Axes"]:
    with figure_for(path) as figure:
        axes = figure.add_subplot(xlabel=x, ylabel=y.replace("_", " "))
        axes.grid(alpha=0.3)
        yield axes


def plot_trials(
    returns: Array, params: Array | None, names: Sequence[str], path: PathLike | None
) -> "Figure":
    """A panel for the returns, and one for each of the first parameters."""
    columns = [] if params is None else list(params.T[:_MOST_PANELS])
    names = names or [f"params[{index}]" for index in range(len(columns))]
    numbers, failed = np.arange(1, len(returns) + 1), np.isinf(returns)
    with figure_for(path, 2.5 + len(columns)) as figure:
        heights = [2] + [1] * len(columns)
        panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
        for (axes,), name, values in zip(
            panels, ["return", *names], [returns, *columns], strict=False
        ):
            axes.plot(numbers, values, ".")
            axes.plot(numbers[failed], values[failed], "rx")
            axes.set_ylabel(name)
            axes.grid(alpha=0.3)
        axes.set_xlabel("trial")
        if not failed.all():  # one runaway would flatten the rest
            worst, low, best = np.percentile(returns[~failed], [0, 25, 100])
            if best - worst > 20 * (best - low) > 0:
                panels[0, 0].set_yscale("asinh", linear_width=max(abs(low), abs(best)))
    return figure
