"""Numba's reports of common slips, as one sentence each."""

import difflib
import re
from collections.abc import Callable, Iterable

_READ_ONLY = "params, a law's observation and global arrays are read-only."


def _missing(what: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(known)}."
    return f"{what} has no {name!r}; {advice}"


def _missing_field(match: re.Match[str]) -> str:
    return _missing("The state", match[1], re.findall(r"(\w+)\[type=", match[2]))


def _missing_method(match: re.Match[str]) -> str:
    from fastpg.compiler.strict.generator import METHODS

    return _missing("rng", match[1], METHODS)


# The first pattern that a report matches decides.
_SLIPS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (
        r"[gs]etitem\((?:readonly )?(?:nested)?array\([^()]*(?:\([^()]*\))?\), "
        r"(?:float|\w*Tuple\([^()]*float)|Unsupported array index type float",
        "An index must be an integer, and this one is a float; use int(...), or give the state an "
        "integer field.",
    ),
    (
        r"setitem.*readonly|Cannot modify readonly|is read-only",
        _READ_ONLY,
    ),
    (r"Unknown attribute '(\w+)' of type Record\((.*)", _missing_field),
    (r"Unknown attribute '(\w+)' of type Generator", _missing_method),
    (r"Unknown attribute '(\w+)' of type Params", lambda match: f"params has no {match[1]!r}."),
    (
        r"Unknown attribute '(\w+)' of type (?:readonly )?array\(float64, 1d",
        lambda match: (
            f"A vector has no {match[1]!r}; to use names, give state as a dtype with "
            "fields, and params as a dict."
        ),
    ),
    (r"etitem\(Params.*(?:str|unicode)", 'Write params.name, not params["name"].'),
    (r"etitem\(Record.*int", "The state has named fields, so write state.name."),
    (
        r"Untyped global name '(\w+)':.*class 'function'",
        lambda match: f"{match[1]} is a plain Python function; decorate it with @numba.njit.",
    ),
    (
        r"No implementation of function .*\n\s*>>> (.*)",
        lambda match: f"Numba has no {match[1]}.",
    ),
]


def in_plain_words(cause: str) -> str:
    """A report that matches no known slip comes back as it is."""
    for pattern, sentence in _SLIPS:
        if match := re.search(pattern, cause):
            return sentence if isinstance(sentence, str) else sentence(match)
    return cause
