# Which samples are kept, and by which units: lines 4 to 12 of Algorithm 2, and C-PACE's known test.

cdef struct Holding:
    int32_t first  # in `held`
    int32_t count


cdef struct Arrival:
    const Probe* probe
    const char* record
    int32_t action


cdef struct Name:  # every record starts with it
    int32_t plant, boot
    int64_t sequence


cdef struct Fields:  # where each lies in a record. One that the run does not use is NONE
    Py_ssize_t action, reward, terminated, inputs, context, next_inputs, next_mask, next_bound


cdef inline double number_at(const char* place) noexcept nogil:
    """Records need not be aligned."""
    cdef double number
    memcpy(&number, place, sizeof(double))
    return number


def note_last_sequences(records, dict sequences not None):
    """Set each source's entry to the sequence number of its last record."""
    cdef Borrowed samples = borrow_records(records, sizeof(Name))
    cdef Py_ssize_t row
    cdef Name name
    for row in range(samples.rows()):
        if row + 1 == samples.rows() or memcmp(samples.row(row), samples.row(row + 1), 2 * sizeof(int32_t)):
            memcpy(&name, samples.row(row), sizeof(Name))
            sequences[name.plant, name.boot] = name.sequence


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
    cdef double radius, reward_log_floor
    cdef object record_type
    cdef Fields fields
    cdef int contexts
    cdef double* inputs
    # With one sample for each unit no sample is shared or looked at again, so these three stay empty.
    cdef Sample* samples
    cdef double* points
    cdef Holding* holdings
    cdef IdList held, near, candidates
    cdef uint8_t* outdated  # for each of the first `dated` units, whether its samples are from before a change
    cdef int64_t sample_capacity, point_capacity, holding_capacity, dated, outdated_capacity

    def __cinit__(self, Space space, recipe, layout):
        space.check_inputs(layout.input_count)
        space.check_mask(layout.mask_bytes)
        at = {name: field[1] for name, field in layout.dtype.fields.items()}
        own = "features" if layout.features else "obs"
        self.fields = Fields(
            at["action"], at["reward"], at["terminated"], at[own], at["context"], at[f"next_{own}"],
            at["next_mask"] if layout.mask_bytes else NONE, at["next_bound"] if layout.bounds else NONE)
        self.record_type, self.contexts, self.reward_log_floor = layout.dtype, layout.contexts, recipe.reward_log_floor
        cdef int64_t capacity = 0
        reserve(&self.inputs, &capacity, space.inputs, sizeof(double))
        self.solver = Solver(space, recipe)
        self.units, self.space = self.solver.units, space
        self.samples_per_unit = recipe.reading.samples_per_unit
        self.radius, self.max_units = recipe.radius, recipe.max_units

    def __dealloc__(self):
        free(self.inputs)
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

    cdef inline void place(self, const char* record, Py_ssize_t own_field, Probe* probe) noexcept nogil:
        cdef int index, own = self.space.inputs - self.contexts
        for index in range(own):
            self.inputs[index] = number_at(record + own_field + index * sizeof(double))
        for index in range(self.contexts):
            self.inputs[own + index] = number_at(record + self.fields.context + index * sizeof(double))
        self.space.place(self.inputs, sizeof(double), probe)

    cdef int digest(self, const Arrival* arrival, Sample* sample) except -1 nogil:
        """Only now is the rest of the record read: most samples are not kept."""
        cdef const char* record = arrival.record
        cdef const uint8_t* mask = NULL
        cdef double cap = self.units.highest
        cdef Probe reached
        sample[0] = Sample(number_at(record + self.fields.reward), NONE, arrival.action)
        if self.reward_log_floor:
            sample.reward = portable_log10(max(sample.reward, self.reward_log_floor))
        if not record[self.fields.terminated]:
            if self.fields.next_mask != NONE:
                mask = <const uint8_t*>record + self.fields.next_mask
            if self.fields.next_bound != NONE:
                cap = min(number_at(record + self.fields.next_bound), cap)
            self.place(record, self.fields.next_inputs, &reached)
            sample.successor = self.solver.successors.intern(&reached, mask, cap)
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

    def ingest(self, records):
        """Process samples in order, and return which of them set the update flag."""
        cdef Borrowed samples = borrow_records(np.asarray(records, self.record_type), self.record_type.itemsize)
        cdef Py_ssize_t row
        cdef int64_t stored_before
        cdef uint8_t* updating
        cdef uint8_t* kept
        cdef Probe probe
        cdef Arrival arrival = Arrival(&probe, NULL, 0)
        for row in range(samples.rows()):
            memcpy(&arrival.action, samples.row(row) + self.fields.action, sizeof(int32_t))
            self.space.check_action(arrival.action)
        result = new_array(samples.rows(), np.bool_, &updating)
        self.kept = new_array(samples.rows(), np.bool_, &kept)
        with nogil:
            for row in range(samples.rows()):
                arrival.record, stored_before = samples.row(row), self.stored
                memcpy(&arrival.action, arrival.record + self.fields.action, sizeof(int32_t))
                self.place(arrival.record, self.fields.inputs, &probe)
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
