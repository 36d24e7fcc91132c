"""The device protocol's topics and JSON. docs/protocol.md describes every field."""

import contextlib
import itertools
import json
import math
import re
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic_core import from_json

from rtpace.config.outputs import OutputRules
from rtpace.config.rig import Rig
from rtpace.config.schema.device import MAX_MAGNITUDE
from rtpace.core.actions import Action
from rtpace.device.adapter import Adapter, BadReportError, Command, Glimpse, Message, Report, SafeCommand

NAMED, CONTINUOUS = 1, 2
"""The protocol's versions."""
MAX_MESSAGE_BYTES = 4096
MAX_COUNT = 2**53

_MAX_US = MAX_COUNT // 1000
_MAX_FLOAT = sys.float_info.max
_BARE_NON_FINITE = re.compile(rb"(-?nan)\b|\binf\b")


class OwnProtocol(Adapter):
    """The controller's side, as an adapter. The device keeps the time, so each message is one report."""

    TOPIC_PATTERN: ClassVar[str] = r"/device/(\d{1,4})/obs"

    def __init__(self, rig: Rig, prefix: str, plant: int) -> None:
        self.topics: Sequence[str] = [report_topic(prefix, plant)]
        self._command_topic = command_topic(prefix, plant)
        self._version = version_for(rig.safe_action)

    def read(self, message: Message | None, now_ns: int) -> Report | None:
        return decode_report(message.payload, message.retained, self._version) if message else None

    def write(self, command: Command | SafeCommand) -> list[tuple[str, bytes]]:
        return [(self._command_topic, encode_command(command))]


def version_for(action: Action) -> int:
    return CONTINUOUS if isinstance(action, tuple) else NAMED


def report_topic(prefix: str, plant: int) -> str:
    return f"{prefix}/device/{plant}/obs"


def command_topic(prefix: str, plant: int) -> str:
    return f"{prefix}/device/{plant}/cmd"


def encode_report(report: Report) -> bytes:
    return _encode(
        v=version_for(report.action),
        boot=report.power_up,
        n=report.tick,
        dt=report.interval_us,
        obs=report.signals,
        **{"u" if isinstance(report.action, tuple) else "a": report.action},
        out=[one if math.isfinite(one.slew_per_s) else one[:-1] for one in report.outputs] or None,
        cmd=report.command,
        lag=report.lag_us or None,
        rtt=report.round_trip_us,
        r=report.reward,
        ep=report.episode or None,
        end=report.end,
        ready=None if report.ready else False,
    )


def decode_report(payload: bytes, retained: bool = False, version: int = NAMED) -> Report:
    if retained:
        raise BadReportError("retained message", "the broker kept it, so its age is unknown: publish without retain")
    fields = _decode(payload)
    if not isinstance(readings := fields.get("obs"), list):
        raise _bad_field(fields, "obs", "a list of numbers")
    signals = tuple(map(as_reading, readings))
    if fields["v"] != version:  # it would ignore a limit's action, so it gets no answer but a stop
        has, needs = ("named actions", "actions") if fields["v"] == NAMED else ("continuous outputs", "outputs")
        detail = f"the device speaks version {fields['v']} and so has {has}: the file needs device.{needs}"
        raise BadReportError("wrong version", detail, Glimpse(signals, None))
    try:
        return _report(fields, signals)
    except BadReportError as error:
        error.glimpse = Glimpse(signals, None)
        with contextlib.suppress(BadReportError):
            error.glimpse = Glimpse(signals, (_count(fields, "boot"), _count(fields, "n")))
        raise


def _report(fields: dict[str, Any], signals: tuple[float, ...]) -> Report:
    end = fields.get("end")
    if end not in (None, "terminated", "truncated"):
        raise _bad_field(fields, "end", '"terminated" or "truncated"')
    return Report(
        _count(fields, "boot"),
        _count(fields, "n"),
        _duration(fields, "dt"),
        signals,
        _action(fields),
        as_reading(fields["r"]) if "r" in fields else None,
        _count(fields, "ep") if "ep" in fields else 0,
        end,
        _flag(fields, "ready") if "ready" in fields else True,
        _count(fields, "cmd") if "cmd" in fields else None,
        _duration(fields, "lag") if "lag" in fields else 0,
        _duration(fields, "rtt") if "rtt" in fields else None,
        _outputs(fields) if fields["v"] == CONTINUOUS else (),
    )


def _action(fields: dict[str, Any]) -> Action:
    if fields["v"] == NAMED:
        return _count(fields, "a")
    if not (values := _numbers(_required(fields, "u"))):
        raise BadReportError("bad field", '"u" must be a list with a number for each output')
    return values


def _outputs(fields: dict[str, Any]) -> tuple[OutputRules, ...]:
    given = _required(fields, "out")
    rows = list(map(_numbers, given)) if isinstance(given, list) else []
    if len(rows) != len(fields["u"]) or not {3, 4}.issuperset(map(len, rows)):
        raise BadReportError("bad field", '"out" must have [lowest, highest, safe] and any slew for each value of "u"')
    return tuple(itertools.starmap(OutputRules, rows))


def _numbers(given: Any) -> tuple[float, ...]:
    """Empty unless it is a list of finite numbers."""
    numbers = tuple(map(as_reading, given)) if isinstance(given, list) else ()
    for number in numbers:
        if not -MAX_MAGNITUDE <= number <= MAX_MAGNITUDE:
            return ()
    return numbers


def encode_command(command: Command | SafeCommand) -> bytes:
    if isinstance(command, SafeCommand):
        return b'{"v":%d,"stop":true}' % NAMED  # which a device of either version obeys
    power_up, tick, action, expiry_ms, at_next_tick, reset, jump = command
    flags = b',"next":true' * at_next_tick + b',"reset":true' * reset + b',"jump":true' * jump
    if isinstance(action, tuple):
        version, acting = CONTINUOUS, b'"u":[%b]' % ",".join(map(str, action)).encode()
    else:
        version, acting = NAMED, b'"a":%d' % action
    return b'{"v":%d,"boot":%d,"n":%d,%b,"ttl":%d%b}' % (version, power_up, tick, acting, expiry_ms, flags)


def decode_command(payload: bytes) -> Command | SafeCommand:
    fields = _decode(payload)
    if _flag(fields, "stop"):
        return SafeCommand()
    power_up, tick, expiry_ms = (_count(fields, key) for key in ("boot", "n", "ttl"))
    flags = (_flag(fields, key) for key in ("next", "reset", "jump"))
    return Command(power_up, tick, _action(fields), expiry_ms, *flags)


def with_json_spelling(payload: bytes) -> bytes:
    """MicroPython and printf write a bare nan or inf. One such reading must not hide the others from the limits."""
    return _BARE_NON_FINITE.sub(lambda bare: b"NaN" if bare[1] else b"Infinity", payload)


def from_device_json(payload: bytes) -> Any:
    """It raises a ValueError or a RecursionError. The standard library is slower, but takes more, such as a BOM."""
    try:
        return from_json(payload)
    except ValueError:
        return json.loads(with_json_spelling(payload))


def _encode(**fields: Any) -> bytes:
    present = {key: value for key, value in fields.items() if value is not None}
    return json.dumps(present, separators=(",", ":")).encode()


def _decode(payload: bytes) -> dict[str, Any]:
    if not payload:
        raise BadReportError("empty message", "it has no bytes")
    if len(payload) > MAX_MESSAGE_BYTES:
        raise BadReportError("oversized message", f"{len(payload):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
    try:
        fields = from_device_json(payload)
    except (ValueError, RecursionError):
        raise BadReportError("not JSON", repr(payload[:200])) from None
    if not isinstance(fields, dict):
        raise BadReportError("not a JSON object", repr(payload[:200]))
    if (version := _count(fields, "v")) not in (NAMED, CONTINUOUS):
        raise BadReportError("wrong version", f'"v" is {version}, and this rtpace speaks {NAMED} and {CONTINUOUS}')
    return fields


def _required(fields: dict[str, Any], key: str) -> Any:
    if key not in fields:
        raise BadReportError("missing field", f'there is no "{key}"')
    return fields[key]


def _count(fields: dict[str, Any], key: str) -> int:
    if type(value := fields.get(key)) is not int or not 0 <= value <= MAX_COUNT:
        raise _bad_field(fields, key, "a whole number from 0")
    return value


def _duration(fields: dict[str, Any], key: str) -> float:
    if not 0.0 <= (value := as_reading(fields.get(key))) <= _MAX_US:
        raise _bad_field(fields, key, "microseconds from 0")
    return value


def as_reading(value: Any) -> float:
    """NaN for what is no number."""
    if type(value) is float:
        return value
    if type(value) is not int:
        return math.nan
    return float(value) if abs(value) <= _MAX_FLOAT else math.inf if value > 0 else -math.inf


def _flag(fields: dict[str, Any], key: str) -> bool:
    if not isinstance(value := fields.get(key, False), bool):
        raise _bad_field(fields, key, "true or false")
    return value


def _bad_field(fields: dict[str, Any], key: str, expected: str) -> BadReportError:
    value = _required(fields, key)
    given = "a list or an object" if isinstance(value, list | dict) else json.dumps(value)  # those nest to any depth
    return BadReportError("bad field", f'"{key}" must be {expected}, not {given:.60}')
