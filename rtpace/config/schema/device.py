"""The `device` section. docs/hardware.md and docs/stock-devices.md describe it."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from rtpace.core.actions import MAX_CONTINUOUS
from rtpace.core.settings import Code, Section

MAX_HISTORY_TICKS = 1000
MAX_LIMITS = 64
MAX_MAGNITUDE = 1e30
"""Far from overflow in any distance or derived rate, and below the largest float that sensors use for "no reading"."""
MAX_SECONDS = 7 * 86_400
MAX_SENSORS = 32
MAX_TOPIC_CHARACTERS = 256
LONGEST_TIMERS_S = {"tasmota": 64_800, "shelly": MAX_SECONDS, "zigbee2mqtt": 6553}
"""Of the kinds that have an off-timer."""
FIRST_RELAYS: dict[str | None, int] = {"tasmota": 1, "shelly": 0}


def _one_topic(topic: str) -> str:
    if "+" in topic or "#" in topic:
        raise ValueError(f"the topic {topic!r} has a wildcard: name one device's topic, without + or #")
    if not topic.isprintable():
        raise ValueError(f"the topic {topic!r} has a character that cannot be printed")
    return topic


Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
Window = tuple[float, float]
Value = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Topic = Annotated[str, Field(min_length=1, max_length=MAX_TOPIC_CHARACTERS), AfterValidator(_one_topic)]


class SensorEntry(Section):
    topic: Topic
    field: str | None = Field(default=None, min_length=1, max_length=MAX_TOPIC_CHARACTERS)
    scale: Value = 1.0
    offset: Value = 0.0
    max_age_s: float | None = Field(default=None, gt=0, le=MAX_SECONDS)
    availability: Topic | None = None

    @model_validator(mode="after")
    def _can_change(self) -> Self:
        if not self.scale:
            raise ValueError(f"the scale must not be 0, or no limit would see the reading on {self.topic}")
        return self


class OutputEntry(Section):
    """With a `kind` it is a stock device's, and may leave out `range` and `safe`."""

    range: tuple[Value, Value] | None = None
    safe: float | None = None
    slew_per_s: float | None = Field(default=None, gt=0)
    kind: Literal["tasmota", "shelly", "zigbee2mqtt", "esphome", "generic"] | None = None
    topic: Topic | None = None
    command_topic: Topic | None = None
    channel: Annotated[int, Field(ge=0, le=255)] | Annotated[str, Field(pattern=r"^(number/)?[\w-]{1,128}$")] | None = (
        None
    )
    min_on_s: Seconds = 0.0
    min_off_s: Seconds = 0.0
    protected_by: str | None = Field(default=None, pattern=r"\S", max_length=1000)

    @property
    def is_switch(self) -> bool:
        return self.range is None

    @property
    def is_dimmer(self) -> bool:
        """Its value is in per cent, and 0 is off. Any other with a range takes a number in the device's own units."""
        others = {"zigbee2mqtt": self.channel not in (None, "brightness"), "esphome": "/" in str(self.channel)}
        return not (self.is_switch or self.kind in (None, "generic") or others.get(self.kind or ""))

    @property
    def ends(self) -> Window:
        return self.range or (0.0, 1.0)

    @property
    def safe_value(self) -> float:
        return self.ends[0] if self.safe is None else self.safe

    @property
    def has_timer(self) -> bool:
        return self.kind in LONGEST_TIMERS_S and (self.is_switch or self.kind != "zigbee2mqtt")

    def mistake(self) -> str | None:
        """It begins with the setting's name."""
        (lowest, highest), safe, kind = self.ends, self.safe_value, self.kind
        is_stock = bool(kind or self.topic or self.command_topic or self.channel or self.protected_by)
        needed = ("kind", "topic", *["channel"] * (kind == "esphome")) if is_stock else ("range", "safe")
        first_relay = FIRST_RELAYS.get(kind)
        is_rounded = (self.is_dimmer or kind == "zigbee2mqtt") and any(one % 1 for one in (lowest, highest, safe))
        is_relay = isinstance(self.channel, int) and self.channel >= (first_relay or 0)
        mistakes = {
            **{f"{setting} is missing": getattr(self, setting) is None for setting in needed},
            f"range must be [lowest, highest], not [{lowest:g}, {highest:g}]": not lowest < highest,
            f"safe is {safe:g}, outside [{lowest:g}, {highest:g}]": not lowest <= safe <= highest,
            "safe must be 0 or 1 for a switch": self.is_switch and safe not in (0, 1),
            f"safe must be 0, since the timer of a {kind} turns it off": self.has_timer and self.safe,
            "range must be [0, at most 100] for a dimmer": self.is_dimmer and (lowest != 0 or highest > 100),
            f"range and safe must be whole numbers, which is all that this {kind} output is sent": is_rounded,
            "range is missing for a number": self.is_switch and "/" in str(self.channel),
            "slew_per_s needs a range": self.is_switch and self.slew_per_s,
            "min_on_s and min_off_s are for a switch": self.range and (self.min_on_s or self.min_off_s),
            'command_topic is for kind = "generic"': self.command_topic and kind != "generic",
            "command_topic must differ from topic": self.command_topic and self.command_topic == self.topic,
            'channel is not for kind = "generic"': self.channel is not None and kind == "generic",
            f"channel must be a number from {first_relay}": None not in (first_relay, self.channel) and not is_relay,
        }
        return next((text for text, is_made in mistakes.items() if is_made), None)


class DerivedEntry(Section):
    kind: Literal["past", "rate", "mean"]
    of: str
    ticks: int = Field(default=1, ge=1, le=MAX_HISTORY_TICKS)
    wrap: float | None = Field(default=None, gt=0)


class LimitEntry(Section):
    of: str
    below: float | None = None
    above: float | None = None
    action: str | dict[str, float] | None = None
    rearm: bool
    margin: NonNegativeFloat = 0.0

    @property
    def inside(self) -> Window:
        return -math.inf if self.below is None else self.below, math.inf if self.above is None else self.above

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError(f"the limit on {self.of} needs `below` or `above`")
        if self.inside[0] + self.margin >= self.inside[1] - self.margin:
            raise ValueError(f"the limit on {self.of} leaves no room between `below` and `above`, with its margin")
        return self


class DeviceSection(Section):
    observations: list[str]
    sensors: dict[str, SensorEntry] = Field(default={}, max_length=MAX_SENSORS)
    actions: list[str] = []
    safe_action: str | None = None
    action_values: dict[str, Value | list[Value]] = {}
    outputs: dict[str, OutputEntry] = Field(default={}, max_length=MAX_CONTINUOUS)
    reward: Code | None = None
    apply: Literal["now", "next"] = "now"
    expiry_s: Seconds | None = None
    period_tolerance: float = Field(default=0.1, gt=0, le=0.5)
    max_lag: float = Field(default=0.25, gt=0, le=0.5)
    resets: bool = False
    terminates: bool = False
    shadow: bool = False
    no_limits: bool = False
    ranges: dict[str, Window] = {}
    ready: dict[str, Window] = {}
    derived: dict[str, DerivedEntry] = {}
    limits: dict[str, LimitEntry] = Field(default={}, max_length=MAX_LIMITS)
    min_on_s: dict[str, Seconds] = {}
    min_off_s: dict[str, Seconds] = {}

    @property
    def has_minimum_times(self) -> bool:
        of_switches = (one.min_on_s or one.min_off_s for one in self.outputs.values())
        return any([*self.min_on_s.values(), *self.min_off_s.values(), *of_switches])

    @model_validator(mode="before")
    @classmethod
    def _sensors_are_the_observations(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(sensors := given.get("sensors"), dict) and sensors:
            return {"observations": list(sensors), **given}
        return given

    @model_validator(mode="after")
    def _stock_devices_or_firmware(self) -> Self:
        for name, output in self.outputs.items():
            if mistake := output.mistake():
                raise ValueError(f"device.outputs.{name}.{mistake}")
        stock = [
            (one.kind, one.topic, one.channel or FIRST_RELAYS.get(one.kind))
            for one in self.outputs.values()
            if one.kind
        ]
        if not (self.sensors or stock):
            return self
        if not (self.sensors and stock and len(stock) == len(self.outputs)):
            raise ValueError("stock devices need device.sensors, and device.outputs that each have a kind and a topic")
        if len(set(stock)) < len(stock):
            raise ValueError("two of device.outputs have the same topic and channel")
        if set(self.observations) != set(self.sensors):
            raise ValueError("device.sensors are the observations: leave out device.observations")
        if self.apply == "next" or self.resets or self.terminates:
            raise ValueError("device.apply, device.resets and device.terminates are not for stock devices")
        return self

    @model_validator(mode="after")
    def _named_actions_or_outputs(self) -> Self:
        if not (self.outputs or self.actions):
            raise ValueError("device.actions is missing (for continuous values, give device.outputs instead)")
        if not self.outputs and self.safe_action is None:
            raise ValueError("device.safe_action is missing")
        for setting in ("actions", "safe_action", "action_values", "min_on_s", "min_off_s"):
            if self.outputs and getattr(self, setting):
                raise ValueError(f"device.{setting} is for named actions, and this device has device.outputs")
        for name in self.outputs:
            if name in (*self.observations, *self.derived):
                raise ValueError(f"device.outputs.{name} has the name of an observation")
        return self
