"""Stops, pauses and latches, as a value that belongs to a rig and that any number of places can keep a copy of.

Each hold has a token of its own, and `rtpace start` ends the tokens that it sees. Copies merge in any order to the same
result, in which a hold stands unless a start has seen that very hold. So where two copies disagree, the held one wins.
"""

import contextlib
import secrets
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from rtpace.measure.memory import Memory
from rtpace.transport.wire import MAX_MESSAGE_BYTES

MAX_HOLDS = 128
MAX_ENDED = 512
"""A copy so old that the end of its holds is forgotten holds the rig again, which errs on the safe side."""
STOP = "stop"
PAUSE = "pause"
"""A release that knows no pause takes it for a stop."""
ALL_PLANTS = "all"
UNREADABLE = "(unreadable record)"
"""The cause of a hold that stands for a record that is damaged, or of a newer format."""


@dataclass(frozen=True)
class Holds:
    causes: dict[str, str] = field(default_factory=dict)
    """By token: the name of the limit that latched, STOP or PAUSE."""
    ended: dict[str, int] = field(default_factory=dict)
    """By token: which start ended it, counting up."""
    format: Literal[1] = 1

    def merged(self, other: "Holds") -> "Holds":
        starts = dict(sorted([*self.ended.items(), *other.ended.items()]))
        newest = sorted(starts, key=lambda token: (starts[token], token))[-MAX_ENDED:]
        causes = sorted(pair for pair in {*self.causes.items(), *other.causes.items()} if pair[0] not in starts)
        causes.sort(key=lambda pair: pair[1] != PAUSE)  # no number of pauses pushes a stop out
        return Holds(dict(causes[-MAX_HOLDS:]), {token: starts[token] for token in newest})

    def after_start(self, ends: Callable[[str, str], bool] = lambda token, cause: True) -> "Holds":
        start = 1 + max(self.ended.values(), default=0)
        return self.merged(Holds(ended={token: start for token, cause in self.causes.items() if ends(token, cause)}))


_HOLDS = TypeAdapter(Holds)


def encode_holds(holds: Holds) -> bytes:
    return _HOLDS.dump_json(holds)


def decode_holds(record: bytes) -> Holds:
    """What cannot be read may have been a hold, so it is one. An empty record is how a broker's copy is deleted."""
    try:
        return _HOLDS.validate_json(record[:MAX_MESSAGE_BYTES]) if record else Holds()
    except ValidationError:
        return Holds({f"{zlib.crc32(record):08x}": UNREADABLE})


class SharedHolds:
    """A controller's copies, by scope: ALL_PLANTS for stops and pauses, and a plant's index for its latches.

    The thread that ticks and the one that takes orders share it.
    """

    def __init__(self, plants: Iterable[int]) -> None:
        self.copies = {scope: Holds() for scope in (ALL_PLANTS, *map(str, plants))}
        """It is replaced at each change, so another thread can read it."""
        self.stopped = self.paused = False
        self._at_broker: dict[str, Holds] = {}
        self._lock = threading.Lock()
        self._remembered = self.copies
        self._listeners: list[Callable[[bool, bool], None]] = []

    @contextlib.contextmanager
    def telling(self, listener: Callable[[bool, bool], None]) -> Iterator[None]:
        """It hears `stopped` and `paused` now, and at each change before anyone else can."""
        with self._lock:
            self._listeners.append(listener)
            listener(self.stopped, self.paused)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def merge(self, scope: str, holds: Holds) -> None:
        with self._lock:
            if scope in self.copies and (merged := self.copies[scope].merged(holds)) != self.copies[scope]:
                self._replace(self.copies | {scope: merged})

    def start(self) -> None:
        with self._lock:
            self._replace({scope: holds.after_start() for scope, holds in self.copies.items()})

    def add(self, scope: str, cause: str) -> None:
        self.merge(scope, Holds({secrets.token_hex(8): cause}))

    def recall(self, memory: Memory) -> None:
        """Take over what a folder knew."""
        for scope, record in memory.holds.items():
            self.merge(scope, decode_holds(record.encode()))
        if memory.stopped:
            self.add(ALL_PLANTS, STOP)
        for scope, names in memory.latched_limits.items():
            for name in names:
                self.add(scope, name)
        memory.stopped, memory.latched_limits = False, {}
        self.remember(memory)

    def remember(self, memory: Memory) -> None:
        if (copies := self.copies) is not self._remembered:
            records = {scope: encode_holds(holds).decode() for scope, holds in copies.items() if holds != Holds()}
            memory.holds, self._remembered = memory.holds | records, copies

    def latched(self, plant: int) -> set[str]:
        return set(self.copies[str(plant)].causes.values())

    def hear(self, scope: str, holds: Holds) -> None:
        """The broker has this now."""
        if scope in self.copies:
            self._at_broker[scope] = holds
            self.merge(scope, holds)

    def doubt_broker(self) -> None:
        """After a new connection, since it may have forgotten."""
        self._at_broker = {}

    @property
    def is_known_at_broker(self) -> bool:
        return ALL_PLANTS in self._at_broker

    def unstored(self) -> dict[str, Holds]:
        """What to send to the broker. A stop's record goes even while empty, as a sign that the broker keeps it."""
        at_broker = {scope: Holds() for scope in self.copies if scope != ALL_PLANTS} | self._at_broker
        return {scope: holds for scope, holds in self.copies.items() if at_broker.get(scope) != holds}

    def _replace(self, copies: dict[str, Holds]) -> None:
        causes = set(copies[ALL_PLANTS].causes.values())
        stopped, paused = bool(causes - {PAUSE}), PAUSE in causes
        for listener in self._listeners:
            listener(stopped, paused)
        self.stopped, self.paused = stopped, paused
        self.copies = copies
