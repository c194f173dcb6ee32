# cython: language_level=3
"""The array chores that would otherwise take longer than a small kernel."""

cimport numpy as cnp
from libc.stdint cimport intptr_t

cnp.import_array()


def aligned_empty(tuple shape, cnp.dtype dtype):
    """Like `numpy.empty`, but starting on a cache line."""
    cdef cnp.npy_intp size = dtype.itemsize
    cdef cnp.npy_intp[64] lengths
    cdef int axis
    if len(shape) > 64:
        raise ValueError("NumPy arrays have at most 64 dimensions")
    for axis in range(len(shape)):
        lengths[axis] = shape[axis]
        size *= lengths[axis]
    size += 63
    memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    cdef char *start = <char *>cnp.PyArray_DATA(memory)
    start += -<intptr_t>start & 63
    result = cnp.PyArray_SimpleNewFromData(len(shape), lengths, dtype.num, start)
    cnp.set_array_base(result, memory)
    return result


def address_of(cnp.ndarray array not None):
    return <intptr_t>cnp.PyArray_DATA(array)
