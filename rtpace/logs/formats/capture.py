"""What `mosquitto_sub -v` prints: a topic, a space and a payload on each line. Stock devices need the time too."""

import functools
import re
from collections.abc import Iterator

from rtpace.config.rig import Rig
from rtpace.config.schema.device import MAX_SECONDS
from rtpace.core.errors import InputError
from rtpace.device.adapter import Adapter, BadReportError, Message
from rtpace.device.protocol.wire import OwnProtocol
from rtpace.device.stock.adapter import StockDevices
from rtpace.logs.device_log import Logged
from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import Ledger

CAPTURE = "capture"
MAX_DEVICES = 10_000
TIMED_FORMAT = "%U %r %t %p"

_TIMED = re.compile(r"(\d{9,11}(?:\.\d{1,9})?) ([01]) ")


def is_capture(lines: list[str], adapter: type[Adapter] = OwnProtocol) -> bool:
    return any(map(re.compile(f"{adapter.TOPIC_PATTERN} ").search, lines))


def captured_reports(
    passages: Iterator[Passage], rig: Rig, ledger: Ledger, adapter: type[Adapter] = OwnProtocol
) -> Iterator[Logged]:
    """A capture has no times, so the adapters' clock stands still."""
    topic_end = re.compile(f"{adapter.TOPIC_PATTERN} ")
    adapter_of = functools.lru_cache(MAX_DEVICES)(functools.partial(adapter, rig))
    first = None
    for passage in passages:
        for line, text in enumerate(passage.lines, passage.first_line):
            if not (stripped := text.strip()):
                continue
            ledger.rows += 1
            if not (found := topic_end.search(stripped)):
                if passage.is_open and line == passage.first_line + len(passage.lines) - 1 and "{" not in text:
                    ledger.bad_row(line, f", column {len(text) + 1}: it is cut off")
                else:
                    ledger.drop("not on a device's obs topic")
                continue
            prefix, plant, start = stripped[: found.start()], int(found[1]), found.end()
            try:
                report = adapter_of(prefix, plant).read(Message(stripped[: start - 1], stripped[start:].encode()), 0)
            except BadReportError as error:
                ledger.bad_row(line, f", column {start + 1}: {error.kind}: {error}")
                continue
            if prefix != (first := prefix if first is None else first):
                raise InputError(f"line {line} is of {prefix!r}, after lines of {first!r}: capture one rig's topics")
            if report:
                yield Logged(line, plant, report)
            else:
                ledger.drop("part of a later observation")


def is_timed_capture(lines: list[str], rig: Rig) -> bool:
    """Of stock devices."""
    starts = tuple(f"{topic} " for topic in StockDevices(rig).topics) if rig.sensors else ()
    if any(line.startswith(starts) for line in lines):
        raise InputError(f"it is a capture with no times: make one with mosquitto_sub -t '#' -F '{TIMED_FORMAT}'")
    return any((found := _TIMED.match(line)) and line.startswith(starts, found.end()) for line in lines)


def timed_reports(passages: Iterator[Passage], rig: Rig, ledger: Ledger) -> Iterator[Logged]:
    """The devices are watched as in a shadow run, on the capture's clock. The ledger counts ticks."""
    devices, last_ns = StockDevices(rig), None
    topics = sorted(devices.topics, key=len, reverse=True)  # one may hold a space

    def read(line: int, message: Message | None, now_ns: int) -> Iterator[Logged]:
        try:
            if report := devices.read(message, now_ns):
                ledger.rows += 1
                yield Logged(line, 0, report)
        except BadReportError as error:
            ledger.rows += 1
            ledger.drop(error.kind)

    for passage in passages:
        for line, text in enumerate(passage.lines, passage.first_line):
            found = _TIMED.match(text)
            if not (found and (topic := next((one for one in topics if text.startswith(f"{one} ", found.end())), ""))):
                continue
            now_ns = round(float(found[1]) * 1e9)
            if last_ns is not None and not -rig.period_s <= (now_ns - last_ns) / 1e9 <= MAX_SECONDS:
                raise InputError(f"at line {line} its time goes back, or jumps by over a week: split it there")
            last_ns = now_ns = max(now_ns, last_ns or 0)
            while devices.due_ns < now_ns:
                yield from read(line, None, int(devices.due_ns))
            payload = text[found.end() + len(topic) + 1 :].strip().encode()
            yield from read(line, Message(topic, payload, found[2] == "1"), now_ns)
