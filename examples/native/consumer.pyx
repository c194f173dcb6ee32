# cython: language_level=3
"""Cython on both sides: it calls fastpg without the GIL, and offers a simulator in a capsule."""

from cpython.pycapsule cimport PyCapsule_New
from fastpg_c cimport *
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

cdef const fastpg_api *api = fastpg_import()


def returns(const double[::1] rewards, double gamma, double[::1] out):
    cdef fastpg_series series
    cdef int64_t status
    memset(&series, 0, sizeof(series))
    series.steps, series.sequences = min(len(rewards), len(out)), 1
    series.rewards, series.gamma, series.out = &rewards[0], gamma, &out[0]
    with nogil:
        status = api.discounted_returns(&series)
    if status != FASTPG_OK:
        raise ValueError(f"fastpg returned status {status}")


# A corridor of six cells, with a wall on the left and the exit on the right.
cdef int create(const double *params, void **instance) noexcept nogil:
    instance[0] = calloc(1, sizeof(int))
    return instance[0] == NULL


cdef int move_to(void *instance, int cell, fastpg_outcome *outcome) noexcept nogil:
    outcome.observation[0] = (<int *>instance)[0] = cell
    outcome.mask[0], outcome.mask[1] = cell > 0, True
    outcome.reward, outcome.terminated = -1, cell == 5
    return 0


cdef int reset(void *instance, uint64_t seed, fastpg_outcome *outcome) noexcept nogil:
    return move_to(instance, 0, outcome)


cdef int step(void *instance, const void *action, fastpg_outcome *outcome) noexcept nogil:
    return move_to(instance, (<int *>instance)[0] + 2 * (<const int32_t *>action)[0] - 1, outcome)


cdef int64_t choices = 2
cdef fastpg_simulator corridor
corridor.abi_version, corridor.name, corridor.max_steps = FASTPG_ABI_VERSION, "Corridor", 100
corridor.flags = FASTPG_ACTION_MASKS | FASTPG_NOT_THREAD_SAFE
corridor.observation_size, corridor.observation_states = 1, 6
corridor.action_size, corridor.action_choices = 1, &choices
corridor.create, corridor.destroy, corridor.reset, corridor.step = create, free, reset, step

simulator = PyCapsule_New(&corridor, "fastpg_simulator", NULL)
