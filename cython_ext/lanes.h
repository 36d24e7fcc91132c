/* Arithmetic on the 16 points of a leaf, or the 16 boxes of a branch, which are stored axis by axis.
 * The loops are plain C that compilers vectorise. Each lane does the same operations in the same order, so every
 * instruction set gives the same bits. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define LANES 16
/* Unrolled by more, a loop would be taken apart before it is vectorised. By less, its totals would stay in memory. */
#define EACH_LANE _Pragma("GCC unroll 4") for (int lane = 0; lane < LANES; lane++)

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(RTPACE_ONE_INSTRUCTION_SET)
#define PICKED_AT_RUN_TIME __attribute__((target_clones("avx512f", "avx2", "default")))
/* Cython can only attach it to a return type, and repeats that type on variables, where it does nothing. */
#pragma GCC diagnostic ignored "-Wattributes"
#else
#define PICKED_AT_RUN_TIME
#endif
#define INLINE static inline __attribute__((always_inline))

/* A choice with no branch. Compilers turn `?:` before a store into a masked store, which some processors do slowly. */
INLINE double either(int condition, double if_so, double if_not) {
    uint64_t so, other, mask = condition ? UINT64_MAX : 0;
    memcpy(&so, &if_so, sizeof so);
    memcpy(&other, &if_not, sizeof other);
    so = (so & mask) | (other & ~mask);
    memcpy(&if_so, &so, sizeof so);
    return if_so;
}

/* A key is a distance as a float's bits, with the lane in the lowest four. Keys sort as their distances do. */
#define NO_KEY UINT32_MAX

INLINE uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* At least the key of any distance up to `limit`, with room for the rounding of floats. */
INLINE uint32_t key_limit(double limit) { return float_bits((float)(limit * 1.0001 + 1e-18)) | (LANES - 1); }

/* The smallest key that is `from` or more. */
INLINE uint32_t next_key(const uint32_t *keys, uint32_t from) {
    uint32_t least = NO_KEY;
    EACH_LANE least = keys[lane] - from < least ? keys[lane] - from : least;
    return least >> 31 ? NO_KEY : least + from;
}

INLINE float float_below(double x) { return (float)(x - fabs(x) * 0x1p-23 - 1e-30); }
INLINE float float_above(double x) { return (float)(x + fabs(x) * 0x1p-23 + 1e-30); }

/* A plain axis has an infinite period. */
INLINE double axis_gap(double a, double b, double period) {
    double gap = fabs(a - b), around = fabs(period - gap);
    return around < gap ? around : gap;
}

/* Distances from a point to a leaf's points. An empty lane lies at infinity. */
INLINE void leaf_keys(const double *leaf, const double *point, const double *periods, int dims, int euclidean,
                      double *restrict distances, uint32_t *restrict keys) {
    double total[LANES] = {0};
    for (int axis = 0; axis < dims; axis++, leaf += LANES) {
        double x = point[axis], period = periods[axis];
        if (euclidean) {
            EACH_LANE {
                double gap = axis_gap(leaf[lane], x, period);
                total[lane] += gap * gap;
            }
        } else {
            EACH_LANE {
                double gap = axis_gap(leaf[lane], x, period);
                total[lane] = gap > total[lane] ? gap : total[lane];
            }
        }
    }
    if (euclidean) EACH_LANE total[lane] = sqrt(total[lane]);
    EACH_LANE {
        distances[lane] = total[lane];
        keys[lane] = (float_bits((float)total[lane]) & -LANES) | lane;
    }
}

INLINE float box_gap(float box_low, float box_high, float low, float high, float period) {
    float below = box_low - high, above = low - box_high;
    float direct = below > above ? below : above, around = period + (below < above ? below : above);
    float gap = around < direct ? around : direct;
    int32_t bits = float_bits(gap);
    bits &= ~(bits >> 31); /* at least 0. With a comparison, GCC branches round the square, and does not vectorise */
    memcpy(&gap, &bits, sizeof gap);
    return gap;
}

/* Lower bounds on the distances from a point, known to lie between `low` and `high`, to a branch's boxes. */
INLINE void box_keys(const float *boxes, const float *low, const float *high, const float *periods, int dims,
                     int euclidean, uint32_t *restrict keys) {
    float total[LANES] = {0};
    for (int axis = 0; axis < dims; axis++, boxes += 2 * LANES) {
        if (euclidean) {
            EACH_LANE {
                float gap = box_gap(boxes[lane], boxes[LANES + lane], low[axis], high[axis], periods[axis]);
                total[lane] += gap * gap;
            }
        } else {
            EACH_LANE {
                float gap = box_gap(boxes[lane], boxes[LANES + lane], low[axis], high[axis], periods[axis]);
                total[lane] = gap > total[lane] ? gap : total[lane];
            }
        }
    }
    if (euclidean) EACH_LANE total[lane] = sqrtf(total[lane]);
    EACH_LANE keys[lane] = (float_bits(total[lane]) & -LANES) | lane;
}

INLINE void prefetch(const void *block, int bytes) {
    for (int offset = 0; offset < bytes; offset += 64) __builtin_prefetch((const char *)block + offset);
}

INLINE int highest_bit(uint64_t word) { return 63 - __builtin_clzll(word); }
INLINE int lowest_bit(uint64_t word) { return __builtin_ctzll(word); }
INLINE int count_bits(uint64_t word) { return __builtin_popcountll(word); }
