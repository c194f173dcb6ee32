"""Losses for minibatch training, written as plain NumPy functions of one sample.

A loss is run once on stand-ins that record what is done to them. The formula that results is
differentiated here, and the kernel is compiled for that derivative.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fastpg.records import Formula
from fastpg.runtime.arrays import Array


class Loss:
    """`function(variable, target, *settings)`, ready to be minimised over its first argument.

    An actor's variable is the log of its probability ratio, and its target is the advantage.
    A critic's are its prediction and the return. `leading` names the two, to catch a swap.
    """

    def __init__(self, function: Callable[..., Any], leading: Sequence[str] = ()) -> None:
        names = list(inspect.signature(function).parameters)
        if len(names) < 2 or any(name in names[i + 1 :] for i, name in enumerate(leading)):
            raise TypeError(f"a loss must take {' and '.join(leading)} first, in that order")
        inputs = [
            _Term(("input", position), float(position == 0)) for position in range(len(names))
        ]
        self.setting_names = names[2:]
        self.slope: Formula = _term(function(*inputs)).slope
        if self.slope == 0:
            raise ValueError(f"the loss {function.__name__} does not depend on its first argument")


def clipped_surrogate(log_ratio: Array, advantage: Array, clip_range: float) -> Array:
    """PPO's loss: a step's probability gains nothing by changing more than `clip_range`."""
    change = np.exp(log_ratio) - 1
    rise, fall = np.minimum(change, clip_range), np.maximum(change, -clip_range)
    gain: Array = advantage * np.where(advantage > 0, rise, fall)
    return -gain


def squared_error(value: Array, target: Array) -> Array:
    square: Array = np.square(value - target)
    return 0.5 * square


class _Term(NDArrayOperatorsMixin):
    """A formula and its derivative, which NumPy's operators and functions combine."""

    def __init__(self, formula: Formula, slope: Formula = 0.0) -> None:
        self.formula, self.slope = formula, slope

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: object, out: object = None
    ) -> Any:
        """`x += y` passes x as `out`, and Python then binds x to the result."""
        return self.__array_function__(ufunc if method == "__call__" else method, (), operands, {})

    def __array_function__(
        self, function: object, types: object, operands: Sequence[object], keywords: object
    ) -> Any:
        if function not in _RULES or keywords:
            known = ", ".join(sorted(rule.__name__ for rule in _RULES))
            name = getattr(function, "__name__", function)
            raise TypeError(f"a loss sees one sample, and cannot use {name} so; it can use {known}")
        return _RULES[function](*map(_term, operands))

    def __bool__(self) -> NoReturn:
        raise TypeError("a loss cannot branch on its inputs; use np.where, np.minimum or np.clip")

    def __float__(self) -> NoReturn:
        raise TypeError("a loss must use NumPy's functions, such as np.exp, not those of math")


def _term(operand: Any) -> _Term:
    return operand if isinstance(operand, _Term) else _Term(float(operand))


def _times(a: Formula, b: Formula) -> Formula:
    return 0.0 if 0 in (a, b) else b if a == 1 else a if b == 1 else ("multiply", a, b)


def _plus(a: Formula, b: Formula) -> Formula:
    return b if a == 0 else a if b == 0 else ("add", a, b)


def _chained(operation: str, partials: Callable[..., Sequence[Formula]]) -> Callable[..., _Term]:
    """The chain rule, given each operand's partial derivative from the result and the operands."""

    def rule(*operands: _Term) -> _Term:
        formulas = [operand.formula for operand in operands]
        result: Formula = (operation, *formulas)
        slope: Formula = 0.0
        for operand, partial in zip(operands, partials(result, *formulas), strict=True):
            slope = _plus(slope, _times(partial, operand.slope))
        return _Term(result, slope)

    return rule


def _where(condition: _Term, chosen: _Term, otherwise: _Term) -> _Term:
    formula = ("where", condition.formula, chosen.formula, otherwise.formula)
    if chosen.slope == otherwise.slope:
        return _Term(formula, chosen.slope)
    return _Term(formula, ("where", condition.formula, chosen.slope, otherwise.slope))


def _power(base: _Term, exponent: _Term) -> Any:
    power = exponent.formula
    if isinstance(power, float) and power.is_integer():  # the base may then be negative
        product = math.prod([base] * abs(int(power)))
        return _term(product if power >= 0 else 1 / product)
    return np.exp(exponent * np.log(base))


def _comparison(operation: str) -> Callable[..., _Term]:
    return _chained(operation, lambda result, a, b: (0.0, 0.0))


_RULES: dict[Any, Callable[..., Any]] = {
    np.add: _chained("add", lambda result, a, b: (1.0, 1.0)),
    np.subtract: _chained("subtract", lambda result, a, b: (1.0, -1.0)),
    np.multiply: _chained("multiply", lambda result, a, b: (b, a)),
    np.divide: _chained(
        "divide", lambda result, a, b: (("divide", 1.0, b), ("negative", ("divide", result, b)))
    ),
    np.negative: _chained("negative", lambda result, a: (-1.0,)),
    np.exp: _chained("exp", lambda result, a: (result,)),
    np.log: _chained("log", lambda result, a: (("divide", 1.0, a),)),
    np.sqrt: _chained("sqrt", lambda result, a: (("divide", 0.5, result),)),
    np.tanh: _chained("tanh", lambda result, a: (("subtract", 1.0, _times(result, result)),)),
    np.greater: _comparison("greater"),
    np.greater_equal: _comparison("greater_equal"),
    np.equal: _comparison("equal"),
    np.where: _where,
    # The rest are written in terms of those above.
    np.less: lambda a, b: b > a,
    np.less_equal: lambda a, b: b >= a,
    np.not_equal: lambda a, b: 1 - (a == b),
    np.bitwise_and: lambda a, b: a * b,
    np.bitwise_or: lambda a, b: a + b > 0,
    np.invert: lambda a: 1 - a,
    np.minimum: lambda a, b: _where(a > b, b, a),
    np.maximum: lambda a, b: _where(a < b, b, a),
    np.clip: lambda a, low, high: np.minimum(np.maximum(a, low), high),
    np.absolute: lambda a: _where(a < 0, -a, a),
    np.square: lambda a: a * a,
    np.power: _power,
    np.expm1: lambda a: np.exp(a) - 1,
    np.log1p: lambda a: np.log(1 + a),
}

SQUARED_ERROR = Loss(squared_error)
