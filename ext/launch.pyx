# cython: language_level=3
"""Calls compiled kernels without the GIL, on the calling thread and any helpers that join in.

Every kernel is a C function of one pointer, to its arguments laid out as 64-bit words: an array
becomes its address, a tuple its fields in order, and None a word that is never read.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport Py_TYPE, PyTypeObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy, memset

import os

from fastpg.records import Task
from fastpg.runtime.threads import recruit

cnp.import_array()

cdef extern from "<stdatomic.h>" nogil:
    ctypedef long long atomic_llong
    long long atomic_load(atomic_llong *)
    void atomic_store(atomic_llong *, long long)
    long long atomic_fetch_add(atomic_llong *, long long)
    bint atomic_compare_exchange_strong(atomic_llong *, long long *expected, long long)
    long long atomic_fetch_or(atomic_llong *, long long)

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)

cdef extern from "clock.h" nogil:
    int64_t coarse_milliseconds()
    int64_t spin_microseconds()

cdef enum:
    MAX_WORDS = 320
    MAX_SIGNATURE = 1280
    MAX_WORKERS = 1024
    SIGNAL_CHECK_MILLISECONDS = 50
    MICROSECONDS_BEFORE_SLEEP = 2000  # which spans the Python between two updates

cdef enum:  # where the fields of records.Task lie among the words
    TASK_INDEX, TASK_COUNT, TASK_WORKER, TASK_POLL, TASK_JOB

cdef union Word:
    int64_t integer
    double real

ctypedef int64_t (*Entry)(Word *) noexcept nogil

cdef struct Arguments:
    Word words[MAX_WORDS]
    char signature[MAX_SIGNATURE]  # a letter for each word, and the class of each tuple
    int word_count
    int signature_length

cdef enum:  # what a helper's mailbox holds, when it is not the address of a job
    ABSENT, LISTENING, BUSY

cdef atomic_llong mailboxes[MAX_WORKERS][16]  # a cache line or two apart
cdef tuple BLANK_TASK = <tuple>(Task(0, 0, 0, 0, 0),)


cdef inline int sign(Arguments *arguments, const void *part, int size) except -1:
    if arguments.signature_length + size > MAX_SIGNATURE:
        raise TypeError("too many kernel arguments")
    memcpy(arguments.signature + arguments.signature_length, part, size)
    arguments.signature_length += size
    return 0


cdef int append(Arguments *arguments, object value) except -1:
    cdef char kind
    cdef Word word
    cdef PyTypeObject *record_class = Py_TYPE(value)
    if arguments.word_count == MAX_WORDS:
        raise TypeError("too many kernel arguments")
    word.integer = 0
    if cnp.PyArray_Check(value):
        if not (cnp.PyArray_ISONESEGMENT(value) and cnp.PyArray_ISNOTSWAPPED(value)):
            raise TypeError("kernels take contiguous arrays in native byte order")
        word.integer = <intptr_t>cnp.PyArray_DATA(value)
        kind = ord("A") + cnp.PyArray_TYPE(value)
    elif value is None:
        kind = b"n"
    elif isinstance(value, float):
        word.real = value
        kind = b"r"
    elif isinstance(value, tuple):
        sign(arguments, <char *>"(", 1)
        sign(arguments, &record_class, sizeof(record_class))
        for field in value:
            append(arguments, field)
        return sign(arguments, <char *>")", 1)
    else:
        word.integer = value
        kind = b"i"
    arguments.words[arguments.word_count] = word
    arguments.word_count += 1
    return sign(arguments, &kind, 1)


cdef class Job:
    """One launch. Threads claim its tasks one by one, so nobody waits for a late helper."""

    cdef Arguments arguments
    cdef Entry entry
    cdef int64_t tasks, helpers, next_signal_check
    cdef atomic_llong claimed, finished, status, cancelled
    cdef atomic_llong posted  # how many mailboxes, and helpers that emptied one, point to the job
    cdef PyThread_type_lock all_finished
    cdef object interruption

    def __dealloc__(self):
        if self.all_finished:
            PyThread_free_lock(self.all_finished)

    def help(self, int64_t worker):
        with nogil:
            self.work(worker)
            linger(worker)

    cdef void work(self, int64_t worker) noexcept nogil:
        cdef Word words[MAX_WORDS]
        cdef int64_t index
        memcpy(words, self.arguments.words, self.arguments.word_count * sizeof(Word))
        words[TASK_COUNT].integer = self.tasks
        words[TASK_WORKER].integer = worker
        words[TASK_POLL].integer = <intptr_t>poll
        words[TASK_JOB].integer = <intptr_t><void *>self
        while (index := atomic_fetch_add(&self.claimed, 1)) < self.tasks:
            if not self.is_cancelled(worker):
                words[TASK_INDEX].integer = index
                atomic_fetch_or(&self.status, self.entry(words))
            if atomic_fetch_add(&self.finished, 1) + 1 == self.tasks and self.all_finished:
                PyThread_release_lock(self.all_finished)

    cdef void enlist(self) noexcept:
        # Once a helper may be running, the caller must not leave before it: errors wait too.
        cdef int64_t worker
        try:
            self.all_finished = PyThread_allocate_lock()
            if not self.all_finished:
                raise MemoryError
            PyThread_acquire_lock(self.all_finished, NOWAIT_LOCK)
            for worker in range(1, self.helpers + 1):
                if exchange(worker, LISTENING, <intptr_t><void *>self):
                    atomic_fetch_add(&self.posted, 1)
                else:
                    recruit(self.help, worker)
        except BaseException as interruption:
            self.cancel(interruption)

    cdef void wait(self) noexcept nogil:
        cdef int64_t worker, bedtime = 0
        for worker in range(1, self.helpers + 1):
            if exchange(worker, <intptr_t><void *>self, LISTENING):
                atomic_fetch_add(&self.posted, -1)
        while atomic_load(&self.finished) < self.tasks or atomic_load(&self.posted):
            bedtime = bedtime or spin_microseconds() + MICROSECONDS_BEFORE_SLEEP
            if spin_microseconds() > bedtime:
                PyThread_acquire_lock_timed(self.all_finished, 1000, 0)
                self.is_cancelled(0)

    cdef bint is_cancelled(self, int64_t worker) noexcept nogil:
        # Only the caller can run signal handlers; helpers learn of the outcome from it.
        if worker == 0 and coarse_milliseconds() >= self.next_signal_check:
            self.run_signal_handlers()
        return atomic_load(&self.cancelled)

    cdef void run_signal_handlers(self) noexcept with gil:
        self.next_signal_check = coarse_milliseconds() + SIGNAL_CHECK_MILLISECONDS
        try:
            PyErr_CheckSignals()
        except BaseException as interruption:
            self.cancel(interruption)

    cdef void cancel(self, interruption) noexcept:
        self.interruption = interruption
        atomic_store(&self.cancelled, 1)


cdef bint exchange(int64_t worker, long long expected, long long replacement) noexcept nogil:
    return atomic_compare_exchange_strong(&mailboxes[worker][0], &expected, replacement)


cdef void linger(int64_t worker) noexcept nogil:
    """Launches come in bursts, so take the next ones from a mailbox before going back to sleep."""
    cdef long long mail
    cdef int64_t bedtime = spin_microseconds() + MICROSECONDS_BEFORE_SLEEP
    if not exchange(worker, ABSENT, LISTENING):
        return
    while spin_microseconds() < bedtime or not exchange(worker, LISTENING, ABSENT):
        mail = atomic_load(&mailboxes[worker][0])
        if mail != LISTENING and exchange(worker, mail, BUSY):
            (<Job><void *><intptr_t>mail).work(worker)
            atomic_store(&mailboxes[worker][0], LISTENING)
            atomic_fetch_add(&(<Job><void *><intptr_t>mail).posted, -1)
            bedtime = spin_microseconds() + MICROSECONDS_BEFORE_SLEEP


def forget_helpers():
    memset(mailboxes, 0, sizeof(mailboxes))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_helpers)


cdef int64_t poll(void *job, int64_t worker) noexcept nogil:
    return (<Job>job).is_cancelled(worker)


cdef class Kernel:
    """A kernel, specialised for its argument types by `load(arguments) -> address`."""

    cdef object load
    cdef dict addresses

    def __init__(self, load):
        self.load = load
        self.addresses = {}

    cdef intptr_t prepare(self, Arguments *packed, tuple arguments) except 0:
        packed.word_count = packed.signature_length = 0
        append(packed, arguments)
        signature = packed.signature[:packed.signature_length]
        address = self.addresses.get(signature)
        if address is None:
            address = self.addresses[signature] = self.load(arguments)
        return address

    def address(self, *arguments):
        """The address of the C function that takes arguments of these types."""
        cdef Arguments packed
        return self.prepare(&packed, arguments)

    def bound(self, *arguments):
        """Its address, a count and the words, for `call_bound`, which replaces the first of them.

        The caller keeps the arrays alive.
        """
        cdef Arguments packed
        cdef intptr_t address = self.prepare(&packed, BLANK_TASK + arguments)
        cdef cnp.npy_intp size = 2 + packed.word_count
        result = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)
        cdef int64_t *words = <int64_t *>cnp.PyArray_DATA(result)
        words[0], words[1] = address, packed.word_count
        memcpy(words + 2, packed.words, packed.word_count * sizeof(Word))
        return result

    def __call__(self, int64_t tasks, int64_t threads, *arguments):
        """Run `kernel(task, *arguments)` for each task; return the bitwise OR of the results."""
        cdef Job job = Job.__new__(Job)
        job.entry = <Entry>self.prepare(&job.arguments, BLANK_TASK + arguments)
        job.tasks = tasks
        job.next_signal_check = coarse_milliseconds() + SIGNAL_CHECK_MILLISECONDS
        job.helpers = min(tasks, threads, MAX_WORKERS) - 1
        if job.helpers > 0:
            job.enlist()
        with nogil:
            job.work(0)
            job.wait()
        if job.interruption is not None:
            try:
                raise job.interruption
            finally:
                job.interruption = None
        return atomic_load(&job.status)
