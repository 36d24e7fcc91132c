# Value iteration over the units: lines 13 to 19 of Algorithm 2, in place and only where something changed.
#
# Following links to find what changed costs several times more than a backup does. So while a change reaches much of
# the units, all are backed up in order, and no link is followed.

cdef enum:
    SOLE = -1  # in place of a count of edges: all active samples lead to one successor
    PASSES_PER_JUMP = 2
    UNCACHED_POINTERS = 524288  # from here on, following links costs many times more than reading in order
    FEWEST_SWEPT = 256  # of fewer units, a solve takes microseconds either way
    MOST_FOLLOWED_EDGES = 8  # of more, too few lead to any one unit for a greedy path to go on there
    LINKS_PER_EDGE = 3  # a sweep reads an edge's successor out of order, which takes as long as so many links
    QUIET_SWEEP = 16  # sweeps end with one in which less than this fraction moves
    WORK_BETWEEN_SIGNALS = 16777216  # so that Ctrl-C can end a solve that takes for ever
    LAST_JUMP_PASS = 200  # plain backups always converge, so they have the last word

cdef enum Visit:
    UNSEEN
    ON_PATH
    EVALUATED


cdef struct Sample:
    double reward
    int32_t successor  # NONE after termination
    int32_t action


cdef struct Edge:
    int32_t successor
    int32_t samples


cdef struct Backup:  # F(Q, u) = constant + γ × Σ samples × V(successor) / active, and any bonus for noise
    double constant
    int32_t first_edge  # or the sole successor
    int32_t edges


cdef struct Stride:  # under the greedy policy, the unit's value is gain + γ × share × the next unit's
    double gain
    float share
    int32_t next


cdef inline double squared_excess(double value, double mean) noexcept nogil:
    return (value - mean) * (value - mean) if value > mean else 0


@cython.final
cdef class Solver:
    """Units outside `stale` are within the tolerance of their backup, so an empty `stale` means converged."""

    cdef readonly Units units
    cdef Successors successors
    cdef Worklist stale, moved, unsent_values, unsent_counts
    cdef double gamma, tolerance, trial_bonus, noise_bonus
    cdef Backup* backups
    cdef Edge* edges
    cdef IdList averaged  # for each unit, its active samples. After a renewal, `units` goes on ranking it by the most
    cdef IdList last_edges  # for each successor, to merge a unit's samples that lead to it
    cdef uint8_t* visits
    cdef Stride* strides
    cdef IdList path, visited
    cdef int64_t backup_capacity, edge_count, edge_capacity, visit_capacity, stride_capacity, sent_units
    cdef int64_t next_jump_pass, counted_pass, moves_in_pass, work_in_pass
    cdef int64_t sweep_work  # that of backing up every unit
    cdef bint under_way, sweeps

    def __cinit__(self, Space space, recipe):
        self.units = Units(space, recipe.reading)
        self.stale, self.moved = Worklist(), Worklist()
        self.unsent_values, self.unsent_counts = Worklist(), Worklist()
        self.successors = Successors(self.units, self.stale)
        self.gamma, self.tolerance = recipe.gamma, recipe.tolerance
        self.trial_bonus, self.noise_bonus = recipe.reading.trial_bonus, recipe.reading.noise_bonus
        self.sweeps = self.units.neighbours == 1

    def __dealloc__(self):
        free(self.backups)
        free(self.edges)
        free(self.averaged.ids)
        free(self.last_edges.ids)
        free(self.visits)
        free(self.strides)
        free(self.path.ids)
        free(self.visited.ids)

    cdef int32_t add_unit(self, const Probe* probe, int32_t action) except -1 nogil:
        """The unit must be activated before anything else is asked of the solver."""
        cdef int32_t unit = self.units.add(probe, action)
        reserve(&self.backups, &self.backup_capacity, unit + 1, sizeof(Backup))
        reserve(&self.visits, &self.visit_capacity, unit + 1, sizeof(uint8_t))
        reserve(&self.strides, &self.stride_capacity, unit + 1, sizeof(Stride))
        reserve(&self.path.ids, &self.path.capacity, unit + 1, sizeof(int32_t))
        self.visits[unit] = UNSEEN
        append_id(&self.averaged, 0)
        self.stale.allow(unit)
        self.moved.allow(unit)
        self.unsent_values.allow(unit)
        self.unsent_counts.allow(unit)
        self.unsent_values.add(unit)
        return unit

    cdef int activate(self, int32_t unit, const Sample* samples, const int32_t* held, int32_t were_active,
                      int32_t active) except -1 nogil:
        """Make the first `active` of a unit's samples the ones that its backup averages.

        With `were_active` 0, they take the place of any that it had.
        """
        cdef bint is_new = self.averaged.ids[unit] == 0, has_grown = active > self.units.active[unit]
        cdef Backup* backup = &self.backups[unit]
        cdef int32_t index, successor = samples[held[0]].successor
        cdef double rewards = 0
        cdef bint sole = successor != NONE
        for index in range(active):
            rewards += samples[held[index]].reward
            sole &= samples[held[index]].successor == successor
        if not is_new:
            self.sweep_work -= self.backup_work(unit)
        if not sole:
            self.build_edges(unit, samples, held, were_active, active)
        else:
            backup.first_edge, backup.edges = successor, SOLE
            if were_active == 0:
                self.successors.add_reader(successor, unit)
        self.averaged.ids[unit] = active
        self.sweep_work += self.backup_work(unit)
        backup.constant = self.units.bonus / sqrt(active) + rewards / active
        if self.trial_bonus or self.noise_bonus:
            backup.constant += self.fading_bonus(samples, held, active, rewards / active)
        self.reconsider(unit)
        if has_grown:
            self.units.active[unit] = active
            self.unsent_counts.add(unit)
        if is_new or (has_grown and self.units.bonus):
            self.successors.offer(unit)
        return 0

    cdef inline void reconsider(self, int32_t unit) noexcept nogil:
        """Its backup has changed."""
        self.stale.add(unit)
        if not self.under_way:  # or a stream of new samples would keep the pass from ever reaching the old units
            self.stale.restart()
        self.stale.passes, self.counted_pass, self.next_jump_pass = 0, 0, PASSES_PER_JUMP

    cdef inline double noise_term(self, double squares, int32_t active) noexcept nogil:
        """From the squares of how far samples lie above their mean.

        With only those, and a weight of at most 1, a backup never falls when a value rises. So it still contracts.
        """
        return min(1.0, self.noise_bonus / sqrt(active)) * sqrt(squares / active)

    cdef double fading_bonus(self, const Sample* samples, const int32_t* held, int32_t active,
                             double mean_reward) noexcept nogil:
        """The part of it that no value changes."""
        cdef double squares = 0
        cdef int32_t index
        for index in range(active):
            squares += squared_excess(samples[held[index]].reward, mean_reward)
        return self.trial_bonus / active / active + self.noise_term(squares, active)

    cdef double next_state_noise(self, const Backup* backup, int32_t active, double mean) noexcept nogil:
        cdef double squares = 0
        cdef int32_t index, terminal = active
        cdef Edge edge
        for index in range(backup.first_edge, backup.first_edge + backup.edges):
            edge = self.edges[index]
            squares += edge.samples * squared_excess(self.successors.value(edge.successor), mean)
            terminal -= edge.samples
        return self.noise_term(squares + terminal * squared_excess(0, mean), active)

    cdef int build_edges(self, int32_t unit, const Sample* samples, const int32_t* held, int32_t were_active,
                         int32_t active) except -1 nogil:
        """The old edges stay behind. Active counts double, which keeps that waste below half."""
        cdef int32_t index, successor, first = self.edge_count
        reserve(&self.edges, &self.edge_capacity, self.edge_count + active, sizeof(Edge))
        for index in range(active):
            successor = samples[held[index]].successor
            if successor == NONE:
                continue
            while self.last_edges.count <= successor:
                append_id(&self.last_edges, NONE)
            if self.last_edges.ids[successor] < first:
                self.last_edges.ids[successor] = self.edge_count
                self.edges[self.edge_count] = Edge(successor, 0)
                self.edge_count += 1
                if index >= were_active:
                    self.successors.add_reader(successor, unit)
            self.edges[self.last_edges.ids[successor]].samples += 1
        self.backups[unit].first_edge, self.backups[unit].edges = first, self.edge_count - first
        return 0

    cdef inline double back_up(self, int32_t unit) noexcept nogil:
        cdef const Backup* backup = &self.backups[unit]
        cdef double total = 0
        cdef int32_t index, active
        if backup.edges == SOLE:
            return backup.constant + self.gamma * self.successors.value(backup.first_edge)
        for index in range(backup.first_edge, backup.first_edge + backup.edges):
            total += self.edges[index].samples * self.successors.value(self.edges[index].successor)
        active = self.averaged.ids[unit]
        if self.noise_bonus:
            total += active * self.next_state_noise(backup, active, total / active)
        return backup.constant + self.gamma * total / active

    cdef inline int64_t backup_work(self, int32_t unit) noexcept nogil:
        return 1 + max(self.backups[unit].edges, 0)

    cdef inline bint is_off(self, int32_t unit, double value) noexcept nogil:
        return fabs(value - self.units.values[unit]) > self.tolerance

    cdef inline void overwrite(self, int32_t unit, double value) noexcept nogil:
        self.units.values[unit] = value
        self.unsent_values.add(unit)

    cdef inline int64_t assign(self, int32_t unit, double value) noexcept nogil:
        """Returns the number of links followed."""
        cdef double before = self.units.values[unit]
        self.overwrite(unit, value)
        return self.successors.propagate(unit, before, value)

    cdef inline double note_stride(self, int32_t unit) noexcept nogil:
        """Returns the unit's backup, from the values as they are now."""
        cdef const Backup* backup = &self.backups[unit]
        if backup.edges != SOLE:
            return self.note_shared_stride(unit)
        cdef const Neighbour* pointer = self.successors.greedy_pointer(backup.first_edge)
        cdef double value = backup.constant + self.gamma * self.successors.states[backup.first_edge].value
        if pointer == NULL:
            self.end_path(unit, value)
        else:
            self.strides[unit] = Stride(
                backup.constant + self.gamma * self.units.distance_term(pointer.distance), 1, pointer.unit)
        return value

    cdef double note_shared_stride(self, int32_t unit) noexcept nogil:
        """It leads where the first sample does, with the share of all that do. The others count as constant."""
        cdef const Backup* backup = &self.backups[unit]
        cdef const Neighbour* pointer
        cdef int32_t index, following = NONE, samples = 0
        cdef float share
        cdef int32_t edges = backup.edges if self.sweeps and backup.edges <= MOST_FOLLOWED_EDGES else 0
        for index in range(backup.first_edge, backup.first_edge + edges):
            pointer = self.successors.greedy_pointer(self.edges[index].successor)
            if pointer != NULL:
                if following == NONE:
                    following = pointer.unit
                samples += self.edges[index].samples * (pointer.unit == following)
        cdef double value = self.back_up(unit)
        if following == NONE:
            self.end_path(unit, value)
        else:
            share = <double>samples / self.averaged.ids[unit]
            self.strides[unit] = Stride(value - self.gamma * share * self.units.values[following], share, following)
        return value

    cdef inline void end_path(self, int32_t unit, double value) noexcept nogil:
        self.strides[unit] = Stride(value, 0, NONE)

    cdef inline int64_t evaluate_path(self, int32_t unit, bint is_swept) except -1 nogil:
        """Give the units on a greedy path its values. Returns the links followed, which after a sweep are none.

        Around a cycle, backups close only 1 − γ of the gap in each pass. Its sum has a closed form.
        """
        cdef int32_t* path = self.path.ids
        cdef const Stride* stride
        cdef int64_t index, length = 0, work = 0
        cdef double value = 0, discount = 1
        while unit != NONE and self.visits[unit] == UNSEEN:
            self.visits[unit], path[length] = ON_PATH, unit
            length += 1
            if not is_swept:
                append_id(&self.visited, unit)
                self.note_stride(unit)
            unit = self.strides[unit].next
        if unit != NONE and self.visits[unit] == EVALUATED:
            value = self.units.values[unit]
        elif unit != NONE:
            for index in range(length - 1, -1, -1):
                stride = &self.strides[path[index]]
                value = stride.gain + self.gamma * stride.share * value
                discount *= self.gamma * stride.share
                if path[index] == unit:
                    break
            value /= 1 - discount
        for index in range(length - 1, -1, -1):
            unit = path[index]
            stride = &self.strides[unit]
            value = stride.gain + self.gamma * stride.share * min(value, self.units.highest)
            self.visits[unit] = EVALUATED
            if not self.is_off(unit, value):
                continue
            if is_swept:
                self.overwrite(unit, value)
            else:
                work += self.assign(unit, value)
                self.stale.add(unit)
        return work

    cdef int64_t jump(self) except -1 nogil:
        """Give the units that keep moving the values of their greedy paths: one step of policy iteration."""
        cdef int64_t index, work = 0
        self.visited.count = 0
        while self.moved.count:
            work += self.evaluate_path(self.moved.pop(), False)
        for index in range(self.visited.count):
            self.visits[self.visited.ids[index]] = UNSEEN
        return work + self.visited.count

    cdef inline int64_t sweep_price(self) noexcept nogil:
        """In the links that a pass could follow meanwhile."""
        return self.units.count // 2 + LINKS_PER_EDGE * (self.sweep_work - self.units.count)

    cdef int64_t sweep_in_order(self) except -1 nogil:
        """A pass over every unit. If many moved, all then jump, and another such pass is due."""
        cdef int32_t unit
        cdef int64_t index, moved_work = 0, work = self.sweep_work
        cdef double value
        self.successors.forget_values()
        self.visited.count = 0
        for unit in range(self.units.count - 1, -1, -1):
            value = self.note_stride(unit)
            if self.is_off(unit, value):
                self.overwrite(unit, value)
                append_id(&self.visited, unit)
                moved_work += self.backup_work(unit)
        self.moved.drain(NULL)
        self.stale.restart()
        self.stale.passes += 1
        self.counted_pass, self.next_jump_pass = self.stale.passes, self.stale.passes + 1
        self.moves_in_pass = self.work_in_pass = 0
        if moved_work * QUIET_SWEEP < self.sweep_work:
            self.stale.drain(NULL)
            for index in range(self.visited.count):
                self.note_move(self.visited.ids[index])
                work += self.successors.forget_values_from(self.visited.ids[index])
            return work
        if self.stale.passes < LAST_JUMP_PASS:
            for unit in range(self.units.count - 1, -1, -1):
                if self.visits[unit] == UNSEEN:
                    self.evaluate_path(unit, True)
            memset(self.visits, UNSEEN, self.units.count)
            work += self.units.count
        self.successors.forget_values()
        self.stale.fill(self.units.count)
        self.work_in_pass = 2 * self.sweep_price()  # even if samples come first
        return work

    def iterate(self, int64_t budget):
        """Back up stale units until none is left or `budget` is spent. Returns the work done, in links followed.

        Repeating a call with the work that it returned does exactly the same backups.
        """
        cdef int64_t work = 0, signals_due = WORK_BETWEEN_SIGNALS
        with nogil:
            while self.stale.count and work < budget:
                work += self.advance()
                self.under_way = self.stale.count > 0
                if work > signals_due:
                    signals_due = work + WORK_BETWEEN_SIGNALS
                    with gil:
                        PyErr_CheckSignals()
            if not self.stale.count:
                self.moves_in_pass = self.work_in_pass = 0
                while self.moved.count:
                    self.moved.pop()
        return work

    cdef inline int64_t advance(self) except -1 nogil:
        cdef int64_t work = 0, last_moves = self.moves_in_pass
        if self.sweeps and self.work_in_pass > self.sweep_price() and self.units.count >= FEWEST_SWEPT:
            return self.sweep_in_order()
        if self.next_jump_pass <= self.stale.passes < LAST_JUMP_PASS:
            self.next_jump_pass = self.stale.passes + PASSES_PER_JUMP
            work += self.jump()
        if self.counted_pass != self.stale.passes:
            self.counted_pass, self.moves_in_pass, self.work_in_pass = self.stale.passes, 0, 0
            if (last_moves > self.units.count // 8
                    and self.successors.count * self.successors.width >= UNCACHED_POINTERS):
                return work + self.sweep_all()
        cdef int32_t unit = self.stale.pop()
        self.successors.fetch_links(self.successors.last_links.ids[unit])
        cdef double value = self.back_up(unit)
        if self.is_off(unit, value):
            self.note_move(unit)
            work += self.assign(unit, value)
        work += self.backup_work(unit)
        self.work_in_pass += work
        return work

    cdef inline void note_move(self, int32_t unit) noexcept nogil:
        self.moves_in_pass += 1
        if self.backups[unit].edges == SOLE and self.units.neighbours == 1:
            self.moved.add(unit)

    cdef int64_t sweep_all(self) noexcept nogil:
        """Line 14 as written, which reads each next state's many neighbours once. Afterwards any unit may be stale."""
        cdef int32_t index
        cdef double value
        self.successors.forget_values()
        for index in range(self.successors.count):
            self.successors.value(index)
        for index in range(self.units.count):
            value = self.back_up(index)
            if self.is_off(index, value):
                self.note_move(index)
                self.overwrite(index, value)
        self.successors.forget_values()
        self.stale.fill(self.units.count)
        self.stale.restart()
        self.stale.passes += 1
        return self.units.count + self.successors.count

    def sweep(self):
        """One full sweep, for benchmarks to compare `iterate` with. Returns how many units moved."""
        self.moves_in_pass = 0
        with nogil:
            self.sweep_all()
        return self.moves_in_pass

    @property
    def converged(self):
        return self.stale.count == 0

    def progress(self):
        """All that depends on the work so far. The rest follows from the samples that were kept, in their order."""
        cdef int64_t index, count = self.units.count
        values, next_values = np.empty(count), np.empty(self.successors.count)
        cdef double[::1] view = values, next_view = next_values
        for index in range(count):
            view[index] = self.units.values[index]
        for index in range(self.successors.count):
            next_view[index] = self.successors.states[index].value
        return {
            "values": values,
            "next_values": next_values,
            "stale": self.stale.flags(count),
            "moved": self.moved.flags(count),
            "unsent_values": self.unsent_values.flags(count),
            "unsent_counts": self.unsent_counts.flags(count),
            "stale_cursor": self.stale.cursor,
            "moved_cursor": self.moved.cursor,
            "passes": self.stale.passes,
            "next_jump_pass": self.next_jump_pass,
            "counted_pass": self.counted_pass,
            "moves_in_pass": self.moves_in_pass,
            "sent_units": self.sent_units,
            "under_way": self.under_way,
            "work_in_pass": self.work_in_pass,
        }

    def resume(self, const double[::1] values not None, const double[::1] next_values not None, stale, moved,
               unsent_values, unsent_counts, int64_t stale_cursor, int64_t moved_cursor, int64_t passes,
               int64_t next_jump_pass, int64_t counted_pass, int64_t moves_in_pass, int64_t sent_units,
               bint under_way, int64_t work_in_pass):
        """Take the `progress` of a solver that was given the same samples. After a ValueError this one is spoiled."""
        cdef int64_t index, count = self.units.count
        if values.shape[0] != count or next_values.shape[0] != self.successors.count or not 0 <= sent_units <= count:
            raise ValueError("values that do not fit the samples")
        if not np.isfinite(values).all() or np.isinf(next_values).any():
            raise ValueError("values that are not finite")
        self.stale.load(stale, count, stale_cursor)
        self.moved.load(moved, count, moved_cursor)
        self.unsent_values.load(unsent_values, count, 0)
        self.unsent_counts.load(unsent_counts, count, 0)
        for index in range(count):
            self.units.values[index] = values[index]
        for index in range(self.successors.count):
            self.successors.states[index].value = next_values[index]
        self.stale.passes, self.next_jump_pass, self.counted_pass = passes, next_jump_pass, counted_pass
        self.moves_in_pass, self.sent_units, self.under_way = moves_in_pass, sent_units, under_way
        self.work_in_pass = work_in_pass

    def take_changes(self):
        """What changed since the last call, as the arguments of `Units.apply`."""
        changes = self.units.describe(self.sent_units, self.unsent_values.take_all(), self.unsent_counts.take_all())
        self.sent_units = self.units.count
        return changes
