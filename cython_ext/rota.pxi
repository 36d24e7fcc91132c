# Which plant steps next, and when.

cdef double LATEST_NS = 4e18
cdef int64_t LONGEST_BATCH_NS = 20_000_000

cdef enum:  # bits of one word, so that no tick falls between the end of one hold and the start of the other
    STOPPED = 1
    PAUSED = 2


cdef struct Grid:  # slot n is due n / rate_hz after the start. Each is worked out anew, so nothing drifts
    double rate_hz
    int64_t start_ns
    int64_t next_slot
    int64_t due_ns


cdef inline int64_t slot_due_ns(const Grid* grid, int64_t slot) noexcept nogil:
    return grid.start_ns + <int64_t>min(ceil(slot * 1e9 / grid.rate_hz), LATEST_NS)


cdef inline int64_t take_slot(Grid* grid, int64_t now_ns) noexcept nogil:
    """A tick takes the newest slot that has come. Returns how many before it were missed."""
    cdef int64_t slot = max(<int64_t>((now_ns - grid.start_ns) * grid.rate_hz / 1e9) - 1, grid.next_slot)
    while slot_due_ns(grid, slot + 1) <= now_ns:
        slot += 1
    cdef int64_t missed = slot - grid.next_slot
    grid.next_slot, grid.due_ns = slot + 1, slot_due_ns(grid, slot + 1)
    return missed


cdef Grid new_grid(double rate_hz, int64_t start_ns) except *:
    if not 0 < rate_hz <= 1e9:
        raise ValueError(f"the rate must be a positive number of ticks per second, not {rate_hz}")
    return Grid(rate_hz, start_ns, 0, start_ns)


@cython.final
cdef class TickGrid:
    """The absolute grid that ticks sit on."""

    cdef Grid grid

    def __init__(self, double rate_hz, int64_t start_ns):
        self.grid = new_grid(rate_hz, start_ns)

    @property
    def due_ns(self):
        return self.grid.due_ns

    def take(self, int64_t now_ns):
        """Lateness, which counts from the slot that was waited for, and the slots missed."""
        if now_ns < self.grid.due_ns:
            raise ValueError(f"a tick came {self.grid.due_ns - now_ns} ns before it was due")
        lateness_ns = now_ns - self.grid.due_ns
        return lateness_ns, take_slot(&self.grid, now_ns)


cdef struct Turn:
    Grid grid
    double start_s
    int64_t unrecorded  # missed slots that no record shows yet
    Py_ssize_t place
    void* step


cdef inline bint comes_before(const Turn* first, const Turn* second) noexcept nogil:
    if first.grid.due_ns != second.grid.due_ns:
        return first.grid.due_ns < second.grid.due_ns
    return first.place < second.place


cpdef inline int64_t moment_ns(double start_s, double rate_hz, double sequence) noexcept nogil:
    """When a plant takes a step in virtual time."""
    return <int64_t>max(min(rint((start_s + sequence / rate_hz) * 1e9), 9e18), -9e18)


cdef class Rota:
    """Steps plants in the order of their times, and then of their places, until their budgets are spent.

    Time is virtual until `start_clock`. The records wait in a ring for `drain`.
    """

    cdef list steps
    cdef Totals totals
    cdef Ring ring
    cdef Turn* turns
    cdef Turn** heap
    cdef Py_ssize_t unfinished
    cdef int64_t origin_ns, is_ending, holds, has_policy
    cdef bint has_fallback
    cdef readonly int64_t missed_ticks

    def __init__(self, steps, paces, Totals totals not None, int64_t room, bint has_fallback):
        """`paces` has each plant's rate in Hz, and its start in seconds. The ring has `room` for so many records."""
        self.steps, self.totals, self.has_fallback, self.has_policy = list(steps), totals, has_fallback, True
        self.ring = Ring(max(room, 1), totals.record_bytes)
        self.turns = <Turn*>zeroed(len(self.steps) * sizeof(Turn))
        self.heap = <Turn**>zeroed(len(self.steps) * sizeof(Turn*))
        cdef Step step
        for place, (step, (rate_hz, start_s)) in enumerate(zip(self.steps, paces, strict=True)):
            if sizeof(Head) + 8 * (step.action_values + step.contexts) + 2 * step.state_bytes != totals.record_bytes:
                raise ValueError("a plant's records do not fit the totals")
            grid = new_grid(rate_hz, moment_ns(start_s, rate_hz, 0))
            self.turns[place] = Turn(grid, start_s, 0, place, <void*>step)
        for place in sorted(range(len(self.steps)), key=lambda at: self.turns[at].grid.due_ns):
            self.heap[self.unfinished] = &self.turns[place]
            self.unfinished += 1

    def __dealloc__(self):
        free(self.turns)
        free(self.heap)

    @property
    def next_place(self):
        """Of the plant whose turn it is, or whose step has failed. None once all are finished."""
        return self.heap[0].place if self.unfinished else None

    def drain(self):
        """The records since the last call, which now count in the totals."""
        samples = self.ring.take()
        self.totals.add(samples)
        return samples

    @cython.final
    cdef inline void pass_turn(self) noexcept nogil:
        cdef Turn* moving = self.heap[0]
        cdef Py_ssize_t at = 0, child = 1
        if (<Step>moving.step).recorder.finished:
            self.unfinished -= 1
            moving = self.heap[self.unfinished]
        while child < self.unfinished:
            child += child + 1 < self.unfinished and comes_before(self.heap[child + 1], self.heap[child])
            if not comes_before(self.heap[child], moving):
                break
            self.heap[at], at, child = self.heap[child], child, 2 * child + 1
        self.heap[at] = moving

    def run_virtually(self, int64_t count, int64_t pause_every, bint to_episode_end):
        """Take up to `count` steps, and fewer if they are slow. It also stops before a plant's step whose number is a
        multiple of `pause_every`, unless that is the first or `pause_every` is 0.
        """
        cdef int64_t taken, until_ns = monotonic_ns() + LONGEST_BATCH_NS
        cdef Turn* turn
        cdef Head* head
        cdef Step step
        for taken in range(count):
            turn, head = self.heap[0], self.ring.vacancy()
            if not self.unfinished or head == NULL:
                break
            step = <Step>turn.step
            if taken and pause_every and step.recorder.sequence % pause_every == 0:
                break
            head.time_ns = turn.grid.due_ns
            step.take(head, False, False, True)
            self.ring.fill()
            turn.grid.due_ns = moment_ns(turn.start_s, turn.grid.rate_hz, step.recorder.sequence)
            self.pass_turn()
            if (to_episode_end and not step.has_state) or (step.follow == NULL and monotonic_ns() > until_ns):
                break

    def start_clock(self, int64_t origin_ns):
        """The plants' starts count from now, and a record's `time_ns` from `origin_ns`."""
        self.start_grids(origin_ns)

    @cython.final
    cdef void start_grids(self, int64_t origin_ns) noexcept nogil:
        cdef int64_t now_ns = monotonic_ns()
        cdef Py_ssize_t at
        self.origin_ns = origin_ns
        for at in range(self.unfinished):
            self.heap[at].grid.due_ns = self.heap[at].grid.start_ns = now_ns + self.heap[at].grid.start_ns

    def obey_holds(self, bint is_stopped, bint is_paused):
        """From any thread, as is the next."""
        store_shared(&self.holds, (STOPPED if is_stopped else 0) | (PAUSED if is_paused else 0))

    def obey_standing(self, bint has_policy):
        store_shared(&self.has_policy, has_policy)

    @property
    def may_step(self):
        return self.is_free()

    @cython.final
    cdef inline bint is_free(self) noexcept nogil:
        """A plant class has no safe action. Where a device would get it, the plant is left alone."""
        cdef int64_t holds = load_shared(&self.holds)
        return not holds & STOPPED if self.has_fallback else not holds and load_shared(&self.has_policy)

    @cython.final
    cdef int tick(self, int64_t now_ns) except -1 nogil:
        """Of the first plant, which is due. With no room for its record, it misses the slot."""
        cdef Turn* turn = self.heap[0]
        cdef Head* head = self.ring.vacancy()
        cdef bint is_paused
        cdef int64_t lateness_ns = now_ns - turn.grid.due_ns, missed = take_slot(&turn.grid, now_ns)
        if self.is_free():
            turn.unrecorded += missed + (head == NULL)
            if head:
                head.time_ns, head.lateness_ns = now_ns - self.origin_ns, lateness_ns
                head.missed, turn.unrecorded = min(turn.unrecorded, INT32_MAX), 0
                is_paused = load_shared(&self.holds) & PAUSED != 0
                (<Step>turn.step).take(head, True, is_paused, load_shared(&self.has_policy))
                self.missed_ticks += head.missed
                self.ring.fill()
        self.pass_turn()
        return 0

    def tick_all_due(self):
        """Each plant at most once. Returns when the next is due, or None once all are finished."""
        cdef int64_t called_ns = monotonic_ns()
        while self.unfinished and self.heap[0].grid.due_ns <= called_ns:
            self.tick(monotonic_ns())
        return self.heap[0].grid.due_ns if self.unfinished else None

    def keep_pace(self, int64_t origin_ns, int bell, int64_t bell_gap_ns, int64_t spin_ns):
        """Start the clock, and tick without the GIL until all are finished, or `end` and a byte on the socket `bell`.

        After a tick it rings the bell, if records wait and the gap has passed. It spins for a wait's last `spin_ns`.
        """
        cdef int64_t now_ns, wait_ns, ring_at_ns = 0, rung_for = 0
        cdef bint has_ticked = False
        with nogil:
            wake_promptly()
            self.start_grids(origin_ns)
            while self.unfinished and not load_shared(&self.is_ending):
                now_ns = monotonic_ns()
                wait_ns = self.heap[0].grid.due_ns - now_ns
                if has_ticked and rung_for < self.ring.written and now_ns >= ring_at_ns + bell_gap_ns * (wait_ns <= 0):
                    ring_bell(bell)
                    ring_at_ns, rung_for = now_ns + bell_gap_ns, self.ring.written
                    continue
                has_ticked = wait_ns <= 0
                if has_ticked:
                    self.tick(now_ns)
                elif wait_ns > spin_ns:
                    sleep_ns(wait_ns - spin_ns, bell)

    def end(self):
        store_shared(&self.is_ending, True)
