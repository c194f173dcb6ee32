"""The rule for episode boundaries, applied to a vector of steps.

Every property emits its code on first use, so a kernel holds only what its recurrence asks for.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from fastpg import records
from fastpg.compiler.simd.elementary import exp, floor
from fastpg.compiler.simd.lanes import (
    Lanes,
    gather,
    lane_numbers,
    load,
    minimum,
    prefetch,
    scatter,
    store,
    where,
)
from fastpg.compiler.simd.memory import CACHE_LINE
from fastpg.compiler.simd.values import INT64, Address, Operand, Pointer, Value, as_value, branch
from fastpg.kernels.sequences.forms import Known, Source, is_present, may_be_absent, using
from fastpg.kernels.sequences.walk import Route, Walk, lanes, nowhere
from fastpg.records import LAST_VALUE_SLOT, SCAN_WIDTH, Extent, Series

_ROWS_AHEAD = 3  # a narrow row is done long before memory answers


class Step(Walk):
    """What a recurrence reads and writes. Each lane is one step of one sequence.

    `at` is where the first lane lies in `series`. Lanes that are not `inside` lie beyond the data,
    and those that are not `live` are masked or beyond it. Either is None if it holds for all lanes.
    `counted` lanes are both, and it is never None. Unless `may_end`, no flag in the vector is set.
    """

    def __init__(
        self,
        route: Route,
        free: range,
        slots: Pointer,
        series: Series,
        extent: Extent,
        at: int,
        inside: Lanes | None,
        faults: Lanes,
        may_end: bool,
    ) -> None:
        self._may_end = may_end and not (series.terminated is None and series.truncated is None)
        super().__init__(route, slots, free, cuts_are_rare=not self._may_end)
        # Recurrences reach these through the step, so that their modules need not import Numba.
        self.where, self.minimum, self.floor = where, minimum, floor
        self.series, self.extent, self.faults = series, extent, faults
        self.at, self.inside = at, inside
        self.counted = ~nowhere() if inside is None else inside
        if series.mask is not None:
            unmasked = self._flag(series.mask, records.BAD_MASK) | ~self.has(series.mask)
            self.live = self.counted = self.counted & unmasked

    def read(self, source: Source) -> Lanes:
        if source is None:
            raise TypeError("the recurrence reads an input that the estimator was not given")
        return using(source, lambda known: (lanes(self._load(known)),))[0]

    def write(self, *results: Lanes, masked: float = 0.0) -> None:
        for out, result in zip(self.series.outputs, results, strict=True):
            self.store(out, result if self.live is None else where(self.live, result, masked))

    def store(self, target: Source, result: Lanes) -> None:
        def put(known: Pointer) -> tuple[()]:
            self._look_ahead(known, to_write=True)
            store(known + self.at, result, self.inside)
            return ()

        using(target, put)

    def gather(self, source: Any, places: Lanes) -> Lanes:
        return gather(source, places)

    def scatter(self, target: Any, places: Lanes, result: Lanes) -> None:
        scatter(target, places, result)

    def only_if(self, condition: bool, change: Callable[[Lanes], Lanes], value: Lanes) -> Lanes:
        """`change(value)` if a condition on the options holds. It may use no new property."""
        return branch(as_value(condition), lambda: (change(value),), lambda: (value,))[0]

    def report(self, fault: int, condition: Lanes) -> None:
        self.faults = where(condition & self.counted, self.faults | fault, self.faults)

    @cached_property
    def positions(self) -> Lanes:
        return lane_numbers(SCAN_WIDTH).to(INT64) + self.at

    @cached_property
    def reward(self) -> Lanes:
        return self.read(self.series.rewards)

    @cached_property
    def value(self) -> Lanes:
        return self.read(self.series.values)

    @cached_property
    def ratio(self) -> Lanes:
        return exp(self.read(self.series.log_ratios))

    @cached_property
    def gamma(self) -> Lanes:
        return self._fraction(self.series.gamma, records.BAD_GAMMA)

    @cached_property
    def lam(self) -> Lanes:
        return self._fraction(self.series.lam, records.BAD_LAM)

    @cached_property
    def terminated(self) -> Lanes:
        return self._end(self.series.terminated, records.BAD_TERMINATED)

    @cached_property
    def ended(self) -> Lanes:
        return self.terminated | self._end(self.series.truncated, records.BAD_TRUNCATED)

    @cached_property
    def continues(self) -> Lanes:
        return ~self.ended

    @cached_property
    def stops(self) -> Lanes:
        """Whether credit stops after this step. Only a backward walk knows the last step."""
        return self.ended | self.is_first()

    @cached_property
    def next_value(self) -> Lanes:
        """V' of a step that did not terminate."""
        series = self.series
        has_next, has_last = self.has(series.next_values), self.has(series.last_value)
        # Returns without a critic may go without either, and then sum the observed rewards.
        needed = ~has_next & (has_last | (series.values is not None))
        self.report(records.NO_NEXT_VALUE, needed & self.ended & ~self.terminated)
        if isinstance(series.next_values, Address):
            return self.given_next_value  # with nothing carried
        if may_be_absent(series.last_value):
            self.report(records.NO_LAST_VALUE, needed & ~has_last & self.stops & ~self.ended)
        following = self.carried(0 if series.values is None else self.value, LAST_VALUE_SLOT)
        return where(as_value(is_present(series.next_values)), self.given_next_value, following)

    @cached_property
    def given_next_value(self) -> Lanes:
        return self.read(0 if self.series.next_values is None else self.series.next_values)

    def has(self, source: Source) -> Lanes:
        """Whether an optional input is there."""
        return nowhere() | is_present(source)

    @cached_property
    def target(self) -> Lanes:
        """r + gamma V'."""
        return self.scaled(self.gamma, self.next_value, self.reward, ~self.terminated)

    def _load(self, source: Known) -> Operand:
        if not isinstance(source, Pointer):
            return 0 if source is None else source
        self._look_ahead(source)
        return load(source + self.at, self.inside, SCAN_WIDTH)

    def _look_ahead(self, array: Pointer, *, to_write: bool = False) -> None:
        """The hardware foresees neither masked accesses nor the jumps between parts of rows."""
        if self._route.prefetching or self.inside is not None:
            distance = (
                _ROWS_AHEAD * self.extent.inner if self._route.prefetching else 16 * SCAN_WIDTH
            )
            ahead = array + (self.at + distance * (1 if self._route.forward else -1))
            for line in range(0, SCAN_WIDTH, CACHE_LINE // array.itemsize):
                prefetch(ahead + line, to_write=to_write)

    def _checked(
        self, source: Source, fault: int, parse: Callable[[Known], tuple[Lanes, Lanes]]
    ) -> Lanes:
        """`parse` gives a result, and the lanes in which the input is bad."""

        def check(known: Known) -> tuple[Lanes, Lanes]:
            result, is_bad = parse(known)
            return result, where(is_bad & self.counted, self.faults | fault, self.faults)

        result, self.faults = using(source, check)
        return result

    def _end(self, flags: Source, fault: int) -> Lanes:
        return self._flag(flags, fault) if self._may_end else nowhere()

    def _flag(self, source: Source, fault: int) -> Lanes:
        def parse(known: Known) -> tuple[Lanes, Lanes]:
            if known is None:
                return nowhere(), nowhere()
            flag = as_value(self._load(known))
            return flag != 0, (flag != 0) & (flag != 1)

        return self._checked(source, fault, parse)

    def _fraction(self, source: Source, fault: int) -> Lanes:
        if isinstance(source, Value):  # stays one number, which a branch can test
            return source

        def parse(known: Known) -> tuple[Lanes, Lanes]:
            number = self.read(known)
            is_checked = isinstance(known, Address)  # callers check a lone number
            return number, ~((number >= 0) & (number <= 1)) if is_checked else nowhere()

        return self._checked(source, fault, parse)
