"""Values as they are typed on a command line."""

import ast
import contextlib


def literal(text: str) -> object:
    """A number, a Python literal, one of a few words, or else the text itself."""
    words = {"true": True, "false": False, "none": None}
    for read in (int, float, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return read(text)
    return words.get(text.lower(), text)
