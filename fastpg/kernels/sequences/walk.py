"""Carrying values from one step to the next, for a vector of elements that lie side by side.

Where many sequences lie side by side, a vector is one step of SCAN_WIDTH of them and the carry
is the previous vector. Where there are few, a vector holds several steps of each, `stride` lanes
apart, and a recurrence over them takes log2 many shifts, because affine maps compose.
"""

from typing import NamedTuple

from fastpg.compiler.simd.lanes import Lanes, load, multiply_add, store, where
from fastpg.compiler.simd.values import BOOL, FLOAT64, Operand, Pointer, coerce, shuffle
from fastpg.records import SCAN_WIDTH


class Route(NamedTuple):
    """How a sweep moves through memory. It is fixed when the kernel is compiled."""

    stride: int  # at most SCAN_WIDTH, which also stands for any larger one
    forward: bool
    prefetching: bool
    slot_size: int
    nullable: bool  # whether an optional array may turn out, at run time, to be a null pointer


def lanes(number: Operand) -> Lanes:
    """As a float64 vector, in which all of the estimators' arithmetic is done."""
    return coerce(number, FLOAT64, SCAN_WIDTH)


def nowhere() -> Lanes:
    """False in every lane."""
    return coerce(0, BOOL, SCAN_WIDTH)


def scaled(
    factor: Lanes, value: Operand, addend: Operand = 0.0, through: Lanes | bool = True
) -> Lanes:
    """factor * value + addend. Unless `through`, or with a factor of 0, even a NaN is hidden."""
    return where((factor != 0) & through, multiply_add(factor, value, addend), addend)


class Walk:
    """Each carrying operation takes the next free slot, which starts at 0, unless it names one.

    Steps that are not `live` are passed over, as if they were not there.
    """

    def __init__(self, route: Route, slots: Pointer, free: range, live: Lanes | None) -> None:
        self._route, self._slots, self._free, self.live = route, slots, iter(free), live
        self._distances = [d for d in (1, 2, 4) if d * route.stride < SCAN_WIDTH]

    def carried(self, value: Operand, slot: int | None = None) -> Lanes:
        """`value` as it was at the step that was visited before this one."""
        memory, carry = self._slot(slot)
        value = lanes(value)
        if self.live is not None:
            known = self.live
            for distance in self._distances:
                value = where(known, value, self._shift(value, distance, value))
                known |= self._shift(known, distance, nowhere())
            value = where(known, value, self._spread(carry))
        store(memory, value)
        return self._shift(value, 1, carry)

    def accumulate(self, term: Operand, factor: Operand, through: Lanes | bool = True) -> Lanes:
        """x = `scaled(factor, x at the step visited before, term, through)`."""
        memory, carry = self._slot(None)
        term, factor = lanes(term), lanes(factor)
        through = (factor != 0) & through
        if self.live is not None:
            term, factor = where(self.live, term, 0), where(self.live, factor, 1)
            through |= ~self.live
        for distance in self._distances:
            earlier = self._shift(where(through, factor, 0), distance, lanes(1))
            term = where(
                through, multiply_add(factor, self._shift(term, distance, lanes(0)), term), term
            )
            factor = where(through, factor * earlier, 0)
            through = factor != 0
        total = where(through, multiply_add(factor, self._spread(carry), term), term)
        store(memory, total)
        return total

    def running_sum(self, term: Operand, slot: int | None = None) -> Lanes:
        """The sum so far, over live and other steps alike."""
        memory, carry = self._slot(slot)
        term = lanes(term)
        for distance in self._distances:
            term += self._shift(term, distance, lanes(0))
        total = term + self._spread(carry)
        store(memory, total)
        return total

    def _slot(self, slot: int | None) -> tuple[Pointer, Lanes]:
        memory = self._slots + self._route.slot_size * (next(self._free) if slot is None else slot)
        return memory, load(memory, None, SCAN_WIDTH)

    def _shift(self, value: Lanes, steps: int, earlier: Lanes) -> Lanes:
        """Each lane's value from `steps` visits ago; `earlier` is the vector visited before."""
        offset = steps * self._route.stride
        if self._route.forward:
            return shuffle(earlier, value, range(SCAN_WIDTH - offset, 2 * SCAN_WIDTH - offset))
        return shuffle(value, earlier, range(offset, SCAN_WIDTH + offset))

    def _spread(self, earlier: Lanes) -> Lanes:
        """For each lane, its own sequence's latest entry in the vector visited before."""
        stride = self._route.stride
        if self._route.forward:
            picks = [SCAN_WIDTH - stride + lane % stride for lane in range(SCAN_WIDTH)]
        else:
            picks = [(lane - SCAN_WIDTH) % stride for lane in range(SCAN_WIDTH)]
        return shuffle(earlier, earlier, picks)
