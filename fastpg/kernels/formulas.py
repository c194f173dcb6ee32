"""Turning a `Formula`, such as the derivative of a loss, into vector code."""

import functools
import operator
from collections.abc import Callable

from fastpg.compiler.simd.elementary import exp, log, sqrt, tanh
from fastpg.compiler.simd.lanes import Lanes, broadcast, convert, where
from fastpg.compiler.simd.values import Pointer
from fastpg.records import Formula

_ARITHMETIC: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "tanh": tanh,
    "where": lambda condition, chosen, otherwise: where(condition != 0, chosen, otherwise),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
}


def evaluate(formula: Formula, variable: Lanes, target: Lanes, settings: Pointer[float]) -> Lanes:
    """The formula's inputs are `variable`, `target`, and then each of `settings`."""

    @functools.cache  # so that a shared term is emitted once
    def value_of(term: Formula) -> Lanes:
        match term:
            case ("input", 0):
                return variable
            case ("input", 1):
                return target
            case ("input", float() | int() as position):
                return broadcast(settings[int(position) - 2], settings)
            case (str(operation), *operands):
                # Comparisons become 0 or 1, and LLVM undoes that where they only choose.
                return convert(_ARITHMETIC[operation](*map(value_of, operands)), settings)
        return broadcast(term, settings)

    return value_of(formula)
