"""Applying a recurrence to a stretch of vectors, each in the cheapest loop body that fits it.

plain     a full vector in which no episode ends, which needs no masks
usual     inputs in the forms that most calls pass
general   anything
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastpg.compiler import machine
from fastpg.compiler.simd.lanes import Lanes, any_lane, load
from fastpg.compiler.simd.values import BOOL, INT64, Pointer, Value, branch, coerce, loop
from fastpg.kernels.sequences.forms import Forms, Source, has_forms, using, with_forms
from fastpg.kernels.sequences.step import Step
from fastpg.kernels.sequences.walk import Route
from fastpg.records import NAMED_SLOTS, SCAN_WIDTH, Extent, Loose, Series
from fastpg.records.estimators import Recurrence


class Stretch(NamedTuple):
    """In the `vectors` after the `full` ones, only some lanes are `inside` the data.

    The functions take a vector's index, and `inside` is None if every vector is always full.
    """

    vectors: int
    full: int
    place: Callable[[int], int]
    slots: Callable[[int], Pointer]
    inside: Callable[[int], Lanes] | None = None


class Bodies(NamedTuple):
    recurrence: Recurrence
    route: Route
    extent: Extent
    stretch: Stretch

    def visit(self, series: Series, usual: Sequence[Forms], faults: Lanes) -> Lanes:
        """Bodies for different forms use the slots differently, so one takes the whole stretch."""
        count = self.stretch.vectors
        is_fixed = not any(isinstance(each, Loose) for each in series)
        # With the forms fixed, the general body is left to take a last vector that is not full.
        quick = coerce(self.stretch.full if is_fixed else count, INT64)

        def first_fitting(choices: Sequence[Forms]) -> tuple[Value, Lanes]:
            """How many vectors it took, and the faults."""
            if not choices:
                return coerce(0, INT64), faults
            body = functools.partial(self._plain_or_usual, with_forms(series, choices[0]), is_fixed)
            return branch(
                has_forms(series, choices[0]),
                lambda: (quick, loop(0, quick, body, faults)),
                lambda: first_fitting(choices[1:]),
            )

        done, faults = first_fitting(usual)
        if is_fixed and self.stretch.inside is None:
            return faults
        return loop(done, count, functools.partial(self._apply, with_forms(series), False), faults)

    def _plain_or_usual(self, series: Series, is_full: bool, index: int, faults: Lanes) -> Lanes:
        """Masks are cheap with AVX-512, and without a scan they cost less than a missed branch."""
        usual = functools.partial(self._apply, series, is_full, index, faults)
        flags = [each for each in (series.terminated, series.truncated) if each is not None]
        stride = self.route.stride
        if isinstance(stride, int):
            gains = bool(flags) and stride < SCAN_WIDTH
        else:  # the plain body is for the commonest stride: one sequence, or time last
            gains, stride = True, 1
        if machine.has_avx512() or not gains:
            return usual()

        def has_no_end() -> tuple[Value]:
            ends = (_is_set(each, self.stretch.place(index)) for each in flags)
            return (~functools.reduce(operator.or_, ends, coerce(0, BOOL)),)

        fits = coerce(is_full or index < self.stretch.full, BOOL) & (self.route.stride == stride)
        (is_plain,) = branch(fits, has_no_end, lambda: (coerce(0, BOOL),))
        plain = self._replace(route=self.route._replace(stride=stride))
        return branch(
            is_plain,
            lambda: (plain._apply(series, True, index, faults, may_end=False),),
            lambda: (usual(),),
        )[0]

    def _apply(
        self, series: Series, is_full: bool, index: int, faults: Lanes, may_end: bool = True
    ) -> Lanes:
        recurrence, route, extent, stretch = self
        inside = None if is_full or stretch.inside is None else stretch.inside(index)
        free, slots = range(NAMED_SLOTS, NAMED_SLOTS + recurrence.slots), stretch.slots(index)
        step = Step(
            route, free, slots, series, extent, stretch.place(index), inside, faults, may_end
        )
        recurrence.visit(step, **dict(zip(recurrence.options, series.options, strict=True)))
        return step.faults


def _is_set(flags: Source, at: int) -> Value:
    """Whether any in a vector is."""

    def check(known: Pointer | None) -> tuple[Value]:
        found = known is not None and any_lane(load(known + at, None, SCAN_WIDTH) != 0)
        return (coerce(found, BOOL),)

    return using(flags, check)[0]
