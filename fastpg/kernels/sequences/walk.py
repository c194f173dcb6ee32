"""Carrying values from one step to the next, for a vector of elements that lie side by side.

Where many sequences lie side by side, a vector is one step of SCAN_WIDTH of them and the carry
is the previous vector. Where there are few, a vector holds several steps of each, `stride` lanes
apart, and a recurrence over them takes log2 many shifts, because affine maps compose.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from fastpg.compiler import machine
from fastpg.compiler.simd.lanes import (
    Lanes,
    lane_bits,
    lane_numbers,
    lanes_of,
    load,
    minimum,
    multiply_add,
    picked,
    rotated,
    store,
    where,
)
from fastpg.compiler.simd.values import BOOL, FLOAT64, Operand, Pointer, as_value, branch, coerce
from fastpg.records import SCAN_WIDTH

_DISTANCES = (1, 2, 4, 8)


class Route(NamedTuple):
    """How a sweep moves through memory. All but the stride is fixed when the kernel is compiled."""

    stride: int  # at most SCAN_WIDTH, which also stands for any larger one
    forward: bool
    prefetching: bool
    slot_size: int


def lanes(number: Operand) -> Lanes:
    """As a float64 vector, in which all of the estimators' arithmetic is done."""
    return coerce(number, FLOAT64, SCAN_WIDTH)


def nowhere() -> Lanes:
    """False in every lane."""
    return coerce(0, BOOL, SCAN_WIDTH)


class Walk:
    """Each carrying operation takes the next free slot, which starts at 0, unless it names one.

    Steps that are not `live` are passed over, as if they were not there. Where cuts are rare, a
    branch spares the masks that they need, which are slow to make without AVX-512.
    """

    def __init__(self, route: Route, slots: Pointer, free: range, cuts_are_rare: bool) -> None:
        self._route, self._slots, self._free = route, slots, iter(free)
        self._avoids_masks = cuts_are_rare and not machine.has_avx512()
        self.live: Lanes | None = None
        is_known = isinstance(route.stride, int)
        offsets = [distance * route.stride for distance in _DISTANCES]
        self._offsets = [each for each in offsets if not is_known or each < SCAN_WIDTH]
        self._has_one_step = not self._offsets
        self._ranks = self._in_order(lane_numbers(SCAN_WIDTH))  # 0 for the lane visited first

    def scaled(
        self, factor: Operand, value: Operand, addend: Operand = 0.0, through: Lanes | bool = True
    ) -> Lanes:
        """factor * value + addend. Unless `through`, or with a factor of 0, it hides even a NaN."""

        def added(factor: Lanes, through: Lanes) -> Lanes:
            return where(through, multiply_add(factor, value, addend), addend)

        return self._unless_zero(factor, through, added, addend)

    def is_first(self) -> Lanes:
        """Whether no live step of the sequence was visited before this one."""
        if self.live is not None:
            return self.carried(1) == 0
        memory = self._slot(None)
        is_new = as_value(memory[0] == 0)
        memory[0] = 1
        return (self._ranks < self._route.stride) & is_new

    def carried(self, value: Operand, slot: int | None = None) -> Lanes:
        """`value` as it was at the step that was visited before this one."""
        memory = self._slot(slot)
        carry, value, stride = load(memory, None, SCAN_WIDTH), lanes(value), self._route.stride
        if self.live is not None:
            known = lane_bits(self.live)
            for offset in self._offsets:
                value = where(lanes_of(known), value, self._earlier(value, offset))
                known |= self._earlier_bits(known, offset)
            value = where(lanes_of(known), value, self._spread(memory))
        store(memory, value)
        if self._has_one_step:
            return carry
        return self._earlier(where(self._ranks >= SCAN_WIDTH - stride, carry, value), stride)

    def accumulate(self, term: Operand, factor: Operand, through: Lanes | bool = True) -> Lanes:
        """x = `scaled(factor, x at the step visited before, term, through)`."""
        memory = self._slot(None)
        if self.live is not None:
            term, factor = where(self.live, lanes(term), 0), where(self.live, lanes(factor), 1)
            through = through is True or ~self.live | through
        scan = functools.partial(self._scan, memory, lanes(term))
        store(memory, total := self._unless_zero(factor, through, scan, term))
        return total

    def running_sum(self, term: Operand, slot: int | None = None) -> Lanes:
        """The sum so far, over live and other steps alike."""
        memory = self._slot(slot)
        term = lanes(term)
        for offset in self._offsets:
            term = self._added(term, offset, lanes(1), self._ranks >= offset)
        total = term + self._spread(memory)
        store(memory, total)
        return total

    def _unless_zero(
        self,
        factor: Operand,
        through: Lanes | bool,
        use: Callable[[Lanes, Lanes], Lanes],
        otherwise: Operand,
    ) -> Lanes:
        """`use(factor, through)`, with lanes cut where the factor is 0, which get `otherwise`."""
        factor, uncut = coerce(factor, FLOAT64), ~nowhere() & through
        spares_a_mask = self._avoids_masks or (through is True and not machine.has_avx512())
        if factor.width or not spares_a_mask:
            return use(lanes(factor), uncut & (lanes(factor) != 0))
        return branch(
            factor != 0, lambda: (use(lanes(factor), uncut),), lambda: (lanes(otherwise),)
        )[0]

    def _scan(self, memory: Pointer, term: Lanes, factor: Lanes, through: Lanes) -> Lanes:
        # The cuts are kept apart from the factors, whose powers are then often the same each time.
        factors, reaches = [factor], []
        for offset in self._offsets:
            reaches.append(self._earlier_bits(lane_bits(~nowhere()), offset))
            factor = where(lanes_of(reaches[-1]), factor * self._earlier(factor, offset), factor)
            factors.append(factor)
        carry = self._spread(memory)

        def scan(cuts: int) -> tuple[Lanes]:
            sums = term
            for offset, power, reached in zip(self._offsets, factors, reaches, strict=False):
                sums = self._added(sums, offset, power, lanes_of(reached & ~cuts))
                cuts |= self._earlier_bits(cuts, offset)
            return (where(lanes_of(cuts), sums, multiply_add(factor, carry, sums)),)

        cuts = lane_bits(~through)
        if self._has_one_step or not self._avoids_masks:
            return scan(cuts)[0]
        no_cuts = lane_bits(nowhere())
        return branch(as_value(cuts == 0), lambda: scan(no_cuts), lambda: scan(cuts))[0]

    def _added(self, term: Lanes, offset: int, factor: Lanes, chosen: Lanes) -> Lanes:
        """One round of a scan. With a run-time stride, those that reach too far are skipped."""

        def add() -> tuple[Lanes]:
            return (where(chosen, multiply_add(factor, self._earlier(term, offset), term), term),)

        return branch(coerce(offset < SCAN_WIDTH, BOOL), add, lambda: (term,))[0]

    def _slot(self, slot: int | None) -> Pointer:
        return self._slots + self._route.slot_size * (next(self._free) if slot is None else slot)

    def _in_order(self, numbers: Lanes) -> Lanes:
        """From lanes to ranks, or back."""
        return numbers if self._route.forward else SCAN_WIDTH - 1 - numbers

    def _earlier(self, value: Lanes, offset: int) -> Lanes:
        """Each lane's value from `offset` ranks before. The first lanes get the last ones'."""
        return rotated(value, -offset if self._route.forward else offset)

    def _earlier_bits(self, bits: int, offset: int) -> int:
        """The same for a bit per lane, but the first lanes get 0."""
        offset = minimum(offset, SCAN_WIDTH)
        return bits << offset if self._route.forward else bits >> offset

    def _spread(self, before: Pointer) -> Lanes:
        """For each lane, its own sequence's latest entry in the vector visited before."""
        if self._has_one_step:
            return load(before, None, SCAN_WIDTH)
        phase = self._ranks  # becomes the rank modulo the stride, since vectors cannot divide
        for offset in reversed(self._offsets):
            phase = where(phase >= offset, phase - offset, phase)
        return picked(before, self._in_order(phase + (SCAN_WIDTH - self._route.stride)))
