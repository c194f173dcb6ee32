"""Bringing older checkpoints up to date. Each function edits a tree into the next format."""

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
    learnt.setdefault("policy_was_supplied", True)
    if "observed" in learnt:
        learnt["scaler"] = {"observed": learnt["observed"]}
    if "adam" in learnt:
        learnt["actor"] = {"adam": learnt["adam"], "key": learnt["value_function"]["key"]}
    if "fitted" in learnt:
        learnt["fitted_baseline"] = {"critic": learnt["fitted"]}
    if "trials" in learnt:
        learnt["trials"] |= {"rows": tree["logs"]["trials"], "first": 0}


MIGRATIONS: dict[int, Callable[[State], None]] = {1: _from_format_1}
