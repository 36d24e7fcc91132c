# A spatial index that takes inserts and never needs rebalancing.
#
# Every split lies on the coarsest binary grid line that separates the points below it, as in a Z-order trie. The
# depth therefore does not depend on the order of inserts, which matters because trajectories arrive sorted, and an
# insert costs one descent: there is no rebuild to stall a tick. Nodes keep tight bounding boxes for pruning.

cdef enum:
    NONE = -1
    SIGN_LEVEL = 2000  # the line at zero is coarser than any other
    FINEST_LEVEL = -60
    NO_LEVEL = -2000  # the points coincide, so they fill a chain of leaves


cdef struct Node:
    int32_t low  # child below the split, or NONE in a leaf
    int32_t high  # child at or above it, or the leaf's index
    int32_t axis  # or the number of points in a leaf
    int32_t level
    double split


cdef inline double grid_cell(double x, int level) noexcept nogil:
    cdef double cell = floor(ldexp(x, -level))
    return -1 if cell == 0 and x < 0 else cell  # a tiny negative number underflows to zero


cdef void coarsest_line(double low, double high, int axis, Node* best) noexcept nogil:
    """Take the coarsest grid line in (low, high] as `best`, if it beats the one there."""
    cdef int level
    if low == high:
        return
    if low < 0 <= high:
        level = SIGN_LEVEL
    else:
        level = ilogb(high - low) - 1
        while grid_cell(low, level + 1) != grid_cell(high, level + 1):
            level += 1
    if level >= FINEST_LEVEL and (level > best.level or (level == best.level and axis < best.axis)):
        best.level = level
        best.axis = axis
        best.split = 0 if level == SIGN_LEVEL else ldexp(grid_cell(high, level), level)


@cython.final
cdef class Forest:
    """Trees over one numbered set of points. Nodes 0 to trees − 1 are the roots."""

    cdef Space space
    cdef int dims, ceiling_width
    cdef Node* nodes
    cdef double* boxes  # for each node, the low corner and then the high corner
    cdef double* ceilings  # for each node, upper bounds on numbers that its points were inserted with
    cdef double* coordinates  # for each leaf, dims rows of LANES
    cdef int32_t* ids  # for each leaf, LANES
    cdef IdList places  # for each point, leaf × LANES + lane
    cdef int64_t node_count, node_capacity, box_capacity, ceiling_capacity
    cdef int64_t leaf_count, coordinate_capacity, id_capacity

    def __cinit__(self, Space space, int trees, int ceiling_width):
        self.space, self.dims, self.ceiling_width = space, space.dims, ceiling_width
        for _ in range(trees):
            self.new_leaf()

    def __dealloc__(self):
        free(self.nodes)
        free(self.boxes)
        free(self.ceilings)
        free(self.coordinates)
        free(self.ids)
        free(self.places.ids)

    cdef inline double* box(self, int32_t node) noexcept nogil:
        return self.boxes + <int64_t>node * 2 * self.dims

    cdef inline double* ceiling(self, int32_t node) noexcept nogil:
        return self.ceilings + <int64_t>node * self.ceiling_width

    cdef inline const int32_t* scan(self, const Node* leaf, const double* point, double* distances) noexcept nogil:
        """Fill in the distances to a leaf's points, and return their ids."""
        lane_distances(self.coordinates + <int64_t>leaf.high * LANES * self.dims, point, self.space.periods,
                       self.dims, self.space.euclidean, distances)
        return self.ids + <int64_t>leaf.high * LANES

    cdef inline void read_point(self, int32_t item, double* point) noexcept nogil:
        cdef int32_t place = self.places.ids[item]
        cdef const double* lane = self.coordinates + <int64_t>(place // LANES) * LANES * self.dims + place % LANES
        cdef int axis
        for axis in range(self.dims):
            point[axis] = lane[axis * LANES]

    cdef int32_t new_node(self) except -1 nogil:
        self.node_count += 1
        reserve(&self.nodes, &self.node_capacity, self.node_count, sizeof(Node))
        reserve(&self.boxes, &self.box_capacity, self.node_count, 2 * self.dims * sizeof(double))
        reserve(&self.ceilings, &self.ceiling_capacity, self.node_count, max(self.ceiling_width, 1) * sizeof(double))
        return self.node_count - 1

    cdef int32_t new_leaf(self) except -1 nogil:
        cdef int32_t node = self.new_node()
        cdef int index
        self.leaf_count += 1
        reserve(&self.coordinates, &self.coordinate_capacity, self.leaf_count, LANES * self.dims * sizeof(double))
        reserve(&self.ids, &self.id_capacity, self.leaf_count * LANES, sizeof(int32_t))
        memset(self.coordinates + (self.leaf_count - 1) * LANES * self.dims, 0, LANES * self.dims * sizeof(double))
        self.nodes[node] = Node(NONE, self.leaf_count - 1, 0, NO_LEVEL, 0)
        self.empty_leaf(node)
        for index in range(self.ceiling_width):
            self.ceiling(node)[index] = -1
        return node

    cdef void empty_leaf(self, int32_t node) noexcept nogil:
        cdef int axis
        self.nodes[node].axis = 0
        for axis in range(self.dims):
            self.box(node)[axis] = INFINITY
            self.box(node)[self.dims + axis] = -INFINITY

    cdef inline void cover(self, int32_t node, const double* point, const double* ceiling) noexcept nogil:
        cdef double* box = self.box(node)
        cdef int index
        for index in range(self.dims):
            box[index] = min(box[index], point[index])
            box[self.dims + index] = max(box[self.dims + index], point[index])
        for index in range(self.ceiling_width):
            self.ceiling(node)[index] = max(self.ceiling(node)[index], ceiling[index])

    cdef void put(self, int32_t node, int32_t item, const double* point, const double* ceiling) noexcept nogil:
        cdef Node* leaf = &self.nodes[node]
        cdef int axis
        for axis in range(self.dims):
            self.coordinates[(<int64_t>leaf.high * self.dims + axis) * LANES + leaf.axis] = point[axis]
        self.places.ids[item] = leaf.high * LANES + leaf.axis
        self.ids[self.places.ids[item]] = item
        leaf.axis += 1
        self.cover(node, point, ceiling)

    cdef int32_t push_down(self, int32_t node, Node line, bint stays_low) except -1 nogil:
        """Turn `node` into a split between its old contents and a new, empty leaf. Returns the old contents."""
        cdef int32_t moved = self.new_node()
        cdef int32_t fresh = self.new_leaf()
        self.nodes[moved] = self.nodes[node]
        memcpy(self.box(moved), self.box(node), 2 * self.dims * sizeof(double))
        memcpy(self.ceiling(moved), self.ceiling(node), self.ceiling_width * sizeof(double))
        line.low = moved if stays_low else fresh
        line.high = fresh if stays_low else moved
        self.nodes[node] = line
        return moved

    cdef int split_leaf(self, int32_t node, const double* newcomer) except -1 nogil:
        cdef Node line = Node(NONE, NONE, 0, NO_LEVEL, -INFINITY)
        cdef int32_t items[LANES]
        cdef double point[MAX_AXES]
        cdef const double* box = self.box(node)
        cdef int axis, lane
        for axis in range(self.dims):
            coarsest_line(min(box[axis], newcomer[axis]), max(box[self.dims + axis], newcomer[axis]), axis, &line)
        cdef int32_t low = self.push_down(node, line, True)
        if line.level == NO_LEVEL:
            return 0
        memcpy(items, self.ids + <int64_t>self.nodes[low].high * LANES, sizeof(items))
        self.empty_leaf(low)
        for lane in range(LANES):  # safe in place: a point is read before its lane can be written
            self.read_point(items[lane], point)
            self.put(low if point[line.axis] < line.split else self.nodes[node].high, items[lane], point,
                     self.ceiling(node))
        return 0

    cdef int split_above(self, int32_t node, const double* newcomer) except -1 nogil:
        """Add a split above `node` if a line coarser than its own separates the newcomer from its points."""
        cdef Node line = self.nodes[node]
        cdef const double* box = self.box(node)
        cdef int axis
        for axis in range(self.dims):
            if newcomer[axis] < box[axis]:
                coarsest_line(newcomer[axis], box[axis], axis, &line)
            elif newcomer[axis] > box[self.dims + axis]:
                coarsest_line(box[self.dims + axis], newcomer[axis], axis, &line)
        if line.level != self.nodes[node].level or line.axis != self.nodes[node].axis:
            self.push_down(node, line, newcomer[line.axis] >= line.split)
        return 0

    cdef int32_t insert(self, int32_t node, const double* point, const double* ceiling) except -1 nogil:
        """Add a point to the tree with this root, and return its id."""
        cdef int32_t item = self.places.count
        cdef const Node* at
        append_id(&self.places, NONE)
        while self.nodes[node].low != NONE or self.nodes[node].axis == LANES:
            if self.nodes[node].low == NONE:
                self.split_leaf(node, point)
            else:
                self.split_above(node, point)
            self.cover(node, point, ceiling)
            at = &self.nodes[node]
            node = at.low if point[at.axis] < at.split else at.high
        self.put(node, item, point, ceiling)
        return item

    cdef int collect(self, int32_t node, const double* point, double action_gap, double limit,
                     IdList* found) except -1 nogil:
        """Append the ids of all points within `limit`."""
        cdef const Node* at = &self.nodes[node]
        cdef double distances[LANES]
        cdef const int32_t* ids
        cdef int lane
        if self.space.box_distance(self.box(node), point) > limit:
            return 0
        if at.low != NONE:
            self.collect(at.low, point, action_gap, limit, found)
            return self.collect(at.high, point, action_gap, limit, found)
        ids = self.scan(at, point, distances)
        for lane in range(at.axis):
            if self.space.with_action(distances[lane], action_gap) <= limit:
                append_id(found, ids[lane])
        return 0
