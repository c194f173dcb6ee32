"""Calling the C interface through ctypes."""

import ctypes
import functools

import numpy as np

from fastpg import c_api
from fastpg.records import HOSTED_ESTIMATORS, HostSeries
from fastpg.records.estimators import ESTIMATORS
from fastpg.runtime.memory import allocate

_FIRST_VARIANT = 1 + len(HOSTED_ESTIMATORS) + 2  # after the version, and the policies' functions


def c_estimator(name, arrays, keywords):
    """A function that gives the status, and the array that it fills. Takes two axes."""
    row, axis, dtype = ESTIMATORS[name], keywords.get("axis", 0), arrays[0].dtype
    steps, sequences = arrays[0].shape[:: -1 if axis == 1 else 1]
    out = allocate((2, sequences) if row.per_sequence else (2, *arrays[0].shape), dtype)
    fields = {"n": 1, "steps": steps, "sequences": sequences, "out": out[0], "advantages": out[1]}
    fields |= {"scratch": np.empty((2 * steps + 1) * sequences + 1)}
    fields |= dict(zip(row.arrays, arrays, strict=False)) | keywords
    words = np.zeros(len(HostSeries._fields), np.int64)
    for index, field in enumerate(HostSeries._fields):
        value = fields.get(field, 0)
        words[index] = value.ctypes.data if np.ndim(value) else np.array(value).view(np.int64)
    member = _FIRST_VARIANT + 2 * HOSTED_ESTIMATORS.index(name) + (dtype == np.float32)
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
    call = functools.partial(signature(int(c_api.table(2)[member])), words.ctypes.data, axis)
    call.memory = words, fields
    return call, out if row.record else out[0]
