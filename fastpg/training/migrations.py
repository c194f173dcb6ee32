"""Bringing older checkpoints up to date. Each function edits a tree into the next format."""

import functools
from collections.abc import Callable

import numpy as np

from fastpg.runtime.state import State

_FORMAT_1_COLUMNS = [
    "steps",
    "episodes",
    "returns",
    "reward_per_step",
    "entropy",
    "kl",
    "ess",
    "time",
]
_FORMAT_1_FLEET = (
    "states",
    "simulator_streams",
    "policy_streams",
    "observations",
    "masks",
    "episodes",
    "returns",
    "lengths",
)
_FORMAT_3_REWARD_LEVEL = ("gamma", "usual", "closing", "horizon", "survived", "offset")


def _from_format_1(tree: State) -> None:
    tree["key"], tree["steps"], tree["episodes"] = tree["counters"]
    tree["linear_schedules"], tree["notes"] = {}, {}
    tree["uncounted"] = dict.fromkeys(("ages", "returns", "open_ages"), np.zeros(0))

    if tree["collector"]["fleet"]:
        fleet = zip(_FORMAT_1_FLEET, tree["collector"]["fleet"], strict=True)
        tree["collector"]["fleet"] = dict(fleet)

    # Every episode was counted as it ended.
    rows = tree["logs"]["history"]["rows"]
    counted = rows[:, _FORMAT_1_COLUMNS.index("episodes")]
    tree["history"] = {
        "columns": [*_FORMAT_1_COLUMNS, "counted"],
        "rows": np.column_stack([rows, counted]),
    }

    learnt = tree["learnt"]
    policy = learnt["policy"]
    policy["key_order"] = policy["action_key_order"] = None  # which is that of the environment
    policy["fixed_own"] = policy.pop("_fixed_log_std", np.zeros(0))
    if "observed" in learnt:
        learnt["scaler"] = {"observed": learnt["observed"]}
    if "adam" in learnt:
        learnt["actor"] = {"adam": learnt["adam"], "key": learnt["value_function"]["key"]}
    if "fitted" in learnt:
        learnt["fitted_baseline"] = {"critic": learnt["fitted"]}
    if "trials" in learnt:
        learnt["trials"] |= {"rows": tree["logs"]["trials"], "first": 0}


def _from_format_2(tree: State) -> None:
    learnt, uncounted = tree["learnt"], tree["uncounted"]
    uncounted["lengths"] = np.full(len(uncounted["returns"]), np.nan)

    # Only the policy knows its first layer's shape, so it converts its own parameters.
    policy, critic = learnt["policy"], learnt.get("value_function", {})
    policy["given_own"], policy["params_are_standard"] = policy.pop("fixed_own"), True
    scaler = learnt.pop("scaler", {})
    _visit(learnt, functools.partial(_add_standardizer, scaler.get("observed")))
    _visit(learnt, _add_extremes)
    _visit(learnt, _restart_ascent)

    # Settings under which the run goes on as it was configured.
    learnt["reward_search"] = {"ends_at": -np.inf}
    if scaler and critic and "critic" not in tree["own_options"]:
        learnt["value_function"] = {"inner": critic} | dict.fromkeys(_FORMAT_3_REWARD_LEVEL, 0.0)
    if "trials" in learnt:
        learnt |= {"tuning": {}, "stepped_to": policy["params"]}
    if "actor" in learnt:
        learnt["actor"] |= {"output_units": 0.0, "safe_rate": np.inf}
        tree["options"]["kl_per_update"] = None


def _from_format_3(tree: State) -> None:
    tree["uncounted"] |= {"sums": [], "open_sums": []}
    flights = {"clock": 0, "longest": 0, "lanes": {}, "asked": {}, "steps": {}, "ended": {}}
    tree["host"] = {"ids": [], "lanes": [], "free": [], "begun": 0, "flights": flights}
    tree["draws"] = {"keys": np.zeros(0), "log_probs": np.zeros(0), "exported": None}
    tree["limits"], tree["multipliers"] = None, []


def _visit(tree: object, edit: Callable[[State], None]) -> None:
    if isinstance(tree, dict):
        edit(tree)
    if isinstance(tree, dict | list):
        for member in tree.values() if isinstance(tree, dict) else tree:
            _visit(member, edit)


def _add_standardizer(observed: State | None, part: State) -> None:
    layers = part.get("model") or part.get("layers")
    if not isinstance(layers, dict) or layers.keys() != {"shift", "scale", "limit"}:
        return
    was_used = layers["shift"].any() or (layers["scale"] != 1).any()
    # A policy may have been standardised by an earlier agent, whose moments are gone.
    implied = {"count": int(was_used), "mean": layers["shift"], "variance": layers["scale"] ** -2}
    seen = observed if was_used and observed and observed["count"] else implied
    layers["standardizer"] = {name: layers.pop(name) for name in ("shift", "scale", "limit")}
    layers["standardizer"]["seen"] = dict(seen)


def _add_extremes(part: State) -> None:
    """Running moments did not keep them. The data reach about a standard deviation at least."""
    if part.keys() == {"count", "mean", "variance"}:
        std = np.sqrt(part["variance"])
        part["lowest"], part["highest"] = part["mean"] - std, part["mean"] + std


def _restart_ascent(part: State) -> None:
    """Its averages were of gradients in other coordinates, and last only some twenty updates."""
    if part.keys() == {"adam", "observed"}:
        part["adam"] = {name: np.zeros_like(each) for name, each in part["adam"].items()}


MIGRATIONS: dict[int, Callable[[State], None]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
}
