# A set of unit ids that is emptied from the highest id down, again and again.
#
# Ids follow the order of visits, so one pass carries a change back along a whole trajectory, and memory is read in
# order. Three levels of bitmaps make a pass cost what is in the set, not what could be.

cdef enum:
    LEVELS = 3


@cython.final
cdef class Worklist:
    cdef uint64_t* words[LEVELS]
    cdef int64_t word_counts[LEVELS]
    cdef int64_t capacities[LEVELS]
    cdef int64_t count
    cdef int64_t passes
    cdef int64_t cursor  # the pass goes on below this id

    def __dealloc__(self):
        cdef int level
        for level in range(LEVELS):
            free(self.words[level])

    cdef int allow(self, int64_t item) except -1 nogil:
        """Make room for the next id."""
        cdef int level
        for level in range(LEVELS):
            item >>= 6
            if item == self.word_counts[level]:
                reserve(&self.words[level], &self.capacities[level], item + 1, sizeof(uint64_t))
                self.words[level][item] = 0
                self.word_counts[level] += 1
        return 0

    cdef inline void add(self, int64_t item) noexcept nogil:
        cdef int level
        if (self.words[0][item >> 6] >> (item & 63)) & 1:
            return
        self.count += 1
        for level in range(LEVELS):
            self.words[level][item >> 6] |= (<uint64_t>1) << (item & 63)
            item >>= 6

    cdef inline void restart(self) noexcept nogil:
        self.cursor = self.word_counts[0] << 6

    cdef int64_t highest_below(self, int level, int64_t limit) noexcept nogil:
        cdef int64_t word = (limit - 1) >> 6
        cdef uint64_t bits
        if limit <= 0:
            return NONE
        bits = self.words[level][word] & (~(<uint64_t>0) >> (63 - ((limit - 1) & 63)))
        while bits == 0:
            word = self.highest_below(level + 1, word) if level + 1 < LEVELS else word - 1
            if word < 0:
                return NONE
            bits = self.words[level][word]
        return (word << 6) + highest_bit(bits)

    cdef inline int32_t pop(self) noexcept nogil:
        """The set must not be empty."""
        cdef int64_t item = self.highest_below(0, self.cursor)
        if item == NONE:
            self.passes += 1
            item = self.highest_below(0, self.word_counts[0] << 6)
        self.cursor = item
        self.count -= 1
        self.unmark(0, item)
        return item

    cdef inline void unmark(self, int lowest_level, int64_t item) noexcept nogil:
        cdef int level
        for level in range(lowest_level, LEVELS):
            self.words[level][item >> 6] &= ~((<uint64_t>1) << (item & 63))
            item >>= 6
            if self.words[level][item]:
                break

    cdef object flags(self, int64_t items):
        """For each id that was allowed, whether it is in the set."""
        result = np.empty(items, np.bool_)
        cdef uint8_t[::1] view = result
        cdef int64_t item
        for item in range(items):
            view[item] = (self.words[0][item >> 6] >> (item & 63)) & 1
        return result

    cdef int load(self, const uint8_t[::1] flags, int64_t items, int64_t cursor) except -1:
        """`items` ids must have been allowed."""
        cdef int64_t item
        if flags is None or flags.shape[0] != items or not 0 <= cursor <= self.word_counts[0] << 6:
            raise ValueError("a list of work that does not fit the units")
        while self.count:
            self.pop()
        for item in range(items):
            if flags[item]:
                self.add(item)
        self.cursor = cursor
        return 0

    cdef void fill(self, int64_t items) noexcept nogil:
        """With all ids that were allowed."""
        cdef int level
        self.count = items
        for level in range(LEVELS):
            memset(self.words[level], 255, (items >> 6) * sizeof(uint64_t))
            if items & 63:
                self.words[level][items >> 6] = ((<uint64_t>1) << (items & 63)) - 1
            items = (items + 63) >> 6

    cdef void drain(self, int32_t* ascending) noexcept nogil:
        """Empty the set, a word at a time. `ascending` takes its ids, unless it is NULL."""
        cdef int64_t place, word = self.word_counts[0]
        cdef uint64_t bits
        while self.count:
            word = self.highest_below(1, word)
            bits, self.words[0][word] = self.words[0][word], 0
            self.unmark(1, word)
            self.count -= count_bits(bits)
            place = self.count
            while bits and ascending != NULL:
                ascending[place] = (word << 6) + lowest_bit(bits)
                bits &= bits - 1
                place += 1

    cdef object take_all(self):
        """Empty the set into an ascending array."""
        cdef int32_t* ids
        result = new_array(self.count, np.int32, &ids)
        self.drain(ids)
        return result
