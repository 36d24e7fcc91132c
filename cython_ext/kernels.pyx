# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""Neighbour search, Bellman backups and the screen's passes. One module, so that the C compiler can inline."""

cimport cython
from cpython.buffer cimport (PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release,
                             PyObject_GetBuffer)
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, fabs, floor, frexp, isnan, ldexp, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, qsort, realloc
from libc.string cimport memcmp, memcpy, memmove, memset

import numpy as np

include "memory.pxi"
include "portable.pxi"
include "seams.pxi"
include "space.pxi"
include "tree.pxi"
include "growth.pxi"
include "units.pxi"
include "worklist.pxi"
include "successors.pxi"
include "solver.pxi"
include "admission.pxi"
include "series.pxi"
