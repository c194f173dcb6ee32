# cython: language_level=3
"""Users' native simulators, read from their `fastpg_simulator` and run as block functions."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from fastpg_c cimport *
from libc.stdint cimport int32_t, int64_t, intptr_t, uint8_t
from libc.string cimport memcpy, memset

import numpy as np

from fastpg.records import Functions

ABI_VERSION = FASTPG_ABI_VERSION

cdef struct Context:
    fastpg_simulator simulator
    const double *params
    int64_t mask_size
    void *data
    int64_t data_size

cdef struct Row:  # the state of an instance that is an opaque object; its metrics follow
    void *instance
    int64_t error

cdef enum:
    ROW_WORDS = 2


def api_capsule(intptr_t table):
    return PyCapsule_New(<void *>table, "fastpg_api", NULL)


def simulator_address(capsule):
    if not PyCapsule_IsValid(capsule, "fastpg_simulator"):
        raise ValueError(f"expected a library's path or a 'fastpg_simulator' capsule: {capsule!r}")
    return <intptr_t>PyCapsule_GetPointer(capsule, "fastpg_simulator")


cdef class NativeSimulator:
    cdef Context context
    cdef const double[::1] params
    cdef readonly object name, choices, low, high, metric_names
    cdef readonly int64_t max_steps, observation_size, observation_states, mask_size
    cdef readonly int64_t agents, saved_size, first_metric
    cdef readonly bint thread_safe, has_objects, resumable

    def __init__(self, intptr_t address, const double[::1] params):
        cdef const fastpg_simulator *given = <const fastpg_simulator *>address
        if given == NULL or not 1 <= given.abi_version <= FASTPG_ABI_VERSION:
            found = given.abi_version if given else None
            raise ValueError(
                f"the simulator has ABI version {found}, and this fastpg knows 1 to {ABI_VERSION}; "
                "compile it again with the header in fastpg.get_include()"
            )
        cdef fastpg_simulator *kept = &self.context.simulator  # whose newer fields start as zeros
        cdef size_t first_size = <char *>&kept.metric_count - <char *>kept
        memcpy(kept, given, first_size if given.abi_version == 1 else sizeof(fastpg_simulator))
        given = kept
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
        if min(given.agents, given.metric_count, given.saved_size) < 0 or (
            given.metric_count and given.metric_names == NULL
        ) or (not self.has_objects and given.metric_count > given.state_words):
            raise ValueError(f"{self.name} has impossible agents, metrics or saved_size")
        if not (given.save == NULL) == (given.restore == NULL) == (given.saved_size == 0):
            raise ValueError(f"{self.name} must set all of saved_size, save and restore, or none")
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
        self.metric_names = [given.metric_names[i].decode() for i in range(given.metric_count)]
        self.first_metric = ROW_WORDS * self.has_objects
        self.agents, self.saved_size = given.agents, given.saved_size
        self.resumable = (
            given.saved_size > 0 if self.has_objects else given.flags & FASTPG_SAVES_STATE_WORDS
        )
        self.context.mask_size = self.mask_size
        if len(params):
            self.context.params = &params[0]

    def functions(self):
        """Valid for as long as this object lives."""
        context = np.array([<intptr_t>&self.context]).view(np.float64)
        state_size = self.context.simulator.state_words
        if self.has_objects:
            state_size = ROW_WORDS + self.context.simulator.metric_count
        return Functions(<intptr_t>reset_block, <intptr_t>step_block, context, state_size)

    def point_to(self, intptr_t data, int64_t size):
        self.context.data, self.context.data_size = <void *>data, size

    def save(self, double[::1] state, uint8_t[::1] saved):
        """Returns an error code, or 0."""
        return self.context.simulator.save((<Row *>&state[0]).instance, &saved[0])

    def restore(self, double[::1] state, const uint8_t[::1] saved):
        """Returns an error code, or 0."""
        return self.context.simulator.restore((<Row *>&state[0]).instance, &saved[0])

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
            return run(context, block, stepping)
    return run(context, block, stepping)


cdef int64_t run(const Context *context, const fastpg_block *given, bint stepping) noexcept nogil:
    cdef const fastpg_simulator *simulator = &context.simulator
    cdef fastpg_block block
    memcpy(&block, given, <char *>&block.data - <char *>&block)  # fastpg's own blocks end there
    block.context, block.data, block.data_size = context.params, context.data, context.data_size
    if simulator.step_block:
        return simulator.step_block(&block) if stepping else simulator.reset_block(&block)

    cdef fastpg_outcome outcome
    cdef Row *row
    cdef int64_t number, seat, first, seats = max(simulator.agents, 1)
    outcome.data, outcome.data_size = block.data, block.data_size
    for number in range(block.size):
        row = <Row *>(<double *>block.states + number * (ROW_WORDS + simulator.metric_count))
        first = number * seats
        outcome.observation = block.observations + first * simulator.observation_size
        outcome.mask = block.masks + first * context.mask_size
        outcome.reward = outcome.terminated = outcome.truncated = 0
        outcome.metrics = <double *>(row + 1)
        outcome.rewards, outcome.leaving = block.rewards + first, block.terminated + first
        if not stepping:
            row.error = simulator.reset(row.instance, block.streams[number], &outcome)
        else:
            if simulator.metric_count:
                memset(outcome.metrics, 0, simulator.metric_count * sizeof(double))
            for seat in range(seats):
                outcome.rewards[seat], outcome.leaving[seat] = 0, 0
            action = <const int32_t *>block.actions + first * simulator.action_size
            row.error = simulator.step(row.instance, action, &outcome)
            for seat in range(first, first + seats):
                block.rewards[seat] += outcome.reward
                block.terminated[seat] = block.terminated[seat] or outcome.terminated != 0
            block.truncated[number] = outcome.truncated != 0
        if row.error:
            return number
    return block.size
