# cython: language_level=3
"""Crosses the simulator interface of fastpg.h in both directions."""

cimport numpy as cnp
from fastpg_c cimport fastpg_block, fastpg_block_function
from libc.stdint cimport int64_t, intptr_t, uint8_t, uint64_t

import numpy as np

from fastpg.records import Functions

cnp.import_array()


def call(intptr_t function, block):
    """Call a simulator's block function on the arrays of a `records.Block`."""
    cdef fastpg_block native = fastpg_block(
        size=block.size,
        context=data(block.context),
        states=data(block.states),
        streams=<uint64_t *>data(block.streams),
        actions=data(block.actions),
        observations=<float *>data(block.observations),
        masks=<uint8_t *>data(block.masks),
        rewards=<double *>data(block.rewards),
        terminated=<uint8_t *>data(block.terminated),
        truncated=<uint8_t *>data(block.truncated),
        data=NULL,
        data_size=0,
    )
    cdef int64_t completed
    with nogil:
        completed = (<fastpg_block_function>function)(&native)
    return completed


cdef void *data(cnp.ndarray array) except? NULL:
    return cnp.PyArray_DATA(array)


cdef class PythonSimulator:
    """Presents Python code as a simulator whose state is the instance's slot, then its metrics.

    The host defines two generators over the rows of a block, and the exception that stopped
    one is kept in `error`:

        reset_slots(slots, seeds, observations, masks)     yields once per slot
        step_slots(slots, actions, observations, masks)    yields (reward, terminated, truncated)

    Before it yields, `step_slots` fills the slot's row of `metrics`.
    """

    cdef public object error
    cdef public double[:, ::1] metrics
    cdef cnp.npy_intp observation_size, action_size, mask_size, state_size
    cdef int action_type

    def __init__(self, observation_size, action_size, action_dtype, mask_size, most_metrics):
        self.state_size = 1 + most_metrics
        self.metrics = np.zeros((0, 0))
        self.observation_size = observation_size
        self.action_size = action_size
        self.action_type = np.dtype(action_dtype).num
        self.mask_size = mask_size

    def functions(self, host):
        """Valid for as long as this object and the host live."""
        context = np.array([<intptr_t><void *>self, <intptr_t><void *>host]).view(np.float64)
        functions = <intptr_t>reset_in_python, <intptr_t>step_in_python
        return Functions(*functions, context, self.state_size)

    cdef double *state(self, const fastpg_block *block, int64_t row) noexcept:
        return <double *>block.states + row * self.state_size

    cdef object rows_of(self, method, const fastpg_block *block, inputs):
        return method(
            [<int64_t>self.state(block, row)[0] for row in range(block.size)],
            inputs,
            view(block.observations, block.size, self.observation_size, cnp.NPY_FLOAT32),
            view(block.masks, block.size, self.mask_size, cnp.NPY_BOOL),
        )


cdef object view(const void *memory, cnp.npy_intp rows, cnp.npy_intp columns, int dtype):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_SimpleNewFromData(2, shape, dtype, <void *>memory)


cdef int64_t reset_in_python(const fastpg_block *block) noexcept with gil:
    cdef PythonSimulator simulator = <PythonSimulator>(<void **>block.context)[0]
    host = <object>(<void **>block.context)[1]
    cdef int64_t completed = 0
    try:
        # 31 bits, because simulators often hand their seed on to code that takes a C int.
        seeds = [block.streams[row] >> 33 for row in range(block.size)]
        for _ in simulator.rows_of(host.reset_slots, block, seeds):
            completed += 1
    except BaseException as error:
        simulator.error = error
        return min(completed, block.size - 1)
    return completed


cdef int64_t step_in_python(const fastpg_block *block) noexcept with gil:
    cdef PythonSimulator simulator = <PythonSimulator>(<void **>block.context)[0]
    host = <object>(<void **>block.context)[1]
    cdef int64_t metric, completed = 0
    try:
        actions = view(block.actions, block.size, simulator.action_size, simulator.action_type)
        for reward, terminated, truncated in simulator.rows_of(host.step_slots, block, actions):
            block.rewards[completed] = reward
            block.terminated[completed] = <bint>terminated
            block.truncated[completed] = <bint>truncated
            state = simulator.state(block, completed)
            for metric in range(simulator.metrics.shape[1]):
                state[1 + metric] = simulator.metrics[<int64_t>state[0], metric]
            completed += 1
    except BaseException as error:
        simulator.error = error
        return min(completed, block.size - 1)
    return completed
