# What makes records compress well: storing what changed since the record before, and putting like bytes beside like.


cdef inline void swap_bits(uint64_t* words, int first, int second, int shift, uint64_t mask) noexcept nogil:
    cdef uint64_t differing = ((words[first] >> shift) ^ words[second]) & mask
    words[first] ^= differing << shift
    words[second] ^= differing


cdef inline void transpose_8_by_8(const uint8_t* source, Py_ssize_t source_stride, uint8_t* target,
                                  Py_ssize_t target_stride) noexcept nogil:
    """Each row is a little-endian word. Swap the off-diagonal quarters of every square of side 2, then 4, then 8."""
    cdef uint64_t[8] words
    cdef int i
    for i in range(8):
        memcpy(&words[i], source + i * source_stride, 8)
    for i in range(4):
        swap_bits(words, 2 * i, 2 * i + 1, 8, 0x00FF00FF00FF00FFULL)
    for i in range(4):
        swap_bits(words, i + (i & 2), i + (i & 2) + 2, 16, 0x0000FFFF0000FFFFULL)
    for i in range(4):
        swap_bits(words, i, i + 4, 32, 0x00000000FFFFFFFFULL)
    for i in range(8):
        memcpy(target + i * target_stride, &words[i], 8)


def transposed(const uint8_t[:, ::1] source):
    """`source.T.copy()`, several times as fast."""
    cdef Py_ssize_t rows = source.shape[0], columns = source.shape[1], row, column, top, left
    cdef Py_ssize_t whole_rows = rows & ~7, whole_columns = columns & ~7
    if min(rows, columns) <= 1:
        return np.array(source).reshape(columns, rows)
    result = np.empty((columns, rows), np.uint8)
    cdef uint8_t[:, ::1] target = result
    with nogil:
        # 64 rows and columns are finished together, while they are in the cache.
        for top in range(0, whole_rows, 64):
            for left in range(0, whole_columns, 64):
                for column in range(left, min(left + 64, whole_columns), 8):
                    for row in range(top, min(top + 64, whole_rows), 8):
                        transpose_8_by_8(&source[row, column], columns, &target[column, row], rows)
        for row in range(rows if whole_columns < columns else 0):
            for column in range(whole_columns, columns):
                target[column, row] = source[row, column]
        for column in range(whole_columns if whole_rows < rows else 0):
            for row in range(whole_rows, rows):
                target[column, row] = source[row, column]
    return result


@cython.final
cdef class Differences:
    """Turns rows of 8-byte words into rows that are mostly zero, and back. The sums wrap, so no bit is lost.

    Only the `used_bits` of each word are kept. Then the first word of each pair in `offsets` is stored less the second,
    each of the `counters` less its value in the row before, and the first of each of the `repeats` as the bits in which
    it differs from the second in the row before.
    """

    cdef const uint64_t[::1] used_bits
    cdef Py_ssize_t[::1] offsets, counters, repeats

    def __init__(self, used_bits, offsets, counters, repeats):
        self.used_bits = np.array(used_bits, np.uint64)
        places = [np.array(some, np.intp).reshape(shape)
                  for some, shape in ((offsets, (-1, 2)), (counters, -1), (repeats, (-1, 2)))]
        for some in places:
            if ((some < 0) | (some >= len(used_bits))).any():
                raise ValueError("a word's place is outside the row")
        self.offsets, self.counters, self.repeats = [some.ravel() for some in places]

    cdef check(self, Py_ssize_t width):
        if width != self.used_bits.shape[0]:
            raise ValueError("rows of another width")

    def taken(self, rows):
        """Of rows of words."""
        result = rows & np.asarray(self.used_bits)
        cdef uint64_t[:, ::1] words = result
        cdef Py_ssize_t row, at
        self.check(words.shape[1])
        with nogil:
            for at in range(0, self.offsets.shape[0], 2):
                for row in range(words.shape[0]):
                    words[row, self.offsets[at]] -= words[row, self.offsets[at + 1]]
            for row in range(words.shape[0] - 1, 0, -1):
                for at in range(self.counters.shape[0]):
                    words[row, self.counters[at]] -= words[row - 1, self.counters[at]]
                for at in range(0, self.repeats.shape[0], 2):
                    words[row, self.repeats[at]] ^= words[row - 1, self.repeats[at + 1]]
        return result

    def undo(self, uint64_t[:, ::1] words):
        """In place."""
        cdef Py_ssize_t row, at
        self.check(words.shape[1])
        with nogil:
            for row in range(1, words.shape[0]):
                for at in range(self.counters.shape[0]):
                    words[row, self.counters[at]] += words[row - 1, self.counters[at]]
                for at in range(0, self.repeats.shape[0], 2):
                    words[row, self.repeats[at]] ^= words[row - 1, self.repeats[at + 1]]
            for at in range(0, self.offsets.shape[0], 2):
                for row in range(words.shape[0]):
                    words[row, self.offsets[at]] += words[row, self.offsets[at + 1]]
