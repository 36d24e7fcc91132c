# How the compiled step calls a policy or a plant of another module without the GIL: by functions in capsules.

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport uint8_t, uint64_t


cdef struct Question:  # the arguments of `Policy.decide`
    const double* inputs
    Py_ssize_t input_count
    const uint8_t* mask  # NULL allows all
    Py_ssize_t mask_bytes
    double bound
    uint64_t key
    uint64_t sequence


cdef inline bint fits(const Question* question, int inputs, int actions) noexcept nogil:
    return question.input_count == inputs and (question.mask == NULL or question.mask_bytes * 8 >= actions)


# An action's index, or −1 if none is allowed or the question does not fit.
ctypedef int (*Answer)(void* policy, const Question* question) except -2 nogil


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
