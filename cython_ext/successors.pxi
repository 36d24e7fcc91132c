# The distinct next states of the stored samples, each with cached pointers to the units that give its Q values.
#
# Links run both ways. A changed value reaches only the next states that read it, and a new unit finds the pointers
# that it displaces through an index of next states, not by a scan.

cdef enum:
    FORBIDDEN = -2  # in place of a unit, for an action that is not allowed


cdef struct Chain:  # of the pointers to one unit
    int32_t next
    int32_t previous


cdef struct Successor:
    double value
    double cap
    int32_t first_reader
    int32_t scratch


cdef struct Reader:
    int32_t unit  # has an active sample that leads to this successor
    int32_t next


@cython.final
cdef class Successors:
    cdef Units units
    cdef Worklist stale  # units whose backup may have changed
    cdef Forest forest  # its ceilings hold each action's largest challenge limit
    cdef int actions, neighbours
    cdef Successor* states
    cdef Neighbour* pointers  # by successor, action and neighbour
    cdef Chain* chains  # for each pointer
    cdef Reader* readers
    cdef IdList first_pointers  # for each unit
    cdef IdList found
    cdef int64_t count, capacity, pointer_capacity, chain_capacity, reader_count, reader_capacity

    def __cinit__(self, Units units, Worklist stale):
        self.units, self.stale = units, stale
        self.actions, self.neighbours = units.space.actions, units.neighbours
        self.forest = Forest(units.space, 1, self.actions)

    def __dealloc__(self):
        free(self.states)
        free(self.pointers)
        free(self.chains)
        free(self.readers)
        free(self.first_pointers.ids)
        free(self.found.ids)

    cdef inline Neighbour* slot(self, int64_t successor, int action) noexcept nogil:
        return self.pointers + (successor * self.actions + action) * self.neighbours

    cdef inline void link(self, Neighbour* pointer, Neighbour target) noexcept nogil:
        cdef int32_t index = pointer - self.pointers
        cdef Chain* chain = &self.chains[index]
        if pointer.unit >= 0:
            if chain.previous == NONE:
                self.first_pointers.ids[pointer.unit] = chain.next
            else:
                self.chains[chain.previous].next = chain.next
            if chain.next != NONE:
                self.chains[chain.next].previous = chain.previous
        pointer.unit, pointer.distance = target.unit, target.distance
        if target.unit >= 0:
            chain.previous, chain.next = NONE, self.first_pointers.ids[target.unit]
            if chain.next != NONE:
                self.chains[chain.next].previous = index
            self.first_pointers.ids[target.unit] = index

    cdef inline void refresh(self, int32_t successor) noexcept nogil:
        """Recompute max_a Q(s', a), and tell the units that read it if it moved."""
        cdef Successor* state = &self.states[successor]
        cdef const Neighbour* slot = self.slot(successor, 0)
        cdef double value = -INFINITY
        cdef int32_t reader = state.first_reader
        for _ in range(self.actions):
            if slot.unit != FORBIDDEN:
                value = max(value, self.units.read(slot, state.cap))
            slot += self.neighbours
        if value != state.value:
            state.value = value
            while reader != NONE:
                self.stale.add(self.readers[reader].unit)
                reader = self.readers[reader].next

    cdef inline int64_t propagate(self, int32_t unit) noexcept nogil:
        """Pass on a unit's new value. Returns the number of pointers followed."""
        cdef int32_t index = self.first_pointers.ids[unit]
        cdef int64_t followed = 0
        while index != NONE:
            self.refresh(self.pointers[index].successor)
            index = self.chains[index].next
            followed += 1
        return followed

    cdef int add_reader(self, int32_t successor, int32_t unit) except -1 nogil:
        reserve(&self.readers, &self.reader_capacity, self.reader_count + 1, sizeof(Reader))
        self.readers[self.reader_count] = Reader(unit, self.states[successor].first_reader)
        self.states[successor].first_reader = self.reader_count
        self.reader_count += 1
        return 0

    cdef bint matches(self, int32_t successor, const uint8_t* mask, double cap) noexcept nogil:
        cdef int action
        for action in range(self.actions):
            if is_allowed(mask, action) != (self.slot(successor, action).unit != FORBIDDEN):
                return False
        return self.states[successor].cap == cap

    cdef int32_t intern(self, const double* point, const uint8_t* mask, double cap) except -1 nogil:
        """The successor for this next state. Equal ones are shared, which keeps a finite MDP's backups small."""
        cdef Neighbour best[MAX_NEIGHBOURS]
        cdef double limits[MAX_ACTIONS]
        cdef int32_t successor = self.count
        cdef Neighbour* slot
        cdef int action, place
        self.found.count = 0
        self.forest.collect(0, point, 0, 0, &self.found)
        for place in range(self.found.count):
            if self.matches(self.found.ids[place], mask, cap):
                return self.found.ids[place]
        reserve(&self.states, &self.capacity, self.count + 1, sizeof(Successor))
        cdef int64_t pointer_count = (self.count + 1) * self.actions * self.neighbours
        reserve(&self.pointers, &self.pointer_capacity, pointer_count, sizeof(Neighbour))
        reserve(&self.chains, &self.chain_capacity, pointer_count, sizeof(Chain))
        self.count += 1
        self.states[successor] = Successor(0, cap, NONE, NONE)
        for action in range(self.actions):
            slot = self.slot(successor, action)
            for place in range(self.neighbours):
                slot[place] = Neighbour(INFINITY, FORBIDDEN, successor)
            limits[action] = -1
            if is_allowed(mask, action):
                limits[action] = self.units.find(point, action, best)
                for place in range(self.neighbours):
                    self.link(&slot[place], best[place])
        self.refresh(successor)
        return self.forest.insert(0, point, limits)

    cdef inline Neighbour* weakest(self, Neighbour* slot) noexcept nogil:
        cdef Neighbour* worst = slot
        cdef int place
        for place in range(1, self.neighbours):
            if self.units.beats(worst[0], slot[place]):
                worst = &slot[place]
        return worst

    cdef void challenge(self, int32_t node, int32_t unit, const double* point, int action,
                        double action_gap) noexcept nogil:
        """Give the unit every pointer for `action` that it now wins, and tighten the ceilings on the way back."""
        cdef const Node* at = &self.forest.nodes[node]
        cdef double* ceiling = self.forest.ceiling(node) + action
        cdef double distances[LANES]
        cdef const int32_t* ids
        cdef Neighbour candidate
        cdef Neighbour* holder
        cdef int lane
        if max(self.units.space.box_distance(self.forest.box(node), point), action_gap) > ceiling[0]:
            return
        if at.low != NONE:
            self.challenge(at.low, unit, point, action, action_gap)
            self.challenge(at.high, unit, point, action, action_gap)
            ceiling[0] = max(self.forest.ceiling(at.low)[action], self.forest.ceiling(at.high)[action])
            return
        ids = self.forest.scan(at, point, distances)
        ceiling[0] = -1
        for lane in range(at.axis):
            if self.slot(ids[lane], action).unit == FORBIDDEN:
                continue
            holder = self.weakest(self.slot(ids[lane], action))
            candidate = Neighbour(self.units.space.with_action(distances[lane], action_gap), unit, NONE)
            if candidate.distance <= self.units.reach and self.units.beats(candidate, holder[0]):
                self.link(holder, candidate)
                self.refresh(ids[lane])
                holder = self.weakest(self.slot(ids[lane], action))
            ceiling[0] = max(ceiling[0], self.units.challenge_limit(holder[0]))

    cdef int offer(self, int32_t unit) except -1 nogil:
        """Keep the pointers current after a unit appeared, or its bonus shrank."""
        cdef double point[MAX_AXES]
        cdef double action_gap
        cdef int action
        if unit == self.first_pointers.count:
            append_id(&self.first_pointers, NONE)
        self.units.forest.read_point(unit, point)
        for action in range(self.actions):
            action_gap = self.units.space.action_gaps[action, self.units.units[unit].action]
            if action_gap <= self.units.reach:
                self.challenge(0, unit, point, action, action_gap)
        return 0
