# Growable arrays that need no GIL, and the memory of NumPy's arrays.

cdef int reserve(void* array, int64_t* capacity, int64_t needed, size_t item_bytes) except -1 nogil:
    """Make room for `needed` items. `array` is the address of the pointer, which may move."""
    cdef void* items
    cdef int64_t grown
    if needed <= capacity[0]:
        return 0
    if needed > INT32_MAX:
        with gil:
            raise MemoryError("the learner's tables are limited to 2,147,483,647 entries")
    grown = max(needed + needed // 2, 64)
    memcpy(&items, array, sizeof(void*))
    items = realloc(items, grown * item_bytes)
    if items == NULL:
        with gil:
            raise MemoryError()
    memcpy(array, &items, sizeof(void*))
    capacity[0] = grown
    return 0


cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    /* Searches jump about, so with small pages a large tree spends most of its time on address translation. */
    static void prefer_huge_pages(char *start, size_t bytes) {
        size_t before = (uintptr_t)start % 4096;
        if (bytes >= 4 << 20) madvise(start - before, bytes + before, MADV_HUGEPAGE);
    }
    #else
    static void prefer_huge_pages(char *start, size_t bytes) {}
    #endif
    """
    void prefer_huge_pages(char* start, size_t size) nogil


cdef struct Blocks:  # starts on a cache line, so that no vector load straddles two
    char* allocation
    char* start
    int64_t capacity


cdef int reserve_blocks(Blocks* blocks, int64_t used, int64_t needed, size_t block_bytes) except -1 nogil:
    """A block is a whole number of cache lines."""
    cdef size_t offset = <uintptr_t>blocks.start - <uintptr_t>blocks.allocation
    if needed < blocks.capacity:
        return 0
    reserve(&blocks.allocation, &blocks.capacity, needed + 1, block_bytes)
    prefer_huge_pages(blocks.allocation, blocks.capacity * block_bytes)
    blocks.start = blocks.allocation + (-<uintptr_t>blocks.allocation & 63)
    if blocks.start != blocks.allocation + offset:
        memmove(blocks.start, blocks.allocation + offset, used * block_bytes)
    return 0


cdef int copy_array(void* target, int64_t* capacity, const void* source, int64_t count,
                    size_t item_bytes) except -1 nogil:
    cdef void* items
    reserve(target, capacity, count, item_bytes)
    memcpy(&items, target, sizeof(void*))
    if count:
        memcpy(items, source, count * item_bytes)
    return 0


cdef struct IdList:
    int32_t* ids
    int64_t count
    int64_t capacity


cdef inline int append_id(IdList* target, int32_t item) except -1 nogil:
    if target.count == target.capacity:
        reserve(&target.ids, &target.capacity, target.count + 1, sizeof(int32_t))
    target.ids[target.count] = item
    target.count += 1
    return 0


cdef int compare_ids(const void* first, const void* second) noexcept nogil:
    return (<const int32_t*>first)[0] - (<const int32_t*>second)[0]


cdef inline void sort_ids(IdList* target) noexcept nogil:
    if target.count > 1:
        qsort(target.ids, target.count, sizeof(int32_t), compare_ids)


@cython.final
cdef class Borrowed:
    """An array's memory, for calls that are so frequent that a typed memoryview would take longer than their work."""

    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef inline Py_ssize_t rows(self) noexcept nogil:
        return self.view.shape[0]

    cdef inline const char* row(self, Py_ssize_t index) noexcept nogil:
        return <const char*>self.view.buf + index * self.view.strides[0]


cdef Borrowed borrow_numbers(array, char kind, int dimensions):
    """A contiguous array, whose `kind` is as in the module `struct`."""
    cdef Borrowed numbers = Borrowed.__new__(Borrowed)
    PyObject_GetBuffer(array, &numbers.view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef const char* code = numbers.view.format + (numbers.view.format[0] in b"<=@")
    if code[0] != kind or code[1] or numbers.view.ndim != dimensions:
        raise ValueError("an array of the wrong type or shape")
    return numbers


cdef Borrowed borrow_records(array, Py_ssize_t least_bytes):
    cdef Borrowed records = Borrowed.__new__(Borrowed)
    PyObject_GetBuffer(array, &records.view, PyBUF_STRIDES)
    if records.view.ndim != 1 or records.view.itemsize < least_bytes:
        raise ValueError("an array that is no list of samples")
    return records


cdef object new_array(shape, kind, void* start):
    """`start` is the address of a pointer, which is set to the array's memory."""
    cdef Py_buffer view
    result = np.empty(shape, kind)
    PyObject_GetBuffer(result, &view, PyBUF_WRITABLE)
    memcpy(start, &view.buf, sizeof(void*))
    PyBuffer_Release(&view)
    return result


cdef object id_array(const int32_t* ids, int64_t count):
    cdef int32_t* copied
    result = new_array(count, np.int32, &copied)
    if count:
        memcpy(copied, ids, count * sizeof(int32_t))
    return result
