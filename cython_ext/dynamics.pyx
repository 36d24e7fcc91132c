# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""One period of the HIV and pendulum equations, for one state or for rows of states."""

from libc.math cimport M_PI, NAN, cos, fabs, floor, sin, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

include "hiv_equations.pxi"
include "lattice.pxi"
include "packing.pxi"


cdef class HivDynamics:
    """A patient. The state is (T1, T2, T1*, T2*, V, E), and `doses` holds (e1, e2) for each of four actions."""

    cdef Treatment treatments[4]

    def __init__(self, double k1, double k2, double f, doses):
        for action in range(4):
            e1, e2 = doses[action]
            self.treatments[action] = Treatment(
                (1 - e1) * k1, (1 - f * e1) * k2, (1 - e2) * 70.0, 20000 * e1 * e1 + 2000 * e2 * e2
            )

    def step(self, const double[:] state, Py_ssize_t action):
        """The state five days on, as a tuple, and the reward."""
        cdef Lanes lanes
        cdef double[HIV_SIZE] y
        cdef double reward
        cdef int i
        if state.shape[0] != HIV_SIZE or not 0 <= action < 4:
            raise ValueError("an HIV step takes a state of 6 numbers and an action from 0 to 3")
        for i in range(HIV_SIZE):
            y[i] = state[i]
        # The GIL is kept: winning it back from a busy thread would take far longer than the step.
        hiv_load(&lanes, 1, 0, y, &self.treatments[action])
        while not hiv_done(&lanes, 0):
            hiv_attempt(&lanes, <Single*>NULL)
        reward = hiv_unload(&lanes, 1, 0, y, &self.treatments[action])
        return (y[0], y[1], y[2], y[3], y[4], y[5]), reward

    def advance(self, const double[:, ::1] states, const int64_t[::1] actions, double[:, ::1] following,
                double[::1] rewards):
        """Fill `following` and `rewards` for rows of states, with one action each. The bits are those of `step`."""
        cdef Py_ssize_t row, loaded = 0, finished = 0, rows = states.shape[0]
        cdef Py_ssize_t[LANES] row_of
        cdef Lanes lanes
        cdef int lane
        if not (rows == actions.shape[0] == following.shape[0] == rewards.shape[0]
                and states.shape[1] == following.shape[1] == HIV_SIZE):
            raise ValueError("HIV steps take rows of 6 numbers, and one action and reward for each")
        for row in range(rows):
            if not 0 <= actions[row] < 4:
                raise ValueError("an HIV action runs from 0 to 3")
        with nogil:
            memset(&lanes, 0, sizeof(lanes))
            for lane in range(LANES):
                row_of[lane] = -1
            while finished < rows:
                for lane in range(LANES):
                    if row_of[lane] < 0 and loaded < rows:
                        hiv_load(&lanes, LANES, lane, &states[loaded, 0], &self.treatments[actions[loaded]])
                        row_of[lane] = loaded
                        loaded += 1
                hiv_attempt(&lanes, <Several*>NULL)
                for lane in range(LANES):
                    row = row_of[lane]
                    if row >= 0 and hiv_done(&lanes, lane):
                        rewards[row] = hiv_unload(&lanes, LANES, lane, &following[row, 0],
                                                  &self.treatments[actions[row]])
                        row_of[lane] = -1
                        finished += 1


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
