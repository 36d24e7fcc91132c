# The metric: from a sample's inputs to a point, and the distance between points and between actions.

cdef extern from "lanes.h" nogil:
    enum: LANES
    const uint32_t NO_KEY
    ctypedef int vectorised "PICKED_AT_RUN_TIME int"  # the return type of a function built for each instruction set
    uint32_t key_limit(double limit)
    uint32_t next_key(const uint32_t* keys, uint32_t start)
    float float_below(double x)
    float float_above(double x)
    double axis_gap(double a, double b, double period)
    void leaf_keys(const double* leaf, const double* point, const double* periods, int dims, int euclidean,
                   double* distances, uint32_t* keys)
    void box_keys(const float* boxes, const float* low, const float* high, const float* periods, int dims,
                  int euclidean, uint32_t* keys)
    void prefetch(const void* block, int size)
    int highest_bit(uint64_t word)
    int lowest_bit(uint64_t word)
    int count_bits(uint64_t word)

cdef enum:
    NONE = -1
    MAX_AXES = 128
    MAX_ACTIONS = 256
    MAX_NEIGHBOURS = 256

cdef double LARGEST_COORDINATE = 1e37  # fits a float


def floored_log10(const double[:] values, double lowest):
    result = np.empty(values.shape[0])
    cdef double[::1] view = result
    cdef Py_ssize_t row
    for row in range(values.shape[0]):
        view[row] = portable_log10(max(values[row], lowest))
    return result


cdef struct Probe:  # a point to search from
    double point[MAX_AXES]
    float low[MAX_AXES]
    float high[MAX_AXES]


cdef struct Axis:
    int source
    double log_floor  # 0 on a linear axis
    double period  # 0 if it does not wrap
    double cell  # 0 if it is not discretised
    double weight


@cython.final
cdef class Space:
    """A weighted norm on transformed inputs, and a table of distances between actions."""

    cdef readonly int dims, inputs, actions
    cdef bint euclidean, actions_apart
    cdef Axis axes[MAX_AXES]
    cdef double periods[MAX_AXES]
    cdef float box_periods[MAX_AXES]  # a little short, so that rounding never overstates the distance to a box
    cdef const double[:, ::1] action_gaps

    def __init__(self, axes, int inputs, bint euclidean, const double[:, ::1] action_gaps):
        self.dims, self.inputs, self.actions = len(axes), inputs, action_gaps.shape[0]
        if not (1 <= self.dims <= MAX_AXES and 1 <= self.actions == action_gaps.shape[1] <= MAX_ACTIONS):
            raise ValueError(f"a space has 1 to {MAX_AXES} axes and 1 to {MAX_ACTIONS} actions")
        self.euclidean = euclidean
        self.action_gaps = action_gaps
        self.actions_apart = np.isfinite(action_gaps).sum() == self.actions
        for index, axis in enumerate(axes):
            if not 0 <= axis.source < inputs:
                raise ValueError(f"axis {index} reads input {axis.source} of {inputs}")
            self.axes[index] = Axis(axis.source, axis.log_floor, axis.period, axis.cell, axis.weight)
            self.periods[index] = axis.period * axis.weight if axis.period and not axis.cell else INFINITY
            self.box_periods[index] = self.periods[index] * (1 - 1e-6)

    cdef void embed(self, const double* inputs, Py_ssize_t stride_bytes, double* point) noexcept nogil:
        cdef int index
        cdef double x
        cdef const Axis* axis
        for index in range(self.dims):
            axis = &self.axes[index]
            x = (<const double*>(<const char*>inputs + axis.source * stride_bytes))[0]
            if axis.log_floor:
                x = portable_log10(max(x, axis.log_floor))
            if axis.period:
                x = min(max(x - axis.period * floor(x / axis.period), 0), axis.period)
            if axis.cell:
                x = floor(x / axis.cell)
            x *= axis.weight
            if not fabs(x) <= LARGEST_COORDINATE:  # also NaN, which no tree could place
                x = -LARGEST_COORDINATE if x < 0 else LARGEST_COORDINATE
            point[index] = x

    cdef inline double distance(self, const double* first, const double* second) noexcept nogil:
        cdef int axis
        cdef double gap, total = 0
        for axis in range(self.dims):
            gap = axis_gap(first[axis], second[axis], self.periods[axis])
            total = total + gap * gap if self.euclidean else max(total, gap)
        return sqrt(total) if self.euclidean else total

    cdef inline void aim(self, Probe* probe) noexcept nogil:
        """Bracket the probe's point with floats."""
        cdef int axis
        for axis in range(self.dims):
            probe.low[axis], probe.high[axis] = float_below(probe.point[axis]), float_above(probe.point[axis])

    cdef inline void place(self, const double* inputs, Py_ssize_t stride_bytes, Probe* probe) noexcept nogil:
        self.embed(inputs, stride_bytes, probe.point)
        self.aim(probe)

    cdef inline double with_action(self, double state_gap, double action_gap) noexcept nogil:
        if action_gap == 0:
            return state_gap
        return sqrt(state_gap * state_gap + action_gap * action_gap) if self.euclidean else max(state_gap, action_gap)

    def points(self, const double[:, :] inputs):
        """The point of each row of inputs."""
        self.check_inputs(inputs.shape[1])
        result = np.empty((inputs.shape[0], self.dims))
        cdef double[:, ::1] view = result
        cdef Py_ssize_t row
        with nogil:
            for row in range(inputs.shape[0]):
                self.embed(&inputs[row, 0], inputs.strides[1], &view[row, 0])
        return result

    cdef int check_inputs(self, Py_ssize_t width) except -1:
        if width != self.inputs:
            raise ValueError(f"expected {self.inputs} inputs, got {width}")
        return 0

    cdef inline int check_action(self, int32_t action) except -1:
        if not 0 <= action < self.actions:
            raise ValueError(f"action {action} is not one of {self.actions}")
        return 0

    cdef int check_mask(self, Py_ssize_t mask_bytes) except -1:
        if mask_bytes and mask_bytes * 8 < self.actions:
            raise ValueError(f"{mask_bytes} mask bytes cannot hold {self.actions} actions")
        return 0
