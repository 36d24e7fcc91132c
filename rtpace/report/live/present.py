"""What a live page opens with: the notices that stay in view, and how each plant and process is now."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from rtpace.host.text import clock_text
from rtpace.report.page.html import FORMAT, rendered
from rtpace.report.page.numbers import number
from rtpace.runtime.operator.alarms import Trouble, alarms_of
from rtpace.runtime.operator.roster import Heard
from rtpace.runtime.operator.status import Status
from rtpace.runtime.operator.status_text import condition
from rtpace.runtime.plants.present import Dated, PlantNow

MAX_NOTICE_CHARACTERS = 400
_SILENCES = (Trouble.NO_CONTROLLER, Trouble.NO_LEARNER, Trouble.SILENT_DEVICE)


class Notice(NamedTuple):
    tone: Literal["alarm", "ended", "plain"]
    title: str
    text: str = ""


class Opening(NamedTuple):
    name: str
    notices: list[Notice]
    heard: Sequence[tuple[Status, float | None]] = ()
    """An age is None where only another host's clock could tell it."""
    is_past: bool = False
    """Whoever heard these has gone or hangs, so none holds now, however young."""


class _Row(NamedTuple):
    name: str
    value: str
    remark: str
    age_s: float | None
    is_old: bool


def _sentence(text: str) -> str:
    text = f"{text[:1].upper()}{text[1:MAX_NOTICE_CHARACTERS]}".rstrip(".")
    return text if text.endswith("?") else f"{text}."


def notice_of(trouble: Trouble, text: str) -> Notice:
    return Notice("ended" if trouble is Trouble.ENDED else "alarm", trouble.capitalize(), _sentence(text))


def notices_of(heard: Heard, broker_problem: str | None) -> list[Notice]:
    """One for each kind of alarm. With no broker all are silent, so none is blamed."""
    texts: dict[Trouble, list[str]] = {}
    for alarm in alarms_of(heard):
        if not (broker_problem and alarm.kind in _SILENCES):
            texts.setdefault(alarm.kind, []).append(alarm.text)
    notices = [notice_of(kind, "; ".join(own)) for kind, own in texts.items()]
    return [Notice("alarm", "Broker lost", _sentence(broker_problem or ""))] * bool(broker_problem) + notices


def present_data(present: Opening) -> dict[str, Any]:
    """What live.js shows."""
    heard = [
        (status, age_s, present.is_past or age_s is None or age_s > status.silent_after_s or bool(status.outcome))
        for status, age_s in sorted(present.heard, key=lambda one: (one[0].role, one[0].claims))
    ]
    has_many = sum(len(status.claims) for status, *_ in heard) > 1
    cards = [
        (f"Plant {now.plant}" if has_many else "", list(_plant_rows(status, now, age_s, is_gone)))
        for status, age_s, is_gone in heard
        for now in status.now
    ]
    if heard:
        cards.append(("", [_process_row(*one) for one in heard]))
    is_paused = any(status.hold == "paused" for status, *_ in heard)
    calm = Notice("plain", "Paused", "`rtpace start` ends that.") if is_paused else Notice("plain", "No alarm")
    notices = [one._replace(text=one.text.replace("`", ""))._asdict() for one in present.notices or [calm]]
    return {"format": FORMAT, "name": present.name, "notices": notices, "html": rendered("present.html", cards=cards)}


def _process_row(status: Status, age_s: float | None, is_gone: bool) -> _Row:
    faults = ", ".join(f"{name} ({n:,})" for name, n in status.faults.items())
    state = status.outcome or "last said: " * is_gone + condition(status)
    return _Row(status.role, "", f"{state} · {status.where}{faults and f' · faults so far: {faults}'}", age_s, is_gone)


def _plant_rows(status: Status, now: PlantNow, since_s: float | None, is_gone: bool) -> Iterator[_Row]:
    is_gone |= status.is_frozen

    def age_s(before_s: float) -> float | None:
        return None if since_s is None else since_s + status.stale_s + before_s

    def row(one: Dated, remark: str = "") -> _Row:
        return _Row(one.name, _text(one.value), remark, age_s(one.age_s), is_gone or now.is_silent)

    loops = [loop for loop in status.loops if loop.plant == now.plant]
    tracked = {loop.name for loop in loops}
    yield from (row(one) for one in now.readings if one.name in tracked)
    for loop in loops:
        name = f"set point of {loop.name}" if len(loops) > 1 else "set point"
        yield _Row(name, _text(loop.set_point), "ordered" * loop.is_ordered, since_s, is_gone)
    sent = {one.name: _text(one.value) for one in now.commands}
    for one in now.outputs:
        yield row(one, f"was sent {sent[one.name]}" if sent.get(one.name) not in (None, _text(one.value)) else "")
    why = f"{now.why} · for {clock_text(now.acting_s)}"
    yield _Row("acted last" if is_gone else "acting", now.actor, why, age_s(0.0), is_gone)
    yield from (row(one) for one in now.readings if one.name not in tracked)


def _text(value: float | str | None) -> str:
    return "not known" if value is None else value if isinstance(value, str) else number(value, 5)
