# Values on the nodes of a regular grid: reading them between the nodes, and value iteration.

cdef extern from "lanes.h" nogil:
    void prefetch(const void* block, int size)

cdef enum:
    MAX_AXES = 25
    MAX_NODES = 2147483647
    NODES_AHEAD = 8  # of a sweep, whose rows are fetched from memory meanwhile

cdef struct GridAxis:
    double low
    double cells
    double cells_per_unit
    int32_t nodes
    int32_t stride
    bint periodic

# The nodes at the corners of one cell, and the weight of each.
cdef struct Corners:
    int32_t* nodes
    double* weights


@cython.final
cdef class Cells:
    """A grid. Each row of `axes` has low, high, the number of cells and whether it is periodic."""

    cdef GridAxis axes[MAX_AXES]
    cdef Py_ssize_t dims, nodes, corners

    def __init__(self, const double[:, ::1] axes):
        cdef Py_ssize_t place, stride = 1
        cdef double low, high, cells, periodic
        if not (1 <= axes.shape[0] <= MAX_AXES and axes.shape[1] == 4):
            raise ValueError("a grid takes 1 to 25 rows of 4 numbers")
        for place in range(axes.shape[0] - 1, -1, -1):
            low, high, cells, periodic = axes[place, 0], axes[place, 1], axes[place, 2], axes[place, 3]
            if not (low < high and 1 <= cells == floor(cells) and (cells + 1) * stride <= MAX_NODES):
                raise ValueError("a grid's axes need low < high and whole cells, with under 2³¹ nodes in all")
            self.axes[place] = GridAxis(low, cells, cells / (high - low), <int32_t>cells + (periodic == 0),
                                        <int32_t>stride, periodic != 0)
            stride *= self.axes[place].nodes
        self.dims, self.nodes, self.corners = axes.shape[0], stride, <Py_ssize_t>1 << axes.shape[0]

    cdef inline void spread(self, const double* state, double weight, Corners into) noexcept nogil:
        """Share a weight among the corners of a state's cell. If the state is not a number, nor are the shares."""
        cdef const GridAxis* axis
        cdef Py_ssize_t place, corner, count = 1
        cdef double position, share
        cdef int32_t below, above
        into.nodes[0], into.weights[0] = 0, weight
        for place in range(self.dims):
            axis = &self.axes[place]
            position = (state[place] - axis.low) * axis.cells_per_unit
            if axis.periodic and not 0 <= position < axis.cells:
                position -= axis.cells * floor(position / axis.cells)
            position = 0 if position < 0 else axis.cells if position > axis.cells else position
            below = <int32_t>(position if position < axis.cells - 1 else axis.cells - 1)
            share, above = position - below, below + 1 if below + 1 < axis.nodes else 0
            for corner in range(count):
                into.nodes[count + corner] = into.nodes[corner] + above * axis.stride
                into.nodes[corner] += below * axis.stride
                into.weights[count + corner] = into.weights[corner] * share
                into.weights[corner] *= 1 - share
            count *= 2

    def interpolate(self, const double[::1] values, const double[:, ::1] states):
        """The nodes' values at rows of states. A state outside the grid counts as the nearest one inside."""
        if values.shape[0] != self.nodes or states.shape[1] != self.dims:
            raise ValueError("a grid takes a value for each node, and states with a number for each axis")
        result = np.empty(states.shape[0])
        cdef double[::1] found = result, weights = np.empty(self.corners)
        cdef int32_t[::1] nodes = np.empty(self.corners, np.int32)
        cdef Py_ssize_t row
        with nogil:
            for row in range(states.shape[0]):
                self.spread(&states[row, 0], 1, Corners(&nodes[0], &weights[0]))
                found[row] = weighted_sum(&values[0], &nodes[0], &weights[0], self.corners)
        return result


cdef inline double weighted_sum(const double* values, const int32_t* nodes, const double* weights,
                                Py_ssize_t count) noexcept nogil:
    cdef double even = 0, odd = 0  # two sums, so that one addition need not wait for the last
    cdef Py_ssize_t pair
    for pair in range(count >> 1):
        even += weights[2 * pair] * values[nodes[2 * pair]]
        odd += weights[2 * pair + 1] * values[nodes[2 * pair + 1]]
    if count & 1:
        even += weights[count - 1] * values[nodes[count - 1]]
    return even + odd


@cython.final
cdef class ValueIteration:
    """Gauss-Seidel sweeps over a grid's nodes, forwards and backwards in turn.

    `rewards` has a row for each action. So has `moves`: the next states for each node and outcome, and the weights of
    their values, which include the discount. A move's weights must sum to less than 1.
    """

    # A sparse matrix with a row for each action and node. What leads from a node back to itself is solved for.
    cdef int64_t[::1] starts
    cdef int32_t[::1] targets
    cdef double[::1] weights, rewards
    cdef int64_t[::1] greedy_rows
    cdef Py_ssize_t nodes, actions
    cdef bint is_backwards

    def __init__(self, Cells cells not None, const double[:, ::1] rewards, list moves not None):
        cdef Py_ssize_t rows = rewards.shape[0] * rewards.shape[1]
        if not len(moves) == rewards.shape[0] > 0 or rewards.shape[1] != cells.nodes:
            raise ValueError("value iteration takes rewards and moves for each action and node")
        self.rewards, self.greedy_rows = np.array(rewards).ravel(), np.arange(cells.nodes, dtype=np.int64)
        self.starts = np.zeros(rows + 1, np.int64)
        self.targets, self.weights = np.empty(1, np.int32), np.empty(1)
        for is_counting in (True, False):
            for action, (following, weights) in enumerate(moves):
                self.add_rows(cells, action * cells.nodes, following, weights, is_counting)
            if is_counting:
                size = self.starts[rows] + 1
                self.targets, self.weights = np.empty(size, np.int32), np.empty(size)
        self.nodes, self.actions = cells.nodes, len(moves)

    cdef add_rows(self, Cells cells, Py_ssize_t first, const double[:, :, ::1] following, const double[:, ::1] chances,
                  bint is_counting):
        cdef Py_ssize_t outcomes = chances.shape[1], most = outcomes * cells.corners, node, outcome, corner, end
        if not (following.shape[0] == chances.shape[0] == cells.nodes and following.shape[1] == outcomes > 0
                and following.shape[2] == cells.dims):
            raise ValueError("a move takes a next state and a weight for each node and outcome")
        cdef int32_t[::1] targets = np.empty(most, np.int32)
        cdef double[::1] shares = np.empty(most), merged = np.zeros(cells.nodes)
        cdef double gain
        for node in range(cells.nodes):
            for outcome in range(outcomes):
                corner = outcome * cells.corners
                cells.spread(&following[node, outcome, 0], chances[node, outcome],
                             Corners(&targets[corner], &shares[corner]))
            for corner in range(most):
                merged[targets[corner]] += shares[corner]
            gain, end = 1 / (1 - merged[node]), self.starts[first + node]
            merged[node] = 0
            for corner in range(most):
                if merged[targets[corner]] != 0:
                    if not is_counting:
                        self.targets[end], self.weights[end] = targets[corner], gain * merged[targets[corner]]
                    merged[targets[corner]] = 0
                    end += 1
            self.starts[first + node + 1] = end
            if not is_counting:
                self.rewards[first + node] *= gain

    cdef inline double backup(self, const double* values, Py_ssize_t row) noexcept nogil:
        cdef int64_t start = self.starts[row]
        return self.rewards[row] + weighted_sum(values, &self.targets[start], &self.weights[start],
                                                self.starts[row + 1] - start)

    cdef inline void fetch(self, Py_ssize_t row) noexcept nogil:
        prefetch(&self.weights[self.starts[row]], 128)
        prefetch(&self.targets[self.starts[row]], 64)

    cdef inline Py_ssize_t node_at(self, Py_ssize_t turn) noexcept nogil:
        turn = min(turn, self.nodes - 1)
        return self.nodes - 1 - turn if self.is_backwards else turn

    cdef check(self, double[::1] values):
        if values.shape[0] != self.nodes:
            raise ValueError("value iteration takes a value for each node")

    def improve(self, double[::1] values):
        """One sweep under the best actions, which it notes. Returns the largest change."""
        cdef Py_ssize_t turn, node, action
        cdef double best, value, change = 0
        self.check(values)
        with nogil:
            self.is_backwards = not self.is_backwards
            for turn in range(self.nodes):
                node = self.node_at(turn)
                for action in range(self.actions):
                    self.fetch(action * self.nodes + self.node_at(turn + NODES_AHEAD))
                best, self.greedy_rows[node] = self.backup(&values[0], node), node
                for action in range(1, self.actions):
                    value = self.backup(&values[0], action * self.nodes + node)
                    if value > best:
                        best, self.greedy_rows[node] = value, action * self.nodes + node
                change, values[node] = max(change, fabs(best - values[node])), best
        return change

    def follow(self, double[::1] values, int sweeps):
        """Sweeps under the actions that were noted last."""
        cdef Py_ssize_t turn, node
        self.check(values)
        with nogil:
            for _ in range(sweeps):
                self.is_backwards = not self.is_backwards
                for turn in range(self.nodes):
                    node = self.node_at(turn)
                    self.fetch(self.greedy_rows[self.node_at(turn + NODES_AHEAD)])
                    values[node] = self.backup(&values[0], self.greedy_rows[node])
