# The distinct next states of the stored samples, each with cached pointers to the units that give its Q values.
#
# Links run both ways. A changed value reaches only the next states that read it, and a new unit finds the pointers
# that it displaces through an index of next states, not by a scan.

cdef enum:
    FORBIDDEN = -2  # in place of a unit, for an action that is not allowed
    MOST_CHUNK_LINKS = 32


cdef struct Reader:
    int32_t unit  # has an active sample that leads to this successor
    int32_t next  # in `more_readers`


cdef struct Successor:
    double value  # max_a Q(s', a), or NaN until someone asks. While it is NaN, all its readers are stale
    Reader reader


cdef struct Move:  # of what a pointer reads
    int32_t pointer, successor
    double before, after


@cython.final
cdef class Successors:
    cdef Units units
    cdef Worklist stale  # units whose backup may have changed
    cdef Forest forest  # its ceilings hold each action's largest challenge limit
    cdef Gardener gardener
    cdef int actions, neighbours, chunk
    cdef uint32_t width  # pointers for each successor
    cdef Successor* states
    cdef double* caps  # NULL while no state has a bound of its own
    cdef Neighbour* pointers  # by successor, action and neighbour
    cdef IdList links  # in chunks: the place of the last link in the unit's chunk before, then indices of pointers
    cdef IdList last_links, spare_chunks  # the first has a place for each unit
    cdef Reader* more_readers
    cdef IdList found
    cdef int64_t count, capacity, cap_capacity, pointer_capacity, reader_count, reader_capacity

    def __cinit__(self, Units units, Worklist stale):
        self.units, self.stale = units, stale
        self.actions, self.neighbours = units.space.actions, units.neighbours
        self.width = self.actions * self.neighbours
        # Links grow in number with a unit's samples.
        self.chunk = MOST_CHUNK_LINKS if units.reading.samples_per_unit >= MOST_CHUNK_LINKS else 8
        self.forest = Forest(units.space, 1, self.actions, False)
        self.gardener = Gardener(self.forest)

    def __dealloc__(self):
        free(self.states)
        free(self.caps)
        free(self.pointers)
        free(self.links.ids)
        free(self.spare_chunks.ids)
        free(self.more_readers)
        free(self.last_links.ids)
        free(self.found.ids)

    cdef inline Neighbour* slot(self, int64_t successor, int action) noexcept nogil:
        return self.pointers + successor * self.width + action * self.neighbours

    cdef inline double cap(self, int32_t successor) noexcept nogil:
        return self.units.highest if self.caps == NULL else self.caps[successor]

    cdef inline int32_t link_before(self, int32_t place) noexcept nogil:
        return self.links.ids[place - 1] if place & (self.chunk - 1) == 1 else place - 1

    cdef int link(self, Neighbour* pointer, Neighbour target) except -1 nogil:
        cdef int32_t last, place
        if pointer.unit >= 0:  # the unit's last link takes this one's place
            last = self.last_links.ids[pointer.unit]
            self.links.ids[pointer.link] = self.links.ids[last]
            self.pointers[self.links.ids[last]].link = pointer.link
            self.last_links.ids[pointer.unit] = self.link_before(last)
            if last & (self.chunk - 1) == 1:
                append_id(&self.spare_chunks, last - 1)
        pointer[0] = target
        if target.unit >= 0:
            last = self.last_links.ids[target.unit]
            place = last + 1
            if place & (self.chunk - 1) == 0:
                place = self.new_chunk() + 1
                self.links.ids[place - 1] = last
            self.links.ids[place] = pointer - self.pointers
            self.last_links.ids[target.unit] = pointer.link = place
        return 0

    cdef int32_t new_chunk(self) except -1 nogil:
        if self.spare_chunks.count:
            self.spare_chunks.count -= 1
            return self.spare_chunks.ids[self.spare_chunks.count]
        reserve(&self.links.ids, &self.links.capacity, self.links.count + self.chunk, sizeof(int32_t))
        self.links.count += self.chunk
        return self.links.count - self.chunk

    cdef inline double value(self, int32_t successor) noexcept nogil:
        cdef const Neighbour* slot
        cdef double cap, best = self.states[successor].value
        if not isnan(best):
            return best
        if self.neighbours == 1:
            self.greedy_pointer(successor)
            return self.states[successor].value
        slot, cap, best = self.slot(successor, 0), self.cap(successor), -INFINITY
        for _ in range(self.actions):
            if slot.unit != FORBIDDEN:
                best = max(best, self.units.read(slot, cap))
            slot += self.neighbours
        self.states[successor].value = best
        return best

    cdef inline const Neighbour* greedy_pointer(self, int32_t successor) noexcept nogil:
        """With one neighbour: work out the value afresh. Returns the pointer that gives it, or NULL if a bound does."""
        cdef const Neighbour* slot = self.slot(successor, 0)
        cdef double q, value, best = -INFINITY, cap = self.cap(successor)
        cdef int action, chosen = 0
        cdef bint lacks_unit = False
        for action in range(self.actions):
            if slot[action].unit >= 0:
                q = self.units.values[slot[action].unit] + self.units.distance_term(slot[action].distance)
                chosen ^= (chosen ^ action) & -<int>(q > best)  # no branch, since none could be predicted
                best = max(best, q)
            else:
                lacks_unit |= slot[action].unit == NONE
        value = self.units.bounded(best, cap)
        if lacks_unit:
            value = max(value, self.units.read_one(NONE, 0, cap))
        self.states[successor].value = value
        return slot + chosen if best == value < cap else NULL

    cdef void forget_values(self) noexcept nogil:
        cdef int64_t successor
        for successor in range(self.count):
            self.states[successor].value = NAN

    cdef inline int64_t forget_values_from(self, int32_t unit) noexcept nogil:
        """Of the successors that point to it. Returns how many do."""
        cdef int32_t place = self.last_links.ids[unit]
        cdef int64_t followed = 0
        while place != NONE:
            self.set_value(<uint32_t>self.links.ids[place] // self.width, NAN)
            place = self.link_before(place)
            followed += 1
        return followed

    cdef inline void set_value(self, int32_t successor, double value) noexcept nogil:
        cdef Reader reader = self.states[successor].reader
        self.states[successor].value = value
        while reader.unit != NONE:
            self.stale.add(reader.unit)
            if reader.next == NONE:
                break
            reader = self.more_readers[reader.next]

    cdef inline void note_change(self, int32_t successor, double before, double after) noexcept nogil:
        """One pointer's reading moved. With a single neighbour that often leaves the maximum as it was."""
        cdef double value = self.states[successor].value
        if before == after or isnan(value):
            return
        if self.neighbours > 1 or before >= value > after:
            self.set_value(successor, NAN)
        elif after > value:
            self.set_value(successor, after)

    cdef inline void fetch_links(self, int32_t place) noexcept nogil:
        """Start loading the chunk that has this place."""
        if place != NONE:
            prefetch(self.links.ids + (place & -self.chunk), self.chunk * sizeof(int32_t) + 63)

    cdef inline int64_t propagate(self, int32_t unit, double before, double after) noexcept nogil:
        """Pass on a change in a unit's value. Returns the number of pointers followed.

        It takes a chunk at a time through three loops, each of which starts to load what the next one reads.
        """
        cdef Move moves[MOST_CHUNK_LINKS]
        cdef Move move
        cdef int32_t first, index, place = self.last_links.ids[unit]
        cdef int64_t row, fetched, felt, followed = 0
        cdef double cap, distance
        while place != NONE:
            first = place & -self.chunk
            fetched, felt, place = place - first, 0, self.links.ids[first]
            self.fetch_links(place)
            for row in range(fetched):
                index = self.links.ids[first + fetched - row]
                moves[row].pointer, moves[row].successor = index, <uint32_t>index // self.width
                prefetch(self.pointers + index, 1)
                prefetch(self.states + moves[row].successor, 1)
            for row in range(fetched):
                move = moves[row]
                cap, distance = self.cap(move.successor), self.pointers[move.pointer].distance
                move.before = self.units.seen_from(before, distance, cap)
                move.after = self.units.seen_from(after, distance, cap)
                moves[felt] = move
                felt += (self.neighbours > 1) | (max(move.before, move.after) >= self.states[move.successor].value)
            for row in range(felt):
                prefetch(self.more_readers + max(self.states[moves[row].successor].reader.next, 0), 1)
            for row in range(felt):
                self.note_change(moves[row].successor, moves[row].before, moves[row].after)
            followed += fetched
        return followed

    cdef int add_reader(self, int32_t successor, int32_t unit) except -1 nogil:
        cdef Reader* first = &self.states[successor].reader
        if first.unit != NONE:
            reserve(&self.more_readers, &self.reader_capacity, self.reader_count + 1, sizeof(Reader))
            self.more_readers[self.reader_count] = first[0]
            first.next = self.reader_count
            self.reader_count += 1
        first.unit = unit
        return 0

    cdef bint matches(self, int32_t successor, const uint8_t* mask, double cap) noexcept nogil:
        cdef int action
        for action in range(self.actions):
            if is_allowed(mask, action) != (self.slot(successor, action).unit != FORBIDDEN):
                return False
        return self.cap(successor) == cap

    cdef int append(self, double cap) except -1 nogil:
        cdef int64_t older, first_without_cap = 0 if self.caps == NULL else self.count
        reserve(&self.states, &self.capacity, self.count + 1, sizeof(Successor))
        reserve(&self.pointers, &self.pointer_capacity, (self.count + 1) * self.width, sizeof(Neighbour))
        if self.caps != NULL or cap != self.units.highest:
            reserve(&self.caps, &self.cap_capacity, self.count + 1, sizeof(double))
            for older in range(first_without_cap, self.count):
                self.caps[older] = self.units.highest
            self.caps[self.count] = cap
        self.states[self.count] = Successor(NAN, Reader(NONE, NONE))
        self.count += 1
        return 0

    cdef int32_t intern(self, const Probe* probe, const uint8_t* mask, double cap) except -1 nogil:
        """The successor for this next state. Equal ones are shared, which keeps a finite MDP's backups small."""
        cdef Neighbour best[MAX_NEIGHBOURS]
        cdef double limits[MAX_ACTIONS]
        cdef Neighbour* slot
        cdef int action, place
        self.found.count = 0
        self.forest.collect(0, probe, 0, 0, &self.found)
        for place in range(self.found.count):
            if self.matches(self.found.ids[place], mask, cap):
                return self.found.ids[place]
        self.append(cap)
        for action in range(self.actions):
            slot = self.slot(self.count - 1, action)
            for place in range(self.neighbours):
                slot[place] = Neighbour(INFINITY, FORBIDDEN, NONE)
            limits[action] = -1
            if is_allowed(mask, action):
                limits[action] = self.units.find(probe, action, best)
                for place in range(self.neighbours):
                    self.link(&slot[place], best[place])
        return self.gardener.insert(0, probe, limits)

    cdef inline Neighbour* weakest(self, Neighbour* slot) noexcept nogil:
        cdef Neighbour* worst = slot
        cdef int place
        for place in range(1, self.neighbours):
            if self.units.beats(worst[0], slot[place]):
                worst = &slot[place]
        return worst

    cdef inline double contest(self, int32_t successor, int action, Neighbour candidate) except -2 nogil:
        """Let a unit take a pointer if it is better. Returns the slot's challenge limit afterwards."""
        cdef Neighbour* slot = self.slot(successor, action)
        cdef Neighbour* holder
        cdef double before, cap
        if slot.unit == FORBIDDEN:
            return -1
        holder = self.weakest(slot)
        if candidate.distance <= self.units.reach and self.units.beats(candidate, holder[0]):
            cap = self.cap(successor)
            # With several neighbours even an equal reading can change the mean, as one more is counted.
            before = NAN if self.neighbours > 1 else self.units.read_one(holder.unit, holder.distance, cap)
            self.link(holder, candidate)
            self.note_change(successor, before, self.units.read_one(candidate.unit, candidate.distance, cap))
            holder = self.weakest(slot)
        return self.units.challenge_limit(holder[0])

    cdef int offer(self, int32_t unit) except -1 nogil:
        """Keep the pointers current after a unit appeared, or its bonus shrank."""
        cdef Probe probe
        cdef Root root = self.forest.roots[0]
        cdef double action_gap
        cdef int action
        if unit == self.last_links.count:
            append_id(&self.last_links, NONE)
        self.units.forest.read_point(unit, probe.point)
        self.units.space.aim(&probe)
        for action in range(self.actions):
            action_gap = self.units.space.action_gaps[action, self.units.actions[unit]]
            if action_gap <= self.units.reach:
                challenge(self, self.units.space, root.node, root.height, &probe, unit, action, action_gap)
        return 0


cdef vectorised challenge(Successors successors, Space space, int32_t index, int height, const Probe* probe,
                          int32_t unit, int action, double action_gap) except -1 nogil:
    """Give the unit every pointer for `action` that it now wins, and tighten the ceilings on the way back."""
    cdef const int32_t* branch = members(&successors.forest.branches, index)
    cdef const int32_t* child
    cdef int ceiling_row = (4 * space.dims + action) * LANES
    cdef float* ceilings = bounds(branch) + ceiling_row
    cdef double distances[LANES]
    cdef uint32_t keys[LANES]
    cdef uint32_t point_keys[LANES]
    cdef double limit
    cdef int lane, member
    box_keys(bounds(branch), probe.low, probe.high, space.box_periods, space.dims, space.euclidean, keys)
    for lane in range(LANES):
        if keys[lane] > key_limit(ceilings[lane]) or ceilings[lane] < action_gap:
            continue
        child, limit = successors.forest.node(branch[lane], height - 1), -1
        if height > 1:
            challenge(successors, space, branch[lane], height - 1, probe, unit, action, action_gap)
            ceilings[lane] = -1
            for member in range(LANES):
                ceilings[lane] = max(ceilings[lane], bounds(child)[ceiling_row + member])
        else:
            leaf_keys(coordinates(child), probe.point, space.periods, space.dims, space.euclidean, distances,
                      point_keys)
            for member in range(occupied(child)):
                limit = max(limit, successors.contest(
                    child[member], action, Neighbour(space.with_action(distances[member], action_gap), unit, NONE)))
            ceilings[lane] = float_above(limit)
    return 0
