# The HIV model's equations, and their integration over one period.

cdef enum:
    HIV_SIZE = 6
    LANES = 8
    MAX_ATTEMPTS = 100000  # ends the integration of a state that is not finite

cdef struct Treatment:
    double infect_1  # (1 - e1)·k1
    double infect_2  # (1 - f·e1)·k2
    double release  # (1 - e2)·NT·δ
    double cost

# States that are integrated side by side, each with its own step size, which lets the compiler use vector
# instructions. With n lanes in use, entry i of a lane's state is y[i*n + lane].
cdef struct Lanes:
    double y[HIV_SIZE * LANES]
    double slope[HIV_SIZE * LANES]
    double infect_1[LANES]
    double infect_2[LANES]
    double release[LANES]
    double step_days[LANES]
    double left_days[LANES]
    int attempts[LANES]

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


cdef void hiv_attempt(Lanes* lanes, Width* width) noexcept nogil:
    """Try one Dormand-Prince 5(4) step in each lane. With only + - × ÷ √, every processor gives the same bits."""
    cdef double[HIV_SIZE * LANES] h, b, c, d, e, f, g, z, error
    cdef double[LANES] excess, factor
    cdef double* y = lanes.y
    cdef double* a = lanes.slope
    cdef int i, lane, n = sizeof(width.lanes)
    for i in range(HIV_SIZE):
        for lane in range(n):
            h[i * n + lane] = lanes.step_days[lane]
    for i in range(HIV_SIZE * n):
        z[i] = y[i] + h[i] * (1 / 5.0) * a[i]
    for lane in range(n):
        hiv_slope(lanes, n, lane, z, b)
    for i in range(HIV_SIZE * n):
        z[i] = y[i] + h[i] * (3 / 40.0 * a[i] + 9 / 40.0 * b[i])
    for lane in range(n):
        hiv_slope(lanes, n, lane, z, c)
    for i in range(HIV_SIZE * n):
        z[i] = y[i] + h[i] * (44 / 45.0 * a[i] - 56 / 15.0 * b[i] + 32 / 9.0 * c[i])
    for lane in range(n):
        hiv_slope(lanes, n, lane, z, d)
    for i in range(HIV_SIZE * n):
        z[i] = y[i] + h[i] * (19372 / 6561.0 * a[i] - 25360 / 2187.0 * b[i] + 64448 / 6561.0 * c[i]
                              - 212 / 729.0 * d[i])
    for lane in range(n):
        hiv_slope(lanes, n, lane, z, e)
    for i in range(HIV_SIZE * n):
        z[i] = y[i] + h[i] * (9017 / 3168.0 * a[i] - 355 / 33.0 * b[i] + 46732 / 5247.0 * c[i] + 49 / 176.0 * d[i]
                              - 5103 / 18656.0 * e[i])
    for lane in range(n):
        hiv_slope(lanes, n, lane, z, f)
    for i in range(HIV_SIZE * n):
        z[i] = y[i] + h[i] * (35 / 384.0 * a[i] + 500 / 1113.0 * c[i] + 125 / 192.0 * d[i] - 2187 / 6784.0 * e[i]
                              + 11 / 84.0 * f[i])
    for lane in range(n):
        hiv_slope(lanes, n, lane, z, g)
    # Relative errors with no useful floor: a viral load near zero still decides when the rebound comes.
    for i in range(HIV_SIZE * n):
        error[i] = fabs(71 / 57600.0 * a[i] - 71 / 16695.0 * c[i] + 71 / 1920.0 * d[i] - 17253 / 339200.0 * e[i]
                        + 22 / 525.0 * f[i] - 1 / 40.0 * g[i]) / (fabs(y[i]) + fabs(z[i]) + 1e-300)
    for lane in range(n):
        excess[lane] = h[lane] * (1 / 3e-6) * (error[lane] + error[n + lane] + error[2 * n + lane]
                                               + error[3 * n + lane] + error[4 * n + lane] + error[5 * n + lane])
        factor[lane] = 0.85 / sqrt(sqrt(excess[lane]))
    for lane in range(n):
        lanes.attempts[lane] += 1
        if excess[lane] <= 1:
            lanes.left_days[lane] -= h[lane]
            for i in range(HIV_SIZE):
                y[i * n + lane], a[i * n + lane] = z[i * n + lane], g[i * n + lane]
        lanes.step_days[lane] = min(h[lane] * (min(factor[lane], 3.0) if factor[lane] > 0.2 else 0.2),
                                    lanes.left_days[lane])
