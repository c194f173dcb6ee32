"""The estimators and policies as `@njit` functions, which also run inside `prange`.

Time is the first axis, `gamma` and `lam` are numbers, and results are float64. The code is linked
into the caller, so `cache=True` is safe.
"""

from typing import Any, cast

import numba
import numpy as np

from fastpg import layouts
from fastpg.kernels.hosted import estimators, policies
from fastpg.layouts import BLOCK, FAULTS, Acting, HostSeries, VTrace
from fastpg.simd.inlining import OPTIONS, Function, inline, jit
from fastpg.simd.values import INT64, coerce, pointer_at

_FAULT_BITS, _FAULT_TEXTS = tuple(FAULTS), tuple(FAULTS.values())


def _public(function: Function) -> Function:
    return cast(Function, numba.njit(function, nogil=True, **OPTIONS))


@inline
def _pointer(address: Any, element: Any) -> Any:
    return pointer_at(coerce(address, INT64), element)


@jit
def _data(array: Any, element: Any) -> Any:
    """An absent array is an empty one, and becomes a null pointer."""
    return _pointer(np.int64(array.ctypes.data) if array.size else 0, element)


@jit
def _numbers(array: Any, shape: Any) -> Any:
    if array is None:
        return np.empty(0)
    if array.shape != shape:
        raise ValueError("the arrays' shapes must match exactly")
    return np.ascontiguousarray(np.asarray(array, np.float64)).ravel()


@jit
def _flags(array: Any, shape: Any) -> Any:
    numbers = _numbers(array, shape)
    flags = np.empty(numbers.size, np.uint8)
    for index in range(numbers.size):
        flags[index] = 0 if numbers[index] == 0 else 1 if numbers[index] == 1 else 2
    return flags


@jit
def _last_values(last_value: Any, shape: Any, sequences: int) -> Any:
    if last_value is None:
        return np.empty(0)
    given = np.asarray(last_value, np.float64)
    if given.ndim and given.shape != shape[1:]:
        raise ValueError("last_value must be a number, or have the shape without the time axis")
    return np.ones(sequences) * given.ravel()


@jit
def _raise_if(faults: int) -> None:
    for index in range(len(_FAULT_BITS)):
        if faults & _FAULT_BITS[index]:
            raise ValueError(_FAULT_TEXTS[index])


def _caller(name: str) -> Any:
    estimate, has_windows = (
        jit(estimators.estimator(name)),
        name in ("n_step_returns", "td_advantages"),
    )
    outputs = 2 if name == "vtrace" else 1

    def call(leader: Any, others: Any, boundaries: Any, settings: Any) -> Any:
        shape, steps = leader.shape, len(leader)
        sequences = leader.size // max(steps, 1)
        terminated, truncated, next_values, last_value, mask = boundaries
        held = (
            _numbers(leader, shape),
            _numbers(others[0], shape),
            _numbers(others[1], shape),
            _numbers(others[2], shape),
            _numbers(next_values, shape),
            _last_values(last_value, shape, sequences),
            np.zeros((2 * steps + 1) * sequences + 1 if has_windows else 0),
        )
        flags = _flags(terminated, shape), _flags(truncated, shape), _flags(mask, shape)
        out, real = np.zeros((outputs, *shape)), np.float64
        if leader.size:
            host = HostSeries(
                steps,
                sequences,
                _data(held[0], real),
                _data(held[1], real),
                _data(held[2], real),
                _data(held[3], real),
                _data(held[4], real),
                _data(held[5], real),
                _data(flags[0], np.uint8),
                _data(flags[1], np.uint8),
                _data(flags[2], np.uint8),
                float(settings[0]),
                float(settings[1]),
                int(settings[2]),
                float(settings[3]),
                float(settings[4]),
                float(settings[5]),
                _data(out[0], real),
                _data(out[-1], real),
                _data(held[6], real),
            )
            _raise_if(estimate(host))
        return out, held, flags  # returned, or Numba would free them before they were read

    return jit(call)


_returns, _n_step, _td, _gae, _lambda, _vtrace, _retrace, _totals, _running = map(
    _caller, layouts.HOSTED_ESTIMATORS
)


@_public
def discounted_returns(
    rewards: Any,
    gamma: float,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    return _returns(rewards, (None, None, None), boundaries, (gamma, 1, 1, 1, 1, 1))[0][0]


@_public
def n_step_returns(
    rewards: Any,
    values: Any,
    gamma: float,
    n: int,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    return _n_step(rewards, (values, None, None), boundaries, (gamma, 1, n, 1, 1, 1))[0][0]


@_public
def td_advantages(
    rewards: Any,
    values: Any,
    gamma: float,
    n: int = 1,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    return _td(rewards, (values, None, None), boundaries, (gamma, 1, n, 1, 1, 1))[0][0]


@_public
def gae(
    rewards: Any,
    values: Any,
    gamma: float,
    lam: float,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    return _gae(rewards, (values, None, None), boundaries, (gamma, lam, 1, 1, 1, 1))[0][0]


@_public
def lambda_returns(
    rewards: Any,
    values: Any,
    gamma: float,
    lam: float,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    return _lambda(rewards, (values, None, None), boundaries, (gamma, lam, 1, 1, 1, 1))[0][0]


@_public
def vtrace(
    rewards: Any,
    values: Any,
    log_ratios: Any,
    gamma: float,
    lam: float = 1.0,
    rho_max: float = 1.0,
    c_max: float = 1.0,
    pg_rho_max: float = 1.0,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    settings = gamma, lam, 1, rho_max, c_max, pg_rho_max
    out = _vtrace(rewards, (values, log_ratios, None), boundaries, settings)[0]
    return VTrace(out[0], out[1])


@_public
def retrace(
    rewards: Any,
    values: Any,
    q_values: Any,
    log_ratios: Any,
    gamma: float,
    lam: float = 1.0,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
) -> Any:
    boundaries = terminated, truncated, next_values, last_value, mask
    return _retrace(rewards, (values, log_ratios, q_values), boundaries, (gamma, lam, 1, 1, 1, 1))[
        0
    ][0]


@_public
def trajectory_log_weights(log_ratios: Any, mask: Any = None) -> Any:
    if not len(log_ratios):
        raise ValueError("there are no steps")
    out = _totals(
        log_ratios, (None, log_ratios, None), (None, None, None, None, mask), (1, 1, 1, 1, 1, 1)
    )[0]
    return out[0][0]  # the kernel writes one number per sequence, which is the first row


@_public
def cumulative_log_weights(log_ratios: Any, mask: Any = None) -> Any:
    return _running(
        log_ratios, (None, log_ratios, None), (None, None, None, None, mask), (1, 1, 1, 1, 1, 1)
    )[0][0]


_act = jit(policies.act)


@jit
def _choose(policy: Any, observations: Any, stream: Any, action_mask: Any) -> Any:
    data = _data(policy, np.int64)
    if (
        policy.itemsize != 8
        or policy.size < layouts.EXPORT_HEADER_WORDS
        or policies.header_of(data).words != policy.size
    ):
        raise ValueError("policy must be the result of policy.export()")
    header = policies.header_of(data)
    if observations.shape[-1] != header.inputs:
        raise ValueError("the observations' last axis does not have the policy's size")
    rows, leading = observations.astype(np.float32).ravel(), observations.shape[:-1]
    masks, count = _flags(action_mask, (*leading, header.mask_size)), rows.size // header.inputs
    actions, log_probs = (
        np.empty((2, *leading, header.action_size), np.float32),
        np.empty(count, np.float32),
    )
    scratch = np.empty(header.scratch_size + BLOCK * header.action_size, np.float32)
    if count:
        real = np.float32
        request = Acting(
            data,
            count,
            _data(rows, real),
            _data(masks, np.uint8),
            _data(stream, np.int64),
            _data(actions[0], real),
            _data(actions[1], real),
            _data(log_probs, real),
            _data(scratch, real),
        )
        _raise_if(_act(request))
    return actions[0], actions[1], log_probs, (rows, masks, scratch, policy, stream)


@_public
def act(policy: Any, observations: Any, action_mask: Any = None) -> Any:
    """The most likely actions of `policy.export()`, as float32 rows that are ready to apply."""
    return _choose(policy, observations, np.empty(0, np.int64), action_mask)[0]


@_public
def sample(policy: Any, observations: Any, stream: Any, action_mask: Any = None) -> Any:
    """Clipped actions, unclipped ones and log-probabilities. `stream[0]` is a seed; it advances."""
    if stream.itemsize != 8 or not stream.size:
        raise ValueError("stream must be an int64 array of one element")
    return _choose(policy, observations, stream, action_mask)[:3]
