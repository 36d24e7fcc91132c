# The steps of training that lie between two matrix products, each in one pass. A column is a sample.

cdef vectorised _activate(float* values, float* slopes, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at
    if slopes != NULL:
        for at in range(count):
            slopes[at] = slope_of(values[at])
    for at in range(count):
        values[at] = ramp(values[at])
    return 0


def activate(float[:, ::1] values, float[:, ::1] slopes=None):
    """In place. `slopes` gets the derivative."""
    if slopes is not None:
        same_shape(values, slopes)
    _activate(&values[0, 0], NULL if slopes is None else &slopes[0, 0], values.shape[0] * values.shape[1])


cdef vectorised _normalise(float* gradient, float* squares, Py_ssize_t count, float share) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        squares[at] += share * (gradient[at] * gradient[at] + <float>1e-24 - squares[at])
        gradient[at] /= sqrtf(squares[at])
    return 0


def normalise(float[:, ::1] gradient, float[:, ::1] squares, float share):
    """Mix this share of its square into the running mean `squares`, and divide it by the root of that."""
    same_shape(gradient, squares)
    _normalise(&gradient[0, 0], &squares[0, 0], gradient.shape[0] * gradient.shape[1], share)


cdef vectorised _descend(float* weights, float* momentum, const float* step, Py_ssize_t count, float share,
                         float rate) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        momentum[at] += share * (step[at] - momentum[at])
        weights[at] -= rate * momentum[at]
    return 0


def descend(float[:, ::1] weights, float[:, ::1] momentum, const float[:, ::1] step, float share, float rate):
    same_shape(weights, momentum)
    same_shape(weights, step)
    _descend(&weights[0, 0], &momentum[0, 0], &step[0, 0], weights.shape[0] * weights.shape[1], share, rate)


cdef vectorised _least(const float* table, int rows, Py_ssize_t columns, float* least, int32_t* where) noexcept nogil:
    cdef Py_ssize_t at
    cdef int32_t row
    cdef float value
    for row in range(rows):
        for at in range(columns):
            value = table[row * columns + at]
            where[at] = row if value < least[at] else where[at]
            least[at] = value if value < least[at] else least[at]
    return 0


def least_in_columns(const float[:, ::1] table):
    """Each column's least value, and its row. NumPy's argmin would first transpose the table."""
    values, rows = np.full(table.shape[1], np.inf, np.float32), np.zeros(table.shape[1], np.int32)
    cdef float[::1] least = values
    cdef int32_t[::1] where = rows
    _least(&table[0, 0], table.shape[0], table.shape[1], &least[0], &where[0])
    return values, rows


cdef int same_shape(const float[:, ::1] first, const float[:, ::1] second) except -1:
    if first.shape[0] != second.shape[0] or first.shape[1] != second.shape[1]:
        raise ValueError("the arrays differ in shape")
    return 0
