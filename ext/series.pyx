# cython: language_level=3
"""Hands an estimator's arguments to its kernel, where Python would take longer than the sweep."""

cimport numpy as cnp
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy

from fastpg import records
from fastpg.records import LOOSE_FORMS, Loose, Series, Task
from fastpg.runtime._arrays import aligned_empty

cnp.import_array()

cdef enum:
    MOST_FIELDS = 20  # whose forms, of three bits each, fill a word
    MOST_WORDS = 64
    MOST_PLANS = 4096  # one for each shape, and episodes come in many lengths
    ALIGNED_FROM = 4096  # elements, below which aligning costs more than it saves
    UNUSUAL = 7

cdef int ABSENT = records.ABSENT, NUMBER = records.NUMBER, BYTES = records.BYTES
cdef int INT64S = records.INT64S, FLOAT32S = records.FLOAT32S, FLOAT64S = records.FLOAT64S
cdef int TASK_WORDS = len(Task._fields), TASK_TOTAL = Task._fields.index("total")
cdef int NEXT_VALUES = Series._fields.index("next_values")
cdef int LAST_VALUE = Series._fields.index("last_value")
cdef object FLOAT32 = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT)
cdef object FLOAT64 = cnp.PyArray_DescrFromType(cnp.NPY_DOUBLE)
cdef tuple FORMS = tuple([LOOSE_FORMS.get(name, ()) for name in Series._fields[:-1]])

cdef union Word:
    int64_t integer
    double real

ctypedef int64_t (*Entry)(Word *) noexcept nogil


cdef int describe(object value, Word *word) except -1:
    """Its form, with its address or its number in `word`."""
    word.integer = 0
    if value is None:
        return ABSENT
    if isinstance(value, float):
        word.real = value
        return NUMBER
    if not cnp.PyArray_CheckExact(value):
        return UNUSUAL
    if not (cnp.PyArray_IS_C_CONTIGUOUS(value) and cnp.PyArray_ISNOTSWAPPED(value)):
        return UNUSUAL
    word.integer = <intptr_t>cnp.PyArray_DATA(value)
    if cnp.PyArray_TYPE(value) == cnp.NPY_FLOAT:
        return FLOAT32S
    if cnp.PyArray_TYPE(value) == cnp.NPY_DOUBLE:
        return FLOAT64S
    if not (cnp.PyArray_ISINTEGER(value) or cnp.PyArray_TYPE(value) == cnp.NPY_BOOL):
        return UNUSUAL
    if cnp.PyArray_ITEMSIZE(value) == 1:
        return BYTES
    return INT64S if cnp.PyArray_ITEMSIZE(value) == 8 else UNUSUAL


cdef object loose(object value, tuple forms):
    cdef Word word
    cdef int form = describe(value, &word)
    return tuple.__new__(Loose, (form, word.integer)) if form in forms else value


def loosened(series):
    """With every field `Loose` that may be. The caller keeps the arrays alive."""
    fields = [loose(series[index], forms) for index, forms in enumerate(FORMS)]
    fields.append(tuple([loose(each, LOOSE_FORMS["outputs"]) for each in series.outputs]))
    return tuple.__new__(Series, fields)


cdef struct Field:
    int forms  # a bit for each that needs no conversion
    int loose_forms
    bint is_required, is_per_sequence, is_whole
    double least, most


cdef class Plan:
    cdef Entry entry
    cdef Word words[MOST_WORDS]  # the task and the extent
    cdef int word_count
    cdef bint is_loose

    def __init__(self, intptr_t address, extent, bint is_loose):
        self.entry, self.is_loose = <Entry>address, is_loose
        self.word_count = TASK_WORDS + len(extent)
        self.words[TASK_TOTAL].integer = 1
        for index, number in enumerate(extent, TASK_WORDS):
            self.words[index].integer = number


cdef class Shortcut:
    """Runs an estimator on arguments that need no conversion. For any others it returns None.

    So it does for bad ones, since Python explains what is wrong. `plan(arguments)`, with all of them
    by name, gives the kernel's address, the extent and whether it takes `Loose` fields, or None.
    """

    cdef Field fields[MOST_FIELDS]
    cdef int field_count  # the inputs in `Series`, and then the options
    cdef dict places, plans  # a parameter's place is among the fields, or else just after them
    cdef list defaults, positional
    cdef object plan, record
    cdef int outputs

    def __init__(self, row, recurrence, settings, plan):
        cdef Field *field
        names = Series._fields[:-2] + recurrence.options
        if len(names) > MOST_FIELDS:
            raise ValueError(f"{row.name} has too many settings")
        parameters = (*names, "axis", "out")
        defaults = row.function.__kwdefaults__ | row.fixed
        self.places = {name: parameters.index(name) for name in (*row.inputs, "axis", "out")}
        self.defaults = [defaults.get(name) for name in parameters]
        self.positional = [self.places[name] for name in row.arrays]
        self.field_count, self.plans, self.plan = len(names), {}, plan
        self.record, self.outputs = row.record, len(row.outputs)
        for index, name in enumerate(names):
            field = &self.fields[index]
            field.is_required, field.is_per_sequence = name in row.arrays, name == "last_value"
            field.loose_forms = sum([1 << form for form in LOOSE_FORMS.get(name, ())])
            field.forms = field.loose_forms | (0 if field.is_required else 1 << ABSENT)
            field.least, field.most = -float("inf"), float("inf")
            if setting := settings.get(name):
                field.forms, field.is_whole = 1 << NUMBER, setting.whole
                field.least, field.most = setting.least, setting.most
            elif name in recurrence.options:
                field.forms = 1 << NUMBER

    def run(self, tuple arrays, dict keywords):
        cdef Word given[MOST_FIELDS]
        cdef int forms[MOST_FIELDS]
        cdef int64_t key[4]  # the forms, and then slabs, steps and inner
        cdef Field *field
        cdef int index, axis, form
        cdef bint is_double = False

        cdef list values = self.bound(arrays, keywords)
        if values is None:
            return None
        leader, chosen_axis, out = arrays[0], values[-2], values[-1]
        if not cnp.PyArray_CheckExact(leader) or type(chosen_axis) is not int:
            return None
        if not -cnp.PyArray_NDIM(leader) <= chosen_axis < cnp.PyArray_NDIM(leader):
            return None
        axis = <int>chosen_axis + (cnp.PyArray_NDIM(leader) if chosen_axis < 0 else 0)
        if values[NEXT_VALUES] is not None and values[LAST_VALUE] is not None:
            return None
        key[0] = 0
        for index in range(self.field_count):
            field, value = &self.fields[index], values[index]
            if type(value) is int and -2**53 < value < 2**53:
                value = float(value)
            elif field.is_per_sequence and cnp.PyArray_CheckExact(value) and not value.ndim:
                value = value.item()  # as Python takes it, and so as the kernel will
            forms[index] = form = describe(value, &given[index])
            if not field.forms >> form & 1:
                return None
            if form == NUMBER:
                if not field.least <= given[index].real <= field.most:
                    return None
                if field.is_whole and given[index].real % 1:
                    return None
            elif form != ABSENT:
                if not fits(value, leader, axis if field.is_per_sequence else -1):
                    return None
                if out is not None and (not cnp.PyArray_CheckExact(out) or overlap(value, out)):
                    return None
                is_double |= field.is_required and form == FLOAT64S
            key[0] = key[0] << 3 | form

        cdef Word target
        cdef int out_form = FLOAT64S if is_double else FLOAT32S
        if out is not None:
            out_form = describe(out, &target)
            if self.outputs > 1 or out_form != FLOAT32S and out_form != FLOAT64S:
                return None
            if not (fits(out, leader, -1) and cnp.PyArray_ISWRITEABLE(out)):
                return None
        key[0] = key[0] << 3 | out_form
        key[1] = cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(leader), axis)
        key[2], key[3] = cnp.PyArray_DIM(leader, axis), cnp.PyArray_SIZE(leader)
        cdef Plan plan = self.plan_for((<char *>key)[:sizeof(key)], values)
        if plan is None:
            return None

        cdef Word words[MOST_WORDS]
        cdef Word *word = words + plan.word_count
        memcpy(words, plan.words, plan.word_count * sizeof(Word))
        for index in range(self.field_count):
            if plan.is_loose and self.fields[index].loose_forms >> forms[index] & 1:
                word.integer = forms[index]
                word += 1
            word[0] = given[index]
            word += 1
        results = [out] * self.outputs
        for index in range(self.outputs):
            if out is None:
                results[index] = empty_like(leader, FLOAT64 if is_double else FLOAT32)
            if plan.is_loose:
                word.integer = out_form
                word += 1
            word.integer = <intptr_t>cnp.PyArray_DATA(results[index])
            word += 1
        cdef int64_t faults
        with nogil:
            faults = plan.entry(words)
        if faults:
            return None
        return tuple.__new__(self.record, results) if self.record else results[0]

    cdef list bound(self, tuple arrays, dict keywords):
        """Each parameter's value, in its place."""
        cdef Py_ssize_t index
        if len(arrays) != len(self.positional):
            return None
        cdef list values = self.defaults[:]
        for index in range(len(arrays)):
            values[self.positional[index]] = arrays[index]
        for name, value in keywords.items():
            place = self.places.get(name)
            if place is None or place in self.positional:
                return None
            values[place] = value
        return values

    cdef Plan plan_for(self, bytes key, list values):
        plan = self.plans.get(key, key)
        if plan is key:
            if len(self.plans) >= MOST_PLANS:
                self.plans.clear()
            made = self.plan({name: values[place] for name, place in self.places.items()})
            plan = self.plans[key] = made and Plan(*made)
        return plan


cdef object empty_like(cnp.ndarray leader, cnp.dtype dtype):
    if cnp.PyArray_SIZE(leader) < ALIGNED_FROM:
        return cnp.PyArray_EMPTY(leader.ndim, leader.shape, dtype.num, 0)
    return aligned_empty((<object>leader).shape, dtype)


cdef bint fits(cnp.ndarray array, cnp.ndarray leader, int without) noexcept:
    """Whether it has the leader's shape, less the axis `without` unless that is -1."""
    cdef int axis
    if array.ndim != leader.ndim - (without >= 0):
        return False
    for axis in range(array.ndim):
        if array.shape[axis] != leader.shape[axis + (0 <= without <= axis)]:
            return False
    return True


cdef bint overlap(cnp.ndarray one, cnp.ndarray other) noexcept:
    return (
        one.data < other.data + cnp.PyArray_NBYTES(other)
        and other.data < one.data + cnp.PyArray_NBYTES(one)
    )
