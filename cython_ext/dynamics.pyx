# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""One period of the HIV and pendulum equations, for one state or for rows of states."""

from libc.math cimport M_PI, NAN, cos, fabs, floor, sin, sqrt

cdef enum:
    HIV_SIZE = 6
    MAX_ATTEMPTS = 100000  # ends the integration of a state that is not finite

cdef struct Rates:
    double infect_1  # (1 - e1)·k1
    double infect_2  # (1 - f·e1)·k2
    double release  # (1 - e2)·NT·δ


cdef inline void hiv_slope(const Rates* rates, const double* y, double* slope) noexcept nogil:
    cdef double virus = y[4], immune = y[5], infected = y[2] + y[3]
    cdef double p = rates.infect_1 * y[0] * virus, q = rates.infect_2 * y[1] * virus
    cdef double clearance = 0.7 + 1e-5 * immune
    # bE·I/(I + Kb) - dE·I/(I + Kd), over one denominator
    cdef double growth = infected * (0.05 * infected + 125.0) / ((infected + 100.0) * (infected + 500.0))
    slope[0] = 1e4 - 0.01 * y[0] - p
    slope[1] = 31.98 - 0.01 * y[1] - q
    slope[2] = p - clearance * y[2]
    slope[3] = q - clearance * y[3]
    slope[4] = rates.release * infected - 13.0 * virus - (p + q)
    slope[5] = 1.0 - 0.1 * immune + growth * immune


cdef void hiv_period(const Rates* rates, const double* state, double* y) noexcept nogil:
    """Five days by Dormand-Prince 5(4). Only + - × ÷ and √ are used, so every processor gives the same bits."""
    cdef double[HIV_SIZE] a, b, c, d, e, f, g, z
    cdef double left = 5.0, h = 0.04, error, worst, factor
    cdef int i, attempt
    for i in range(HIV_SIZE):
        y[i] = state[i]
    hiv_slope(rates, y, a)
    for attempt in range(MAX_ATTEMPTS):
        h = min(h, left)
        for i in range(HIV_SIZE):
            z[i] = y[i] + h * (1 / 5.0) * a[i]
        hiv_slope(rates, z, b)
        for i in range(HIV_SIZE):
            z[i] = y[i] + h * (3 / 40.0) * a[i] + h * (9 / 40.0) * b[i]
        hiv_slope(rates, z, c)
        for i in range(HIV_SIZE):
            z[i] = y[i] + h * (44 / 45.0 * a[i] - 56 / 15.0 * b[i]) + h * (32 / 9.0) * c[i]
        hiv_slope(rates, z, d)
        for i in range(HIV_SIZE):
            z[i] = (y[i] + h * (19372 / 6561.0 * a[i] - 25360 / 2187.0 * b[i] + 64448 / 6561.0 * c[i])
                    - h * (212 / 729.0) * d[i])
        hiv_slope(rates, z, e)
        for i in range(HIV_SIZE):
            z[i] = (y[i] + h * (9017 / 3168.0 * a[i] - 355 / 33.0 * b[i] + 46732 / 5247.0 * c[i] + 49 / 176.0 * d[i])
                    - h * (5103 / 18656.0) * e[i])
        hiv_slope(rates, z, f)
        for i in range(HIV_SIZE):
            z[i] = (y[i] + h * (35 / 384.0 * a[i] + 500 / 1113.0 * c[i] + 125 / 192.0 * d[i] - 2187 / 6784.0 * e[i])
                    + h * (11 / 84.0) * f[i])
        hiv_slope(rates, z, g)
        worst = 1e-30
        for i in range(HIV_SIZE):
            error = (71 / 57600.0 * a[i] - 71 / 16695.0 * c[i] + 71 / 1920.0 * d[i] - 17253 / 339200.0 * e[i]
                     + 22 / 525.0 * f[i] - 1 / 40.0 * g[i])
            # Relative, with no useful floor: a viral load near zero still decides when the rebound comes.
            worst += fabs(error) / (fabs(y[i]) + fabs(z[i]) + 1e-300)
        worst *= h / 1e-5
        if worst <= 1.0:
            left -= h
            for i in range(HIV_SIZE):
                y[i] = z[i]
                a[i] = g[i]
            if left <= 0.0:
                return
        factor = 0.85 / sqrt(sqrt(worst))
        h *= min(factor, 3.0) if factor > 0.2 else 0.2
    for i in range(HIV_SIZE):
        y[i] = NAN


cdef class HivDynamics:
    """A patient. The state is (T1, T2, T1*, T2*, V, E); bit 0 of an action gives the RTI, and bit 1 the PI."""

    cdef Rates rates[4]
    cdef double cost[4]

    def __init__(self, double k1, double k2, double f, doses):
        for action in range(4):
            e1, e2 = doses[action]
            self.rates[action] = Rates((1 - e1) * k1, (1 - f * e1) * k2, (1 - e2) * 70.0)
            self.cost[action] = 20000 * e1 * e1 + 2000 * e2 * e2

    cdef inline double period(self, const double* state, Py_ssize_t action, double* following) noexcept nogil:
        hiv_period(&self.rates[action], state, following)
        return 1000 * following[5] - 0.1 * following[4] - self.cost[action]

    def step(self, const double[:] state, Py_ssize_t action):
        """The next state, as a tuple, and the reward."""
        cdef double[HIV_SIZE] x, y
        cdef double reward
        cdef int i
        if state.shape[0] != HIV_SIZE or not 0 <= action < 4:
            raise ValueError("an HIV step takes a state of 6 numbers and an action from 0 to 3")
        for i in range(HIV_SIZE):
            x[i] = state[i]
        reward = self.period(x, action, y)
        return (y[0], y[1], y[2], y[3], y[4], y[5]), reward

    def advance(self, const double[:, ::1] states, const long long[::1] actions, double[:, ::1] following,
                double[::1] rewards):
        """Fill `following` and `rewards` for rows of states, with one action each."""
        cdef Py_ssize_t row, rows = states.shape[0]
        if not (rows == actions.shape[0] == following.shape[0] == rewards.shape[0]
                and states.shape[1] == following.shape[1] == HIV_SIZE):
            raise ValueError("HIV steps take rows of 6 numbers, and one action and reward for each")
        for row in range(rows):
            if not 0 <= actions[row] < 4:
                raise ValueError("an HIV action runs from 0 to 3")
        with nogil:
            for row in range(rows):
                rewards[row] = self.period(&states[row, 0], actions[row], &following[row, 0])


cdef inline double angular_acceleration(double mass, double angle, double speed, double force) noexcept nogil:
    cdef double sine = sin(angle), cosine = cos(angle), alpha = 1 / (mass + 8.0), moment = alpha * mass * 0.5
    return ((9.8 * sine - moment * speed * speed * sine * cosine - alpha * cosine * force)
            / (2 / 3.0 - moment * cosine * cosine))


cdef inline (double, double) pendulum_period(double mass, double angle, double speed, double force) noexcept nogil:
    """A tenth of a second, as one Runge-Kutta step."""
    cdef double h = 0.1
    cdef double a = angular_acceleration(mass, angle, speed, force), speed_b = speed + h / 2 * a
    cdef double b = angular_acceleration(mass, angle + h / 2 * speed, speed_b, force), speed_c = speed + h / 2 * b
    cdef double c = angular_acceleration(mass, angle + h / 2 * speed_b, speed_c, force), speed_d = speed + h * c
    cdef double d = angular_acceleration(mass, angle + h * speed_c, speed_d, force)
    angle += h / 6 * (speed + 2 * speed_b + 2 * speed_c + speed_d)
    speed += h / 6 * (a + 2 * b + 2 * c + d)
    return angle - 2 * M_PI * floor((angle + M_PI) / (2 * M_PI)), min(max(speed, -3 * M_PI), 3 * M_PI)


def pendulum_step(double mass, const double[:] state, double force):
    """The next angle and angular speed."""
    if state.shape[0] != 2:
        raise ValueError("a pendulum step takes a state of 2 numbers")
    return pendulum_period(mass, state[0], state[1], force)


def pendulum_advance(double mass, const double[:, :] states, double force, double[:, ::1] following):
    """Fill `following` for rows of states under one force."""
    cdef Py_ssize_t row
    if states.shape[0] != following.shape[0] or not states.shape[1] == following.shape[1] == 2:
        raise ValueError("pendulum steps take rows of 2 numbers")
    with nogil:
        for row in range(states.shape[0]):
            following[row, 0], following[row, 1] = pendulum_period(mass, states[row, 0], states[row, 1], force)
