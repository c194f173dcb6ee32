"""Watching a policy, in a window or in a video."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium

from fastpg.envs.classic import ClassicEnv
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import Env, as_simulator, make
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice
from fastpg.runtime.extras import needing
from fastpg.runtime.files import PathLike, replacing
from fastpg.sampling.one_off import evaluate

_VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi")
_USUAL_FRAME_RATE = 30


def play(
    env: EnvLike,
    policy: Policy,
    *,
    video: PathLike | None = None,
    episodes: int = 1,
    steps: int | None = None,
    seed: int | None = None,
    deterministic: bool = False,
) -> Array:
    """Run a policy in a window, or record it. Needs the `video` extra.

    Parameters
    ----------
    env
        An id, a built-in environment, or your own that was made with `render_mode="rgb_array"`.
    policy : Policy
    video : str or path, optional
        An .mp4, .mov, .mkv or .avi file to write in place of showing a window.
    episodes, steps, seed, deterministic
        As for `evaluate`.

    Returns
    -------
    ndarray
        Shape (episodes,): the scores of the episodes that were drawn.
    """
    with needing("video"), contextlib.ExitStack() as stack:
        drawing = stack.enter_context(_drawing(env))
        rate = drawing.metadata.get("render_fps", _USUAL_FRAME_RATE)
        if video is not None:
            drawing = _Filmed(drawing, stack.enter_context(_video_writer(video, rate)))
        else:
            drawing = stack.enter_context(_in_window(drawing, rate))
        return evaluate(
            drawing, policy, episodes=episodes, steps=steps, seed=seed, deterministic=deterministic
        )


class _Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Hands on a picture of every state."""

    def __init__(self, env: Env, on_frame: Callable[[Any], object]) -> None:
        super().__init__(env)
        self._on_frame = on_frame

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**keywords)
        self._on_frame(self.env.render())
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._on_frame(self.env.render())
        return result


@contextlib.contextmanager
def _drawing(env: EnvLike) -> Iterator[Env]:
    """The task as one environment whose `render` returns a picture."""
    simulator = as_simulator(env)
    made = given = simulator.description
    if isinstance(simulator, ClassicEnv):
        made = copy.deepcopy(simulator)
        made.render_mode = "rgb_array"
    elif (simulator.recipe or isinstance(env, str)) and simulator.name in gymnasium.registry:
        recipe: dict[str, Any] = {"env_id": simulator.name} | (simulator.recipe or {})
        recipe["render_mode"] = "rgb_array"
        made = make(**recipe)
    elif callable(given):
        made = given()
    if getattr(made, "render_mode", None) != "rgb_array" or not isinstance(made, gymnasium.Env):
        raise ValueError(
            f"{simulator.name} draws no pictures; that takes one Gymnasium environment with "
            "render_mode='rgb_array'"
        )
    with contextlib.nullcontext() if made is given else contextlib.closing(made):
        yield made


@contextlib.contextmanager
def _in_window(env: Env, rate: float) -> Iterator[Env]:
    import pygame

    paced = gymnasium.Wrapper[Any, Any, Any, Any](env)
    paced.metadata = {"render_modes": ["human"], "render_fps": rate}
    try:
        yield gymnasium.wrappers.HumanRendering(paced)
    finally:
        pygame.display.quit()  # closing the wrapper would close the user's environment too


@contextlib.contextmanager
def _video_writer(path: PathLike, rate: float) -> Iterator[Callable[[Any], object]]:
    import imageio.v2 as imageio
    import imageio_ffmpeg  # noqa: F401

    suffix = choice("video format", Path(path).suffix, _VIDEO_SUFFIXES)
    # ffmpeg needs a file name of its own, and would read some users' names as options or URLs.
    with replacing(path) as file, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"video{suffix}")
        with imageio.get_writer(draft, "FFMPEG", fps=rate, macro_block_size=2) as writer:
            yield writer.append_data
        file.write(draft.read_bytes())
