"""An estimator's row of the table, as checks on a call from `@njit` code or from C."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from fastpg.compiler.simd.elementary import floor
from fastpg.kernels.hosted.estimators import Call
from fastpg.kernels.sequences.forms import is_present
from fastpg.records import BAD_ARGUMENT
from fastpg.records.estimators import BOTH_KINDS_OF_VALUE, Estimator, Setting


class Check(NamedTuple):
    """C reports a failure by its `fault`, and `@njit` code by its `complaint`."""

    fails: Callable[[Call], int]
    fault: int
    complaint: str


def argument_checks(row: Estimator) -> list[Check]:
    checks = [
        Check(functools.partial(_is_refused, setting), setting.fault, setting.complaint)
        for setting in row.settings
    ]
    if {"next_values", "last_value"} <= set(row.optional_arrays):
        checks.append(Check(_has_both_kinds_of_value, BAD_ARGUMENT, BOTH_KINDS_OF_VALUE))
    return checks


def _is_refused(setting: Setting, call: Call) -> int:
    return ~setting.allows(1.0 * getattr(call, setting.name), floor)


def _has_both_kinds_of_value(call: Call) -> int:
    return is_present(call.next_values) & is_present(call.last_value)
