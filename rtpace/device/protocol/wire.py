"""The device protocol's topics and JSON. docs/protocol.md describes every field."""

import contextlib
import json
import math
import re
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from rtpace.config.outputs import OutputRules
from rtpace.config.rig import Rig
from rtpace.config.schema.device import MAX_MAGNITUDE
from rtpace.core.actions import Action
from rtpace.device.adapter import Adapter, BadReportError, Command, Glimpse, Message, Report, SafeCommand

NAMED, CONTINUOUS = 1, 2
"""The protocol's versions."""
MAX_MESSAGE_BYTES = 4096
MAX_COUNT = 2**53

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
        **_action_field(report.action),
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
    if not isinstance(readings := _required(fields, "obs"), list):
        raise _bad_field("obs", readings, "a list of numbers")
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
        raise _bad_field("end", end, '"terminated" or "truncated"')
    return Report(
        power_up=_count(fields, "boot"),
        tick=_count(fields, "n"),
        interval_us=_duration(fields, "dt"),
        signals=signals,
        action=_action(fields),
        reward=as_reading(fields["r"]) if "r" in fields else None,
        episode=_count(fields, "ep") if "ep" in fields else 0,
        end=end,
        ready=_flag(fields, "ready", True),
        command=_count(fields, "cmd") if "cmd" in fields else None,
        lag_us=_duration(fields, "lag") if "lag" in fields else 0,
        round_trip_us=_duration(fields, "rtt") if "rtt" in fields else None,
        outputs=_outputs(fields) if fields["v"] == CONTINUOUS else (),
    )


def _action_field(action: Action) -> dict[str, Action]:
    return {"u" if isinstance(action, tuple) else "a": action}


def _action(fields: dict[str, Any]) -> Action:
    if fields["v"] == NAMED:
        return _count(fields, "a")
    if not (values := _numbers(_required(fields, "u"))):
        raise BadReportError("bad field", '"u" must be a list with a number for each output')
    return values


def _outputs(fields: dict[str, Any]) -> tuple[OutputRules, ...]:
    given = _required(fields, "out")
    rows = list(map(_numbers, given)) if isinstance(given, list) else []
    if len(rows) != len(fields["u"]) or any(len(row) not in (3, 4) for row in rows):
        raise BadReportError("bad field", '"out" must have [lowest, highest, safe] and any slew for each value of "u"')
    return tuple(OutputRules(*row) for row in rows)


def _numbers(given: Any) -> tuple[float, ...]:
    """Empty unless it is a list of finite numbers."""
    numbers = tuple(map(as_reading, given)) if isinstance(given, list) else ()
    return numbers if all(abs(number) <= MAX_MAGNITUDE for number in numbers) else ()


def encode_command(command: Command | SafeCommand) -> bytes:
    if isinstance(command, SafeCommand):
        return _encode(v=NAMED, stop=True)  # which a device of either version obeys
    return _encode(
        v=version_for(command.action),
        boot=command.power_up,
        n=command.tick,
        **_action_field(command.action),
        ttl=command.expiry_ms,
        next=command.at_next_tick or None,
        reset=command.reset or None,
        jump=command.jump or None,
    )


def decode_command(payload: bytes) -> Command | SafeCommand:
    fields = _decode(payload)
    if _flag(fields, "stop", False):
        return SafeCommand()
    power_up, tick, expiry_ms = (_count(fields, key) for key in ("boot", "n", "ttl"))
    flags = (_flag(fields, key, False) for key in ("next", "reset", "jump"))
    return Command(power_up, tick, _action(fields), expiry_ms, *flags)


def with_json_spelling(payload: bytes) -> bytes:
    """MicroPython and printf write a bare nan or inf. One such reading must not hide the others from the limits."""
    return _BARE_NON_FINITE.sub(lambda bare: b"NaN" if bare[1] else b"Infinity", payload)


def _encode(**fields: Any) -> bytes:
    present = {key: value for key, value in fields.items() if value is not None}
    return json.dumps(present, separators=(",", ":")).encode()


def _decode(payload: bytes) -> dict[str, Any]:
    if not payload:
        raise BadReportError("empty message", "it has no bytes")
    if len(payload) > MAX_MESSAGE_BYTES:
        raise BadReportError("oversized message", f"{len(payload):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
    try:
        fields = json.loads(with_json_spelling(payload))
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
    value = _required(fields, key)
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise _bad_field(key, value, "a whole number from 0")
    return value


def _duration(fields: dict[str, Any], key: str) -> float:
    value = as_reading(_required(fields, key))
    if not 0 <= value <= MAX_COUNT // 1000:
        raise _bad_field(key, fields[key], "microseconds from 0")
    return value


def as_reading(value: Any) -> float:
    """NaN for what is no number."""
    if type(value) not in (int, float) or value != value:
        return math.nan
    return float(value) if abs(value) <= sys.float_info.max else math.inf if value > 0 else -math.inf


def _flag(fields: dict[str, Any], key: str, default: bool) -> bool:
    value = fields.get(key, default)
    if not isinstance(value, bool):
        raise _bad_field(key, value, "true or false")
    return value


def _bad_field(key: str, value: Any, expected: str) -> BadReportError:
    given = "a list or an object" if isinstance(value, list | dict) else json.dumps(value)  # those nest to any depth
    return BadReportError("bad field", f'"{key}" must be {expected}, not {given:.60}')
