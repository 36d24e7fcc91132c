# The passes over every reading that the screen for bad readings makes. Its rules are in rtpace/learners/screen/.
#
# `begins` marks the readings that begin a chain. Where a window passes an end of the series, it wraps round.

cdef int check_lengths(Py_ssize_t readings, Py_ssize_t shortest_other) except -1:
    if shortest_other < readings:
        raise ValueError("the arrays do not fit together")
    return 0


cdef inline Py_ssize_t wrapped(Py_ssize_t place, Py_ssize_t readings) noexcept nogil:
    return place if 0 <= place < readings else (place % readings + readings) % readings


cdef inline double median_from(const double* values, Py_ssize_t first, Py_ssize_t readings) noexcept nogil:
    """Of three in a row."""
    cdef double a = values[wrapped(first, readings)], b = values[wrapped(first + 1, readings)]
    return max(min(a, b), min(max(a, b), values[wrapped(first + 2, readings)]))


def chained(records, const double[:, :] before, const double[:, :] after, const int64_t[::1] sources):
    """The `begins`, `reached`, `arrival` and `readings` of a Trail, from its records in order, and their inputs."""
    cdef Borrowed samples = borrow_records(records, sizeof(Name))
    cdef Py_ssize_t row, column, count = samples.rows(), place = 0, total = count
    cdef uint8_t* begins
    cdef int64_t* reached
    cdef int64_t* arrival
    cdef double* readings
    cdef bint is_cut
    check_lengths(count, min(before.shape[0], after.shape[0]))
    for column in range(sources.shape[0]):
        if not 0 <= sources[column] < min(before.shape[1], after.shape[1]):
            raise IndexError(sources[column])
    of_samples = new_array(count, np.bool_, &begins), new_array(count, np.int64, &reached)
    for row in range(count):
        is_cut = row == 0 or memcmp(samples.row(row), samples.row(row - 1), 2 * sizeof(int32_t)) != 0
        for column in range(0 if is_cut else sources.shape[0]):
            is_cut |= before[row, sources[column]] != after[row - 1, sources[column]]
        begins[row] = is_cut
        total += is_cut
    of_readings = new_array(total + 1, np.int64, &arrival), new_array((sources.shape[0], total), np.float64, &readings)
    for row in range(count):
        if begins[row]:
            for column in range(sources.shape[0]):
                readings[column * total + place] = before[row, sources[column]]
            arrival[place] = -1
            place += 1
        for column in range(sources.shape[0]):
            readings[column * total + place] = after[row, sources[column]]
        arrival[place], reached[row] = row, place
        place += 1
    arrival[total] = -1
    return of_samples + of_readings


def step_sizes(const double[::1] values, const uint8_t[::1] begins):
    """The size of the step to each reading."""
    cdef Py_ssize_t place, readings = values.shape[0]
    cdef double* sizes
    check_lengths(readings, begins.shape[0])
    result = new_array(readings, np.float64, &sizes)
    for place in range(readings):
        sizes[place] = 0 if place == 0 or begins[place] else fabs(values[place] - values[place - 1])
    return result


def extent(const double[::1] values, const uint8_t[::1] flags):
    """The least and the greatest of those that are flagged."""
    cdef Py_ssize_t place
    cdef double low = INFINITY, high = -INFINITY
    check_lengths(values.shape[0], flags.shape[0])
    for place in range(values.shape[0]):
        if flags[place]:
            low, high = min(low, values[place]), max(high, values[place])
    return low, high


def runs(const uint8_t[::1] flags, const uint8_t[::1] cuts=None):
    """The first and last index of each run of flags. A run also ends before each of the `cuts`."""
    cdef Py_ssize_t place, count = 0, readings = flags.shape[0]
    cdef bint is_cut = cuts is not None
    cdef int64_t* firsts
    cdef int64_t* lasts
    check_lengths(readings, cuts.shape[0] if is_cut else readings)
    all_firsts, all_lasts = new_array(readings, np.int64, &firsts), new_array(readings, np.int64, &lasts)
    for place in range(readings):
        if flags[place]:
            if place == 0 or not flags[place - 1] or (is_cut and cuts[place]):
                firsts[count] = place
                count += 1
            lasts[count - 1] = place
    return all_firsts[:count], all_lasts[:count]


def standing_out(const double[::1] jumps, const uint8_t[::1] large, double ratio, int nearby):
    """Those of the `large` steps that are over `ratio` times the median of those up to `nearby` away."""
    cdef Py_ssize_t place, other, dwarfed, readings = jumps.shape[0]
    cdef uint8_t* leaps
    cdef double limit
    check_lengths(readings, large.shape[0])
    result = new_array(readings, np.bool_, &leaps)
    for place in range(readings):
        dwarfed = 0
        if large[place]:
            limit = jumps[place] / ratio
            for other in range(place - nearby, place + nearby + 1):
                dwarfed += jumps[wrapped(other, readings)] < limit
        leaps[place] = dwarfed > nearby
    return result


def stretches(const double[::1] jumps, const uint8_t[::1] leaps, const uint8_t[::1] begins, Py_ssize_t short_readings):
    """Which readings are in a loose stretch, and which in one that moves and is not loose."""
    cdef Py_ssize_t stop, start = 0, readings = jumps.shape[0]
    cdef uint8_t* loose
    cdef uint8_t* lively
    cdef bint moves, is_loose
    check_lengths(readings, min(leaps.shape[0], begins.shape[0]))
    result = new_array(readings, np.bool_, &loose), new_array(readings, np.bool_, &lively)
    while start < readings:
        stop, moves = start + 1, False
        while stop < readings and not leaps[stop] | begins[stop]:
            moves |= jumps[stop] > 0
            stop += 1
        is_loose = (leaps[start] or (stop < readings and leaps[stop])) and (stop - start <= short_readings or not moves)
        memset(loose + start, is_loose, stop - start)
        memset(lively + start, moves and not is_loose, stop - start)
        start = stop
    return result


def lasting_leaps(const double[::1] values, const int64_t[::1] places, const uint8_t[::1] lively):
    """For the leap to each of these places: whether it is between lively stretches, and moves the level by half."""
    cdef Py_ssize_t row, place, before, readings = values.shape[0]
    cdef uint8_t* lasts
    cdef double shift
    check_lengths(readings, lively.shape[0])
    result = new_array(places.shape[0], np.bool_, &lasts)
    for row in range(places.shape[0]):
        place = places[row]
        if not 0 <= place < readings:
            raise IndexError(place)
        before = wrapped(place - 1, readings)
        shift = median_from(&values[0], place, readings) - median_from(&values[0], place - 3, readings)
        lasts[row] = lively[place] and lively[before] and fabs(shift) > fabs(values[place] - values[before]) / 2
    return result


def spikes_above(const double[::1] values, const uint8_t[::1] begins, double least):
    """The places and heights of readings that are farther from both neighbours than those are from each other."""
    cdef Py_ssize_t place, count = 0, readings = values.shape[0]
    cdef int64_t* places
    cdef double* heights
    cdef double rise, fall, height
    check_lengths(readings, begins.shape[0])
    all_places, all_heights = new_array(readings, np.int64, &places), new_array(readings, np.float64, &heights)
    for place in range(1, readings - 1):
        rise, fall = values[place] - values[place - 1], values[place] - values[place + 1]
        height = max(min(rise, fall), -max(rise, fall))
        places[count], heights[count] = place, height
        count += (height > max(least, fabs(rise - fall))) & ((begins[place] | begins[place + 1]) == 0)
    return all_places[:count], all_heights[:count]


def ranks_among(const double[:, :] states, const double[:, ::1] ordered):
    """On each axis, how many are below each state, and how many are not above it. `ordered` has a row for each axis."""
    cdef Py_ssize_t row, axis, left, half, low, high, count = ordered.shape[1], axes = states.shape[1]
    cdef int64_t* below
    cdef int64_t* up_to
    cdef double value
    check_lengths(axes, ordered.shape[0])
    shape = (states.shape[0], axes)
    result = new_array(shape, np.int64, &below), new_array(shape, np.int64, &up_to)
    with nogil:
        for axis in range(axes):
            for row in range(states.shape[0]):
                value, low, high, left = states[row, axis], 0, 0, count
                while left:  # two bisections, with no branch that depends on the values
                    half = (left + 1) >> 1
                    low += half & -<Py_ssize_t>(ordered[axis, low + half - 1] < value)
                    high += half & -<Py_ssize_t>(ordered[axis, high + half - 1] <= value)
                    left -= half
                below[row * axes + axis], up_to[row * axes + axis] = low, high
    return result


def gaps_to_events(const int64_t[:, ::1] below, const int64_t[:, ::1] up_to, const int32_t[::1] actions,
                   Py_ssize_t events, const int64_t[::1] prices, int64_t unrelated):
    """From each row to the nearest other of the first `events` with its action: the price of each span of ranks."""
    cdef Py_ssize_t row, event, axis, rows = below.shape[0], axes = below.shape[1]
    cdef int64_t* gaps
    cdef int64_t gap
    cdef uint64_t span, widest = prices.shape[0] - 1
    check_lengths(max(rows, events), min(rows, up_to.shape[0], actions.shape[0]))
    check_lengths(axes, up_to.shape[1])
    check_lengths(1, prices.shape[0])
    result = new_array(rows, np.int64, &gaps)
    with nogil:
        for row in range(rows):
            gaps[row] = unrelated
        for event in range(events):
            for row in range(rows):
                if actions[row] == actions[event] and row != event:
                    gap = 0
                    for axis in range(axes):
                        span = max(up_to[row, axis], up_to[event, axis]) - min(below[row, axis], below[event, axis])
                        gap += prices[min(span, widest)]
                    gaps[row] = min(gaps[row], gap)
    return result
