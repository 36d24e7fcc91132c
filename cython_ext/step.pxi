# Read the state, decide, step the plant, and write the record.

cdef class Step:
    """The step of one plant. What needs Python is asked of a subclass: runtime/plants/simulation.py.

    With compiled `dynamics` it needs no GIL. Otherwise the caller holds it.
    """

    cdef Recorder recorder
    cdef Decider decider
    cdef Question question
    cdef object stepper, rng, dynamics, plain_step, observation
    cdef Draws* draws
    cdef Begin begin
    cdef Follow follow
    cdef double* state  # as a record holds it: the observation, features, bound and mask
    cdef double* inputs
    cdef const double* bound
    cdef const double* context
    cdef Py_ssize_t state_bytes, observations, features, contexts, action_values, actions, states
    cdef double lowest_reward, highest_reward
    cdef bint reads_in_python, asks_arbiter, has_state

    def __init__(self, Recorder recorder not None, Decider decider not None, layout, spec, context, stepper, dynamics,
                 bint reads_in_python):
        fields = layout.dtype.fields
        self.recorder, self.decider, self.stepper, self.dynamics = recorder, decider, stepper, dynamics
        self.rng, self.plain_step = stepper.rng, stepper.plain_step
        self.observations, self.features, self.contexts = layout.observations, layout.features, layout.contexts
        self.action_values, self.actions, self.states = layout.action_values, spec.choice_count, spec.states or 0
        self.lowest_reward, self.highest_reward = spec.reward_limits
        self.reads_in_python = reads_in_python
        self.state_bytes = fields["next_obs"][1] - fields["obs"][1]
        self.state = <double*>zeroed(self.state_bytes)
        self.observation = np.frombuffer(
            PyMemoryView_FromMemory(<char*>self.state, self.observations * sizeof(double), PyBUF_WRITE)
        )
        self.inputs = <double*>zeroed(layout.input_count * sizeof(double))
        self.context = self.inputs + (self.features or self.observations)
        if len(context) != self.contexts or not copy_usual_vector(context, <double*>self.context, self.contexts):
            raise ValueError("the context does not fit the layout")
        cdef const double* after_features = self.state + self.observations + self.features
        self.bound = after_features if layout.bounds else NULL
        self.question = Question(self.inputs, layout.input_count, NULL, layout.mask_bytes, INFINITY, recorder.key, 0,
                                 NULL, self.action_values)
        if layout.mask_bytes:
            self.question.mask = <const uint8_t*>(after_features + <int>layout.bounds)
        if dynamics is not None:
            if (dynamics.observations, dynamics.actions) != (self.observations, self.actions):
                raise ValueError("the dynamics do not fit the plant")
            self.begin, self.follow = (
                <Begin>PyCapsule_GetPointer(dynamics.begin_capsule, NULL),
                <Follow>PyCapsule_GetPointer(dynamics.follow_capsule, NULL),
            )
            self.draws = draws_of(self.rng)

    def __dealloc__(self):
        free(self.state)
        free(self.inputs)

    def ask_arbiter(self):
        """From the next episode on, the subclass decides. With nothing to judge, only the policy can ever act."""
        self.asks_arbiter = self.reads_in_python = True
        self.begin, self.follow = NULL, NULL

    @cython.final
    cdef int take(self, Head* head, bint is_timed, bint is_paused, bint has_policy) except -1 nogil:
        """Fill in a record that has its timing."""
        cdef double* context = <double*>(head + 1) + self.action_values
        cdef char* states = <char*>(context + self.contexts)
        if not self.has_state:
            self.reset()
        memcpy(context, self.context, self.contexts * sizeof(double))
        memcpy(states, self.state, self.state_bytes)
        cdef int64_t started_ns = monotonic_ns() if is_timed else 0
        if self.asks_arbiter:
            self.decide_in_python(head, is_paused, has_policy)
        else:
            self.decide(head)
        head.decide_ns = monotonic_ns() - started_ns if is_timed else 0
        if self.follow:
            head.reward = self.follow(<void*>self.dynamics, head.action, self.draws, self.state)
            if not (self.is_reward(head.reward) and self.is_state()):
                self.refuse(head)
        else:
            self.follow_in_python(head)
        memcpy(states + self.state_bytes, self.state, self.state_bytes)
        self.recorder.number(head)
        self.has_state = self.recorder.step != 0
        return 0

    @cython.final
    cdef inline int reset(self) except -1 nogil:
        if self.begin:
            self.begin(<void*>self.dynamics, self.draws, self.state)
            return 0
        return self.reset_in_python()

    @cython.final
    cdef inline int decide(self, Head* head) except -1 nogil:
        """Ties are broken by a hash of the step's identity, so any step can be replayed by itself."""
        memcpy(self.inputs, self.state + (self.observations if self.features else 0),
               (self.features or self.observations) * sizeof(double))
        self.question.bound, self.question.sequence = self.bound[0] if self.bound else INFINITY, self.recorder.sequence
        self.question.values = <double*>(head + 1)
        self.decider.decide(&self.question, head)
        return 0 if 0 <= head.action < self.actions else refuse_action()

    @cython.final
    cdef inline bint is_reward(self, double reward) noexcept nogil:
        return self.lowest_reward <= reward <= self.highest_reward

    @cython.final
    cdef inline bint is_state(self) noexcept nogil:
        cdef double index = self.state[0]
        if self.states:
            return 0 <= index < self.states and index == floor(index)
        return is_finite_vector(self.state, self.observations)

    @cython.final
    cdef int refuse(self, Head* head) except -1 with gil:
        return self.take_outcome(self.stepper.checked((tuple(self.observation.tolist()), head.reward, False)), head)

    @cython.final
    cdef int reset_in_python(self) except -1 with gil:
        return self.read(self._reset(), False)

    @cython.final
    cdef int decide_in_python(self, Head* head, bint is_paused, bint has_policy) except -1 with gil:
        head.snapshot, head.settled, head.chooser, action = self._decide(is_paused, has_policy)
        if self.action_values:
            for at in range(self.action_values):
                (<double*>(head + 1))[at] = action[at]
        else:
            head.action = action
        return 0

    @cython.final
    cdef int follow_in_python(self, Head* head) except -1 with gil:
        observation = self.observation.copy()
        action = self._command if self.asks_arbiter else action_of(head.action, &self.question)
        if self.plain_step is None:
            outcome = self.stepper.step(observation, action)
        elif not self.is_usual(outcome := self.plain_step(observation, action, self.rng)):
            outcome = self.stepper.checked(outcome)
        self.take_outcome(outcome, head)
        if self.asks_arbiter:
            self._note(head.missed)
        return 0

    @cython.final
    cdef bint is_usual(self, outcome) except -1:
        """Whether the episode plainly goes on. `Stepper.checked` judges all else."""
        if type(outcome) is not tuple or not 3 <= len(outcome) <= 4:
            return False
        reward = outcome[1]
        goes_on = outcome[2] is False and outcome[len(outcome) - 1] is False
        return goes_on and isinstance(reward, float) and self.is_reward(reward)

    @cython.final
    cdef int take_outcome(self, tuple outcome, Head* head) except -1:
        head.reward, head.terminated = outcome[1], outcome[2] is True
        head.truncated = len(outcome) == 4 and outcome[3] is True
        return self.read(outcome[0], head.terminated)

    @cython.final
    cdef int read(self, observation, bint is_final) except -1:
        cdef bytes packed
        if self.reads_in_python or not (
            copy_usual_vector(observation, self.state, self.observations) and self.is_state()
        ):
            packed = self._read(observation, is_final)
            if len(packed) != self.state_bytes:
                raise ValueError("a state does not fit the layout")
            memcpy(self.state, <const char*>packed, self.state_bytes)
        return 0


cdef int refuse_action() except -1 with gil:
    raise ValueError("the policy allows no action, or is not one for this plant")
