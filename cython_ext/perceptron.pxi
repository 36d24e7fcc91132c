# A trained network, read one state at a time. Every sum has a fixed order, so every processor gives the same bits.

cdef enum:
    MAX_WIDTH = 256
    SOURCE = 0  # the columns of a table of features
    LOG_FLOOR = 1
    CENTRE = 2
    SCALE = 3
    IS_WAVE = 4

cdef double FEATURE_LIMIT = 12  # far outside the data, a network says nothing of use


cdef inline double portable_sine(double turns) noexcept nogil:
    cdef double x = turns - floor(turns + 0.5), series = 1
    cdef int term
    x = 0.5 - x if x > 0.25 else -0.5 - x if x < -0.25 else x
    x *= 6.283185307179586
    for term in range(10, 0, -2):
        series = 1 - series * x * x / (term * (term + 1))
    return x * series


cdef vectorised _layer(const float* weights, const float* given, int inputs, float* result, int outputs,
                       bint is_hidden) noexcept nogil:
    """`weights` has a row for each input, and a last one of biases."""
    cdef Py_ssize_t row, at
    cdef float x
    cdef float total[MAX_WIDTH]
    for at in range(outputs):
        total[at] = weights[<Py_ssize_t>inputs * outputs + at]
    for row in range(inputs):
        x = given[row]
        for at in range(outputs):
            total[at] += x * weights[row * outputs + at]
    for at in range(outputs):
        result[at] = ramp(total[at]) if is_hidden else total[at]
    return 0


cdef inline double uniform(uint64_t bits) noexcept nogil:
    return (bits >> 11) / 9007199254740992.0


@cython.final
cdef class Perceptron:
    """From a plant's inputs, through a table of features and two hidden layers, to a few numbers."""

    cdef readonly int inputs, outputs
    cdef const double[:, ::1] table
    cdef const float[:, ::1] first, second, last

    def __init__(self, int inputs, const double[:, ::1] table not None, const float[:, ::1] first not None,
                 const float[:, ::1] second not None, const float[:, ::1] last not None):
        widths = table.shape[0], first.shape[1], second.shape[1], last.shape[1]
        if (first.shape[0] - 1, second.shape[0] - 1, last.shape[0] - 1) != widths[:3] or table.shape[1] != 5:
            raise ValueError("the layers of a network do not fit together")
        if max(widths) > MAX_WIDTH or min(widths[1:]) < 1:
            raise ValueError(f"a layer has 1 to {MAX_WIDTH} outputs")
        for row in range(table.shape[0]):
            if not 0 <= table[row, SOURCE] < inputs:
                raise ValueError(f"feature {row} reads input {table[row, SOURCE]} of {inputs}")
        self.inputs, self.outputs = inputs, last.shape[1]
        self.table, self.first, self.second, self.last = table, first, second, last

    cdef void encode(self, const double* inputs, float* features) noexcept nogil:
        cdef Py_ssize_t row
        cdef double x
        for row in range(self.table.shape[0]):
            x = inputs[<int>self.table[row, SOURCE]]
            if self.table[row, LOG_FLOOR] > 0:
                x = portable_log10(max(x, self.table[row, LOG_FLOOR]))
            x = (x - self.table[row, CENTRE]) * self.table[row, SCALE]
            if self.table[row, IS_WAVE]:
                x = portable_sine(x)
            features[row] = FEATURE_LIMIT if x > FEATURE_LIMIT else x if x > -FEATURE_LIMIT else -FEATURE_LIMIT

    cdef void run(self, const double* inputs, float* result) noexcept nogil:
        cdef float values[MAX_WIDTH]
        self.encode(inputs, values)
        _layer(&self.first[0, 0], values, self.table.shape[0], values, self.first.shape[1], True)
        _layer(&self.second[0, 0], values, self.first.shape[1], values, self.second.shape[1], True)
        _layer(&self.last[0, 0], values, self.second.shape[1], result, self.outputs, False)

    def features(self, const double[:, ::1] inputs):
        return self.for_rows(inputs, self.table.shape[0], False)

    def results(self, const double[:, ::1] inputs):
        return self.for_rows(inputs, self.outputs, True)

    cdef for_rows(self, const double[:, ::1] inputs, Py_ssize_t width, bint runs):
        if inputs.shape[1] != self.inputs:
            raise ValueError(f"expected {self.inputs} inputs, got {inputs.shape[1]}")
        result = np.empty((inputs.shape[0], width), np.float32)
        cdef float[:, ::1] view = result
        cdef Py_ssize_t row
        with nogil:
            for row in range(inputs.shape[0]):
                if runs:
                    self.run(&inputs[row, 0], &view[row, 0])
                else:
                    self.encode(&inputs[row, 0], &view[row, 0])
        return result

    def is_near(self, const double[:, ::1] inputs, const float[:, ::1] centres, double reach):
        """For each row of inputs, whether its features lie within `reach` of a centre."""
        cdef const float[:, ::1] features = self.features(inputs)
        if centres.shape[1] != features.shape[1]:
            raise ValueError("the centres do not fit the features")
        result = np.zeros(features.shape[0], np.uint8)
        cdef uint8_t[::1] flags = result
        cdef Py_ssize_t row, centre, at
        cdef float gap, total
        with nogil:
            for row in range(features.shape[0]):
                for centre in range(centres.shape[0]):
                    total = 0
                    for at in range(features.shape[1]):
                        gap = features[row, at] - centres[centre, at]
                        total += gap * gap
                    if total <= reach * reach:
                        flags[row] = 1
                        break
        return result.view(bool)


cdef struct Actor:
    void* network
    double dither


@cython.final
cdef class Actors:
    """The decisions for each group of plants. `others` is for a group that is not listed."""

    cdef list kept
    cdef Actor* actors
    cdef Py_ssize_t groups
    cdef bint is_grouped
    cdef Sizes sizes
    cdef double low[MAX_VALUES]
    cdef double high[MAX_VALUES]

    def __cinit__(self, dict by_group not None, others, bint is_grouped, box):
        """Each is a network and its dither. With no box, there is a choice for each output."""
        cdef Perceptron network
        cdef int inputs = others[0].inputs, outputs = others[0].outputs
        self.sizes = Sizes(inputs, outputs, 0) if box is None else Sizes(inputs, 1, outputs)
        if inputs < is_grouped or not (box is None or len(box.low) == len(box.high) == outputs <= MAX_VALUES):
            raise ValueError("the networks do not fit the plant")
        for at in range(self.sizes.values):
            self.low[at], self.high[at] = box.low[at], box.high[at]
        self.groups, self.is_grouped = max(by_group, default=-1) + 1, is_grouped
        self.kept = [by_group.get(group, others) for group in range(self.groups + 1)]
        self.actors = <Actor*>malloc((self.groups + 1) * sizeof(Actor))
        if self.actors == NULL:
            raise MemoryError()
        for at, (network, dither) in enumerate(self.kept):
            if network is None or (network.inputs, network.outputs) != (inputs, outputs):
                raise ValueError("the networks do not fit each other")
            self.actors[at] = Actor(<void*>network, dither)

    def __dealloc__(self):
        free(self.actors)

    def decide(self, inputs, bytes mask not None, double bound, uint64_t key, uint64_t sequence):
        return decision(answer_from_actors, <void*>self, self.sizes, inputs, mask, bound, key, sequence)

    cdef inline int answer(self, const Question* question) noexcept nogil:
        cdef float outputs[MAX_WIDTH]
        if not fits(question, self.sizes):
            return -1
        cdef double group = question.inputs[question.input_count - 1] if self.is_grouped else 0
        cdef bint is_listed = 0 <= group < self.groups and group == floor(group)
        cdef Actor actor = self.actors[<Py_ssize_t>group if is_listed else self.groups]
        cdef uint64_t bits = mixed(question.key ^ question.sequence)
        (<Perceptron>actor.network).run(question.inputs, outputs)
        if self.sizes.values:
            return self.steer(outputs, question.values, actor.dither, bits)
        return self.choose(outputs, question.mask, actor.dither, bits)

    cdef int choose(self, float* scores, const uint8_t* mask, double dither, uint64_t bits) noexcept nogil:
        """The first allowed action with the highest output or, in the share `dither` of steps, a random one."""
        cdef int action, best = -1
        for action in range(self.sizes.choices):
            if uniform(bits) < dither:
                scores[action] = uniform(mixed(bits + action))
            if is_allowed(mask, action) and (best < 0 or scores[action] > scores[best]):
                best = action
        return best

    cdef int steer(self, const float* shares, double* values, double dither, uint64_t bits) noexcept nogil:
        """The outputs, from −1 to 1, as values in the box. Each is first moved at random, by up to `dither`."""
        cdef double share, lowest, highest
        cdef int at
        for at in range(self.sizes.values):
            share, lowest, highest = shares[at], self.low[at], self.high[at]
            share = 1 if share > 1 else share if share > -1 else -1
            share = 0.5 + 0.5 * (share + dither * (2 * uniform(mixed(bits + at)) - 1))
            values[at] = min(max((1 - share) * lowest + share * highest, lowest), highest)
        return 0

    @property
    def answer_capsule(self):
        return PyCapsule_New(<void*><Answer>answer_from_actors, NULL, NULL)


cdef int answer_from_actors(void* actors, const Question* question) except -2 nogil:
    return (<Actors>actors).answer(question)
