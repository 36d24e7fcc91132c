# Value iteration over the units: lines 13 to 19 of Algorithm 2, in place and only where something changed.

cdef struct Sample:
    double reward
    int32_t successor  # NONE after termination
    int32_t action


cdef struct Edge:
    int32_t successor
    int32_t samples


cdef struct Backup:  # F(Q, u) = constant + γ × Σ samples × V(successor) / active
    double constant
    int32_t first_edge
    int32_t edges


@cython.final
cdef class Solver:
    """Units outside `stale` are within the tolerance of their backup, so an empty `stale` means converged."""

    cdef readonly Units units
    cdef Successors successors
    cdef Worklist stale, unsent_values, unsent_counts
    cdef double gamma, tolerance
    cdef Backup* backups
    cdef Edge* edges
    cdef int64_t backup_capacity, edge_count, edge_capacity, sent_units

    def __cinit__(self, Space space, rule):
        self.units = Units(space, rule)
        self.stale, self.unsent_values, self.unsent_counts = Worklist(), Worklist(), Worklist()
        self.successors = Successors(self.units, self.stale)
        self.gamma, self.tolerance = rule.gamma, rule.tolerance

    def __dealloc__(self):
        free(self.backups)
        free(self.edges)

    cdef int32_t add_unit(self, const double* point, int32_t action) except -1 nogil:
        """The unit must be activated before anything else is asked of the solver."""
        cdef int32_t unit = self.units.add(point, action)
        reserve(&self.backups, &self.backup_capacity, unit + 1, sizeof(Backup))
        self.stale.allow(unit)
        self.unsent_values.allow(unit)
        self.unsent_counts.allow(unit)
        self.unsent_values.add(unit)
        return unit

    cdef int activate(self, int32_t unit, const Sample* samples, const int32_t* held, int32_t were_active,
                      int32_t active) except -1 nogil:
        """Make the first `active` of a unit's samples the ones that its backup averages."""
        cdef Backup* backup = &self.backups[unit]
        cdef Successor* states = self.successors.states
        cdef const Sample* sample
        cdef double rewards = 0
        cdef int32_t index
        reserve(&self.edges, &self.edge_capacity, self.edge_count + active, sizeof(Edge))
        backup.first_edge = self.edge_count  # the old edges stay behind: doubling keeps that waste below half
        for index in range(active):
            sample = &samples[held[index]]
            rewards += sample.reward
            if sample.successor == NONE:
                continue
            if states[sample.successor].scratch < backup.first_edge:
                states[sample.successor].scratch = self.edge_count
                self.edges[self.edge_count] = Edge(sample.successor, 0)
                self.edge_count += 1
                if index >= were_active:
                    self.successors.add_reader(sample.successor, unit)
            self.edges[states[sample.successor].scratch].samples += 1
        backup.edges = self.edge_count - backup.first_edge
        self.units.units[unit].active = active
        backup.constant = self.units.bonus_of(unit) + rewards / active
        self.stale.add(unit)
        self.stale.restart()
        if active > 1:
            self.unsent_counts.add(unit)
        if were_active == 0 or self.units.bonus:
            self.successors.offer(unit)
        return 0

    cdef inline double back_up(self, int32_t unit) noexcept nogil:
        cdef const Backup* backup = &self.backups[unit]
        cdef const Edge* edge = self.edges + backup.first_edge
        cdef double total = 0
        cdef int32_t index
        for index in range(backup.edges):
            total += edge[index].samples * self.successors.states[edge[index].successor].value
        return backup.constant + self.gamma * total / self.units.units[unit].active

    def iterate(self, int64_t budget):
        """Back up stale units until none is left or `budget` is spent. Returns the work done, in links followed.

        Repeating a call with the work that it returned does exactly the same backups.
        """
        cdef int64_t work = 0
        cdef int32_t unit
        cdef double value
        with nogil:
            while self.stale.count and work < budget:
                unit = self.stale.pop()
                value = self.back_up(unit)
                work += 1 + self.backups[unit].edges
                if fabs(value - self.units.units[unit].value) > self.tolerance:
                    self.units.units[unit].value = value
                    self.unsent_values.add(unit)
                    work += self.successors.propagate(unit)
        return work

    @property
    def converged(self):
        return self.stale.count == 0

    def take_changes(self):
        """What changed since the last call, as the arguments of `Units.apply`."""
        changes = self.units.describe(self.sent_units, self.unsent_values.take_all(), self.unsent_counts.take_all())
        self.sent_units = self.units.count
        return changes
