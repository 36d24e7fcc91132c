"""What the four makers' stand-ins share. Messages and seconds go in, and messages come out.

Whoever drives one subscribes to its `topics`, leaves its `will` with the broker, calls `connect` each time that the
link comes up, and calls `advance` often. What it sends while the link is down is lost.
"""

import json
import math
import zlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

from rtpace.device.adapter import Message

Output = Literal["switch", "dimmer"] | None


class StandIn(ABC):
    """One device, with an output, a thermometer or both. A test may change its public settings at any time."""

    REBOOT_DROPS_LINK: ClassVar[bool] = True
    topics: list[str]
    will: Message
    report_every_s: float
    report_change_k: float = math.inf

    def __init__(self, topic: str, output: Output = "switch", has_thermometer: bool = False) -> None:
        self.topic, self.output, self.has_thermometer = topic, output, has_thermometer
        self.is_on = False
        self.brightness = 1.0
        """From 0 to 1. It is kept while the output is off."""
        self.celsius: float | None = None
        """What the thermometer measures. None if its probe has failed."""
        self.mac = f"A4CF{zlib.crc32(topic.encode()):08X}"
        self._now_s = self._booted_s = 0.0
        self._flips_s = math.inf
        self._reported_s = 0.0
        self._reported_c: float | None = None
        self._outbox: list[Message] = []

    @property
    def level(self) -> float:
        """The share of full power that the load gets."""
        return self.is_on * (self.brightness if self.output == "dimmer" else 1.0)

    def advance(self, now_s: float) -> list[Message]:
        """Lets the timers run. The other calls do so too."""
        self._run_timer(now_s)
        if now_s - self._reported_s >= self.report_every_s or self._has_changed():
            self._reported_s, self._reported_c = now_s, self.celsius
            self._report()
        return self._sent()

    def connect(self, now_s: float) -> list[Message]:
        self._run_timer(now_s)
        self._greet()
        return self._sent()

    def receive(self, message: Message, now_s: float) -> list[Message]:
        """Like the real ones, it obeys a retained command too."""
        self._run_timer(now_s)
        if any(message.topic.startswith(one[:-1]) if "#" in one else message.topic == one for one in self.topics):
            self._obey(message.topic, message.payload.decode(errors="replace").strip())
        return self._sent()

    def press(self, now_s: float) -> list[Message]:
        """A person presses its button."""
        self._run_timer(now_s)
        self._switch(not self.is_on, "button")
        return self._sent()

    def reboot(self, now_s: float, is_power_cut: bool = True) -> list[Message]:
        """Timers are lost, and settings kept. With `REBOOT_DROPS_LINK`, the will and a new `connect` must follow."""
        self._run_timer(now_s)
        self._booted_s, self._flips_s, self._outbox = now_s, math.inf, []
        self._start(is_power_cut)
        return self._sent()

    @abstractmethod
    def _greet(self) -> None: ...

    @abstractmethod
    def _report(self) -> None: ...

    @abstractmethod
    def _obey(self, topic: str, text: str) -> None: ...

    @abstractmethod
    def _switch(self, is_on: bool, source: str) -> None: ...

    @abstractmethod
    def _start(self, is_power_cut: bool) -> None: ...

    def _run_timer(self, now_s: float) -> None:
        while self._flips_s <= now_s:
            self._now_s, self._flips_s = self._flips_s, math.inf
            self._on_timer()
        self._now_s = now_s

    def _on_timer(self) -> None:
        self._switch(False, "timer")

    def _has_changed(self) -> bool:
        if self.celsius is None or self._reported_c is None:
            return self.report_change_k < math.inf and self.celsius != self._reported_c
        return abs(self.celsius - self._reported_c) >= self.report_change_k - 1e-9

    def _send(self, topic: str, payload: Any, retained: bool = False) -> None:
        text = payload if isinstance(payload, str) else json.dumps(payload, separators=(",", ":"), ensure_ascii=False)
        self._outbox.append(Message(topic, text.encode(errors="replace"), retained))

    def _sent(self) -> list[Message]:
        sent, self._outbox = self._outbox, []
        return sent


def table_in(text: str) -> dict[str, Any]:
    """Empty unless the text is a JSON object."""
    try:
        table = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return table if isinstance(table, dict) else {}


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e9


def state_text(is_on: bool) -> str:
    return "ON" if is_on else "OFF"
