# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The HIV and pendulum equations, value iteration on a grid, and the packing of records."""

cimport cython
from libc.math cimport M_PI, NAN, cos, fabs, floor, sin, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

include "seams.pxi"
include "hiv_equations.pxi"
include "lattice.pxi"
include "packing.pxi"

cdef enum:
    MAX_STATE = 64


cdef class Dynamics:
    """A compiled plant. It never ends an episode, and its state is its observation."""

    cdef readonly int observations, actions
    cdef bint starts_anywhere, is_noisy
    cdef tuple arguments

    cdef void begin(self, Draws* draws, double* state) noexcept nogil:
        pass

    cdef double follow(self, int action, Draws* draws, double* state) noexcept nogil:
        """Move the state on by one period, and return the reward."""
        return NAN

    def reset(self, rng):
        cdef double state[MAX_STATE]
        self.begin(draws_of(rng) if self.starts_anywhere else NULL, state)
        return np.array([state[at] for at in range(self.observations)])

    def step(self, observation, Py_ssize_t action, rng):
        """The next state, as a tuple, and the reward. It keeps the GIL, which takes longer to win back than a step."""
        cdef double state[MAX_STATE]
        if len(observation) != self.observations or not 0 <= action < self.actions:
            raise ValueError(f"a step takes {self.observations} numbers and an action from 0 to {self.actions - 1}")
        for at in range(self.observations):
            state[at] = observation[at]
        reward = self.follow(action, draws_of(rng) if self.is_noisy else NULL, state)
        return tuple([state[at] for at in range(self.observations)]), reward

    @property
    def begin_capsule(self):
        return PyCapsule_New(<void*><Begin>begin_episode, NULL, NULL)

    @property
    def follow_capsule(self):
        return PyCapsule_New(<void*><Follow>follow_action, NULL, NULL)

    def __reduce__(self):
        return type(self), self.arguments


cdef void begin_episode(void* plant, Draws* draws, double* state) noexcept nogil:
    (<Dynamics>plant).begin(draws, state)


cdef double follow_action(void* plant, int action, Draws* draws, double* state) noexcept nogil:
    return (<Dynamics>plant).follow(action, draws, state)


cdef class HivDynamics(Dynamics):
    """A patient. The state is (T1, T2, T1*, T2*, V, E), and `doses` holds (e1, e2) for each of four actions."""

    cdef Treatment treatments[4]
    cdef double start[HIV_SIZE]

    def __init__(self, double k1, double k2, double f, doses, start):
        self.observations, self.actions, self.arguments = HIV_SIZE, 4, (k1, k2, f, doses, start)
        self.start = start
        for action in range(4):
            e1, e2 = doses[action]
            self.treatments[action] = Treatment(
                (1 - e1) * k1, (1 - f * e1) * k2, (1 - e2) * 70.0, 20000 * e1 * e1 + 2000 * e2 * e2
            )

    cdef void begin(self, Draws* draws, double* state) noexcept nogil:
        memcpy(state, self.start, sizeof(self.start))

    cdef double follow(self, int action, Draws* draws, double* state) noexcept nogil:
        """Five days."""
        cdef Lanes lanes
        hiv_load(&lanes, 1, 0, state, &self.treatments[action])
        while not hiv_done(&lanes, 0):
            hiv_attempt(&lanes, <Single*>NULL)
        return hiv_unload(&lanes, 1, 0, state, &self.treatments[action])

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
                    if not hiv_done(&lanes, lane):  # an empty one counts as done
                        continue
                    row, row_of[lane] = row_of[lane], -1
                    if row >= 0:
                        rewards[row] = hiv_unload(&lanes, LANES, lane, &following[row, 0],
                                                  &self.treatments[actions[row]])
                        finished += 1
                    if loaded < rows:
                        hiv_load(&lanes, LANES, lane, &states[loaded, 0], &self.treatments[actions[loaded]])
                        row_of[lane] = loaded
                        loaded += 1
                hiv_attempt(&lanes, <Several*>NULL)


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


cdef class PendulumDynamics(Dynamics):
    """Each action is a force, to which uniform noise is added. A step earns 1 if it ends within 30° of the goal."""

    cdef double mass, noise_n, goal_angle
    cdef double forces_n[3]

    def __init__(self, double mass, forces_n, double noise_n, double goal_angle, bint starts_anywhere):
        self.observations, self.actions, self.is_noisy = 2, 3, True
        self.arguments = mass, forces_n, noise_n, goal_angle, starts_anywhere
        self.mass, self.noise_n, self.goal_angle, self.starts_anywhere = mass, noise_n, goal_angle, starts_anywhere
        self.forces_n = forces_n

    cdef void begin(self, Draws* draws, double* state) noexcept nogil:
        state[0], state[1] = -M_PI + 2 * M_PI * draws.next_double(draws.state) if self.starts_anywhere else M_PI, 0

    cdef double follow(self, int action, Draws* draws, double* state) noexcept nogil:
        return self.push(action, draws.next_double(draws.state), state)

    cdef double push(self, int action, double draw, double* state) noexcept nogil:
        cdef double force_n = self.forces_n[action] + self.noise_n * (2 * draw - 1)
        state[0], state[1] = pendulum_period(self.mass, state[0], state[1], force_n)
        return fabs(fabs(state[0]) - self.goal_angle) < M_PI / 6

    def advance(self, double[:, ::1] states, int action, double draw, double[::1] rewards):
        """Move rows of states on in place, with the noise at `draw`, from 0 to 1."""
        cdef Py_ssize_t row
        if states.shape[1] != 2 or states.shape[0] != rewards.shape[0] or not 0 <= action < self.actions:
            raise ValueError("pendulum steps take rows of 2 numbers, a reward for each, and an action from 0 to 2")
        with nogil:
            for row in range(states.shape[0]):
                rewards[row] = self.push(action, draw, &states[row, 0])
