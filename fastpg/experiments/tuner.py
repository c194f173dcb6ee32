"""Tuning a controller that runs elsewhere, from nothing but each trial's rewards."""

import math
import os
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fastpg.data.parameters import Bounds, Parameters, Params
from fastpg.experiments.loading import MAX_BYTES, explaining_failure
from fastpg.learning.tuning.search import MOST_PARAMETERS, Gain, Outcome, ParameterSearch
from fastpg.runtime.arrays import Array, as_array, finite_array
from fastpg.runtime.checks import fraction, whole_number
from fastpg.runtime.files import PathLike
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import Stateful
from fastpg.training.archive import read_archive, require_format, write_archive
from fastpg.training.plotting import plot_trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT, VERSION = "fastpg tuner", 1
_MOST_AT_ONCE = 256


class Tuner:
    """Asks for trials of a controller's parameters, and says which to deploy.

    It is the search that `ImportanceSamplingPG` makes, for a plant that runs the law itself.

    Parameters
    ----------
    params : array_like or dict
        The values in use today, up to 64. If they are named, so is all that comes back.
    bounds : sequence or dict, optional
        One (low, high) per parameter, with None for no limit.
    path : str or path, optional
        The campaign's file, which is written by every `ask` and `tell`. If it exists, the campaign
        goes on from there.
    seed : int, optional

    Examples
    --------
    >>> tuner = fastpg.Tuner({"gain": 1.0}, bounds={"gain": (0, 10)}, seed=0)
    >>> for _ in range(20):
    ...     trial = tuner.ask()
    ...     tuner.tell(trial, -((trial["gain"] - 3) ** 2))
    >>> round(tuner.best["gain"])
    3
    """

    def __init__(
        self,
        params: Params,
        *,
        bounds: Bounds | None = None,
        path: PathLike | None = None,
        seed: int | None = None,
    ) -> None:
        self._given, self._path = Parameters.of(params, bounds, most=MOST_PARAMETERS), path
        self._campaign = _Campaign(self._given, derive_seeds(seed, 1)[0])
        if path is not None and os.path.exists(path):
            self._resume(path)
        else:
            self._save()

    def __len__(self) -> int:
        """How many trials have been told."""
        return len(self._search.returns)

    @overload
    def ask(self) -> Any: ...
    @overload
    def ask(self, count: int) -> list[Any]: ...
    def ask(self, count: int | None = None) -> Any:
        """The parameters to try next, or a list of `count` to try side by side.

        A trial is asked for again until it has been told, so none is lost in a restart.
        """
        campaign = self._campaign
        wanted = 1 if count is None else whole_number("count", count, most=_MOST_AT_ONCE)
        while len(campaign.pending) < wanted:
            campaign.pending = [*campaign.pending, self._search.propose(campaign.pending)]
        self._save()
        trials = [self._presented(each) for each in campaign.pending[:wanted]]
        return trials[0] if count is None else trials

    def tell(self, params: Params, rewards: ArrayLike, *, conditions: ArrayLike = ()) -> None:
        """Report a trial. If this raises, it has not been counted.

        Parameters
        ----------
        params : array_like or dict
            What was really run, which may be rounded or your own choice. It answers the nearest
            trial that was asked for.
        rewards : float or array_like
            The trial's rewards, or their sum. Give -inf if it had to be aborted.
        conditions : array_like, optional
            Up to 12 numbers that affect the result and that the parameters cannot, such as the
            first observation or the weather. They take luck out of the comparison.
        """
        outcome, campaign = self._outcome(params, rewards, conditions), self._campaign
        before = campaign.state()
        try:
            campaign.answer(outcome)
            self._save()
        except BaseException:
            campaign.restore(before)
            raise

    @property
    def best(self) -> Any:
        """The parameters to deploy: the first ones, until trials show that others are better."""
        return self._presented(self._search.best)

    @property
    def params(self) -> Array:
        """Those of every trial so far, [trials, parameters]."""
        return self._search.tried.copy()

    @property
    def returns(self) -> Array:
        """Those of every trial so far."""
        return self._search.returns.copy()

    def gain(self, confidence: float = 0.95) -> Gain:
        """How much more `best` earns in a trial than the first parameters, with an interval."""
        return self._search.gain(fraction("confidence", confidence))

    def plot_trials(self, path: PathLike | None = None) -> "Figure":
        """Draw each trial's return and parameters, into `path` or else with pyplot."""
        return plot_trials(self.returns, self.params, self._given.names, path)

    @property
    def _search(self) -> ParameterSearch:
        return self._campaign.search

    def _presented(self, params: Array) -> Any:
        return self._given.named(params) if self._given.names else params.copy()

    def _outcome(self, params: Params, rewards: ArrayLike, conditions: ArrayLike) -> Outcome:
        from fastpg.learning.tuning.judge import MOST_CONDITIONS

        tried, given = self._given.vector(params), self._given
        # Rounding may have taken a value just past its bound.
        inside = np.clip(tried, given.low, given.high)
        if not np.allclose(tried, inside, rtol=1e-3, atol=0):
            raise ValueError(f"params must lie within their bounds, but are {params!r}")
        earned = as_array("rewards", rewards)
        total = float(earned.sum(dtype=np.float64))
        if earned.ndim > 1 or not earned.size or not total < math.inf:
            raise ValueError(f"rewards must be one trial's numbers, or -inf, not {rewards!r}")
        dealt, usual = (
            finite_array("conditions", conditions).ravel(),
            self._search.conditions.shape[1],
        )
        if len(dealt) > MOST_CONDITIONS or (usual and len(dealt) not in (0, usual)):
            wanted = usual or f"at most {MOST_CONDITIONS}"
            raise ValueError(f"conditions must hold {wanted} numbers, not {len(dealt)}")
        return Outcome(inside, False, total, dealt)

    def _save(self) -> None:
        if self._path is not None:
            header = {"format": FORMAT, "version": VERSION, "names": self._given.names}
            write_archive(self._path, header | {"campaign": self._campaign.state()})

    def _resume(self, path: PathLike) -> None:
        with explaining_failure(path):
            tree = read_archive(path, MAX_BYTES)
            require_format(tree, FORMAT, VERSION, "a Tuner's file")
            self._campaign.restore(tree["campaign"])
            search = self._search
            saved = Parameters(search.start, search.low, search.high, tuple(tree["names"]))
            pairs = zip(saved[:3], self._given[:3], strict=True)
            if saved.names != self._given.names or not all(np.array_equal(*each) for each in pairs):
                raise ValueError(
                    f"it began from {saved.named(saved.start)}, between {saved.low} and "
                    f"{saved.high}; pass those again, or name another file"
                )


class _Campaign(Stateful):
    """A search, and the trials that were asked for and have not been told."""

    saved = ("search", "pending")
    keeps_shapes = False

    def __init__(self, given: Parameters, key: int) -> None:
        self.search = ParameterSearch(given.start, given.low, given.high, key)
        self.pending: list[Array] = []

    def answer(self, outcome: Outcome) -> None:
        if self.pending:
            nearest = self.search.nearest(outcome.params, among=self.pending)
            self.pending = self.pending[:nearest] + self.pending[nearest + 1 :]
        self.search.learn([outcome])
        self.search.choose()
