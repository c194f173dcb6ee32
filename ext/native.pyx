# cython: language_level=3
"""Users' native simulators, read from their `fastpg_simulator` and run as block functions."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from fastpg_c cimport *
from libc.stdint cimport int32_t, int64_t, intptr_t

import numpy as np

from fastpg.records import Functions

ABI_VERSION = FASTPG_ABI_VERSION

cdef struct Context:
    const fastpg_simulator *simulator
    const double *params
    int64_t mask_size

cdef struct Row:  # the state of an instance that is an opaque object
    void *instance
    int64_t error


def api_capsule(intptr_t table):
    return PyCapsule_New(<void *>table, "fastpg_api", NULL)


def simulator_address(capsule):
    if not PyCapsule_IsValid(capsule, "fastpg_simulator"):
        raise ValueError(f"expected a library's path or a 'fastpg_simulator' capsule: {capsule!r}")
    return <intptr_t>PyCapsule_GetPointer(capsule, "fastpg_simulator")


cdef class NativeSimulator:
    cdef Context context
    cdef const double[::1] params
    cdef readonly object name, choices, low, high
    cdef readonly int64_t max_steps, observation_size, observation_states, mask_size
    cdef readonly bint thread_safe, has_objects

    def __init__(self, intptr_t address, const double[::1] params):
        cdef const fastpg_simulator *given = <const fastpg_simulator *>address
        if given == NULL or given.abi_version != FASTPG_ABI_VERSION:
            found = given.abi_version if given else None
            raise ValueError(
                f"the simulator has ABI version {found}, and this fastpg needs {ABI_VERSION}; "
                "compile it again with the header in fastpg.get_include()"
            )
        self.name = given.name.decode() if given.name else "the native simulator"
        self.has_objects = given.step_block == NULL
        if self.has_objects:
            complete = given.create != NULL and given.destroy != NULL
            complete = complete and given.reset != NULL and given.step != NULL
        else:
            complete = given.reset_block != NULL and given.state_words > 0
        if not complete:
            raise ValueError(
                f"{self.name} must set create, destroy, reset and step, "
                "or else state_words, reset_block and step_block"
            )
        if min(given.observation_size, given.action_size) < 1 or (
            given.observation_states and given.observation_size != 1
        ):
            raise ValueError(f"{self.name} has an impossible observation_size or action_size")
        if len(params) != given.param_count:
            raise ValueError(f"{self.name} takes {given.param_count} params, not {len(params)}")

        actions = range(given.action_size)
        self.low = [given.action_low[i] if given.action_low else -np.inf for i in actions]
        self.high = [given.action_high[i] if given.action_high else np.inf for i in actions]
        self.choices = [given.action_choices[i] for i in actions if given.action_choices]
        self.mask_size = sum(self.choices) if given.flags & FASTPG_ACTION_MASKS else 0
        self.observation_size = given.observation_size
        self.observation_states = given.observation_states
        self.max_steps = given.max_steps
        self.thread_safe = not given.flags & FASTPG_NOT_THREAD_SAFE
        self.params = params
        self.context = Context(given, NULL, self.mask_size)
        if len(params):
            self.context.params = &params[0]

    def functions(self):
        """Valid for as long as this object lives."""
        context = np.array([<intptr_t>&self.context]).view(np.float64)
        state_size = 2 if self.has_objects else self.context.simulator.state_words
        return Functions(<intptr_t>reset_block, <intptr_t>step_block, context, state_size)

    def create(self, double[::1] state):
        """Returns an error code, or 0."""
        cdef Row *row = <Row *>&state[0]
        return self.context.simulator.create(self.context.params, &row.instance)

    def destroy(self, double[::1] state):
        self.context.simulator.destroy((<Row *>&state[0]).instance)

    def error_code(self, double[::1] state):
        return (<Row *>&state[0]).error

    def describe_error(self, int code):
        cdef const char *text = NULL
        if self.context.simulator.describe_error:
            text = self.context.simulator.describe_error(code)
        return f"error code {code}" + (f" ({text.decode(errors='replace')})" if text else "")


cdef int64_t reset_block(const fastpg_block *block) noexcept nogil:
    return exclusively_if_needed(block, False)


cdef int64_t step_block(const fastpg_block *block) noexcept nogil:
    return exclusively_if_needed(block, True)


cdef int64_t exclusively_if_needed(const fastpg_block *block, bint stepping) noexcept nogil:
    cdef const Context *context = (<const Context **>block.context)[0]
    if context.simulator.flags & FASTPG_NOT_THREAD_SAFE:
        with gil:  # the one lock that every calling thread, and create and destroy, all respect
            return run(context, block[0], stepping)
    return run(context, block[0], stepping)


cdef int64_t run(const Context *context, fastpg_block block, bint stepping) noexcept nogil:
    cdef const fastpg_simulator *simulator = context.simulator
    cdef Row *rows = <Row *>block.states
    cdef fastpg_outcome outcome
    cdef int64_t row
    if simulator.step_block:
        block.context = context.params
        return simulator.step_block(&block) if stepping else simulator.reset_block(&block)

    for row in range(block.size):
        outcome = fastpg_outcome(
            block.observations + row * simulator.observation_size,
            block.masks + row * context.mask_size,
            0, 0, 0,
        )
        if stepping:
            action = <const int32_t *>block.actions + row * simulator.action_size
            rows[row].error = simulator.step(rows[row].instance, action, &outcome)
            block.rewards[row] = outcome.reward
            block.terminated[row] = outcome.terminated != 0
            block.truncated[row] = outcome.truncated != 0
        else:
            rows[row].error = simulator.reset(rows[row].instance, block.streams[row], &outcome)
        if rows[row].error:
            return row
    return block.size
