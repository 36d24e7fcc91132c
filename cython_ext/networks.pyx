# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""Small neural networks: what BLAS leaves undone in training them, and decisions that need no BLAS."""

cimport cython
from libc.math cimport floor, frexp, sqrtf
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc

import numpy as np

cdef extern from "lanes.h" nogil:
    ctypedef int vectorised "PICKED_AT_RUN_TIME int"  # the return type of a function built for each instruction set

# As constants, they would let GCC take the three cases of `ramp` apart, and vectorise those into twice the work.
cdef float ZERO = 0, ONE = 1


cdef inline float slope_of(float x) noexcept nogil:
    cdef float slope = <float>0.5 * x + <float>0.5
    slope = slope if slope > ZERO else ZERO
    return slope if slope < ONE else ONE


cdef inline float ramp(float x) noexcept nogil:
    """The activation: 0 below −1, x above 1, and a parabola between. It is smooth, and needs no libm."""
    cdef float slope = slope_of(x), beyond = x - 1
    return slope * slope + (beyond if beyond > ZERO else ZERO)


include "portable.pxi"
include "seams.pxi"
include "training.pxi"
include "perceptron.pxi"
