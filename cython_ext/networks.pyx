# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""Small neural networks: what BLAS leaves undone in training them, and decisions that need no BLAS."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport floor, frexp, sqrtf
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc

import numpy as np

cdef extern from "lanes.h" nogil:
    ctypedef int vectorised "PICKED_AT_RUN_TIME int"  # the return type of a function built for each instruction set


cdef inline float slope_of(float x) noexcept nogil:
    cdef float slope = <float>0.5 * x + <float>0.5
    slope = slope if slope > 0 else 0
    return slope if slope < 1 else 1


cdef inline float ramp(float x) noexcept nogil:
    """The activation: 0 below −1, x above 1, and a parabola between. It is smooth, and needs no libm."""
    cdef float slope = slope_of(x), beyond = x - 1
    return slope * slope + (beyond if beyond > 0 else 0)


include "portable.pxi"
include "seams.pxi"
include "training.pxi"
include "perceptron.pxi"
