"""The rule for episode boundaries, applied to a vector of steps.

Every property emits its code on first use, so a kernel holds only what its recurrence asks for.
"""

from functools import cached_property

from fastpg import records
from fastpg.compiler.simd.elementary import exp, floor
from fastpg.compiler.simd.lanes import Lanes, gather, load, minimum, prefetch, scatter, store, where
from fastpg.compiler.simd.memory import address_of, is_given
from fastpg.compiler.simd.values import Address, Operand, Pointer, as_address, pointer_at
from fastpg.kernels.sequences.walk import Route, Walk, lanes, nowhere, scaled
from fastpg.records import LAST_VALUE_SLOT, SCAN_WIDTH, Extent, Series

Source = Pointer | Operand | None  # a field of `Series`: an array, one number, or left out


class Step(Walk):
    """What a recurrence reads and writes. Each lane is one step of one sequence.

    `at` is where the first lane lies in `series`. Lanes that are not `inside` lie beyond the data,
    and those that are not `live` are masked or beyond it. Either is None if it holds for all lanes.
    `counted` lanes are both, and it is never None.
    """

    # Recurrences reach these through the step, so that their modules need not import Numba.
    scaled, gather, scatter = staticmethod(scaled), staticmethod(gather), staticmethod(scatter)

    def __init__(
        self,
        route: Route,
        free: range,
        slots: Pointer,
        series: Series,
        extent: Extent,
        at: int,
        positions: Lanes,
        inside: Lanes | None,
        faults: Lanes,
    ) -> None:
        super().__init__(route, slots, free, None)
        self.where, self.minimum, self.floor = where, minimum, floor
        self.series, self.extent, self.faults = series, extent, faults
        self.at, self.inside = at, inside
        self.positions = positions  # in the caller's arrays, even if `series` is a transposed copy
        self.counted = ~nowhere() if inside is None else inside
        if series.mask is not None:
            unmasked = self._flag(series.mask, records.BAD_MASK) | ~self.has(series.mask)
            self.live = self.counted = self.counted & unmasked

    def read(self, source: Source) -> Lanes:
        if source is None:
            raise TypeError("the recurrence reads an input that the estimator was not given")
        return lanes(self._load(source) if isinstance(source, Pointer) else source)

    def write(self, *results: Lanes, masked: float = 0.0) -> None:
        for out, result in zip(self.series.outputs, results, strict=True):
            kept = result if self.live is None else where(self.live, result, masked)
            store(out + self.at, kept, self.inside)

    def report(self, fault: int, condition: Lanes) -> None:
        self.faults = where(condition & self.counted, self.faults | fault, self.faults)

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
        return self._flag(self.series.terminated, records.BAD_TERMINATED)

    @cached_property
    def ended(self) -> Lanes:
        return self.terminated | self._flag(self.series.truncated, records.BAD_TRUNCATED)

    @cached_property
    def continues(self) -> Lanes:
        return ~self.ended

    @cached_property
    def stops(self) -> Lanes:
        """Whether credit stops after this step. Only a backward walk knows the last step."""
        return self.ended | (self.carried(1) == 0)

    @cached_property
    def next_value(self) -> Lanes:
        """V' of a step that did not terminate."""
        series = self.series
        has_next, has_last = self.has(series.next_values), self.has(series.last_value)
        # Returns without a critic may go without either, and then sum the observed rewards.
        needed = ~has_next & (has_last | (series.values is not None))
        self.report(records.NO_NEXT_VALUE, needed & self.ended & ~self.terminated)
        if series.next_values is not None and not self._route.nullable:
            return self.given_next_value  # with nothing carried
        if series.last_value is None or self._route.nullable:
            self.report(records.NO_LAST_VALUE, needed & ~has_last & self.stops & ~self.ended)
        following = self.carried(0 if series.values is None else self.value, LAST_VALUE_SLOT)
        return where(has_next, self.given_next_value, following)

    @cached_property
    def given_next_value(self) -> Lanes:
        return self.read(0 if self.series.next_values is None else self.series.next_values)

    def has(self, source: Source) -> Lanes:
        """Whether an optional input is there. Constant, and so free, unless it is nullable."""
        if isinstance(source, Address) and self._route.nullable:
            return nowhere() | is_given(source)
        return nowhere() | (source is not None)

    @cached_property
    def target(self) -> Lanes:
        """r + gamma V'."""
        return scaled(self.gamma, self.next_value, self.reward, ~self.terminated)

    def _load(self, source: Pointer) -> Lanes:
        if self._route.prefetching and not self._route.nullable:
            # The hardware does not foresee the jump to the next row.
            prefetch(source + (self.at + self.extent.inner * (1 if self._route.forward else -1)))
        here, wanted = source + self.at, self.inside
        if self._route.nullable:
            # Even a load that reads no lane is slow if its address is unmapped.
            wanted = self.has(source) & (True if wanted is None else wanted)
            address = where(is_given(source), address_of(here), address_of(self._slots))
            here = pointer_at(address, as_address(source).element)
        return load(here, wanted, SCAN_WIDTH)

    def _flag(self, source: Pointer | None, fault: int) -> Lanes:
        if source is None:
            return nowhere()
        flag = self._load(source)
        self.report(fault, (flag != 0) & (flag != 1))
        return flag != 0

    def _fraction(self, source: Source, fault: int) -> Lanes:
        number = self.read(source)
        if isinstance(source, Address):
            self.report(fault, ~((number >= 0) & (number <= 1)))
        return number
