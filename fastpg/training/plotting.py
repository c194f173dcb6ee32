"""Learning curves, with Matplotlib."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastpg.runtime.extras import needing
from fastpg.runtime.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def require_plottable(path: PathLike) -> None:
    """Fail now, rather than after the run that was to be plotted."""
    with needing("plot"):
        from matplotlib.backend_bases import FigureCanvasBase
    kinds = FigureCanvasBase.get_supported_filetypes()
    if os.path.splitext(path)[1][1:].lower() not in kinds:
        raise ValueError(f"cannot plot to {path}; end its name in .png, .svg or .pdf")


@contextlib.contextmanager
def axes_for(path: PathLike | None, x: str, y: str) -> Iterator["Axes"]:
    """Axes that are saved to `path`, or without one belong to pyplot, as notebooks expect."""
    with needing("plot"):
        if path is None:
            from matplotlib.pyplot import figure as new_figure
        else:
            from matplotlib.figure import Figure as new_figure
    axes = new_figure(figsize=(7, 4), layout="constrained").add_subplot()
    axes.set(xlabel=x, ylabel=y.replace("_", " "))
    axes.grid(alpha=0.3)
    yield axes
    if path is not None:
        axes.figure.savefig(path, dpi=120)
