"""What a simulator is given as `rng`, where Python would pass NumPy's `Generator`.

Its methods are arithmetic, so they are in `fastpg.kernels.simulators.generator`. It has a Numba
type of its own: methods on a named tuple would hide fields called `gamma` in every other one.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from numba import types
from numba.core.cgutils import create_struct_proxy
from numba.extending import (
    intrinsic,
    make_attribute_wrapper,
    models,
    overload_method,
    register_model,
)

from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.decorators import OPTIONS, PointerType
from fastpg.compiler.simd.values import Pointer


class Generator(Protocol):
    stream: Pointer[int]


class _GeneratorKind(types.Type):  # type: ignore[misc]
    pass


METHODS: list[str] = []
_GENERATOR, _STREAM = _GeneratorKind("Generator"), PointerType(types.int64)


@register_model(_GeneratorKind)
class _GeneratorModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Kind) -> None:
        super().__init__(manager, kind, [("stream", _STREAM)])


make_attribute_wrapper(_GeneratorKind, "stream", "stream")


@intrinsic  # type: ignore[untyped-decorator]
def generator_on(typing_context: Any, stream: Kind) -> Any:
    """The `Generator` that draws from the stream at this address."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        generator = create_struct_proxy(_GENERATOR)(context, builder)
        generator.stream = arguments[0]
        return generator._getvalue()

    return _GENERATOR(_STREAM), build


def is_generator(kind: Kind) -> bool:
    return isinstance(kind, _GeneratorKind)


def generator_method(function: Callable[..., object]) -> None:
    """Let compiled code call `function(rng, ...)` as a method of `rng`."""

    @functools.wraps(function)
    def choose(rng: Kind, *arguments: Kind, **keywords: Kind) -> Callable[..., object]:
        return function

    METHODS.append(function.__name__)
    options = OPTIONS | {"forceinline": True}
    overload_method(_GeneratorKind, function.__name__, jit_options=options)(choose)
