"""Inputs and outputs whose form is known only at run time.

Each use of one branches on its form. The branch goes the same way throughout a sweep, and serves
a whole vector, so it costs little.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from fastpg import records
from fastpg.compiler.simd.values import (
    BOOL,
    BYTE,
    FLOAT32,
    FLOAT64,
    INT64,
    Operand,
    Pointer,
    Value,
    branch,
    coerce,
    pointer_at,
)
from fastpg.records import ABSENT, BYTES, LOOSE_FORMS, NUMBER, Loose, Series

type Forms = Mapping[str, tuple[int, ...]]
type Known = Pointer | Operand | None  # an array, one number, or left out
type Source = Known | Choice

# What most calls pass. A sweep has a second body for these, with fewer branches and no mask.
USUAL_FORMS: Forms = LOOSE_FORMS | {
    **dict.fromkeys(("terminated", "truncated"), (ABSENT, BYTES)),
    **dict.fromkeys(("gamma", "lam"), (NUMBER,)),
    "mask": (ABSENT,),
}
_ELEMENTS = {
    BYTES: BYTE,
    records.INT64S: INT64,
    records.FLOAT32S: FLOAT32,
    records.FLOAT64S: FLOAT64,
}


class Choice(NamedTuple):
    """A `Loose`, and the forms that it may turn out to have."""

    form: Value
    word: Value
    forms: tuple[int, ...]


def using[Results: tuple[Value, ...]](source: Source, use: Callable[[Any], Results]) -> Results:
    """What `use` makes of the `Known` that `source` turns out to be."""
    if not isinstance(source, Choice):
        return use(source)
    first, *others = source.forms
    return branch(
        source.form == first,
        lambda: use(_narrowed(source, (first,))),
        lambda: using(_narrowed(source, tuple(others)), use),
    )


def is_present(source: Source | Loose) -> bool:
    if isinstance(source, Choice | Loose) and may_be_absent(source):
        return cast(bool, source.form != ABSENT)
    return cast(bool, coerce(source is not None, BOOL))


def may_be_absent(source: Source | Loose) -> bool:
    return (
        ABSENT in source.forms if isinstance(source, Choice) else isinstance(source, Loose | None)
    )


def with_forms(series: Series, forms: Forms = LOOSE_FORMS) -> Series:
    """With each `Loose` taken to have one of these forms."""
    fields = {name: _narrowed(getattr(series, name), forms[name]) for name in forms}
    outputs = tuple(_narrowed(each, forms["outputs"]) for each in series.outputs)
    return Series._make((series._asdict() | fields | {"outputs": outputs}).values())


def has_forms(series: Series, forms: Forms) -> Value:
    fields = [(name, getattr(series, name)) for name in forms]
    checks = (
        functools.reduce(operator.or_, (field.form == form for form in forms[name]))
        for name, field in (*fields, *(("outputs", each) for each in series.outputs))
        if isinstance(field, Loose) and forms[name] != LOOSE_FORMS[name]
    )
    return functools.reduce(operator.and_, checks, coerce(1, BOOL))


def _narrowed(field: Any, forms: tuple[int, ...]) -> Any:
    if not isinstance(field, Loose | Choice):
        return field
    word = coerce(field.word, INT64)
    if len(forms) > 1:
        return Choice(coerce(field.form, INT64), word, forms)
    if forms == (ABSENT,):
        return None
    return (
        word.reinterpreted(FLOAT64) if forms == (NUMBER,) else pointer_at(word, _ELEMENTS[forms[0]])
    )
