# What every kind of decision needs. Each gives the same bits on every processor.

cdef inline double portable_log10(double x) noexcept nogil:
    """Within a few ulp, from basic operations alone: libm's last bit depends on the processor."""
    cdef int exponent, term
    cdef double mantissa = frexp(x, &exponent), ratio, square, series = 0
    if mantissa < 0.7071067811865476:
        mantissa *= 2
        exponent -= 1
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    for term in range(21, 0, -2):
        series = series * square + 1.0 / term
    return exponent * 0.3010299956639812 + ratio * series * 0.8685889638065036


cdef inline uint64_t mixed(uint64_t x) noexcept nogil:
    """The SplitMix64 finaliser (Steele, Lea and Flood 2014)."""
    x += 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline bint is_allowed(const uint8_t* mask, int action) noexcept nogil:
    return mask == NULL or (mask[action >> 3] >> (action & 7)) & 1
