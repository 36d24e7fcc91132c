"""What is wrong with a deployment, judged from its statuses alone. `rtpace status`, Home Assistant and the page ask."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from rtpace.runtime.growth import WARN_WITHIN_HOURS
from rtpace.runtime.operator.status import Status
from rtpace.runtime.plants.present import PlantNow


class Trouble(StrEnum):
    """The gravest comes first."""

    FAILED = "run failed"
    NO_CONTROLLER = "controller silent"
    FROZEN = "controller frozen"
    LIMIT = "limit tripped"
    SILENT_DEVICE = "device silent"
    BAD_READING = "bad reading"
    VIOLATION = "past a fallback limit"
    STOPPED = "stopped"
    NO_LEARNER = "learner silent"
    FULL_JOURNAL = "journal full"
    FILLING_JOURNAL = "journal nearly full"
    ENDED = "run ended"


class Alarm(NamedTuple):
    kind: Trouble
    text: str
    """It may quote names and errors from outside."""
    plant: int | None = None


def alarms_of(heard: Iterable[tuple[Status, float]]) -> list[Alarm]:
    """Takes each process's last status, however old, with the seconds since it came. Listen for a beat before asking.

    A process that has gone is no alarm once another serves in its place.
    """
    live: list[Status] = []
    gone: list[Status] = []
    for status, age_s in sorted(heard, key=lambda pair: pair[1]):
        (gone if status.outcome or age_s > status.silent_after_s else live).append(status)
    controllers = [status for status in live if status.role == "controller"]
    alarms = [alarm for status in controllers for alarm in _of_controller(status)]
    alarms += [alarm for status in live for alarm in _of_journal(status)]
    served = {place for status in live for place in _places(status)}
    for status in gone:
        was_refused = not status.holding and (status.role == "learner" or served & _places(status))
        if not (was_refused or served >= _places(status)):
            served |= _places(status)
            alarms.append(_of_gone(status))
    if served <= {None}:
        alarms.append(Alarm(Trouble.NO_CONTROLLER, "no controller is heard"))
    is_told = any(alarm.kind is Trouble.NO_LEARNER for alarm in alarms)
    if not is_told and any(one.holding and not one.figures.get("learner_heard", 1) for one in controllers):
        why = next((f"it was last {s.state}" for s in live if s.role == "learner"), "it is dead, frozen or cut off")
        alarms.append(Alarm(Trouble.NO_LEARNER, f"the controller hears no learner: {why}"))
    return sorted(dict.fromkeys(alarms), key=lambda alarm: list(Trouble).index(alarm.kind))


def _places(status: Status) -> set[int | None]:
    return set(status.claims) if status.role == "controller" else {None}


def _of_gone(status: Status) -> Alarm:
    who = f"the {status.role} ({status.where})"
    if status.outcome == "failed":
        return Alarm(Trouble.FAILED, f"{who} has failed: {status.error}")
    kind = (
        Trouble.NO_LEARNER if status.role == "learner" else Trouble.ENDED if status.outcome else Trouble.NO_CONTROLLER
    )
    return Alarm(kind, f"{who} has ended" if status.outcome else f"{who} is dead, frozen or cut off")


def _of_journal(status: Status) -> Iterator[Alarm]:
    whose, hours = f"the journal of the {status.role} ({status.where})", status.figures.get("journal_hours_left")
    if hours == 0:
        yield Alarm(Trouble.FULL_JOURNAL, f"{whose} keeps no new step. Control and learning go on")
    elif hours is not None and hours < WARN_WITHIN_HOURS:
        yield Alarm(Trouble.FILLING_JOURNAL, f"{whose} will be full in about {hours:.2g} hours")


def _of_controller(status: Status) -> Iterator[Alarm]:
    if status.is_frozen:
        yield Alarm(Trouble.FROZEN, f"the controller ({status.where}) does not tick: {status.state}")
    if status.hold == "stopped":
        yield Alarm(Trouble.STOPPED, "an operator has stopped the plants")
    for now in status.now:
        yield from (Alarm(kind, f"plant {now.plant}: {text}", now.plant) for kind, text in _of_plant(now))


def _of_plant(now: PlantNow) -> Iterator[tuple[Trouble, str]]:
    for name in dict.fromkeys([*now.tripped, *now.latched]):
        yield Trouble.LIMIT, f"limit {name} {'is latched until `rtpace start`' if name in now.latched else 'is hit'}"
    if now.is_silent:
        yield Trouble.SILENT_DEVICE, "the device is dead, frozen or cut off"
    elif now.has_bad_reading:
        yield Trouble.BAD_READING, now.why
    for name in now.violated:
        yield Trouble.VIOLATION, f"{name} is past the limit that the fallback should hold"
