"""Cython declarations of fastpg.h, which documents them."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

cdef extern from "fastpg.h" nogil:
    ctypedef struct fastpg_block:
        int64_t size
        const void *context
        void *states
        uint64_t *streams
        const void *actions
        float *observations
        uint8_t *masks
        double *rewards
        uint8_t *terminated
        uint8_t *truncated

    ctypedef int64_t (*fastpg_block_function)(const fastpg_block *block) noexcept nogil
