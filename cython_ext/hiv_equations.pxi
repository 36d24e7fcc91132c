# The HIV model's equations, and their integration over one period.

cdef extern from "lanes.h" nogil:
    enum: LANES
    ctypedef int vectorised "PICKED_AT_RUN_TIME int"  # the return type of a function built for each instruction set
    ctypedef double aligned_double "__attribute__((aligned(64))) double"  # so that no vector straddles two cache lines
    double either(bint condition, double if_so, double if_not)

cdef enum:
    HIV_SIZE = 6
    MAX_ATTEMPTS = 100000  # ends the integration of a state that is not finite

cdef struct Treatment:
    double infect_1  # (1 - e1)·k1
    double infect_2  # (1 - f·e1)·k2
    double release  # (1 - e2)·NT·δ
    double cost

# States that are integrated side by side, each with its own step size, which lets the compiler use vector
# instructions. With n lanes in use, entry i of a lane's state is y[i*n + lane].
cdef struct Lanes:
    aligned_double y[HIV_SIZE * LANES]
    double slope[HIV_SIZE * LANES]
    double infect_1[LANES]
    double infect_2[LANES]
    double release[LANES]
    double step_days[LANES]
    double left_days[LANES]
    int64_t attempts[LANES]  # as wide as the rest, or the compiler works on twice as many lanes at once

# A type for each number of lanes, so that each gets its own copy of the integrator with fixed loop counts.
cdef struct Single:
    char lanes[1]

cdef struct Several:
    char lanes[LANES]

ctypedef fused Width:
    Single
    Several


cdef inline void hiv_slope(const Lanes* lanes, int n, int lane, const double* y, double* slope) noexcept nogil:
    cdef double t1 = y[lane], t2 = y[n + lane], sick_1 = y[2 * n + lane], sick_2 = y[3 * n + lane]
    cdef double virus = y[4 * n + lane], immune = y[5 * n + lane], infected = sick_1 + sick_2
    cdef double p = lanes.infect_1[lane] * t1 * virus, q = lanes.infect_2[lane] * t2 * virus
    cdef double clearance = 0.7 + 1e-5 * immune
    # bE·I/(I + Kb) - dE·I/(I + Kd), over one denominator
    cdef double growth = infected * (0.05 * infected + 125.0) / ((infected + 100.0) * (infected + 500.0))
    slope[lane] = 1e4 - 0.01 * t1 - p
    slope[n + lane] = 31.98 - 0.01 * t2 - q
    slope[2 * n + lane] = p - clearance * sick_1
    slope[3 * n + lane] = q - clearance * sick_2
    slope[4 * n + lane] = lanes.release[lane] * infected - 13.0 * virus - (p + q)
    slope[5 * n + lane] = 1.0 - 0.1 * immune + growth * immune


cdef inline void hiv_slopes(const Lanes* lanes, int n, const double* y, double* slopes) noexcept nogil:
    cdef int lane
    for lane in range(n):
        hiv_slope(lanes, n, lane, y, slopes)


cdef inline void hiv_load(Lanes* lanes, int n, int lane, const double* state, const Treatment* dose) noexcept nogil:
    cdef int i
    for i in range(HIV_SIZE):
        lanes.y[i * n + lane] = state[i]
    lanes.infect_1[lane], lanes.infect_2[lane], lanes.release[lane] = dose.infect_1, dose.infect_2, dose.release
    lanes.step_days[lane], lanes.left_days[lane], lanes.attempts[lane] = 0.04, 5.0, 0
    hiv_slope(lanes, n, lane, lanes.y, lanes.slope)


cdef inline double hiv_unload(const Lanes* lanes, int n, int lane, double* state, const Treatment* dose) noexcept nogil:
    """Copy the state out, and return its reward."""
    cdef int i
    for i in range(HIV_SIZE):
        state[i] = lanes.y[i * n + lane] if lanes.left_days[lane] == 0 else NAN
    return 1000 * state[5] - 0.1 * state[4] - dose.cost


cdef inline bint hiv_done(const Lanes* lanes, int lane) noexcept nogil:
    return lanes.left_days[lane] == 0 or lanes.attempts[lane] >= MAX_ATTEMPTS


cdef inline double pick(int n, bint condition, double if_so, double if_not) noexcept nogil:
    """A single lane is quicker with a branch, which the processor can guess."""
    return either(condition, if_so, if_not) if n > 1 else if_so if condition else if_not


cdef vectorised hiv_attempt(Lanes* lanes, Width* width) noexcept nogil:
    """Try one Dormand-Prince 5(4) step in each lane. With only + - × ÷ √, every processor gives the same bits."""
    cdef double[HIV_SIZE * LANES] b, c, d, e, f, g, z
    cdef double[LANES] excess
    cdef double error, factor, left_days
    cdef double* y = lanes.y
    cdef double* a = lanes.slope
    cdef double* h = lanes.step_days
    cdef int i, k, lane, n = sizeof(width.lanes)
    # A loop for each stage, so that the processor works on other lanes while one waits for a division.
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            z[k] = y[k] + h[lane] * (1 / 5.0) * a[k]
    hiv_slopes(lanes, n, z, b)
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            z[k] = y[k] + h[lane] * (3 / 40.0 * a[k] + 9 / 40.0 * b[k])
    hiv_slopes(lanes, n, z, c)
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            z[k] = y[k] + h[lane] * (44 / 45.0 * a[k] - 56 / 15.0 * b[k] + 32 / 9.0 * c[k])
    hiv_slopes(lanes, n, z, d)
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            z[k] = y[k] + h[lane] * (19372 / 6561.0 * a[k] - 25360 / 2187.0 * b[k] + 64448 / 6561.0 * c[k]
                                     - 212 / 729.0 * d[k])
    hiv_slopes(lanes, n, z, e)
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            z[k] = y[k] + h[lane] * (9017 / 3168.0 * a[k] - 355 / 33.0 * b[k] + 46732 / 5247.0 * c[k]
                                     + 49 / 176.0 * d[k] - 5103 / 18656.0 * e[k])
    hiv_slopes(lanes, n, z, f)
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            z[k] = y[k] + h[lane] * (35 / 384.0 * a[k] + 500 / 1113.0 * c[k] + 125 / 192.0 * d[k]
                                     - 2187 / 6784.0 * e[k] + 11 / 84.0 * f[k])
    hiv_slopes(lanes, n, z, g)
    # Relative errors with no useful floor: a viral load near zero still decides when the rebound comes.
    for lane in range(n):
        error = 0
        for i in range(HIV_SIZE):
            k = i * n + lane
            error += fabs(71 / 57600.0 * a[k] - 71 / 16695.0 * c[k] + 71 / 1920.0 * d[k] - 17253 / 339200.0 * e[k]
                          + 22 / 525.0 * f[k] - 1 / 40.0 * g[k]) / (fabs(y[k]) + fabs(z[k]) + 1e-300)
        excess[lane] = h[lane] * (1 / 3e-6) * error
    for lane in range(n):
        for i in range(HIV_SIZE):
            k = i * n + lane
            y[k], a[k] = pick(n, excess[lane] <= 1, z[k], y[k]), pick(n, excess[lane] <= 1, g[k], a[k])
        left_days = lanes.left_days[lane] - pick(n, excess[lane] <= 1, h[lane], 0)
        factor = 0.85 / sqrt(sqrt(excess[lane]))
        factor = pick(n, factor > 0.2, min(factor, 3.0), 0.2)
        lanes.left_days[lane], h[lane] = left_days, min(h[lane] * factor, left_days)
        lanes.attempts[lane] += 1
    return 0
