# Asking the policy that is in force, from any thread.

cdef enum:
    MAX_OBSERVATIONS = 64

cdef object _ARRAY = np.ndarray


cdef bint copy_usual_vector(value, double* vector, Py_ssize_t size) except -1:
    """Copy finite floats from a tuple, a list or an array. For anything else, `checked_vector` says what it is."""
    cdef Py_buffer view
    cdef Py_ssize_t at
    cdef char kind
    if type(value) is tuple or type(value) is list:
        if len(value) != size:
            return False
        for at in range(size):
            number = value[at]
            if not isinstance(number, float):
                return False
            vector[at] = number
    elif type(value) is _ARRAY:
        try:
            PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO)
        except ValueError:  # such as of dates
            return False
        kind = view.format[0] if view.ndim == 1 and view.shape[0] == size else 0
        for at in range(size if kind == b"d" else 0):
            vector[at] = (<double*>(<char*>view.buf + at * view.strides[0]))[0]
        for at in range(size if kind == b"f" else 0):
            vector[at] = (<float*>(<char*>view.buf + at * view.strides[0]))[0]
        PyBuffer_Release(&view)
        if kind != b"d" and kind != b"f":
            return False
    else:
        return False
    return is_finite_vector(vector, size)


cdef inline bint is_finite_vector(const double* vector, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t at
    for at in range(size):
        total += vector[at]
    return isfinite(total)


cdef int answer_in_python(void* policy, const Question* question) except -2 with gil:
    inputs = np.frombuffer(PyByteArray_FromStringAndSize(<char*>question.inputs, question.input_count * sizeof(double)))
    mask = (<const char*>question.mask)[:question.mask_bytes] if question.mask else b""
    action = (<object>policy).decide(inputs, mask, question.bound, question.key, question.sequence)
    if question.value_count == 0:
        return max(action, -1)
    if len(action) != question.value_count:
        return -1
    for at in range(question.value_count):
        question.values[at] = action[at]
    return 0


@cython.final
cdef class Decider:
    """A policy, with the numbers of its snapshot."""

    cdef pthread_mutex_t deciding
    cdef object kept
    cdef void* policy
    cdef Answer answer
    cdef int64_t snapshot, settled

    def __cinit__(self, policy):
        pthread_mutex_init(&self.deciding, NULL)
        self.turn_to(policy, 0, 0)

    def turn_to(self, policy, int64_t snapshot, int64_t settled):
        """Once this returns, no thread reads the policy before, so that one may be changed."""
        cdef Answer answer = answer_in_python
        if (kernel := policy.kernel) is not None:
            policy, answer = kernel, <Answer>PyCapsule_GetPointer(kernel.answer_capsule, NULL)
        if pthread_mutex_trylock(&self.deciding):
            self.turn_when_free(<void*>policy, answer, snapshot, settled)
        else:
            self.turn_and_unlock(<void*>policy, answer, snapshot, settled)
        self.kept = policy

    cdef void turn_when_free(self, void* policy, Answer answer, int64_t snapshot, int64_t settled) noexcept:
        with nogil:  # a policy in Python needs the GIL to finish, and a tick must not wait until we have it back
            pthread_mutex_lock(&self.deciding)
            self.turn_and_unlock(policy, answer, snapshot, settled)

    cdef void turn_and_unlock(self, void* policy, Answer answer, int64_t snapshot, int64_t settled) noexcept nogil:
        self.policy, self.answer, self.snapshot, self.settled = policy, answer, snapshot, settled
        pthread_mutex_unlock(&self.deciding)

    cdef inline int decide(self, const Question* question, Head* head) except -1 nogil:
        pthread_mutex_lock(&self.deciding)
        try:
            head.snapshot, head.settled = self.snapshot, self.settled
            head.action = self.answer(self.policy, question)
        finally:
            pthread_mutex_unlock(&self.deciding)
        return 0

    def decide_if_usual(self, Py_ssize_t size, Py_ssize_t value_count, observation):
        """The action for an observation alone, or None if it is not plainly one of that size. It takes no lock."""
        cdef double inputs[MAX_OBSERVATIONS]
        cdef double values[MAX_VALUES]
        cdef Question question = Question(&inputs[0], size, NULL, 0, INFINITY, 0, 0, &values[0], value_count)
        if size > MAX_OBSERVATIONS or value_count > MAX_VALUES or not copy_usual_vector(observation, inputs, size):
            return None
        index = self.answer(self.policy, &question)
        return action_of(index, &question) if index >= 0 else None
