# How the compiled step calls a policy or a plant of another module without the GIL: by functions in capsules.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport uint8_t, uint64_t

cdef enum:
    MAX_VALUES = 256


cdef struct Question:  # the arguments of `Policy.decide`
    const double* inputs
    Py_ssize_t input_count
    const uint8_t* mask  # NULL allows all
    Py_ssize_t mask_bytes
    double bound
    uint64_t key
    uint64_t sequence
    double* values  # room for a box's answer
    Py_ssize_t value_count  # 0 asks for a choice


cdef struct Sizes:  # of the questions that a policy answers
    int inputs
    int choices  # a box has one
    int values


cdef inline bint fits(const Question* question, Sizes sizes) noexcept nogil:
    return (question.input_count == sizes.inputs and question.value_count == sizes.values
            and (question.mask == NULL or question.mask_bytes * 8 >= sizes.choices))


# An action's index, or 0 with a box's values filled in. −1 if none is allowed or the question does not fit.
ctypedef int (*Answer)(void* policy, const Question* question) except -2 nogil


cdef inline object action_of(int index, const Question* question):
    """As `Policy.decide` gives it."""
    if question.value_count == 0:
        return index
    return tuple([question.values[at] for at in range(question.value_count)])


cdef inline object decision(Answer answer, void* policy, Sizes sizes, inputs, bytes mask, double bound, uint64_t key,
                            uint64_t sequence):
    """`Policy.decide` of a kernel. It keeps the GIL: a call takes microseconds, and getting it back can take longer."""
    cdef double values[MAX_VALUES]
    cdef Question question
    cdef Py_buffer view  # a typed memoryview would take as long as the answer
    cdef int index
    PyObject_GetBuffer(inputs, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    try:
        question = Question(<const double*>view.buf, view.len // sizeof(double), NULL, len(mask), bound, key, sequence,
                            &values[0], sizes.values)
        if mask:
            question.mask = mask
        if view.format[0] != b"d" or not fits(&question, sizes):
            raise ValueError(f"expected {sizes.inputs} inputs as float64, and a mask of {sizes.choices} bits or none")
        index = answer(policy, &question)
    finally:
        PyBuffer_Release(&view)
    if index < 0:
        raise ValueError("no action is allowed")
    return action_of(index, &question)


cdef struct Draws:  # the start of NumPy's bitgen_t
    void* state
    void* next_uint64
    void* next_uint32
    double (*next_double)(void* state) noexcept nogil


cdef inline Draws* draws_of(rng) except NULL:
    """It lasts as long as the generator."""
    return <Draws*>PyCapsule_GetPointer(rng.bit_generator.capsule, "BitGenerator")


ctypedef void (*Begin)(void* plant, Draws* draws, double* state) noexcept nogil
ctypedef double (*Follow)(void* plant, int action, Draws* draws, double* state) noexcept nogil  # gives the reward
