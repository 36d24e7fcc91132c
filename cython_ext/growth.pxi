# Inserts into a Forest. It is rebalanced in small steps, so no insert can stall a tick.
#
# A point joins the leaf whose cell holds it. When a branch of leaves is full, its points (at most 256) are dealt out
# again by median cuts, which keeps boxes compact although trajectories arrive sorted. A higher branch splits along
# one of its children's old cuts, so that cells stay apart, unless that would be lopsided. All leaves stay at one depth.

cdef enum:
    MAX_HEIGHT = 32
    MAX_ITEMS = 256  # LANES × LANES
    REFILL = 14  # points in a leaf that was dealt out again
    FEWEST_CHILDREN = 2

cdef double LOPSIDED_COST = 0.001  # small beside any real overlap, so it picks the most even of the clean cuts


cdef struct Path:  # by height, the branch and the lane taken in it
    int32_t branches[MAX_HEIGHT]
    int32_t lanes[MAX_HEIGHT]


cdef float NO_PERIODS[MAX_AXES]
for _axis in range(MAX_AXES):
    NO_PERIODS[_axis] = INFINITY


cdef vectorised find_cell(Forest forest, int32_t index, int height, const Probe* probe, Path* path,
                          uint32_t* best) noexcept nogil:
    """Returns whether a leaf's cell nearer than `best` was found below, and then fills in the path to it."""
    cdef const int32_t* branch = forest.node(index, height)
    cdef uint32_t keys[LANES]
    cdef bint found = False
    box_keys(bounds(branch) + 2 * forest.dims * LANES, probe.low, probe.high, NO_PERIODS, forest.dims, False, keys)
    cdef uint32_t key = next_key(keys, 0)
    while key < best[0]:
        if height == 1:
            best[0] = key - key % LANES
        if height == 1 or find_cell(forest, branch[key % LANES], height - 1, probe, path, best):
            path.branches[height], path.lanes[height], found = index, key % LANES, True
        key = next_key(keys, key + 1)
    return found


@cython.final
cdef class Gardener:
    """Grows one forest. It holds the items that are being dealt out: points, or nodes with their boxes."""

    cdef Forest forest
    cdef int dims, rows, count
    cdef int32_t ids[MAX_ITEMS]
    cdef int32_t order[MAX_ITEMS]
    cdef double[:, ::1] points
    cdef float[:, ::1] boxes
    cdef float cell[2 * MAX_AXES]  # of the points being dealt out

    def __cinit__(self, Forest forest):
        self.forest, self.dims, self.rows = forest, forest.dims, forest.rows
        self.points = np.empty((MAX_ITEMS, self.dims))
        self.boxes = np.empty((MAX_ITEMS, self.rows), np.float32)

    cdef int32_t insert(self, int tree, const Probe* probe, const double* ceilings) except -1 nogil:
        """Add a point, and return its id."""
        cdef Root* root = &self.forest.roots[tree]
        cdef float box[4 * MAX_AXES + MAX_ACTIONS]
        cdef Path path
        cdef uint32_t best
        cdef int32_t leaf, item = self.forest.count
        cdef int row, lane, height
        while True:
            best = NO_KEY
            find_cell(self.forest, root.node, root.height, probe, &path, &best)
            leaf = self.forest.node(path.branches[1], 1)[path.lanes[1]]
            lane = occupied(self.forest.node(leaf, 0))
            if lane < LANES:
                break
            self.make_room(root, &path)
        if self.forest.keeps_places:
            append_id(&self.forest.places, NONE)
        self.forest.count += 1
        self.put_point(leaf, lane, item, probe.point)
        self.point_box(probe.point, box)
        for row in range(self.forest.ceiling_width):
            box[4 * self.dims + row] = float_above(ceilings[row])
        for height in range(1, root.height + 1):
            self.forest.widen_box(self.forest.node(path.branches[height], height), path.lanes[height], box)
        return item

    cdef inline void point_box(self, const double* point, float* box) noexcept nogil:
        """A point has no cell."""
        cdef int axis
        for axis in range(self.dims):
            box[2 * axis], box[2 * axis + 1] = float_below(point[axis]), float_above(point[axis])
            box[2 * (self.dims + axis)], box[2 * (self.dims + axis) + 1] = INFINITY, -INFINITY

    cdef inline void put_point(self, int32_t leaf, int lane, int32_t item, const double* point) noexcept nogil:
        cdef int32_t* node = self.forest.node(leaf, 0)
        cdef int axis
        node[lane] = item
        for axis in range(self.dims):
            coordinates(node)[axis * LANES + lane] = point[axis]
        if self.forest.keeps_places:
            self.forest.places.ids[item] = leaf * LANES + lane

    cdef int make_room(self, Root* root, Path* path) except -1 nogil:
        """Split the highest of the full nodes at the end of the path. The caller then looks for a leaf again."""
        cdef int height = 0, lane, child, row
        cdef int32_t parent, full
        while height < root.height and occupied(self.forest.node(path.branches[height + 1], height + 1)) == LANES:
            height += 1
        if height == root.height:
            parent, lane, full = self.forest.new_node(height + 1), 0, root.node
            root[0] = Root(parent, height + 1)
        else:
            parent, lane = path.branches[height + 1], path.lanes[height + 1]
            full = self.forest.node(parent, height + 1)[lane]
        if height > 1:
            return self.split_branch(parent, lane, height, full)
        self.count = 0
        for row in range(2 * self.dims):
            self.cell[row] = -INFINITY if row % 2 else INFINITY
        if height == 0:
            self.lift(self.forest.node(parent, 1), lane)
        else:
            for child in range(LANES):
                self.lift(self.forest.node(full, 1), child)
            append_id(&self.forest.branches.spare, full)
        return self.deal(parent, height, lane, occupied(self.forest.node(parent, height + 1)) or 1, 2, 0, self.count)

    cdef int lift(self, const int32_t* branch, int lane) except -1 nogil:
        """Take the points and the cell of one leaf, and free it."""
        cdef const int32_t* leaf = self.forest.node(branch[lane], 0)
        cdef int member, row
        cdef float side
        for row in range(2 * self.dims):
            side = bounds(branch)[(2 * self.dims + row) * LANES + lane]
            self.cell[row] = max(self.cell[row], side) if row % 2 else min(self.cell[row], side)
        for member in range(occupied(leaf)):
            for row in range(self.dims):
                self.points[self.count, row] = coordinates(leaf)[row * LANES + member]
            self.point_box(&self.points[self.count, 0], &self.boxes[self.count, 0])
            for row in range(4 * self.dims, self.rows):  # a point has no ceilings of its own
                self.boxes[self.count, row] = bounds(branch)[row * LANES + lane]
            self.ids[self.count], self.order[self.count] = leaf[member], self.count
            self.count += 1
        return append_id(&self.forest.leaves.spare, branch[lane])

    cdef int deal(self, int32_t parent, int height, int lane, int second_lane, int lanes, int start,
                  int stop) except -1 nogil:
        """Share the points and their cell among new nodes, in `lane` and in the lanes from `second_lane` on."""
        cdef int axis, half = lanes // 2, middle = start + (stop - start) * half // lanes
        cdef int32_t child
        cdef float low, high, line
        if lanes == 1:
            memcpy(&self.boxes[self.order[start], 2 * self.dims], self.cell, 2 * self.dims * sizeof(float))
            child = self.plant(parent, lane, height, start, stop)
            self.point_box(&self.points[self.order[start], 0], &self.boxes[self.order[start], 0])
            return self.deal(child, 0, 0, 1, (stop - start + REFILL - 1) // REFILL, start, stop) if height else 0
        axis = self.widest_axis(start, stop)
        line = self.cut(axis, start, stop, middle)
        low, high = self.cell[2 * axis], self.cell[2 * axis + 1]
        self.cell[2 * axis + 1] = line
        self.deal(parent, height, lane, second_lane, half, start, middle)
        self.cell[2 * axis], self.cell[2 * axis + 1] = line, high
        self.deal(parent, height, second_lane + half - 1, second_lane + half, lanes - half, middle, stop)
        self.cell[2 * axis] = low
        return 0

    cdef int32_t plant(self, int32_t parent, int lane, int height, int start, int stop) except -1 nogil:
        """Put a new node over these items in the parent's lane. At height 1 it is left empty, for `deal` to fill."""
        cdef int32_t child = self.forest.new_node(height)
        cdef int32_t* branch = self.forest.node(parent, height + 1)
        cdef int place, item
        branch[lane] = child
        self.forest.clear_box(branch, lane)
        for place in range(start, stop):
            item = self.order[place]
            self.forest.widen_box(branch, lane, &self.boxes[item, 0])
            if height == 0:
                self.put_point(child, place - start, self.ids[item], &self.points[item, 0])
            elif height > 1:
                self.forest.node(child, height)[place - start] = self.ids[item]
                self.forest.widen_box(self.forest.node(child, height), place - start, &self.boxes[item, 0])
        return child

    cdef int split_branch(self, int32_t parent, int lane, int height, int32_t full) except -1 nogil:
        cdef const int32_t* branch = self.forest.node(full, height)
        cdef int child, row, axis, middle, best_axis = 0, best_middle = LANES // 2
        cdef double cost, least = INFINITY
        for child in range(LANES):
            self.ids[child], self.order[child] = branch[child], child
            for row in range(self.rows):
                self.boxes[child, row] = bounds(branch)[row * LANES + child]
        append_id(&self.forest.branches.spare, full)
        for axis in range(self.dims):
            self.sort_children(axis)
            for middle in range(FEWEST_CHILDREN, LANES - FEWEST_CHILDREN + 1):
                cost = self.overlap(axis, middle) + LOPSIDED_COST * (middle - LANES // 2) * (middle - LANES // 2)
                if cost < least:
                    least, best_axis, best_middle = cost, axis, middle
        self.sort_children(best_axis)
        self.plant(parent, lane, height, 0, best_middle)
        self.plant(parent, occupied(self.forest.node(parent, height + 1)), height, best_middle, LANES)
        return 0

    cdef inline double centre(self, int item, int axis) noexcept nogil:
        return <double>self.boxes[item, 2 * axis] + self.boxes[item, 2 * axis + 1]

    cdef void sort_children(self, int axis) noexcept nogil:
        cdef int child, place
        for child in range(LANES):
            place = child
            while place and self.centre(self.order[place - 1], axis) > self.centre(child, axis):
                self.order[place] = self.order[place - 1]
                place -= 1
            self.order[place] = child

    cdef double overlap(self, int axis, int middle) noexcept nogil:
        """The share of the sorted children's extent that the two sides of `middle` have in common."""
        cdef double[2] low = [INFINITY, INFINITY]
        cdef double[2] high = [-INFINITY, -INFINITY]
        cdef double first = INFINITY, last = -INFINITY
        cdef const float* box
        cdef int place
        for place in range(LANES):
            box = &self.boxes[self.order[place], 2 * axis]
            first, last = min(first, box[0]), max(last, box[1])
            low[place >= middle] = min(low[place >= middle], box[2 * self.dims])
            high[place >= middle] = max(high[place >= middle], box[2 * self.dims + 1])
        return max(min(high[0], high[1], last) - max(low[0], low[1], first), 0) / (last - first)

    cdef int widest_axis(self, int start, int stop) noexcept nogil:
        """By variance, measured from the first item so that a large offset cancels."""
        cdef const double* origin = &self.points[self.order[start], 0]
        cdef double offset, total, squares, spread, widest = -1
        cdef int axis, place, best = 0
        for axis in range(self.dims):
            total = squares = 0
            for place in range(start, stop):
                offset = self.points[self.order[place], axis] - origin[axis]
                total += offset
                squares += offset * offset
            spread = squares - total * total / (stop - start)
            if spread > widest:
                widest, best = spread, axis
        return best

    cdef double cut(self, int axis, int start, int stop, int middle) noexcept nogil:
        """Put the `middle` lowest points first (Hoare's selection), and return a line between them and the rest."""
        cdef int first = start, last = stop - 1, up, down
        cdef double below = -INFINITY
        cdef double pivot
        while start < last:
            pivot, up, down = self.points[self.order[middle], axis], start, last
            while up <= down:
                while self.points[self.order[up], axis] < pivot:
                    up += 1
                while self.points[self.order[down], axis] > pivot:
                    down -= 1
                if up <= down:
                    self.order[up], self.order[down] = self.order[down], self.order[up]
                    up, down = up + 1, down - 1
            if down < middle:
                start = up
            if middle < up:
                last = down
        for up in range(first, middle):
            below = max(below, self.points[self.order[up], axis])
        return (below + self.points[self.order[middle], axis]) / 2
