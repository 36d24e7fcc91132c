# The approximation set as a value function: N(U, ·), Q_U and the greedy action.

cdef struct Neighbour:
    double distance
    int32_t unit  # NONE while missing
    int32_t successor  # the next state that caches this neighbour, if any


cdef struct Query:
    const double* point
    double action_gap
    double limit  # nothing farther can enter `best`
    Neighbour* best
    int worst  # the place in `best` that the next better unit takes


cdef struct Unit:
    double value
    int32_t active
    int32_t action


cdef inline uint64_t mixed(uint64_t x) noexcept nogil:
    """The SplitMix64 finaliser (Steele, Lea and Flood 2014)."""
    x += 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


def stream_key(uint64_t seed, int64_t plant, int64_t boot):
    """The part of a tie-break's hash that is the same for every step of one controller."""
    return mixed(mixed(mixed(seed) ^ <uint64_t>plant) ^ <uint64_t>boot)


cdef inline bint is_allowed(const uint8_t* mask, int action) noexcept nogil:
    return mask == NULL or (mask[action >> 3] >> (action & 7)) & 1


@cython.final
cdef class Units:
    """Units with their values, and the rule that reads Q from them. The learner and each policy hold one."""

    cdef readonly Space space
    cdef Forest forest  # one tree for each action
    cdef Unit* units
    cdef readonly int64_t count
    cdef int64_t capacity
    cdef int neighbours
    cdef bint optimistic
    cdef double slope, free_radius, reach, bonus, smallest_bonus, lowest, highest, pruning, random_share

    def __cinit__(self, Space space, rule):
        if not 1 <= rule.neighbours <= MAX_NEIGHBOURS:
            raise ValueError(f"a rule reads 1 to {MAX_NEIGHBOURS} neighbours")
        self.space = space
        self.forest = Forest(space, space.actions, 0)
        self.neighbours, self.optimistic = rule.neighbours, rule.optimistic
        self.slope, self.free_radius, self.reach = rule.slope, rule.free_radius, rule.reach
        self.bonus, self.smallest_bonus = rule.bonus, rule.bonus / sqrt(rule.samples_per_unit)
        self.lowest, self.highest = rule.lowest, rule.highest
        self.pruning, self.random_share = 1 + rule.approximation, rule.random_share

    def __dealloc__(self):
        free(self.units)

    cdef int32_t add(self, const double* point, int32_t action) except -1 nogil:
        reserve(&self.units, &self.capacity, self.count + 1, sizeof(Unit))
        self.units[self.count] = Unit(self.highest, 1, action)
        self.count += 1
        return self.forest.insert(action, point, NULL)

    cdef inline double bonus_of(self, int32_t unit) noexcept nogil:
        return self.bonus / sqrt(self.units[unit].active)

    cdef inline double distance_term(self, double distance) noexcept nogil:
        return self.slope * max(distance - self.free_radius, 0)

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
        # The slack covers rounding in the scores.
        return min(self.reach, (self.free_radius + (score * (1 + 1e-12) - self.smallest_bonus) / self.slope) * (1 + 1e-12))

    cdef void search(self, int32_t node, Query* query, bint check_box) noexcept nogil:
        cdef const Node* at = &self.forest.nodes[node]
        cdef double distances[LANES]
        cdef const int32_t* ids
        cdef Neighbour candidate
        cdef int lane, place
        if check_box and self.space.box_distance(self.forest.box(node), query.point) * self.pruning > query.limit:
            return
        if at.low != NONE:
            # Until something is found there is nothing to prune with.
            check_box = query.best[query.worst].unit != NONE
            if query.point[at.axis] < at.split:
                self.search(at.low, query, check_box)
                self.search(at.high, query, True)
            else:
                self.search(at.high, query, check_box)
                self.search(at.low, query, True)
            return
        ids = self.forest.scan(at, query.point, distances)
        for lane in range(at.axis):
            if distances[lane] > query.limit:
                continue
            candidate = Neighbour(self.space.with_action(distances[lane], query.action_gap), ids[lane], NONE)
            if candidate.distance <= query.limit and self.beats(candidate, query.best[query.worst]):
                query.best[query.worst] = candidate
                for place in range(self.neighbours):
                    if self.beats(query.best[query.worst], query.best[place]):
                        query.worst = place
                query.limit = self.challenge_limit(query.best[query.worst])

    cdef double find(self, const double* point, int action, Neighbour* best) noexcept nogil:
        """Fill `best` with N(U, s, a), or with C-PACE's k neighbours. Returns their challenge limit."""
        cdef Query query = Query(point, 0, self.reach, best, 0)
        cdef int other
        for other in range(self.neighbours):
            best[other] = Neighbour(INFINITY, NONE, NONE)
        self.search(action, &query, False)
        if not self.space.actions_apart:
            for other in range(self.space.actions):
                query.action_gap = self.space.action_gaps[action, other]
                if other != action and query.action_gap <= query.limit:
                    self.search(other, &query, True)
        return query.limit

    cdef int collect(self, const double* point, int action, double limit, IdList* found) except -1 nogil:
        """Replace `found` with the units within `limit`."""
        cdef int other
        found.count = 0
        for other in range(self.space.actions):
            if self.space.action_gaps[action, other] <= limit:
                self.forest.collect(other, point, self.space.action_gaps[action, other], limit, found)
        return 0

    cdef inline double read_one(self, int32_t unit, double distance, double cap) noexcept nogil:
        if unit == NONE:
            return cap if self.optimistic else self.lowest
        return min(cap, max(self.lowest, self.units[unit].value + self.distance_term(distance)))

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

    cdef inline double q_value(self, const double* point, int action, double bound) noexcept nogil:
        cdef Neighbour best[MAX_NEIGHBOURS]
        self.find(point, action, best)
        return self.read(best, min(bound, self.highest))

    cdef int choose(self, const double* point, const uint8_t* mask, double bound, uint64_t draw) noexcept nogil:
        cdef int tied[MAX_ACTIONS]
        cdef int action, ties = 0
        cdef double q, best = -INFINITY
        cdef bint at_random = ldexp(<double>(mixed(draw) >> 11), -53) < self.random_share
        for action in range(self.space.actions):
            if not is_allowed(mask, action):
                continue
            q = 0 if at_random else self.q_value(point, action, bound)
            if q > best:
                best, ties = q, 0
            if q == best:
                tied[ties] = action
                ties += 1
        if ties == 0:
            return NONE
        # A policy that neither explores nor dithers is the learned one, whose ties go to the lowest index.
        return tied[draw % ties] if self.optimistic or self.random_share else tied[0]

    def decide(self, const double[::1] inputs, bytes mask, double bound, uint64_t key, uint64_t sequence):
        """The greedy action. It keeps the GIL: the call takes microseconds, and getting it back can take longer."""
        cdef double point[MAX_AXES]
        self.space.check_inputs(inputs.shape[0])
        self.space.check_mask(len(mask))
        self.space.embed(&inputs[0], sizeof(double), point)
        cdef int action = self.choose(point, <const uint8_t*>mask if mask else NULL, bound, mixed(key ^ sequence))
        if action == NONE:
            raise ValueError("no action is allowed")
        return action

    def q_values(self, const double[:, :] inputs):
        """Q of every action, for each row of inputs."""
        self.space.check_inputs(inputs.shape[1])
        result = np.empty((inputs.shape[0], self.space.actions))
        cdef double[:, ::1] view = result
        cdef double point[MAX_AXES]
        cdef Py_ssize_t row
        cdef int action
        with nogil:
            for row in range(inputs.shape[0]):
                self.space.embed(&inputs[row, 0], inputs.strides[1], point)
                for action in range(self.space.actions):
                    view[row, action] = self.q_value(point, action, INFINITY)
        return result

    def neighbours_of(self, const double[:, :] inputs, const int32_t[:] actions):
        """The units that each state-action reads, best first, and their distances. A missing one is −1, at infinity."""
        self.space.check_inputs(inputs.shape[1])
        self.space.check_actions(actions)
        if actions.shape[0] != inputs.shape[0]:
            raise ValueError("one action is needed for each row")
        shape = (inputs.shape[0], self.neighbours)
        units, distances = np.empty(shape, np.int32), np.empty(shape)
        cdef int32_t[:, ::1] unit_view = units
        cdef double[:, ::1] distance_view = distances
        cdef Neighbour best[MAX_NEIGHBOURS]
        cdef double point[MAX_AXES]
        cdef Py_ssize_t row
        cdef int place, other
        with nogil:
            for row in range(inputs.shape[0]):
                self.space.embed(&inputs[row, 0], inputs.strides[1], point)
                self.find(point, actions[row], best)
                for place in range(self.neighbours):
                    for other in range(place + 1, self.neighbours):
                        if self.beats(best[other], best[place]):
                            best[place], best[other] = best[other], best[place]
                    unit_view[row, place], distance_view[row, place] = best[place].unit, best[place].distance
        return units, distances

    def nearest(self, inputs, actions):
        units, distances = self.neighbours_of(inputs, actions)
        return units[:, 0], distances[:, 0]

    def apply(self, const double[:, ::1] points, const int32_t[::1] actions, const int32_t[::1] value_ids,
              const double[::1] values, const int32_t[::1] active_ids, const int32_t[::1] active):
        """Append units and overwrite values and active counts. Nothing changes unless all of it is valid."""
        cdef Py_ssize_t row
        cdef int axis
        cdef int64_t total = self.count + points.shape[0]
        cdef bint valid = (points.shape[1] == self.space.dims and actions.shape[0] == points.shape[0]
                           and values.shape[0] == value_ids.shape[0] and active.shape[0] == active_ids.shape[0])
        if not valid:
            raise ValueError("the arrays do not fit together")
        self.space.check_actions(actions)
        with nogil:
            for row in range(points.shape[0]):
                for axis in range(self.space.dims):
                    valid &= fabs(points[row, axis]) <= LARGEST_COORDINATE
            for row in range(values.shape[0]):
                valid &= 0 <= value_ids[row] < total and fabs(values[row]) < INFINITY
            for row in range(active.shape[0]):
                valid &= 0 <= active_ids[row] < total and active[row] > 0
            if valid:
                for row in range(points.shape[0]):
                    self.add(&points[row, 0], actions[row])
                for row in range(values.shape[0]):
                    self.units[value_ids[row]].value = values[row]
                for row in range(active.shape[0]):
                    self.units[active_ids[row]].active = active[row]
        if not valid:
            raise ValueError("a unit, value or count is out of range")

    cdef tuple describe(self, int64_t first_unit, const int32_t[::1] value_ids, const int32_t[::1] active_ids):
        cdef int64_t row, added = self.count - first_unit
        points, actions = np.empty((added, self.space.dims)), np.empty(added, np.int32)
        values, active = np.empty(value_ids.shape[0]), np.empty(active_ids.shape[0], np.int32)
        cdef double[:, ::1] point_view = points
        cdef double[::1] value_view = values
        cdef int32_t[::1] action_view = actions, active_view = active
        with nogil:
            for row in range(added):
                self.forest.read_point(first_unit + row, &point_view[row, 0])
                action_view[row] = self.units[first_unit + row].action
            for row in range(value_ids.shape[0]):
                value_view[row] = self.units[value_ids[row]].value
            for row in range(active_ids.shape[0]):
                active_view[row] = self.units[active_ids[row]].active
        return points, actions, value_ids.base, values, active_ids.base, active

    def contents(self):
        """Everything, as the arguments of `apply` for an empty set."""
        ids = np.arange(self.count, dtype=np.int32)
        return self.describe(0, ids, ids)
