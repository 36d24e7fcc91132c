"""What `mosquitto_sub -v` prints: a topic, a space and a payload on each line. Stock devices need the time too."""

import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from rtpace.config.rig import Rig
from rtpace.config.schema.device import MAX_SECONDS
from rtpace.core.errors import InputError
from rtpace.device.adapter import Adapter, BadReportError, Message
from rtpace.device.protocol.wire import OwnProtocol
from rtpace.device.stock.adapter import StockDevices
from rtpace.logs.device_log import Logged
from rtpace.logs.formats.text import Passage, numbered_lines
from rtpace.logs.tables.block import Ledger

CAPTURE = "capture"
MAX_DEVICES = 10_000
TIMED_FORMAT = "%U %r %t %p"

_STAMP = re.compile(r"(?:(\d{9,11}(?:\.\d{1,9})?)|(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*)) (?:([01]) )?|")
"""What %U or %I prints, and then %r, or else nothing."""
_RETAINED_WITHIN_NS = 2 * 10**9


def is_capture(lines: list[str], adapter: type[Adapter] = OwnProtocol) -> bool:
    return any(map(re.compile(f"{adapter.TOPIC_PATTERN} ").search, lines))


def captured_reports(
    passages: Iterator[Passage], rig: Rig, ledger: Ledger, adapter: type[Adapter] = OwnProtocol
) -> Iterator[Logged]:
    """A capture has no times, so the adapters' clock stands still."""
    topic_end = re.compile(f"{adapter.TOPIC_PATTERN} ")
    adapter_of = functools.lru_cache(MAX_DEVICES)(functools.partial(adapter, rig))
    first = None
    for line, text in numbered_lines(passages):
        if not (stripped := text.strip()):
            continue
        ledger.rows += 1
        if not (found := topic_end.search(stripped)):
            if not text.endswith("\n") and "{" not in text:
                ledger.bad_row(line, f", column {len(text) + 1}: it is cut off")
            else:
                ledger.drop("not on a device's obs topic")
            continue
        at, plant, start = _stamp(stripped).end(), int(found[1]), found.end()
        prefix = stripped[at : found.start()]
        try:
            report = adapter_of(prefix, plant).read(Message(stripped[at : start - 1], stripped[start:].encode()), 0)
        except BadReportError as error:
            ledger.bad_row(line, f", column {start + 1}: {error.kind}: {error}")
            continue
        if prefix != (first := prefix if first is None else first):
            raise InputError(
                f"line {line} starts with {prefix!r:.60}, after lines with {first!r:.60}: "
                "capture one rig's topics, with mosquitto_sub -v"
            )
        if report:
            yield Logged(line, plant, report)
        else:
            ledger.drop("part of a later observation")


def _stamp(line: str) -> re.Match[str]:
    return next(_STAMP.finditer(line))


def is_timed_capture(lines: list[str], rig: Rig) -> bool:
    """Of stock devices."""
    starts = tuple(f"{topic} " for topic in StockDevices(rig).topics) if rig.sensors else ()
    if any(line.startswith(starts, end) for line in lines if (end := _stamp(line).end())):
        return True
    if any(line.startswith(start) or f" {start}" in line for line in lines for start in starts):
        raise InputError(
            f"it is a capture with no times that can be read: make one with mosquitto_sub -F '{TIMED_FORMAT}'"
        )
    return False


def timed_reports(passages: Iterator[Passage], rig: Rig, ledger: Ledger) -> Iterator[Logged]:
    """The devices are watched as in a shadow run, on the capture's clock. The ledger counts ticks."""
    devices, first_ns, last_ns, heard = StockDevices(rig), 0, None, set()
    topics = sorted(devices.topics, key=len, reverse=True)  # one may hold a space

    def read(line: int, message: Message | None, now_ns: int) -> Iterator[Logged]:
        try:
            if report := devices.read(message, now_ns):
                ledger.rows += 1
                yield Logged(line, 0, report)
        except BadReportError as error:
            ledger.rows += 1
            ledger.drop(error.kind)

    for line, text in numbered_lines(passages):
        stamp = _stamp(text)
        if not (stamp[0] and (topic := next((one for one in topics if text.startswith(f"{one} ", stamp.end())), ""))):
            continue
        try:
            moment = datetime.fromisoformat(stamp[2]) if stamp[2] else None
        except ValueError:
            raise InputError(f"line {line} starts with {stamp[2]!r:.60}, which is not an ISO time") from None
        now_ns = round((moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else float(stamp[1])) * 1e9)
        if last_ns is not None and not -rig.period_s <= (now_ns - last_ns) / 1e9 <= MAX_SECONDS:
            raise InputError(f"at line {line} its time goes back, or jumps by over a week: split it there")
        last_ns = now_ns = max(now_ns, last_ns or 0)
        first_ns = first_ns or now_ns
        while devices.due_ns < now_ns:
            yield from read(line, None, int(devices.due_ns))
        # With no flag, a topic's first message may be an old one that the broker had kept, if it came at once.
        is_retained = stamp[3] == "1" if stamp[3] else topic not in heard and now_ns - first_ns < _RETAINED_WITHIN_NS
        heard.add(topic)
        yield from read(
            line, Message(topic, text[stamp.end() + len(topic) + 1 :].strip().encode(), is_retained), now_ns
        )
