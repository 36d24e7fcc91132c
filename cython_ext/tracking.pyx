# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""Holding set points: a loop's errors of prediction for fitting it, decisions on it, and trials of those."""

import numpy as np

cdef extern from *:
    """
    #define LOOP_REAL double
    #define LOOP_MAX_READINGS 8
    #define LOOP_MAX_OUTPUTS 4
    #define LOOP_MAX_PATHS 20
    #include "loop_model.h"
    #include "loop_plan.h"
    """
    enum: LOOP_MAX_READINGS, LOOP_MAX_OUTPUTS, LOOP_MAX_PATHS, LOOP_BLOCKS

    cpdef enum Reading "loop_reading":
        R_SOURCE, R_CENTRE, R_SCALE, R_LEAK, R_MOMENTUM, R_LEAK_TILT, R_LEAK_BOW, R_PACE_TILT, R_PACE_BOW, R_BIAS
        R_POLE_1, R_POLE_2, R_POLE_3, R_WILD, R_POOR, R_FIELDS

    cpdef enum Path "loop_path":
        P_SOURCE, P_CENTRE, P_SCALE, P_GAIN, P_DELAY, P_LAG, P_KICK, P_TILT, P_BOW, P_BEFORE, P_FIELDS

    cpdef enum Aim "loop_aim":
        A_SET_POINT, A_HAS_SCHEDULE, A_WEIGHT, A_LOW, A_HIGH, A_EFFORT, A_QUIET, A_OWNER, A_FIELDS

    cpdef enum Drive "loop_output":
        O_SOURCE, O_LOW, O_HIGH, O_REST, O_SLEW, O_FLOOR, O_CEILING, O_MOVE, O_USE, O_FIELDS

    struct loop_past:
        const double* rows
        int width, first, last, is_restart

    struct loop_state:
        double y, bias

    struct loop_plan:
        const double *models
        const double *aims
        const double *drives
        const double *levels
        const int* starts
        int readings, paths, outputs, memory, level_count

    struct loop_question:
        loop_past past
        const unsigned char* allowed
        const double* imposed
        const double* shifts

    struct loop_work:
        pass

    int loop_start(const double*, int, int, const loop_past*, loop_state*) nogil
    double loop_past_drive(const double*, int, int, const loop_past*, int, loop_state*) nogil
    double loop_next(const double*, const loop_state*, double, double*, double*) nogil
    void loop_reach(loop_state*, double) nogil
    void loop_observe(const double*, int, int, const loop_past*, loop_state*, double*) nogil
    loop_past loop_window(const loop_plan*, const double*, int, int) nogil
    int loop_look(const loop_plan*, const loop_past*, loop_work*) nogil
    int loop_decide(const loop_plan*, const loop_question*, loop_work*, double*) nogil

BLOCKS = LOOP_BLOCKS

cdef enum:
    MAX_LEVELS = 256
    MAX_STEPS = 10_000  # of a horizon or a dead time


cdef int checked_paths(const double[::1] model, int outputs, int width) except -1:
    """The count of a model's paths. The tables may come from a file, and the C trusts the places in them."""
    cdef int paths = (model.shape[0] - R_FIELDS) // P_FIELDS, at
    cdef const double* path
    if model.shape[0] != R_FIELDS + paths * P_FIELDS or not 0 < outputs <= paths <= LOOP_MAX_PATHS:
        raise ValueError("a model of the wrong size")
    if not (0 <= model[<int>R_SOURCE] < width and model[<int>R_SCALE] > 0):
        raise ValueError("a model of a reading that does not exist")
    for at in range(paths):
        path = &model[R_FIELDS + at * P_FIELDS]
        if not (0 <= path[<int>P_SOURCE] < width and 0 <= path[<int>P_DELAY] < MAX_STEPS and path[<int>P_SCALE] > 0):
            raise ValueError("a model with a path that cannot exist")
    return paths


def prediction_errors(const double[:, ::1] models, int outputs, const double[:, ::1] rows, const int[:, ::1] stretches):
    """For each model, its error in predicting each row, in its scaled units, and its bias at the end.

    A stretch is its first row, the row after its last, and whether it is a restart. A first row has no error.
    """
    cdef double[:, ::1] errors = np.zeros((models.shape[0], rows.shape[0] + 1))
    cdef double[::1] biases = np.zeros(models.shape[0])
    cdef loop_state state
    cdef loop_past past
    cdef int paths, one, at
    for at in range(stretches.shape[0]):
        if not 0 <= stretches[at, 0] < stretches[at, 1] <= rows.shape[0]:
            raise ValueError("a stretch beyond the rows")
    for one in range(models.shape[0]):
        paths = checked_paths(models[one], outputs, rows.shape[1])
        with nogil:
            for at in range(stretches.shape[0]):
                past.rows, past.width, past.is_restart = &rows[0, 0], rows.shape[1], stretches[at, 2]
                past.first, past.last = stretches[at, 0], stretches[at, 1] - 1
                loop_observe(&models[one, 0], paths, outputs, &past, &state, &errors[one, past.first + 1])
                biases[one] = state.bias
    return np.asarray(errors)[:, : rows.shape[0]], np.asarray(biases)


cdef inline double advance(const double* model, int paths, int outputs, const loop_past* past, int row,
                           loop_state* state) noexcept nogil:
    """The model as a plant. Returns the reading after the step that begins at `row`."""
    cdef double pace, carry, drive = loop_past_drive(model, paths, outputs, past, row, state)
    loop_reach(state, loop_next(model, state, drive, &pace, &carry))
    return model[<int>R_CENTRE] + model[<int>R_SCALE] * state.y


def responses(const double[:, ::1] models, int outputs, const double[:, ::1] rows):
    """Each model's reading at each row, if it rests at the first and is then driven by the rows' inputs."""
    cdef double[:, ::1] readings = np.empty((models.shape[0], rows.shape[0]))
    cdef loop_state state
    cdef loop_past past
    cdef int paths, one, row
    if not rows.shape[0]:
        raise ValueError("no rows")
    past.rows, past.width, past.first, past.last, past.is_restart = &rows[0, 0], rows.shape[1], 0, rows.shape[0] - 1, 0
    for one in range(models.shape[0]):
        paths = checked_paths(models[one], outputs, rows.shape[1])
        loop_start(&models[one, 0], paths, outputs, &past, &state)
        readings[one, 0] = rows[0, <int>models[one, <int>R_SOURCE]]
        for row in range(past.last):
            readings[one, row + 1] = advance(&models[one, 0], paths, outputs, &past, row, &state)
    return np.asarray(readings)


def filtered(numerator, denominator, const double[:, ::1] rows):
    """Each column through a linear filter, from rest. SciPy has this too, but in a module that is slow to load."""
    cdef Py_ssize_t order = max(len(numerator), len(denominator)), row, tap, at
    if not len(denominator) or denominator[0] != 1:
        raise ValueError("a denominator must begin with 1")
    table = np.zeros((2, order))
    table[0, : len(numerator)], table[1, : len(denominator)] = numerator, denominator
    cdef double[:, ::1] taps = table, carried = np.zeros((order, rows.shape[1])), result = np.empty_like(rows)
    with nogil:
        for row in range(rows.shape[0]):
            for at in range(rows.shape[1]):
                result[row, at] = carried[0, at] + taps[0, 0] * rows[row, at]
            for tap in range(1, order):
                for at in range(rows.shape[1]):
                    carried[tap - 1, at] = (
                        carried[tap, at] + taps[0, tap] * rows[row, at] - taps[1, tap] * result[row, at]
                    )
    return np.asarray(result)


cdef class Tracker:
    """Decisions on windows of `steps` observations of `width` numbers. loop_plan.h says what the tables hold."""

    cdef loop_plan plan
    cdef int steps, width
    cdef object tables

    def __init__(self, int steps, int width, const double[:, ::1] models, const double[:, ::1] aims,
                 const double[:, ::1] drives, const int[::1] starts, int memory, const double[:, ::1] levels):
        cdef int at, readings = models.shape[0], outputs = drives.shape[0]
        if not (0 < readings <= LOOP_MAX_READINGS and 0 < outputs <= LOOP_MAX_OUTPUTS and 0 < memory <= steps):
            raise ValueError("a plan of impossible sizes")
        if (aims.shape[0], aims.shape[1], drives.shape[1], levels.shape[1]) != (readings, A_FIELDS, O_FIELDS, outputs):
            raise ValueError("a plan whose tables do not fit together")
        if starts.shape[0] != LOOP_BLOCKS + 1 or starts[0] or starts[<int>LOOP_BLOCKS] > MAX_STEPS:
            raise ValueError("a plan with an impossible horizon")
        if np.diff(starts).min() < 1 or levels.shape[0] > MAX_LEVELS:
            raise ValueError("a plan with impossible blocks or levels")
        for at in range(readings):
            self.plan.paths = checked_paths(models[at], outputs, width)
            if not -1 <= aims[at, <int>A_SET_POINT] < width - 2 * (aims[at, <int>A_HAS_SCHEDULE] != 0):
                raise ValueError("a plan with a set point that does not exist")
        for at in range(outputs):
            if not (0 <= drives[at, <int>O_SOURCE] < width and drives[at, <int>O_LOW] < drives[at, <int>O_HIGH]):
                raise ValueError("a plan with an output that does not exist")
            if not (0 <= drives[at, <int>O_FLOOR] <= drives[at, <int>O_CEILING] <= 1 and drives[at, <int>O_SLEW] >= 0):
                raise ValueError("a plan that leaves an output's range")
        self.steps, self.width, self.tables = steps, width, (models, aims, drives, starts, levels)
        self.plan.models, self.plan.aims, self.plan.drives = &models[0, 0], &aims[0, 0], &drives[0, 0]
        self.plan.starts, self.plan.readings, self.plan.outputs = &starts[0], readings, outputs
        self.plan.memory, self.plan.level_count = memory, levels.shape[0]
        self.plan.levels = &levels[0, 0] if levels.shape[0] else NULL

    cdef bint look(self, const double[::1] inputs, loop_question* question, loop_work* work) except -1:
        if self.tables is None or inputs.shape[0] < self.steps * self.width:
            raise ValueError("too short a window")
        question.past = loop_window(&self.plan, &inputs[0], self.steps, self.width)
        question.allowed, question.imposed, question.shifts = NULL, NULL, NULL
        return loop_look(&self.plan, &question.past, work)

    def predicts_well(self, const double[::1] inputs):
        cdef loop_question question
        cdef loop_work work
        return self.look(inputs, &question, &work)

    def decide(self, const double[::1] inputs, bytes mask, const double[::1] imposed=None, const double[::1] shifts=None):
        """A level's index, or the outputs' values."""
        cdef loop_question question
        cdef loop_work work
        cdef double values[LOOP_MAX_OUTPUTS]
        cdef unsigned char allowed[MAX_LEVELS]
        cdef int at, level
        self.look(inputs, &question, &work)
        if mask and self.plan.level_count:
            for at in range(self.plan.level_count):
                allowed[at] = at >> 3 < len(mask) and (<unsigned char>mask[at >> 3] >> (at & 7)) & 1
            question.allowed = allowed
        if imposed is not None:
            if shifts is None or (imposed.shape[0], shifts.shape[0]) != (self.plan.outputs, self.plan.readings):
                raise ValueError("probes of the wrong sizes")
            question.imposed, question.shifts = &imposed[0], &shifts[0]
        level = loop_decide(&self.plan, &question, &work, values)
        return level if self.plan.level_count else tuple([values[at] for at in range(self.plan.outputs)])

    def rehearse(self, const double[:, ::1] plants, double[:, ::1] rows, const double[:, ::1] loads, int dwell_steps):
        """Controls `plants`, which are models too, with the loads added to their biases.

        They rest during the first `steps` rows. In the others, this fills in the readings and the outputs.
        """
        cdef int count = rows.shape[0], readings = self.plan.readings, outputs = self.plan.outputs
        cdef int row, at, level, held = 0, last_level = -1
        cdef loop_state states[LOOP_MAX_READINGS]
        cdef loop_past whole
        cdef loop_question question
        cdef loop_work work
        cdef double values[LOOP_MAX_OUTPUTS]
        fits = loads.shape[0] == count and loads.shape[1] == readings
        if not fits or rows.shape[1] != self.width or count < self.steps or plants.shape[0] != readings:
            raise ValueError("a rehearsal whose tables do not fit together")
        whole.rows, whole.width, whole.first, whole.last, whole.is_restart = &rows[0, 0], self.width, 0, count - 1, 0
        for at in range(readings):
            if checked_paths(plants[at], outputs, self.width) != self.plan.paths:
                raise ValueError("a plant with other paths")
            loop_start(&plants[at, 0], self.plan.paths, outputs, &whole, &states[at])
        question.allowed, question.imposed, question.shifts = NULL, NULL, NULL
        with nogil:
            for row in range(self.steps - 1, count - 1):
                held += 1
                if last_level < 0 or held >= dwell_steps or not self.plan.level_count:
                    question.past = loop_window(&self.plan, &rows[row + 1 - self.steps, 0], self.steps, self.width)
                    loop_look(&self.plan, &question.past, &work)
                    level = loop_decide(&self.plan, &question, &work, values)
                    if level != last_level:
                        held, last_level = 0, level
                for at in range(outputs):
                    if self.plan.level_count:
                        values[at] = self.plan.levels[last_level * outputs + at]
                    rows[row + 1, <int>self.plan.drives[at * O_FIELDS + O_SOURCE]] = values[at]
                for at in range(readings):
                    states[at].bias += loads[row, at] - loads[row - 1, at] if row else 0
                    rows[row + 1, <int>plants[at, <int>R_SOURCE]] = advance(
                        &plants[at, 0], self.plan.paths, outputs, &whole, row, &states[at]
                    )
