"""What `mosquitto_sub -v` prints: a topic, a space and a payload on each line."""

import functools
import re
from collections.abc import Iterator

from rtpace.config.rig import Rig
from rtpace.core.errors import InputError
from rtpace.device.adapter import Adapter, BadReportError, Message
from rtpace.device.protocol.wire import OwnProtocol
from rtpace.logs.device_log import Logged
from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import Ledger

CAPTURE = "capture"
MAX_DEVICES = 10_000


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
