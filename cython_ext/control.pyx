# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""One step of a plant and its controller, and the order of many plants' steps in real and in virtual time."""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_WRITE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.math cimport INFINITY, ceil, floor, isfinite, rint
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from collections import deque

import numpy as np

cdef extern from "ticking.h" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_trylock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int64_t load_shared(const int64_t* place)
    void store_shared(int64_t* place, int64_t value)
    int64_t monotonic_ns()
    void wake_promptly()
    void set_slice(int thread, int64_t slice_ns)
    void sleep_ns(int64_t span_ns, int bell)
    void ring_bell(int bell)


def ask_for_slice(int thread, int64_t slice_ns):
    """Python has no way to. A system that refuses is left as it is."""
    set_slice(thread, slice_ns)


cdef void* zeroed(size_t size) except NULL:
    """Every page is touched now, so that no tick waits for one."""
    cdef void* memory = malloc(size + 1)
    if memory == NULL:
        raise MemoryError()
    return memset(memory, 0, size + 1)


include "seams.pxi"
include "records.pxi"
include "deciding.pxi"
include "step.pxi"
include "rota.pxi"
