# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""Neighbour search and Bellman backups. One module, so that the C compiler can inline across its parts."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, fabs, floor, frexp, isnan, ldexp, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, qsort, realloc
from libc.string cimport memcpy, memmove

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
