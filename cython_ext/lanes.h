/* Distances from one point to all the points of a leaf, which are stored coordinate by coordinate.
 * Each lane does the same operations in the same order, so every instruction set gives the same bits. */
#include <math.h>
#include <stdint.h>

#define LANES 16

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(RTPACE_BASELINE_ONLY)
#define PICKED_AT_RUN_TIME __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PICKED_AT_RUN_TIME
#endif

/* A plain axis has an infinite period. */
static inline double axis_gap(double a, double b, double period) {
    double gap = fabs(a - b), around = period - gap;
    return around < gap ? around : gap;
}

PICKED_AT_RUN_TIME
static void lane_distances(const double *leaf, const double *point, const double *periods, int dims, int euclidean,
                           double *distances) {
    double total[LANES] = {0};
    if (euclidean) {
        for (int axis = 0; axis < dims; axis++, leaf += LANES) {
#pragma GCC unroll 1
            for (int lane = 0; lane < LANES; lane++) {
                double gap = axis_gap(leaf[lane], point[axis], periods[axis]);
                total[lane] += gap * gap;
            }
        }
        for (int lane = 0; lane < LANES; lane++) distances[lane] = sqrt(total[lane]);
    } else {
        for (int axis = 0; axis < dims; axis++, leaf += LANES) {
#pragma GCC unroll 1
            for (int lane = 0; lane < LANES; lane++) {
                double gap = axis_gap(leaf[lane], point[axis], periods[axis]);
                total[lane] = gap > total[lane] ? gap : total[lane];
            }
        }
        for (int lane = 0; lane < LANES; lane++) distances[lane] = total[lane];
    }
}

static inline int highest_bit(uint64_t word) {
#ifdef __GNUC__
    return 63 - __builtin_clzll(word);
#else
    int bit = 0;
    while (word >>= 1) bit++;
    return bit;
#endif
}
