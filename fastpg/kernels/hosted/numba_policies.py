"""Exported policies as `@njit` functions, which also run inside `prange`."""

from collections.abc import Callable
from typing import cast

import numba
import numpy as np

from fastpg.compiler import kinds
from fastpg.compiler.simd.decorators import OPTIONS, by_types, jit
from fastpg.kernels.hosted import policies
from fastpg.kernels.hosted.conversions import Held, data_of, null, raise_if, real_array
from fastpg.records import BAD_POLICY, BLOCK, EXPORT_HEADER_WORDS, Acting
from fastpg.runtime.arrays import Array

_BAD_MASK = "action_mask must have a row for each observation, and an entry for each choice"
_act = jit(policies.act)
_request: Callable[..., Acting] = Acting  # given pointers, where Python would give arrays


def _public[Function: Callable[..., object]](function: Function) -> Function:
    return cast(Function, numba.njit(function, nogil=True, **OPTIONS))


@by_types
def _is_stream(stream: kinds.Kind) -> Callable[[object], bool]:
    answer = kinds.is_writable_words(stream)
    return lambda stream: answer


@jit
def _opened(policy: Array) -> Array:
    """The policy's words. They are the caller's, and may have changed since the last call."""
    if policy.itemsize != 8 or policy.size < EXPORT_HEADER_WORDS:
        raise ValueError("policy must be the result of policy.export()")
    words = np.ascontiguousarray(policy)
    if not policies.is_intact(data_of(words, np.int64), 8 * words.size):
        raise_if(BAD_POLICY)
    return words


@jit
def _run(request: Acting, owners: object) -> None:
    """`owners` keeps alive what the request points to."""
    raise_if(_act(request))


@jit
def _masks(action_mask: object, shape: tuple[int, ...]) -> Held:
    pointer, allowed = null(np.uint8), None
    if action_mask is not None:
        given = real_array(action_mask, _BAD_MASK)
        if given.shape != shape:
            raise ValueError(_BAD_MASK)
        allowed = given.ravel() != 0
        pointer = data_of(allowed, np.uint8)
    return Held(pointer, allowed)


@jit
def _choose(
    policy: Array, observations: Array, stream: Held, action_mask: Array | None
) -> tuple[Array, Array, Array]:
    words, real = _opened(policy), np.float32
    header = policies.header_of(data_of(words, np.int64))
    given = real_array(observations, "observations must hold real numbers")
    if given.shape[-1] != header.inputs:
        raise ValueError("the observations' last axis does not have the policy's size")
    rows, leading = np.ascontiguousarray(np.asarray(given, real)), given.shape[:-1]
    masks = _masks(action_mask, (*leading, header.mask_size))
    count = rows.size // header.inputs
    actions, log_probs = np.empty((2, *leading, header.action_size), real), np.empty(count, real)
    scratch = np.empty(header.scratch_size + BLOCK * header.action_size, real)
    request = _request(
        data=data_of(words, np.int64),
        size=count,
        observations=data_of(rows, real),
        masks=masks.value,
        stream=stream.value,
        actions=data_of(actions[0], real),
        raw_actions=data_of(actions[1], real),
        log_probs=data_of(log_probs, real),
        scratch=data_of(scratch, real),
    )
    _run(request, (words, rows, masks, stream, scratch))
    return actions[0], actions[1], log_probs


@_public
def act(policy: Array, observations: Array, action_mask: Array | None = None) -> Array:
    """The most likely actions of an exported policy.

    Parameters
    ----------
    policy : ndarray
        The result of `policy.export()`.
    observations : ndarray
        Shape (..., features), flattened as in a batch.
    action_mask : ndarray, optional
        Shape (..., options): true for each value that is allowed.

    Returns
    -------
    ndarray
        Shape (..., action size): flat float32 actions, clipped to the bounds.
    """
    return _choose(policy, observations, Held(null(np.int64), None), action_mask)[0]


@_public
def sample(
    policy: Array, observations: Array, stream: Array, action_mask: Array | None = None
) -> tuple[Array, Array, Array]:
    """Draw actions from an exported policy.

    Parameters
    ----------
    policy, observations, action_mask
        As for `act`.
    stream : ndarray
        One int64 of random state. Start it as a seed; each call advances it.

    Returns
    -------
    clipped, unclipped : ndarray
        Shape (..., action size): flat float32 actions.
    log_probs : ndarray
        One for each observation, in a flat array.
    """
    if not _is_stream(stream) or not stream.size:
        raise ValueError("stream must be a writable int64 array of one element")
    return _choose(policy, observations, Held(data_of(stream, np.int64), stream), action_mask)
