"""Discovery messages become settings. Anyone on the broker may have written them, so none of it is trusted."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

TOPICS = (
    *("homeassistant/+/+/config", "homeassistant/+/+/+/config"),
    *("tasmota/discovery/+/config", "tasmota/discovery/+/sensors"),
    "+/online",  # all that a Shelly retains
)
MAX_TEXT, MAX_NAME, MAX_PARTS = 200, 48, 256
"""The characters of a topic or a template, those of a name, and the sensors and outputs of one message."""
MAX_AGES_S = {"tasmota": 660, "esphome": 300, "shelly": 7500}
"""Somewhat over the usual time between two reports, or over two where that is short."""
HOURLY_AGE_S = 3900

_LONG_KEYS = {
    **{"avty": "availability", "avty_t": "availability_topic", "cmd_t": "command_topic", "cmps": "components"},
    **{"cmd_tpl": "command_template", "dev": "device", "dev_cla": "device_class", "ent_cat": "entity_category"},
    **{"exp_aft": "expire_after", "o": "origin", "p": "platform", "pl_avail": "payload_available", "t": "topic"},
    **{"pl_off": "payload_off", "pl_on": "payload_on", "stat_cla": "state_class", "stat_t": "state_topic"},
    **{"unit_of_meas": "unit_of_measurement", "val_tpl": "value_template", "ids": "identifiers"},
}
_KEY = r"""\.([A-Za-z_]\w*)|\['([^'.\\]+)'\]|\["([^".\\]+)"\]"""
_HARMLESS_FILTER = r"\| *(?:float|is_defined|round)(?:\(\d?\))? *"
_PLAIN_TEMPLATE = re.compile(rf"\{{\{{ *(?:value|value_json(?P<path>(?:{_KEY})*)) *(?:{_HARMLESS_FILTER})*\}}\}}")


@dataclass(frozen=True)
class Found:
    name: str
    role: Literal["sensor", "output"]
    settings: dict[str, Any] = field(default_factory=dict)
    """Its entry in `device.sensors` or `device.outputs`."""
    unit: str = ""
    problem: str | None = None
    """Why it has no settings."""


class _UnusableError(Exception):
    pass


def found_in(messages: Mapping[str, bytes]) -> list[Found]:
    """From the last payload of each topic. The names are distinct, and do not depend on the order of arrival."""
    named: dict[str, Found] = {}
    for topic in sorted(messages):
        levels = topic.split("/")
        if levels[-1] == "online":
            each = _of_shelly(levels[0]) if messages[topic] == b"true" else []
        elif levels[0] == "homeassistant":
            each = list(_of_home_assistant(levels, _parsed(messages[topic])))
        elif levels[-1] == "config":
            sensors = _parsed(messages.get(topic.removesuffix("config") + "sensors", b""))
            each = list(_of_tasmota(_parsed(messages[topic]), _table(sensors.get("sn"))))
        else:
            continue
        for one in each[:MAX_PARTS]:
            name = _slug(one.name)
            name = f"{name}_{len(named)}" if name in named else name
            named[name] = _checked(replace(one, name=name))
    return sorted(named.values(), key=lambda one: one.name)


def field_of(template: str) -> str | None:
    """The dotted path that a plain template reads, or "" for the whole payload. It is matched, and never evaluated."""
    if len(template) > MAX_TEXT or not (match := _PLAIN_TEMPLATE.fullmatch(template.strip())):
        return None
    return ".".join("".join(quoted) for quoted in re.findall(_KEY, match["path"] or ""))


def _of_home_assistant(levels: list[str], config: dict[str, Any]) -> Iterator[Found]:
    config = _spelled_out(config)
    parts = _table(config.get("components")) if levels[1] == "device" else {levels[-2]: {"platform": levels[1]}}
    for key, part in list(parts.items())[:MAX_PARTS]:
        entity = config | _spelled_out(part)
        platform, origin = _text(entity.get("platform")), _text(_table(entity.get("origin")).get("name"))
        is_reading = platform == "sensor" and entity.keys() & {"unit_of_measurement", "state_class"}
        is_output = platform in ("switch", "light", "number") and "command_topic" in entity
        if entity.get("entity_category") or origin == "rtpace" or not (is_reading or is_output):
            continue
        own = _text(entity.get("name")) or (_text(entity.get("device_class")) if is_reading else "")
        device = _text(_table(entity.get("device")).get("name"))
        name = (own if own.startswith(device) else f"{device} {own}") or key
        found = Found(name, "sensor" if is_reading else "output", unit=_text(entity.get("unit_of_measurement")))
        try:
            yield replace(found, settings=_sensor(entity) if is_reading else _output(entity, platform))
        except _UnusableError as error:
            yield replace(found, problem=str(error))


def _sensor(entity: dict[str, Any]) -> dict[str, Any]:
    topic, expiry_s = _topic(entity, entity.get("state_topic")), entity.get("expire_after")
    usual_s = MAX_AGES_S["esphome"] if re.fullmatch(r".+/sensor/[^/]+/state", topic) else HOURLY_AGE_S
    listed = entity.get("availability")
    # A bridge's comes first. Its starts must be seen, and a sensor finds it by itself only under the usual base topic.
    at = 0 if _is_zigbee(entity) and not topic.startswith("zigbee2mqtt") else -1
    own = _spelled_out(listed[at] if isinstance(listed, list) and listed else listed)
    is_plain = _text((own or entity).get("payload_available", "online")).lower() in ("online", "true")
    return {
        "topic": topic,
        "field": _field(entity) or None,
        "max_age_s": expiry_s if type(expiry_s) is int and 0 < expiry_s <= 86_400 else usual_s,
        "availability": (is_plain and _topic(entity, own.get("topic", entity.get("availability_topic")))) or None,
    }


def _output(entity: dict[str, Any], platform: str) -> dict[str, Any]:
    command, state = _topic(entity, entity["command_topic"]), _topic(entity, entity.get("state_topic"))
    is_dimmer = platform == "light" and (
        entity.get("brightness") or entity.get("supported_color_modes") == ["brightness"]
    )
    if _is_zigbee(entity) and command == f"{state}/set" and platform in ("switch", "light"):
        return {"kind": "zigbee2mqtt", "topic": state, "range": [0, 100] if is_dimmer else None}
    node = re.fullmatch(rf"(.+)/{platform}/([\w-]+)/command", command)
    node = node if state == command.removesuffix("command") + "state" else None
    if node and is_dimmer:
        return {"kind": "esphome", "topic": node[1], "channel": node[2], "range": [0, 100]}
    words = entity.get("payload_on", "ON"), entity.get("payload_off", "OFF")
    has_templates = "command_template" in entity or _field(entity)
    if platform not in ("switch", "number") or has_templates or words != ("ON", "OFF"):
        raise _UnusableError(f"this {platform} does not take and report a bare ON, OFF or number")
    ends = [entity.get("min", 1), entity.get("max", 100)]
    if not all(type(end) in (int, float) and abs(end) < 1e9 for end in ends):
        raise _UnusableError("its min or max is no number")
    given = {"range": ends if platform == "number" else None}
    if node:
        return {"kind": "esphome", "topic": node[1], "channel": "number/" * (platform == "number") + node[2]} | given
    return {"kind": "generic", "topic": state, "command_topic": command} | given


def _is_zigbee(entity: dict[str, Any]) -> bool:
    return "zigbee2mqtt" in str(_spelled_out(entity.get("device")).get("identifiers"))


def _field(entity: dict[str, Any]) -> str:
    template = str(entity.get("value_template", "{{ value }}"))
    if (path := field_of(template)) is None:
        raise _UnusableError(f"its template is not understood: {template:.80}")
    return path


def _of_tasmota(config: dict[str, Any], readings: dict[str, Any]) -> Iterator[Found]:
    if not (topic := _text(config.get("t"))):
        return
    name, relays = _text(config.get("dn")), config.get("rl")
    name = topic if name in ("", "Tasmota") else name
    is_usual = (config.get("ft"), config.get("tp")) == ("%prefix%/%topic%/", ["cmnd", "stat", "tele"])
    problem = None if is_usual else f"its FullTopic or prefixes are not the default: {config.get('ft')!s:.80}"
    kinds = {at: kind for at, kind in enumerate(relays[:32] if isinstance(relays, list) else [], 1) if kind in (1, 2)}
    for at, kind in kinds.items():
        is_dimmer, channel = kind == 2 and config.get("lt_st"), None if list(kinds) == [1] else at
        settings = {"kind": "tasmota", "topic": topic, "channel": channel, "range": [0, 100] if is_dimmer else None}
        yield Found(f"{name} {channel or ''}", "output", settings, problem=problem)
    for part, values in readings.items():
        for key, value in _table(values).items() if not part.startswith("ESP32") else ():  # its own chip's heat
            if type(value) in (int, float) and "." not in part + key:
                settings = {"topic": f"tele/{topic}/SENSOR", "field": f"{part}.{key}"}
                settings |= {"max_age_s": MAX_AGES_S["tasmota"], "availability": f"tele/{topic}/LWT"}
                unit = f"°{_text(readings.get('TempUnit'))}" if key == "Temperature" else ""
                yield Found(f"{name} {part} {key}", "sensor", settings, unit, problem)


def _of_shelly(topic: str) -> list[Found]:
    """It describes nothing, but by default its topic begins with its model."""
    if re.match(r"shelly(plus)?ht(g\d)?-", topic):
        settings = {"topic": f"{topic}/status/temperature:0", "field": "tC", "max_age_s": MAX_AGES_S["shelly"]}
        return [Found(f"{topic} temperature", "sensor", settings, "°C")]
    if re.match(r"shelly(plus|pro)?(plug|1)\w*-", topic):
        return [Found(topic, "output", {"kind": "shelly", "topic": topic})]
    return []


def _checked(found: Found) -> Found:
    settings, problem = {key: value for key, value in found.settings.items() if value is not None}, found.problem
    for key, text in settings.items():
        if isinstance(text, str) and not (0 < len(text) <= MAX_TEXT and text.isprintable()):
            problem = problem or f"its {key} is not 1 to {MAX_TEXT} printable characters: {text:.80}"
        elif key != "field" and isinstance(text, str) and {"+", "#"} & set(text):
            problem = problem or f"its {key} has a wildcard: {text}"
    return replace(found, settings={} if problem else settings, problem=problem, unit=found.unit[:12])


def _topic(entity: dict[str, Any], given: Any) -> str:
    topic, base = _text(given), _text(entity.get("~")) or "~"
    return base + topic[1:] if topic.startswith("~") else topic[:-1] + base if topic.endswith("~") else topic


def _slug(name: str) -> str:
    plain = "".join(one for one in unicodedata.normalize("NFKD", name[:MAX_TEXT]) if not unicodedata.combining(one))
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", plain).lower()))[:MAX_NAME] or "unnamed"


def _spelled_out(table: Any) -> dict[str, Any]:
    return {_LONG_KEYS.get(key, key): value for key, value in _table(table).items()}


def _parsed(payload: bytes) -> dict[str, Any]:
    try:
        return _table(json.loads(payload))
    except (ValueError, RecursionError):
        return {}


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
