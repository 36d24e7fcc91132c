"""One switch, dimmer or valve: what it is told, and what it is believed to do.

It is driven towards a target: the safe value while it is not armed, then a person's choice, then the last command.
Whatever is unanswered is sent again, at waits that double. Its value is only ever what the device has reported.
"""

import math

from rtpace.config.outputs import ROUNDING
from rtpace.config.schema.device import OutputEntry
from rtpace.device.adapter import Message, Publication
from rtpace.device.stock.hearing import NO_ANSWER, Availability, Complaint, parsed, quoted
from rtpace.device.stock.makers import DIALECTS

ANSWER_NS = 6 * 10**9
"""How long a device has to answer: at the start, and at most before a tick."""
LONGEST_FIRST_WAIT_S = 1.0
TRIAL_S = 2.0
"""A timer that cannot be read back is tried: the output's first time on lasts only this long, or its `min_on_s`."""
TRIAL_GRACE_S = 3.0
HABIT_PERIODS = 20
MAX_ATTEMPTS = 3
"""At a trial, at arming an output that can do without, and in a period at undoing a change with no wait."""


class StockOutput:
    def __init__(self, name: str, entry: OutputEntry, period_s: float, expiry_s: float) -> None:
        self.name, self.entry = name, entry
        self.dialect = dialect = DIALECTS[entry.kind](entry, expiry_s)
        self.availability = Availability(dialect.availability_topics)
        self.topics = [*dialect.state_topics, *dialect.availability_topics, *filter(None, [dialect.event_topic])]
        self.value: float | None = None
        self.heard_ns = 0
        self.changed_ns: int | None = None
        """When its value last changed in this period."""
        self.last_heard: Message | None = None
        self.by_hand: float | None = None
        self._expiry_s, self._first_wait_ns = expiry_s, 1e9 * min(LONGEST_FIRST_WAIT_S, period_s / 8)
        self._safe = self._wanted = self._sent = entry.safe_value
        self._yields = False
        """Whether a person may overrule the command."""
        self._expires_ns = self._by_hand_until_ns = self._retry_ns = self._spoke_ns = 0.0
        self._habit_ns, self._habit_until_ns = HABIT_PERIODS * period_s * 1e9, -math.inf
        self._is_driven = False
        """False while it is only watched."""
        self._has_obeyed = self._is_awaited = self._has_reconnected = self._is_read_back_due = False
        self._must_send = not dialect.ask()
        self._retained: float | None = None
        self._settings: dict[str, bool] = {}
        self._rounds = self._armings = self._failed_trials = self._overrulings = 0
        self._needs_trial = dialect.times_each_command and not entry.protected_by
        self._trial_s = min(max(TRIAL_S, entry.min_on_s), expiry_s)
        self._trial_ends_ns: float | None = None

    def command(self, value: float, yields: bool, now_ns: int) -> None:
        self._wanted = value if self.dialect.takes_fractions else round(value)
        self._yields, self._expires_ns = yields, now_ns + self._expiry_s * 1e9
        if not yields or now_ns >= self._by_hand_until_ns:
            self.by_hand = None
        self._must_send = self._is_read_back_due = True
        self._hurry()

    def audit(self) -> None:
        """Just before a tick, so that a lost report of a change, or of a reboot, does not go unnoticed."""
        if self.dialect.ask():
            self._is_awaited = True  # nothing else is asked now: Zigbee2MQTT would answer it with the cached state
            self._hurry()

    def begin_period(self) -> None:
        self.changed_ns, self._has_reconnected, self._overrulings = None, False, 0

    def hear(self, message: Message, now_ns: int) -> None:
        if message.topic == self.dialect.event_topic:
            return self._start_over(message) if self.dialect.has_rebooted(parsed(message.payload)) else None
        if message.topic in self.availability.topics:
            self.availability.hear(message, now_ns)
            return self._start_over(message)
        self.last_heard = message
        if message.retained and self.value is not None:  # our own link was down
            self._start_over(message)
        if not self.availability.is_live(message, now_ns):
            self._retained = None if self.dialect.answers_repeats else self.dialect.read(parsed(message.payload)).value
            return
        value, settings = self.dialect.read(parsed(message.payload))
        self._settings |= settings
        if value is not None:
            is_unasked = self._is_driven and now_ns > self._spoke_ns + ANSWER_NS
            if is_unasked and value == self.value and message.topic == self.dialect.change_topic:
                # It may have changed back, after a change whose report was lost. Or it is in the habit of repeating.
                self.changed_ns = now_ns if now_ns > self._habit_until_ns else self.changed_ns
                self._habit_until_ns = now_ns + self._habit_ns
            self._on_value(value, now_ns)

    def errands(self, now_ns: int) -> list[Publication]:
        """What must be sent now."""
        self._is_driven, dialect = True, self.dialect
        if self._trial_ends_ns is not None and now_ns > self._trial_ends_ns + TRIAL_GRACE_S * 1e9:
            self._failed_trials += self.value == 1
            self.command(self._safe, False, now_ns)
        if now_ns > self._expires_ns and (self._yields or self._wanted != self._safe):
            self.command(self._safe, False, now_ns)
        if now_ns < self._retry_ns:
            return []
        # Had it been in another state than the retained one, it would have answered the command.
        if self._rounds and self.value is None and self._retained == self._sent and self.availability.is_heard:
            self._on_value(self._sent, now_ns)
        messages = []
        if self._unarmed and (self._armings < MAX_ATTEMPTS or not self.entry.protected_by):
            messages += [*dialect.arm(), *dialect.read_back()]
            self._armings += 1
        elif self._is_read_back_due and not self._unarmed:
            messages += dialect.read_back()
        if self._must_send or self._disobeys:
            messages += self._set(self._target, now_ns)
        if self._is_awaited or self.value is None:
            messages += dialect.ask()
        self._is_read_back_due, self._spoke_ns = False, now_ns if messages else self._spoke_ns
        if messages or self.value is None:
            self._retry_ns, self._rounds = now_ns + self._first_wait_ns * 2 ** min(self._rounds, 16), self._rounds + 1
        return messages

    def problem(self, is_tick: bool) -> Complaint | None:
        """At a tick, every answer must be in."""
        if offline := self.availability.problem:
            return offline
        if self.value is None and self._has_reconnected:
            return Complaint("device reconnected", f"it may have rebooted: {self._account}")
        is_unanswered = self._is_awaited or (self._is_driven and self._disobeys and not self.dialect.answers_repeats)
        if self.value is None or (is_tick and is_unanswered):
            return Complaint(NO_ANSWER, f"no state came on {self.dialect.state_topics[0]}: {self._account}")
        if not self._is_driven:
            return None
        if not self._may_be_on:
            lack = f"its {' and '.join(self._unarmed)} did not read back as set"
            lack = lack if self._unarmed else "it does not turn off by its timer"
            return Complaint("output not armed", f"{lack}, so it stays off (see protected_by): {self._account}")
        if is_tick and self._disobeys and self.entry.is_switch:
            return Complaint("output does not obey", f"it was told {self._target:g}: {self._account}")
        return None

    @property
    def _account(self) -> str:
        return f"the last heard was {quoted(self.last_heard)}" if self.last_heard else "nothing was heard"

    @property
    def _unarmed(self) -> list[str]:
        return [name for name in self.dialect.settings if not self._settings.get(name)]

    @property
    def _may_be_on(self) -> bool:
        return bool(self.entry.protected_by) or not (self._unarmed or self._failed_trials >= MAX_ATTEMPTS)

    @property
    def _target(self) -> float:
        if not self._may_be_on:
            return self._safe
        return self._wanted if self.by_hand is None else self.by_hand

    @property
    def _disobeys(self) -> bool:
        return self.value is not None and not self._is_same(self.value, self._target)

    def _is_same(self, one: float, other: float) -> bool:
        low, high = self.entry.ends
        return abs(one - other) <= ROUNDING * (high - low)

    def _may_be_told(self, value: float) -> bool:
        low, high = self.entry.ends
        return value in (low, high) if self.entry.is_switch else low <= value <= high

    def _start_over(self, cause: Message) -> None:
        """It may have rebooted, or we may have missed something."""
        self.last_heard = cause
        self._has_reconnected |= self.value is not None
        self.value, self._settings, self._armings, self._trial_ends_ns = None, {}, 0, None
        self._has_obeyed, self._must_send = False, not self.dialect.ask()
        self._retained = self._retained if cause.retained else None
        self._hurry()

    def _set(self, value: float, now_ns: int) -> list[Publication]:
        is_trial = self._needs_trial and value != self._safe
        if is_trial and self._trial_ends_ns is not None and self.value == value:
            self._must_send = False
            return []  # a repeat would restart the timer
        self._trial_ends_ns = now_ns + self._trial_s * 1e9 if is_trial else None
        self._has_obeyed &= self._is_same(value, self._sent)
        self._sent = value
        self._must_send = self._is_awaited = self.dialect.answers_repeats  # until it has answered
        return self.dialect.set(value, self._trial_s if is_trial else self._expiry_s)

    def _on_value(self, value: float, now_ns: int) -> None:
        if value != self.value:
            self.value, self.changed_ns = value, now_ns
        self._must_send &= not self._is_awaited
        self._is_awaited, self._retained, self.heard_ns = False, None, now_ns
        if self._is_same(value, self._sent):
            self._has_obeyed = True
        elif self._has_obeyed and self._is_driven:
            self._on_own_change(value, now_ns)

    def _on_own_change(self, value: float, now_ns: int) -> None:
        """It had obeyed, so this is its timer or a person."""
        if self._trial_ends_ns is not None:
            leeway_s = min(self._trial_s / 2, TRIAL_GRACE_S + self._trial_s / 20)
            self._needs_trial = now_ns < self._trial_ends_ns - leeway_s * 1e9
            self._wanted, self._sent, self._trial_ends_ns = self._safe, value, None
        elif self._yields and self._may_be_on and not self._needs_trial and self._may_be_told(value):
            self.by_hand, self._sent, self._by_hand_until_ns = value, value, now_ns + self._expiry_s * 1e9
            self._must_send = self.dialect.times_each_command and value != self._safe  # a button starts no timer
        else:
            self._overrulings += 1
            if self._overrulings > MAX_ATTEMPTS:
                return  # another controller may be as quick as we are, and the relay would chatter
        self._hurry()

    def _hurry(self) -> None:
        self._retry_ns, self._rounds = -math.inf, 0
