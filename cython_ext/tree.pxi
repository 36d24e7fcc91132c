# A spatial index: balanced trees of bounding boxes, 16 wide, so that one vector operation tests a whole node.
#
# Points are exact. Boxes are floats rounded outwards, which only ever widens a search.
# Beside its box each child has a cell, its share of space, which only inserts use (growth.pxi).

cdef enum:
    CACHED_POINTS = 65536  # beyond about this many, a search mostly waits for memory


cdef struct Root:
    int32_t node
    int32_t height  # 0 is a leaf


cdef struct Pool:  # of leaves, or of branches
    Blocks blocks  # each starts with the ids of its 16 points or children, NONE in an empty lane
    size_t block_bytes
    int64_t count
    IdList spare


cdef inline int32_t* members(const Pool* pool, int64_t node) noexcept nogil:
    return <int32_t*>(pool.blocks.start + node * pool.block_bytes)


cdef inline double* coordinates(const int32_t* leaf) noexcept nogil:
    """One row of lanes for each axis."""
    return <double*>(leaf + LANES)


cdef inline float* bounds(const int32_t* branch) noexcept nogil:
    """Rows of lanes: the low and the high side of each axis for the boxes, the same for the cells, then ceilings."""
    return <float*>(branch + LANES)


cdef inline int occupied(const int32_t* node) noexcept nogil:
    # Not a sum of comparisons, whose sign GCC 12 gets wrong on aarch64 with -O3 -fwrapv.
    cdef int lane, count = LANES
    for lane in range(LANES):
        count += node[lane] >> 31  # −1 for NONE, 0 for an id
    return count


cdef int copy_pool(Pool* target, const Pool* source) except -1 nogil:
    reserve_blocks(&target.blocks, 0, source.count, source.block_bytes)
    memcpy(target.blocks.start, source.blocks.start, source.count * source.block_bytes)
    copy_array(&target.spare.ids, &target.spare.capacity, source.spare.ids, source.spare.count, sizeof(int32_t))
    target.count, target.spare.count = source.count, source.spare.count
    return 0


@cython.final
cdef class Forest:
    """Trees over one numbered set of points.

    A point may come with `ceiling_width` numbers. Each box then holds an upper bound on those of its points.
    """

    cdef Space space
    cdef int dims, ceiling_width, rows
    cdef Root roots[MAX_ACTIONS]
    cdef Pool leaves, branches
    cdef int64_t count
    cdef bint keeps_places
    cdef IdList places  # for each point, leaf × LANES + lane

    def __cinit__(self, Space space, int trees, int ceiling_width, bint keeps_places):
        self.space, self.dims, self.keeps_places = space, space.dims, keeps_places
        self.ceiling_width, self.rows = ceiling_width, 4 * space.dims + ceiling_width
        self.leaves.block_bytes = LANES * (sizeof(int32_t) + self.dims * sizeof(double))
        self.branches.block_bytes = LANES * (sizeof(int32_t) + self.rows * sizeof(float))
        cdef int32_t leaf
        cdef int row
        for tree in range(trees):
            leaf = self.new_node(0)
            self.roots[tree] = Root(self.new_node(1), 1)
            self.node(self.roots[tree].node, 1)[0] = leaf
            for row in range(2 * self.dims, 4 * self.dims):  # the first cell is all of space
                bounds(self.node(self.roots[tree].node, 1))[row * LANES] *= -1

    def __dealloc__(self):
        with nogil:  # unmapping a large tree takes milliseconds
            free(self.leaves.blocks.allocation)
            free(self.leaves.spare.ids)
            free(self.branches.blocks.allocation)
            free(self.branches.spare.ids)
            free(self.places.ids)

    cdef int copy_from(self, Forest other) except -1 nogil:
        memcpy(self.roots, other.roots, sizeof(self.roots))
        copy_pool(&self.leaves, &other.leaves)
        copy_pool(&self.branches, &other.branches)
        copy_array(&self.places.ids, &self.places.capacity, other.places.ids, other.places.count, sizeof(int32_t))
        self.count, self.places.count = other.count, other.places.count
        return 0

    cdef inline int32_t* node(self, int32_t index, int height) noexcept nogil:
        return members(&self.branches if height else &self.leaves, index)

    cdef inline void fetch(self, int32_t index, int height) noexcept nogil:
        """Start loading what a search reads of a node. A leaf's points and a branch's boxes are of one size."""
        prefetch(self.node(index, height), self.leaves.block_bytes)

    cdef int32_t new_node(self, int height) except -1 nogil:
        cdef Pool* pool = &self.branches if height else &self.leaves
        cdef int32_t index
        cdef int lane, row
        if pool.spare.count:
            pool.spare.count -= 1
            index = pool.spare.ids[pool.spare.count]
        else:
            reserve_blocks(&pool.blocks, pool.count, pool.count + 1, pool.block_bytes)
            index = pool.count
            pool.count += 1
        cdef int32_t* node = members(pool, index)
        for lane in range(LANES):
            node[lane] = NONE
            if height:
                self.clear_box(node, lane)
            else:
                for row in range(self.dims):
                    coordinates(node)[row * LANES + lane] = INFINITY
        return index

    cdef inline bint is_low_side(self, int row) noexcept nogil:
        return row < 4 * self.dims and row % 2 == 0

    cdef void clear_box(self, int32_t* branch, int lane) noexcept nogil:
        cdef int row
        for row in range(self.rows):
            bounds(branch)[row * LANES + lane] = INFINITY if self.is_low_side(row) else -INFINITY

    cdef inline void widen_box(self, int32_t* branch, int lane, const float* box) noexcept nogil:
        cdef float* sides = bounds(branch) + lane
        cdef int row
        for row in range(0, 4 * self.dims, 2):
            sides[row * LANES] = min(sides[row * LANES], box[row])
            sides[(row + 1) * LANES] = max(sides[(row + 1) * LANES], box[row + 1])
        for row in range(4 * self.dims, self.rows):
            sides[row * LANES] = max(sides[row * LANES], box[row])

    cdef inline void read_point(self, int32_t item, double* point) noexcept nogil:
        cdef int32_t place = self.places.ids[item]
        cdef const double* lane = coordinates(self.node(place // LANES, 0)) + place % LANES
        cdef int axis
        for axis in range(self.dims):
            point[axis] = lane[axis * LANES]

    cdef inline int collect(self, int tree, const Probe* probe, double action_gap, double limit,
                            IdList* found) except -1 nogil:
        """Append the ids of all points within `limit`."""
        return collect_below(self, self.roots[tree].node, self.roots[tree].height, probe, action_gap, limit, found)


cdef vectorised collect_below(Forest forest, int32_t index, int height, const Probe* probe, double action_gap,
                              double limit, IdList* found) except -1 nogil:
    cdef const int32_t* node = forest.node(index, height)
    cdef double distances[LANES]
    cdef uint32_t keys[LANES]
    cdef uint32_t key, farthest = key_limit(limit)
    if height:
        box_keys(bounds(node), probe.low, probe.high, forest.space.box_periods, forest.dims, forest.space.euclidean,
                 keys)
    else:
        leaf_keys(coordinates(node), probe.point, forest.space.periods, forest.dims, forest.space.euclidean,
                  distances, keys)
    key = next_key(keys, 0)
    while key <= farthest:
        if height:
            collect_below(forest, node[key % LANES], height - 1, probe, action_gap, limit, found)
        elif forest.space.with_action(distances[key % LANES], action_gap) <= limit:
            append_id(found, node[key % LANES])
        key = next_key(keys, key + 1)
    return 0


cdef vectorised fetch_paths(Forest forest, Space space, const Probe* probe) noexcept nogil:
    """Walk down all trees side by side, towards the probe, so that their waits for memory overlap."""
    cdef Root places[MAX_ACTIONS]
    cdef uint32_t keys[LANES]
    cdef const int32_t* branch
    cdef int tree, trees = space.actions, levels_left = 1
    memcpy(places, forest.roots, trees * sizeof(Root))
    while levels_left:
        levels_left = 0
        for tree in range(trees):
            if places[tree].height and places[tree].node != NONE:
                branch = members(&forest.branches, places[tree].node)
                box_keys(bounds(branch), probe.low, probe.high, space.box_periods, space.dims, space.euclidean, keys)
                places[tree] = Root(branch[next_key(keys, 0) % LANES], places[tree].height - 1)
                if places[tree].node != NONE:
                    forest.fetch(places[tree].node, places[tree].height)
                    levels_left += places[tree].height
    return 0
