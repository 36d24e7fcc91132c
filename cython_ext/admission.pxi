# Which samples are kept, and by which units: lines 4 to 12 of Algorithm 2, and C-PACE's known test.

cdef struct Holding:
    int32_t first  # in `held`
    int32_t count


cdef struct Arrival:
    const Probe* probe
    const Probe* next_probe  # NULL after termination
    const uint8_t* next_mask
    double next_cap
    double reward
    int32_t action


@cython.final
cdef class SampleSet:
    """Feeds a solver. With C-PACE every stored sample is a unit of its own."""

    cdef readonly Solver solver
    cdef readonly int64_t stored
    cdef public int64_t refused
    cdef readonly object kept  # for each row of the last `ingest`, whether it changed anything
    cdef Units units
    cdef Space space
    cdef int32_t samples_per_unit
    cdef int64_t max_units
    cdef double radius
    # With one sample for each unit no sample is shared or looked at again, so these three stay empty.
    cdef Sample* samples
    cdef double* points
    cdef Holding* holdings
    cdef IdList held, near, candidates
    cdef uint8_t* outdated  # for each of the first `dated` units, whether its samples are from before a change
    cdef int64_t sample_capacity, point_capacity, holding_capacity, dated, outdated_capacity

    def __cinit__(self, Space space, recipe):
        self.solver = Solver(space, recipe)
        self.units, self.space = self.solver.units, space
        self.samples_per_unit = recipe.reading.samples_per_unit
        self.radius, self.max_units = recipe.radius, recipe.max_units

    def __dealloc__(self):
        free(self.samples)
        free(self.points)
        free(self.holdings)
        free(self.outdated)
        free(self.held.ids)
        free(self.near.ids)
        free(self.candidates.ids)

    def outdate(self, double hope):
        """The plant has changed. Until a new sample takes the place of a unit's own, it earns `hope` more."""
        cdef int32_t unit
        reserve(&self.outdated, &self.outdated_capacity, self.units.count, sizeof(uint8_t))
        for unit in range(self.units.count):
            if not self.is_outdated(unit):
                self.outdated[unit] = True
                self.solver.backups[unit].constant += hope
                self.solver.reconsider(unit)
        self.dated = self.units.count

    cdef inline bint is_outdated(self, int32_t unit) noexcept nogil:
        return unit < self.dated and self.outdated[unit]

    cdef int renew_nearest(self, const Arrival* arrival) except -1 nogil:
        """With one sample for each unit. Returns whether one of those in `near` was outdated."""
        cdef double point[MAX_AXES]
        cdef double distance, least = INFINITY
        cdef int32_t unit, nearest = NONE, first = 0
        cdef int64_t index
        cdef Sample sample
        for index in range(self.near.count):
            unit = self.near.ids[index]
            if self.is_outdated(unit):
                self.units.forest.read_point(unit, point)
                distance = self.space.with_action(self.space.distance(arrival.probe.point, point),
                                                  self.space.action_gaps[arrival.action, self.units.actions[unit]])
                if distance < least:
                    nearest, least = unit, distance
        if nearest == NONE:
            return False
        self.outdated[nearest] = False
        self.digest(arrival, &sample)
        self.solver.activate(nearest, &sample, &first, 0, 1)
        return True

    cdef int digest(self, const Arrival* arrival, Sample* sample) except -1 nogil:
        sample[0] = Sample(arrival.reward, NONE, arrival.action)
        if arrival.next_probe != NULL:
            sample.successor = self.solver.successors.intern(arrival.next_probe, arrival.next_mask, arrival.next_cap)
        self.stored += 1
        return 0

    cdef int32_t store(self, const Arrival* arrival) except -1 nogil:
        cdef int64_t index = self.stored
        reserve(&self.samples, &self.sample_capacity, index + 1, sizeof(Sample))
        reserve(&self.points, &self.point_capacity, index + 1, self.space.dims * sizeof(double))
        memcpy(self.points + index * self.space.dims, arrival.probe.point, self.space.dims * sizeof(double))
        self.digest(arrival, &self.samples[index])
        return index

    cdef inline int32_t active_among(self, int32_t count) noexcept nogil:
        """Definition 5.8: a power of two, or all k."""
        return count if count == 0 or count == self.samples_per_unit else 1 << highest_bit(count)

    cdef int hold(self, int32_t unit, int32_t sample) except -1 nogil:
        cdef Holding* holding = &self.holdings[unit]
        cdef int64_t room
        if holding.count == self.active_among(holding.count):  # its room is full, so move to one twice the size
            room = min(max(2 * <int64_t>holding.count, 1), self.samples_per_unit)
            reserve(&self.held.ids, &self.held.capacity, self.held.count + room, sizeof(int32_t))
            memcpy(self.held.ids + self.held.count, self.held.ids + holding.first, holding.count * sizeof(int32_t))
            holding.first = self.held.count
            self.held.count += room
        self.held.ids[holding.first + holding.count] = sample
        holding.count += 1
        return 0

    cdef int activate(self, int32_t unit, int32_t were_active) except -1 nogil:
        """Returns whether the unit gained active samples."""
        cdef int32_t active = self.active_among(self.holdings[unit].count)
        if active == were_active:
            return False
        self.solver.activate(unit, self.samples, self.held.ids + self.holdings[unit].first, were_active, active)
        return True

    cdef int gather_older_samples(self, const Arrival* arrival) except -1 nogil:
        """Line 7. A sample within the radius is held by some unit within twice the radius."""
        cdef const Holding* holding
        cdef int64_t index, place
        cdef int32_t sample
        cdef double distance
        self.units.collect(arrival.probe, arrival.action, 2 * self.radius * (1 + 1e-9), &self.near)
        for index in range(self.near.count):
            if self.is_outdated(self.near.ids[index]):
                continue
            holding = &self.holdings[self.near.ids[index]]
            for place in range(holding.first, holding.first + holding.count):
                sample = self.held.ids[place]
                distance = self.space.with_action(
                    self.space.distance(arrival.probe.point, self.points + <int64_t>sample * self.space.dims),
                    self.space.action_gaps[arrival.action, self.samples[sample].action])
                if distance <= self.radius:
                    append_id(&self.candidates, sample)
        sort_ids(&self.candidates)
        return 0

    cdef int add_unit(self, const Arrival* arrival) except -1 nogil:
        """Returns whether there was room for it."""
        cdef int64_t index, distinct = 0
        cdef int32_t unit, first = 0
        cdef Sample sample
        if self.units.count == self.max_units:
            self.refused += 1
            return False
        if self.samples_per_unit == 1:
            self.digest(arrival, &sample)
            self.solver.activate(self.solver.add_unit(arrival.probe, arrival.action), &sample, &first, 0, 1)
            return True
        self.candidates.count = 0
        self.gather_older_samples(arrival)
        for index in range(self.candidates.count):
            if distinct == 0 or self.candidates.ids[index] != self.candidates.ids[distinct - 1]:
                self.candidates.ids[distinct] = self.candidates.ids[index]
                distinct += 1
        self.candidates.count = min(distinct, self.samples_per_unit)
        if distinct < self.samples_per_unit:
            append_id(&self.candidates, self.store(arrival))
        unit = self.solver.add_unit(arrival.probe, arrival.action)
        reserve(&self.holdings, &self.holding_capacity, unit + 1, sizeof(Holding))
        self.holdings[unit] = Holding(0, 0)
        for index in range(self.candidates.count):
            self.hold(unit, self.candidates.ids[index])
        return self.activate(unit, 0)

    cdef int admit(self, const Arrival* arrival) except -1 nogil:
        """Returns whether the sample is updating."""
        self.units.collect(arrival.probe, arrival.action, self.radius, &self.near)
        if self.dated and self.samples_per_unit == 1 and self.renew_nearest(arrival):
            return True
        # C-PACE stores a sample unless its k-th neighbour is within the radius (2013, Definition 3.3).
        # Any reading that averages units needs that test, or a far unit would keep a state attractive for ever.
        if self.near.count < self.units.neighbours:
            return self.add_unit(arrival)
        return self.share(arrival) if self.samples_per_unit > 1 else 0

    cdef int share(self, const Arrival* arrival) except -1 nogil:
        """Lines 9 and 10, for the units in `near`."""
        cdef int32_t unit, were_active, sample = NONE
        cdef int64_t index
        cdef bint updating = False
        for index in range(self.near.count):
            unit = self.near.ids[index]
            if self.is_outdated(unit):
                self.outdated[unit], self.holdings[unit].count = False, 0
            if self.holdings[unit].count < self.samples_per_unit:
                if sample == NONE:
                    sample = self.store(arrival)
                were_active = self.active_among(self.holdings[unit].count)
                self.hold(unit, sample)
                updating |= self.activate(unit, were_active)
        return updating

    def ingest(self, const double[:, :] inputs, const int32_t[:] actions, const double[:] rewards,
               const double[:, :] next_inputs, const uint8_t[:] terminated, const uint8_t[:, :] next_masks,
               const double[:] next_bounds):
        """Process samples in order, and return which of them set the update flag. Masks and bounds may be None."""
        cdef Py_ssize_t row, rows = inputs.shape[0]
        cdef bint masked = next_masks is not None, bounded = next_bounds is not None
        self.space.check_inputs(inputs.shape[1])
        self.space.check_inputs(next_inputs.shape[1])
        self.space.check_actions(actions)
        if masked:
            self.space.check_mask(next_masks.shape[1])
        if (not rows == actions.shape[0] == rewards.shape[0] == next_inputs.shape[0] == terminated.shape[0]
                or (bounded and next_bounds.shape[0] != rows)
                or (masked and (next_masks.shape[0] != rows or next_masks.shape[1] == 0))):
            raise ValueError("the arrays do not fit together")
        result = np.empty(rows, np.bool_)
        self.kept = np.empty(rows, np.bool_)
        cdef uint8_t[::1] updating = result, kept = self.kept
        cdef int64_t stored_before
        cdef Probe probe, next_probe
        cdef uint8_t next_mask[MAX_ACTIONS >> 3]
        cdef int index
        cdef Arrival arrival = Arrival(&probe, NULL, NULL, self.units.highest, 0, 0)
        if masked:
            arrival.next_mask = &next_mask[0]
        with nogil:
            for row in range(rows):
                self.space.place(&inputs[row, 0], inputs.strides[1], &probe)
                self.space.place(&next_inputs[row, 0], next_inputs.strides[1], &next_probe)
                arrival.next_probe = NULL if terminated[row] else &next_probe
                arrival.action, arrival.reward = actions[row], rewards[row]
                if masked:
                    for index in range((self.space.actions + 7) // 8):
                        next_mask[index] = next_masks[row, index]
                if bounded:
                    arrival.next_cap = min(next_bounds[row], self.units.highest)
                stored_before = self.stored
                updating[row] = self.admit(&arrival)
                kept[row] = updating[row] or self.stored > stored_before
        return result

    def held_by(self, int64_t unit):
        """A unit's samples, numbered in the order they were stored."""
        if not 0 <= unit < self.units.count:
            raise IndexError(unit)
        if self.samples_per_unit == 1:
            return np.array([unit], np.int32)
        return id_array(self.held.ids + self.holdings[unit].first, self.holdings[unit].count)
