"""Array-likes from any library, as NumPy arrays and back again."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


class SupportsArray(Protocol):
    def __array__(self) -> Array: ...


class Tensor(SupportsArray, Protocol):
    """A NumPy array, a torch tensor or a JAX array."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Column(SupportsArray, Protocol):
    """A pandas object."""

    def to_numpy(self) -> Array: ...


Kind = TypeVar("Kind", bound=Tensor, default=Array)

type ArrayLike = SupportsArray | Sequence[Any]
# A first argument, whose `Kind` the result follows. Lists and columns give NumPy arrays.
Leading: TypeAlias = Kind | Column | Sequence[Any]


def as_array(name: str, value: object) -> Array:
    """`value` as a NumPy array of real numbers, without copying where that is possible."""
    array = value if type(value) is np.ndarray else as_any_array(name, value)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind == "O":  # such as a pandas column, or flags gathered from `info` dicts
        inferred = np.array(array.tolist())
        if inferred.dtype.kind in "biuf":
            return inferred
    raise ValueError(f"{name} must hold real numbers, not {array.dtype}")


def as_any_array(name: str, value: Any) -> Array:
    """`value` as a NumPy array of whatever it holds."""
    if is_instance(value, "torch", "Tensor"):
        if value.dtype == sys.modules["torch"].bfloat16:
            value = value.float()
        return np.asarray(value.numpy(force=True))
    if is_instance(value, "numpy.ma", "MaskedArray") and value.mask.any():
        raise ValueError(f"{name} has masked entries; pass its data, and say which count in `mask`")
    if isinstance(value, list | tuple) and value and is_instance(value[0], "torch", "Tensor"):
        value = [as_any_array(name, entry) for entry in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def as_writable(name: str, value: Any) -> Array:
    """A NumPy view through which `value` is about to be filled in."""
    if is_instance(value, "torch", "Tensor") and value.is_cpu and value.itemsize > 2:
        value = _writable_tensor(name, value)
    if not isinstance(value, np.ndarray) or not value.flags.writeable:
        raise ValueError(f"{name} must be a writable float32 or float64 array or CPU tensor")
    if _overlaps_itself(value):
        raise ValueError(f"{name} overlaps itself: its elements share memory, as in a broadcast")
    return value


def _writable_tensor(name: str, tensor: Any) -> object:
    """Autograd cannot see writes through NumPy, so apply the rules of torch's own `out=`."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which overwriting it would falsify; "
            f"pass {name}.detach(), or call under torch.no_grad()"
        )
    torch.autograd.graph.increment_version(tensor)
    return tensor.detach().numpy()


def _overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    # Two elements that collide first differ along some axis. Only the distance between them
    # matters, so one can be taken to lie at index 0 of that axis and of those before it.
    for length in array.shape:
        if length > 1 and np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if it is not loaded, none of its objects exist."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def like(original: Any, result: Array) -> Any:
    """`result` as a torch tensor or JAX array beside `original`, if that is one."""
    if type(original) is np.ndarray:
        return result
    if is_instance(original, "torch", "Tensor"):
        tensor = sys.modules["torch"].from_numpy(result)
        return tensor if original.is_cpu else tensor.to(original.device)
    if is_instance(original, "jax", "Array"):
        jax = sys.modules["jax"]
        if jax.dtypes.canonicalize_dtype(result.dtype) == result.dtype:
            same_shape = result.shape == original.shape
            return jax.device_put(result, original.sharding if same_shape else None)
    return result


def finite_array(name: str, value: object, shape: tuple[int, ...] | None = None) -> Array:
    """A float64 copy of `value`, which must be finite and, if one is given, of this shape."""
    array = np.array(as_array(name, value), np.float64, order="C")
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    require_finite(name, array)
    return array


def require_finite(name: str, array: Array) -> None:
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < finite.size:  # `all` takes three times as long to start
        index = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise ValueError(f"{name} must be finite, but holds {array[index]} at index {list(index)}")
