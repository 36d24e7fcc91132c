# Growable arrays that need no GIL.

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


cdef object id_array(const int32_t* ids, int64_t count):
    result = np.empty(count, np.int32)
    cdef int32_t[::1] view = result
    if count:
        memcpy(&view[0], ids, count * sizeof(int32_t))
    return result
