# The approximation set as a value function: N(U, ·), Q_U and the greedy action.

cdef struct Neighbour:
    double distance
    int32_t unit  # NONE while missing
    int32_t link  # where it is cached for a next state: its place among the links back from the unit


cdef struct Query:
    const Probe* probe
    double action_gap
    double limit  # nothing farther can enter `best`
    uint32_t last_key  # the same, less the approximation allowed
    Neighbour* best
    int worst  # the place in `best` that the next better unit takes


cdef struct Changes:
    int64_t added, valued, counted
    double* points
    int32_t* actions
    int32_t* value_ids
    double* values
    int32_t* active_ids
    int32_t* active


def stream_key(uint64_t seed, int64_t plant, int64_t boot):
    """The part of a tie-break's hash that is the same for every step of one controller."""
    return mixed(mixed(mixed(seed) ^ <uint64_t>plant) ^ <uint64_t>boot)


@cython.final
cdef class Units:
    """Units with their values, and how Q is read from them. The learner and each policy hold one."""

    cdef readonly Space space
    cdef object reading
    cdef Forest forest  # one tree for each action
    cdef Gardener gardener
    cdef double* values
    cdef int32_t* active
    cdef uint8_t* actions
    cdef readonly int64_t count
    cdef int64_t value_capacity, active_capacity, action_capacity
    cdef int neighbours
    cdef bint optimistic
    cdef double slope, free_radius, reach, bonus, smallest_bonus, lowest, highest, pruning, random_share

    def __cinit__(self, Space space, reading):
        if not 1 <= reading.neighbours <= MAX_NEIGHBOURS:
            raise ValueError(f"Q is read from 1 to {MAX_NEIGHBOURS} neighbours")
        self.space, self.reading = space, reading
        self.forest = Forest(space, space.actions, 0, True)
        self.gardener = Gardener(self.forest)
        self.neighbours, self.optimistic = reading.neighbours, reading.optimistic
        self.slope, self.free_radius, self.reach = reading.slope, reading.free_radius, reading.reach
        self.bonus, self.smallest_bonus = reading.bonus, reading.bonus / sqrt(reading.samples_per_unit)
        self.lowest, self.highest = reading.lowest, reading.highest
        self.pruning, self.random_share = 1 / (1 + reading.approximation), reading.random_share

    def __dealloc__(self):
        with nogil:
            free(self.values)
            free(self.active)
            free(self.actions)

    def copy(self):
        """Without the GIL, so another thread can go on deciding. Nothing may change this set meanwhile."""
        cdef Units twin = Units(self.space, self.reading)
        with nogil:
            twin.forest.copy_from(self.forest)
            copy_array(&twin.values, &twin.value_capacity, self.values, self.count, sizeof(double))
            copy_array(&twin.active, &twin.active_capacity, self.active, self.count, sizeof(int32_t))
            copy_array(&twin.actions, &twin.action_capacity, self.actions, self.count, sizeof(uint8_t))
        twin.count = self.count
        return twin

    cdef int32_t add(self, const Probe* probe, int32_t action) except -1 nogil:
        reserve(&self.values, &self.value_capacity, self.count + 1, sizeof(double))
        reserve(&self.active, &self.active_capacity, self.count + 1, sizeof(int32_t))
        reserve(&self.actions, &self.action_capacity, self.count + 1, sizeof(uint8_t))
        self.values[self.count], self.active[self.count], self.actions[self.count] = self.highest, 1, action
        self.count += 1
        return self.gardener.insert(action, probe, NULL)

    cdef inline double bonus_of(self, int32_t unit) noexcept nogil:
        return self.bonus / sqrt(self.active[unit])

    cdef inline double distance_term(self, double distance) noexcept nogil:
        return self.slope * (max(distance, self.free_radius) - self.free_radius)  # with a 0, compilers would branch

    cdef inline bint beats(self, Neighbour first, Neighbour second) noexcept nogil:
        """Definition 5.10. Ties go to the nearer unit, then to the older."""
        cdef double first_score, second_score
        if second.unit == NONE or first.unit == NONE:
            return first.unit != NONE
        if self.bonus:
            first_score = self.distance_term(first.distance) + self.bonus_of(first.unit)
            second_score = self.distance_term(second.distance) + self.bonus_of(second.unit)
            if first_score != second_score:
                return first_score < second_score
        return first.distance < second.distance or (first.distance == second.distance and first.unit < second.unit)

    cdef inline double challenge_limit(self, Neighbour holder) noexcept nogil:
        """The distance beyond which no unit can beat this one."""
        cdef double score
        if holder.unit == NONE:
            return self.reach
        if self.bonus == 0 or self.bonus_of(holder.unit) == self.smallest_bonus:
            return holder.distance
        score = self.distance_term(holder.distance) + self.bonus_of(holder.unit)
        score *= 1 + 1e-12  # the slack covers rounding in the scores
        return min(self.reach, (self.free_radius + (score - self.smallest_bonus) / self.slope) * (1 + 1e-12))

    cdef inline void consider(self, Query* query, int32_t unit, double state_gap) noexcept nogil:
        cdef Neighbour candidate = Neighbour(self.space.with_action(state_gap, query.action_gap), unit, NONE)
        cdef int place
        if candidate.distance <= query.limit and self.beats(candidate, query.best[query.worst]):
            query.best[query.worst] = candidate
            if self.neighbours > 1:
                for place in range(self.neighbours):
                    if self.beats(query.best[query.worst], query.best[place]):
                        query.worst = place
            if query.best[query.worst].unit != NONE:
                query.limit = self.challenge_limit(query.best[query.worst])
                query.last_key = key_limit(query.limit * self.pruning)

    cdef inline double find(self, const Probe* probe, int action, Neighbour* best) noexcept nogil:
        """Fill `best` with N(U, s, a), or with C-PACE's k neighbours. Returns their challenge limit."""
        cdef Query query = Query(probe, 0, self.reach, key_limit(self.reach), best, 0)
        cdef const Root* roots = self.forest.roots
        cdef int other
        for other in range(self.neighbours):
            best[other] = Neighbour(INFINITY, NONE, NONE)
        search(self, self.forest, self.space, roots[action].node, roots[action].height, &query)
        if not self.space.actions_apart:
            for other in range(self.space.actions):
                query.action_gap = self.space.action_gaps[action, other]
                if other != action and query.action_gap <= query.limit:
                    search(self, self.forest, self.space, roots[other].node, roots[other].height, &query)
        return query.limit

    cdef int collect(self, const Probe* probe, int action, double limit, IdList* found) except -1 nogil:
        """Replace `found` with the units within `limit`."""
        cdef int other
        found.count = 0
        for other in range(self.space.actions):
            if self.space.action_gaps[action, other] <= limit:
                self.forest.collect(other, probe, self.space.action_gaps[action, other], limit, found)
        return 0

    cdef inline double bounded(self, double q, double cap) noexcept nogil:
        return min(cap, max(self.lowest, q))

    cdef inline double seen_from(self, double value, double distance, double cap) noexcept nogil:
        return self.bounded(value + self.distance_term(distance), cap)

    cdef inline double read_one(self, int32_t unit, double distance, double cap) noexcept nogil:
        if unit == NONE:
            return cap if self.optimistic else self.lowest
        return self.seen_from(self.values[unit], distance, cap)

    cdef inline double read(self, const Neighbour* best, double cap) noexcept nogil:
        """Q from a state-action's neighbours: Definition 5.12, or the 2013 paper's Definition 3.5."""
        cdef double total = 0
        cdef int counted = 0
        if self.neighbours == 1:
            return self.read_one(best.unit, best.distance, cap)
        for _ in range(self.neighbours):
            if best.unit != NONE or self.optimistic:
                total += self.read_one(best.unit, best.distance, cap)
                counted += 1
            best += 1
        return total / counted if counted else self.lowest

    cdef inline void sort(self, Neighbour* best) noexcept nogil:
        cdef Neighbour moving
        cdef int start, place
        for start in range(1, self.neighbours):
            moving, place = best[start], start
            while place and self.beats(moving, best[place - 1]):
                best[place] = best[place - 1]
                place -= 1
            best[place] = moving

    cdef inline double q_value(self, const Probe* probe, int action, double bound) noexcept nogil:
        cdef Neighbour best[MAX_NEIGHBOURS]
        self.find(probe, action, best)
        if not self.optimistic:
            self.sort(best)  # so that the sum rounds as it does in an exported policy, whose tree is another
        return self.read(best, min(bound, self.highest))

    cdef int choose(self, const Probe* probe, const uint8_t* mask, double bound, uint64_t draw) noexcept nogil:
        cdef int tied[MAX_ACTIONS]
        cdef int action, ties = 0
        cdef double q, best = -INFINITY
        cdef bint at_random = ldexp(<double>(mixed(draw) >> 11), -53) < self.random_share
        if self.count > CACHED_POINTS:
            fetch_paths(self.forest, self.space, probe)
        for action in range(self.space.actions):
            if not is_allowed(mask, action):
                continue
            q = 0 if at_random else self.q_value(probe, action, bound)
            if q > best:
                best, ties = q, 0
            if q == best:
                tied[ties] = action
                ties += 1
        if ties == 0:
            return NONE
        # A policy that neither explores nor dithers is the learned one, whose ties go to the lowest index.
        return tied[draw % ties] if self.optimistic or self.random_share else tied[0]

    cdef inline Sizes sizes(self) noexcept nogil:
        return Sizes(self.space.inputs, self.space.actions, 0)

    def decide(self, inputs, bytes mask not None, double bound, uint64_t key, uint64_t sequence):
        return decision(answer_from_units, <void*>self, self.sizes(), inputs, mask, bound, key, sequence)

    cdef inline int answer(self, const Question* question) noexcept nogil:
        cdef Probe probe
        if not fits(question, self.sizes()):
            return NONE
        self.space.place(question.inputs, sizeof(double), &probe)
        return self.choose(&probe, question.mask, question.bound, mixed(question.key ^ question.sequence))

    @property
    def answer_capsule(self):
        return PyCapsule_New(<void*><Answer>answer_from_units, NULL, NULL)

    def q_values(self, const double[:, :] inputs):
        """Q of every action, for each row of inputs."""
        self.space.check_inputs(inputs.shape[1])
        result = np.empty((inputs.shape[0], self.space.actions))
        cdef double[:, ::1] view = result
        cdef Probe probe
        cdef Py_ssize_t row
        cdef int action
        with nogil:
            for row in range(inputs.shape[0]):
                self.space.place(&inputs[row, 0], inputs.strides[1], &probe)
                for action in range(self.space.actions):
                    view[row, action] = self.q_value(&probe, action, INFINITY)
        return result

    def neighbours_of(self, const double[:, :] inputs, const int32_t[:] actions):
        """The units that each state-action reads, best first, and their distances. A missing one is −1."""
        self.space.check_inputs(inputs.shape[1])
        cdef Py_ssize_t row
        for row in range(actions.shape[0]):
            self.space.check_action(actions[row])
        if actions.shape[0] != inputs.shape[0]:
            raise ValueError("one action is needed for each row")
        shape = (inputs.shape[0], self.neighbours)
        units, distances = np.empty(shape, np.int32), np.empty(shape)
        cdef int32_t[:, ::1] unit_view = units
        cdef double[:, ::1] distance_view = distances
        cdef Neighbour best[MAX_NEIGHBOURS]
        cdef Probe probe
        cdef int place
        with nogil:
            for row in range(inputs.shape[0]):
                self.space.place(&inputs[row, 0], inputs.strides[1], &probe)
                self.find(&probe, actions[row], best)
                self.sort(best)
                for place in range(self.neighbours):
                    unit_view[row, place], distance_view[row, place] = best[place].unit, best[place].distance
        return units, distances

    def apply(self, points, actions, value_ids, values, active_ids, active):
        """Append units and overwrite values and active counts. Nothing changes unless all of it is valid."""
        cdef Borrowed new_points = borrow_numbers(points, b"d", 2), new_actions = borrow_numbers(actions, b"i", 1)
        cdef Borrowed valued = borrow_numbers(value_ids, b"i", 1), new_values = borrow_numbers(values, b"d", 1)
        cdef Borrowed counted = borrow_numbers(active_ids, b"i", 1), new_counts = borrow_numbers(active, b"i", 1)
        cdef Changes changes = Changes(
            new_points.rows(), valued.rows(), counted.rows(), <double*>new_points.view.buf,
            <int32_t*>new_actions.view.buf, <int32_t*>valued.view.buf, <double*>new_values.view.buf,
            <int32_t*>counted.view.buf, <int32_t*>new_counts.view.buf)
        cdef bint valid
        if (new_points.view.shape[1] != self.space.dims or new_actions.rows() != changes.added
                or new_values.rows() != changes.valued or new_counts.rows() != changes.counted):
            raise ValueError("the arrays do not fit together")
        with nogil:
            valid = self.can_take(changes)
            if valid:
                self.take(changes)
        if not valid:
            raise ValueError("a unit, value or count is out of range")

    cdef bint can_take(self, Changes changes) noexcept nogil:
        cdef int64_t row, total = self.count + changes.added
        cdef bint valid = True
        for row in range(changes.added * self.space.dims):
            valid &= fabs(changes.points[row]) <= LARGEST_COORDINATE
        for row in range(changes.added):
            valid &= 0 <= changes.actions[row] < self.space.actions
        for row in range(changes.valued):
            valid &= 0 <= changes.value_ids[row] < total and fabs(changes.values[row]) < INFINITY
        for row in range(changes.counted):
            valid &= 0 <= changes.active_ids[row] < total and changes.active[row] > 0
        return valid

    cdef int take(self, Changes changes) except -1 nogil:
        cdef int64_t row
        cdef Probe probe
        for row in range(changes.added):
            memcpy(probe.point, changes.points + row * self.space.dims, self.space.dims * sizeof(double))
            self.space.aim(&probe)
            self.add(&probe, changes.actions[row])
        for row in range(changes.valued):
            self.values[changes.value_ids[row]] = changes.values[row]
        for row in range(changes.counted):
            self.active[changes.active_ids[row]] = changes.active[row]
        return 0

    cdef tuple describe(self, int64_t first_unit, value_ids, active_ids):
        cdef Borrowed valued = borrow_numbers(value_ids, b"i", 1), counted = borrow_numbers(active_ids, b"i", 1)
        cdef int64_t row
        cdef Changes changes = Changes(self.count - first_unit, valued.rows(), counted.rows(), NULL, NULL,
                                       <int32_t*>valued.view.buf, NULL, <int32_t*>counted.view.buf, NULL)
        points = new_array((changes.added, self.space.dims), np.float64, &changes.points)
        actions = new_array(changes.added, np.int32, &changes.actions)
        values = new_array(changes.valued, np.float64, &changes.values)
        active = new_array(changes.counted, np.int32, &changes.active)
        with nogil:
            for row in range(changes.added):
                self.forest.read_point(first_unit + row, changes.points + row * self.space.dims)
                changes.actions[row] = self.actions[first_unit + row]
            for row in range(changes.valued):
                changes.values[row] = self.values[changes.value_ids[row]]
            for row in range(changes.counted):
                changes.active[row] = self.active[changes.active_ids[row]]
        return points, actions, value_ids, values, active_ids, active

    def contents(self):
        """Everything, as the arguments of `apply` for an empty set."""
        ids = np.arange(self.count, dtype=np.int32)
        return self.describe(0, ids, ids)


cdef int answer_from_units(void* units, const Question* question) except -2 nogil:
    return (<Units>units).answer(question)


cdef vectorised search(Units units, Forest forest, Space space, int32_t index, int height, Query* query) noexcept nogil:
    """Visit a branch's children, nearest first, while they can still hold a better unit."""
    cdef const int32_t* branch = members(&forest.branches, index)
    cdef const int32_t* leaf
    cdef double distances[LANES]
    cdef uint32_t keys[LANES]
    cdef uint32_t point_keys[LANES]
    cdef uint32_t key, following, point_key
    box_keys(bounds(branch), query.probe.low, query.probe.high, space.box_periods, space.dims, space.euclidean, keys)
    key = next_key(keys, 0)
    while key <= query.last_key:
        following = next_key(keys, key + 1)
        if following <= query.last_key and height <= 2:
            forest.fetch(branch[following % LANES], height - 1)
        if height > 1:
            search(units, forest, space, branch[key % LANES], height - 1, query)
        else:
            leaf = members(&forest.leaves, branch[key % LANES])
            leaf_keys(coordinates(leaf), query.probe.point, space.periods, space.dims, space.euclidean, distances,
                      point_keys)
            point_key = next_key(point_keys, 0)
            while point_key <= query.last_key:
                units.consider(query, leaf[point_key % LANES], distances[point_key % LANES])
                point_key = next_key(point_keys, point_key + 1)
        key = following
    return 0
