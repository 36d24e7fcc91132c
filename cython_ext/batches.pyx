# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""Loops over packed sample records, for delivery. A record starts with its plant, boot and sequence number."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy


cdef struct Entry:  # a record's start, and the wire's form of what a learner includes
    int32_t plant
    int32_t boot
    int64_t number


cdef inline Entry entry_at(const char* place) noexcept:
    cdef Entry entry
    memcpy(&entry, place, sizeof(Entry))
    return entry


cdef inline Entry entry_of(source, int64_t number) except *:
    plant, boot = source
    return Entry(plant, boot, number)


cdef Py_ssize_t whole_records(packed, Py_ssize_t size) except -1:
    if size < <Py_ssize_t>sizeof(Entry) or len(packed) % size:
        raise ValueError("not a whole number of records")
    return len(packed) // size


cdef class SourceCounts:
    """A count for each source, which only rises. It is 0 for any other, and is also the next sequence number."""

    cdef Entry* entries  # in the order of their coming
    cdef Py_ssize_t* slots  # a hash table, at most half full, of places in `entries` from 1
    cdef Py_ssize_t used, room
    cdef readonly int64_t total

    def __cinit__(self, dict counts=None, int64_t plus=0):
        cdef int64_t count
        self.grow()
        for source, count in (counts or {}).items():
            self.lift(entry_of(source, count + plus if count < INT64_MAX - plus else INT64_MAX))

    def __dealloc__(self):
        PyMem_Free(self.entries)
        PyMem_Free(self.slots)

    cdef Py_ssize_t* slot_of(self, Entry key) noexcept:
        cdef uint64_t mixed = (<uint64_t>key.boot * 0x9E3779B97F4A7C15ULL + <uint64_t>key.plant) * 0xD6E8FEB86659FD93ULL
        cdef Py_ssize_t mask = 2 * self.room - 1, slot = <Py_ssize_t>(mixed >> 33) & mask
        cdef Entry* entry
        while self.slots[slot]:
            entry = &self.entries[self.slots[slot] - 1]
            if entry.plant == key.plant and entry.boot == key.boot:
                break
            slot = (slot + 1) & mask
        return &self.slots[slot]

    cdef int grow(self) except -1:
        cdef Py_ssize_t room = 2 * self.room or 8, place
        cdef Entry* entries = <Entry*>PyMem_Realloc(self.entries, room * sizeof(Entry))
        if entries == NULL:
            raise MemoryError
        self.entries = entries
        cdef Py_ssize_t* slots = <Py_ssize_t*>PyMem_Calloc(2 * room, sizeof(Py_ssize_t))
        if slots == NULL:
            raise MemoryError
        PyMem_Free(self.slots)
        self.slots, self.room = slots, room
        for place in range(self.used):
            self.slot_of(entries[place])[0] = place + 1
        return 0

    cdef int64_t count_of(self, Entry key) noexcept:
        cdef Py_ssize_t place = self.slot_of(key)[0]
        return self.entries[place - 1].number if place else 0

    cdef int lift(self, Entry to) except -1:
        if to.number <= 0:
            return 0
        if self.used == self.room:
            self.grow()
        cdef Py_ssize_t* slot = self.slot_of(to)
        if not slot[0]:
            self.entries[self.used] = Entry(to.plant, to.boot, 0)
            self.used += 1
            slot[0] = self.used
        cdef Entry* entry = &self.entries[slot[0] - 1]
        if to.number > entry.number:
            self.total = <int64_t>(<uint64_t>self.total + <uint64_t>(to.number - entry.number))
            entry.number = to.number
        return 0

    def __len__(self):
        return self.used

    def __getitem__(self, source):
        return self.count_of(entry_of(source, 0))

    def as_dict(self):
        cdef Entry entry
        return {(entry.plant, entry.boot): entry.number for entry in self.entries[: self.used]}

    def behind(self, SourceCounts ahead not None, int32_t boot):
        """Its counts of that boot's sources, where they are below the other's."""
        cdef Entry entry
        return {
            (entry.plant, entry.boot): self.count_of(entry)
            for entry in ahead.entries[: ahead.used]
            if entry.boot == boot and self.count_of(entry) < entry.number
        }

    def raise_to(self, SourceCounts wanted not None, *limits):
        """For each source of `wanted`, up to the least of its count there and in the limits."""
        cdef Entry entry
        cdef Py_ssize_t place
        for place in range(wanted.used):
            entry = wanted.entries[place]
            for limit in limits:
                entry.number = min(entry.number, (<SourceCounts?>limit).count_of(entry))
            self.lift(entry)

    def cover(self, bytes packed not None, Py_ssize_t size):
        """Rise past each record. Returns the sources that had no count."""
        cdef const char* start = packed
        cdef Py_ssize_t row, before = self.used
        cdef Entry entry
        for row in range(whole_records(packed, size)):
            entry = entry_at(start + row * size)
            entry.number += entry.number < INT64_MAX
            self.lift(entry)
        return [(entry.plant, entry.boot) for entry in self.entries[before : self.used]]

    def covered_bytes(self, packed, Py_ssize_t size):
        """Of the first records, as far as all are below their source's count."""
        cdef const char* start = packed
        cdef Py_ssize_t row = 0, count = whole_records(packed, size)
        cdef Entry entry
        while row < count:
            entry = entry_at(start + row * size)
            if entry.number >= self.count_of(entry):
                break
            row += 1
        return row * size

    def take(self, packed, Py_ssize_t size, bint waits=False, int32_t last_boot=INT32_MAX, Py_ssize_t most=-1):
        """Count each record that is its source's next, up to `most` of them. Returns those, and how many bytes it read.

        A record that comes too early, or is of a later boot, is passed over, or else ends the reading if it `waits`.
        """
        cdef const char* start = packed
        cdef Py_ssize_t row = 0, run = 0, count = whole_records(packed, size)
        cdef Entry entry
        cdef int64_t expected
        runs = []
        while row < count and most:
            entry = entry_at(start + row * size)
            expected = self.count_of(entry)
            if entry.number == expected < INT64_MAX and entry.boot <= last_boot:
                entry.number += 1
                self.lift(entry)
                most -= 1
            elif waits and (entry.number > expected or entry.boot > last_boot):
                break
            else:
                if run < row:
                    runs.append(start[run * size : row * size])
                run = row + 1
            row += 1
        runs.append(start[run * size : row * size])
        return b"".join(runs), row * size


def newest_boots(dict includes not None):
    """Each plant's newest boot alone, so that messages do not grow with restarts. It may be the dict itself."""
    cdef SourceCounts boots = SourceCounts()
    cdef Entry entry
    for source in includes:
        entry = entry_of(source, 0)
        boots.lift(Entry(entry.plant, 0, count_for(entry.boot)))
    if boots.used == len(includes):
        return includes
    newest = {}
    for source, sequence in includes.items():
        entry = entry_of(source, 0)
        if boots.count_of(Entry(entry.plant, 0, 0)) == count_for(entry.boot):
            newest[source] = sequence
    return newest


cdef inline int64_t count_for(int32_t boot) noexcept:
    """Above 0, whatever a message says."""
    return <int64_t>boot + INT32_MAX + 2


def pack_includes(dict includes not None):
    cdef bytearray packed = bytearray(len(includes) * sizeof(Entry))
    cdef char* place = packed
    cdef Entry entry
    for source, sequence in includes.items():
        entry = entry_of(source, sequence)
        memcpy(place, &entry, sizeof(Entry))
        place += sizeof(Entry)
    return bytes(packed)


def unpack_includes(bytes packed not None):
    cdef const char* start = packed
    cdef Py_ssize_t row
    cdef Entry entry
    includes = {}
    for row in range(whole_records(packed, sizeof(Entry))):
        entry = entry_at(start + row * sizeof(Entry))
        includes[entry.plant, entry.boot] = entry.number
    return includes


cdef class SampleCheck:
    """What makes a record safe to learn from. A terminal step may earn as little as `penalty`."""

    cdef Py_ssize_t size, action_at, reward_at, terminated_at
    cdef int32_t first_plant, last_plant, choices
    cdef double lowest, highest, penalty
    cdef list spans

    def __init__(self, dtype, vector_fields, plants, int32_t choices, rewards, double penalty):
        self.size, self.choices, self.penalty = dtype.itemsize, choices, penalty
        self.first_plant, self.last_plant = plants
        self.lowest, self.highest = rewards
        self.action_at, self.reward_at = dtype.fields["action"][1], dtype.fields["reward"][1]
        self.terminated_at = dtype.fields["terminated"][1]
        self.spans = [(dtype.fields[name][1], dtype.fields[name][0].itemsize) for name in vector_fields]

    def fault_in(self, bytes packed not None):
        """In a few words, or None."""
        cdef const char* start = packed
        cdef const char* record
        cdef Py_ssize_t count = whole_records(packed, self.size), row, offset, length, at
        cdef Entry entry
        cdef int32_t action
        cdef double number
        for row in range(count):
            record = start + row * self.size
            entry = entry_at(record)
            if not self.first_plant <= entry.plant <= self.last_plant or entry.boot < 0:
                return "an unknown plant"
            memcpy(&action, record + self.action_at, sizeof(action))
            if not 0 <= action < self.choices:
                return "an unknown action"
            memcpy(&number, record + self.reward_at, sizeof(number))
            if not (self.penalty if record[self.terminated_at] else self.lowest) <= number <= self.highest:
                return "a reward outside the declared range"
        for offset, length in self.spans:
            for row in range(count):
                for at in range(length // 8):
                    memcpy(&number, start + row * self.size + offset + 8 * at, sizeof(number))
                    if not isfinite(number):
                        return "NaN or infinity in a state"
