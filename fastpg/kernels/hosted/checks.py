"""An estimator's row of the table, as checks on a record like `fastpg_series`."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from fastpg.compiler.simd.elementary import floor
from fastpg.compiler.simd.memory import address_of, is_given
from fastpg.records import BAD_ARGUMENT, FAULTS, HostSeries
from fastpg.records.estimators import BOTH_KINDS_OF_VALUE, Estimator, Setting, Windows


class Check(NamedTuple):
    """C reports a failure by its `fault`, and `@njit` code by its `complaint`."""

    fails: Callable[[HostSeries], int]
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


def memory_check(row: Estimator) -> Check:
    """For callers that bring their own buffers."""
    return Check(functools.partial(_has_bad_buffers, row), BAD_ARGUMENT, FAULTS[BAD_ARGUMENT])


def scratch_size(steps: int, sequences: int) -> int:
    """FASTPG_SCRATCH in fastpg.h."""
    return (2 * steps + 1) * sequences + 1


def _is_refused(setting: Setting, host: HostSeries) -> int:
    return ~setting.allows(1.0 * getattr(host, setting.name), floor)


def _has_both_kinds_of_value(host: HostSeries) -> int:
    return is_given(host.next_values) & is_given(host.last_value)


def _has_bad_buffers(row: Estimator, host: HostSeries) -> int:
    written = (*row.outputs, "scratch") if isinstance(row.recurrence, Windows) else row.outputs
    names = (*written, *row.arrays, *row.optional_arrays)
    sizes = dict.fromkeys(names, host.steps * host.sequences)
    sizes |= {"last_value": host.sequences, "scratch": scratch_size(host.steps, host.sequences)}
    if row.per_sequence:
        sizes["out"] = host.sequences

    def overlap(first: str, second: str) -> int:
        one, other = getattr(host, first), getattr(host, second)
        return (
            is_given(other)
            & (address_of(one) < address_of(other + sizes[second]))
            & (address_of(other) < address_of(one + sizes[first]))
        )

    failures: list[int] = [host.steps < 0, host.sequences < 0]
    failures += [
        ~is_given(getattr(host, name)) & (sizes[name] > 0) for name in written + row.arrays
    ]
    failures += [
        overlap(name, other) for index, name in enumerate(written) for other in names[index + 1 :]
    ]
    return functools.reduce(operator.or_, failures)
