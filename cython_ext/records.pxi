# A step's record: its numbering, the ring that it waits in, and the totals that it adds to.

cdef struct Head:  # the fields of `Layout.dtype` up to `chooser`
    int32_t plant
    int32_t boot
    int64_t sequence
    int64_t episode
    int64_t step
    int64_t snapshot
    int64_t settled
    int64_t time_ns
    int64_t lateness_ns
    int64_t decide_ns
    int32_t missed
    int32_t action
    double reward
    uint8_t terminated
    uint8_t truncated
    uint8_t chooser
    uint8_t padding[5]


HEAD_BYTES = sizeof(Head)


cdef class Recorder:
    """Numbers one controller's steps, and keeps its budgets. A budget of None is no limit."""

    cdef readonly int32_t plant, boot
    cdef readonly int64_t sequence, episode, step
    cdef readonly bint finished
    cdef readonly uint64_t key
    cdef int64_t episode_steps, most_steps, most_episodes, whole_episodes

    def __init__(self, plant, boot, key, episode_steps, steps, episodes):
        self.plant, self.boot, self.key = plant, boot, key
        self.episode_steps, self.most_steps, self.most_episodes = [
            min(budget or 2**62, 2**62) for budget in (episode_steps, steps, episodes)
        ]

    @cython.final
    cdef inline void number(self, Head* head) noexcept nogil:
        head.plant, head.boot, head.sequence = self.plant, self.boot, self.sequence
        head.episode, head.step = self.episode, self.step
        self.sequence += 1
        self.step += 1
        head.truncated = not head.terminated and (head.truncated or self.step == self.episode_steps)
        if head.terminated or head.truncated:
            self.whole_episodes += 1
            self.turn_episode()
        self.finished = self.sequence == self.most_steps or self.whole_episodes == self.most_episodes

    @cython.final
    cdef inline void turn_episode(self) noexcept nogil:
        self.episode += 1
        self.step = 0

    def end_episode(self):
        self.turn_episode()

    def next_head(self, int64_t snapshot, int64_t settled, tuple timing, int32_t action, double reward,
                  bint terminated, bint truncated, uint8_t chooser):
        """Count a step that was taken elsewhere, as by a device."""
        cdef Head head
        memset(&head, 0, sizeof(Head))
        head.time_ns, head.lateness_ns, head.decide_ns, head.missed = timing
        head.snapshot, head.settled, head.action, head.reward = snapshot, settled, action, reward
        head.terminated, head.truncated, head.chooser = terminated, truncated, chooser
        self.number(&head)
        return (<char*>&head)[:sizeof(Head)]


@cython.final
cdef class Ring:
    """One thread writes records, and another may take them meanwhile. Neither waits for the other."""

    cdef char* records
    cdef int64_t capacity, record_bytes, written, taken

    def __cinit__(self, int64_t capacity, int64_t record_bytes):
        self.records = <char*>zeroed(capacity * record_bytes)
        self.capacity, self.record_bytes = capacity, record_bytes

    def __dealloc__(self):
        free(self.records)

    cdef inline Head* vacancy(self) noexcept nogil:
        """NULL if it is full."""
        if self.written - load_shared(&self.taken) == self.capacity:
            return NULL
        return <Head*>memset(self.records + self.written % self.capacity * self.record_bytes, 0, sizeof(Head))

    cdef inline void fill(self) noexcept nogil:
        store_shared(&self.written, self.written + 1)

    cdef bytes take(self):
        cdef int64_t size = (load_shared(&self.written) - self.taken) * self.record_bytes
        cdef int64_t start = self.taken % self.capacity * self.record_bytes
        cdef int64_t before_end = min(size, self.capacity * self.record_bytes - start)
        cdef bytes samples = PyBytes_FromStringAndSize(NULL, size)
        memcpy(<char*>samples, self.records + start, before_end)
        memcpy(<char*>samples + before_end, self.records, size - before_end)
        store_shared(&self.taken, self.taken + size // self.record_bytes)
        return samples


cdef class Totals:
    """What the controllers that share it have done so far."""

    cdef public int64_t steps, episodes, fallback_steps, violations
    cdef readonly object returns
    cdef readonly Py_ssize_t record_bytes
    cdef Py_ssize_t reached_at, observations, kept_steps
    cdef int64_t plants
    cdef double* running_returns
    cdef char* last_records  # for each plant, and then of the last step that ended an episode
    cdef object recent

    def __init__(self, dtype, int64_t plants, kept_returns, Py_ssize_t kept_steps):
        reached, self.reached_at = dtype.fields["next_obs"]
        self.record_bytes, self.observations = dtype.itemsize, reached.shape[0]
        self.running_returns = <double*>zeroed(plants * sizeof(double))
        self.last_records = <char*>zeroed((plants + 1) * self.record_bytes)
        self.plants, self.kept_steps = plants, kept_steps
        self.returns, self.recent = deque(maxlen=kept_returns), deque(maxlen=kept_steps)
        for plant in range(plants + 1):
            (<Head*>self.last_record(plant)).boot = -1

    def __dealloc__(self):
        free(self.running_returns)
        free(self.last_records)

    @cython.final
    cdef inline char* last_record(self, int64_t plant) noexcept:
        return self.last_records + plant * self.record_bytes

    cpdef add(self, bytes samples):
        cdef Py_ssize_t row, size = self.record_bytes, rows = len(samples) // size
        cdef const char* first = samples
        cdef const Head* head
        cdef double* running
        for row in range(rows):
            head = <const Head*>(first + row * size)
            if not 0 <= head.plant < self.plants:
                raise ValueError(f"a step of plant {head.plant}, of {self.plants}")
            running = &self.running_returns[head.plant]
            running[0] = (running[0] if head.step else 0.0) + head.reward
            memcpy(self.last_record(head.plant), head, size)
            if head.terminated or head.truncated:
                self.episodes += 1
                self.returns.append(running[0])
                memcpy(self.last_record(self.plants), head, size)
        self.steps += rows
        if rows:
            self.recent.append(samples[max(rows - self.kept_steps, 0) * size:])

    @property
    def recent_samples(self):
        return b"".join(self.recent)[-self.kept_steps * self.record_bytes:]

    @property
    def final_observation(self):
        """Where the last finished episode ended."""
        cdef char* record = self.last_record(self.plants)
        cdef const double* reached = <double*>(record + self.reached_at)
        return () if (<Head*>record).boot < 0 else tuple([reached[at] for at in range(self.observations)])

    def last_sample(self, int64_t plant, int32_t boot):
        """Empty before that boot's first."""
        if 0 <= plant < self.plants and (<Head*>self.last_record(plant)).boot == boot:
            return self.last_record(plant)[:self.record_bytes]
        return b""
