"""When to ping a broker, and when its silence means that the connection is dead.

MQTT's own keepalive cannot do this: the broker holds us to the same interval, and would drop a process that pauses.
"""

from collections import deque

CHECK_EVERY_S = 0.25
PING_AFTER_S = 0.5
SLOWEST_CHECK_S = 2.0
CHECKS_TO_ANSWER = 8
KEEPALIVE_S = 30
PING_EVERY_BYTES = 16 << 10
"""A ping waits behind all that was sent before it. With pings among them, a long transfer is answered as it goes."""

_MAX_AWAITED_PINGS = 10_000


def waited_s(elapsed_s: float, check_every_s: float = CHECK_EVERY_S) -> float:
    """How much of the time between two checks counts against the broker. The rest was a stall of our own."""
    return min(elapsed_s, 2 * check_every_s)


class Liveness:
    """Of one connection. Its owner adds to `sent_bytes`, sets `heard_ns`, and calls `check` every `check_every_s`."""

    def __init__(self, now_ns: int, ping_after_s: float) -> None:
        self.check_every_s = min(ping_after_s / 2, SLOWEST_CHECK_S)
        self.dead_after_s = ping_after_s + CHECKS_TO_ANSWER * self.check_every_s
        self.keepalive_s = max(KEEPALIVE_S, round(4 * ping_after_s))
        self._ping_after_ns = ping_after_s * 1e9
        self.heard_ns = now_ns
        self.sent_bytes = 0
        self.ping_at_bytes = PING_EVERY_BYTES
        self._checked_ns = self._pinged_ns = self._spoke_ns = now_ns
        self._checked_bytes = 0
        self._silent_s = 0.0
        self._delivered_bytes = 0
        self._bytes_before_pings: deque[int] = deque(maxlen=_MAX_AWAITED_PINGS)

    @property
    def is_dead(self) -> bool:
        return self._silent_s >= self.dead_after_s

    @property
    def awaits_answer(self) -> bool:
        return bool(self._bytes_before_pings)

    def wants_ping(self, now_ns: int) -> bool:
        """A connection that only listens must also say something within the keepalive."""
        is_quiet = now_ns - max(self.heard_ns, self._pinged_ns) >= self._ping_after_ns
        return is_quiet or now_ns - max(self._spoke_ns, self._pinged_ns) >= self.keepalive_s / 4 * 1e9

    def pinged(self, now_ns: int) -> None:
        self._pinged_ns, self.ping_at_bytes = now_ns, self.sent_bytes + PING_EVERY_BYTES
        self._bytes_before_pings.append(self.sent_bytes)

    def answered(self) -> None:
        if self._bytes_before_pings:
            self._bytes_before_pings.popleft()

    def check(self, now_ns: int, undelivered_bytes: int) -> None:
        """`undelivered_bytes` were sent, and the other end of the TCP connection has not acknowledged them."""
        delivered = self.sent_bytes - undelivered_bytes
        # Progress behind the ping proves nothing: a proxy takes bytes whether or not it can pass them on.
        is_on_its_way = self.awaits_answer and self._delivered_bytes < delivered < self._bytes_before_pings[0]
        if is_on_its_way:
            self._silent_s = 0.0
        elif self.heard_ns > self._checked_ns:
            self._silent_s = waited_s((now_ns - self.heard_ns) / 1e9, self.check_every_s)
        else:
            self._silent_s += waited_s((now_ns - self._checked_ns) / 1e9, self.check_every_s)
        if self.sent_bytes > self._checked_bytes:
            self._spoke_ns, self._checked_bytes = now_ns, self.sent_bytes
        self._checked_ns, self._delivered_bytes = now_ns, delivered
