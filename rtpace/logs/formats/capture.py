"""What `mosquitto_sub -v` prints: a topic, a space and a payload on each line."""

import re
from collections.abc import Iterator

from rtpace.config.rig import BadReportError
from rtpace.device.protocol.messages import Report
from rtpace.device.protocol.wire import decode_report
from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import Ledger

CAPTURE = "capture"
REPORT_LINE = re.compile(r"(.*?)/device/(\d{1,4})/obs (.*)")


def captured_reports(passages: Iterator[Passage], ledger: Ledger) -> Iterator[tuple[int, str, int, Report]]:
    """The line, topic prefix, plant and report of each observation."""
    for passage in passages:
        for line, text in enumerate(passage.lines, passage.first_line):
            if not text.strip():
                continue
            ledger.rows += 1
            if not (found := REPORT_LINE.fullmatch(text.strip())):
                if passage.is_open and line == passage.first_line + len(passage.lines) - 1 and "{" not in text:
                    ledger.bad_row(line, f", column {len(text) + 1}: it is cut off")
                else:
                    ledger.drop("not on a device's obs topic")
                continue
            try:
                yield line, found[1], int(found[2]), decode_report(found[3].encode())
            except BadReportError as error:
                ledger.bad_row(line, f", column {found.start(3) + 1}: {error.kind}: {error}")
