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


def need_no_conversion(tuple shape, tuple numbers, tuple flags):
    """Whether each is None or a C-ordered float array of this shape. Flags may also be boolean."""
    for value in numbers:
        if value is not None and not is_plain(value, shape, cnp.NPY_DOUBLE):
            return False
    for value in flags:
        if value is not None and not is_plain(value, shape, cnp.NPY_BOOL):
            return False
    return True


cdef bint is_plain(object value, tuple shape, int other_type) except -1:
    cdef int axis
    if not cnp.PyArray_CheckExact(value) or cnp.PyArray_NDIM(value) != len(shape):
        return False
    for axis in range(len(shape)):
        if cnp.PyArray_DIM(value, axis) != <cnp.npy_intp>shape[axis]:
            return False
    return cnp.PyArray_ISCARRAY_RO(value) and cnp.PyArray_ISNOTSWAPPED(value) and (
        cnp.PyArray_TYPE(value) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE, other_type)
    )
