"""A status in words."""

from collections.abc import Mapping

from rtpace.core.snapshot import Phase
from rtpace.host.text import clock_text, printable
from rtpace.runtime.operator.alarms import alarms_of
from rtpace.runtime.operator.status import Status
from rtpace.runtime.plants.holds import ALL_PLANTS, SharedHolds
from rtpace.runtime.plants.present import Dated, PlantNow

_FLAGS = {
    "learner_heard": ("NO LEARNER", "learner heard"),
    "converged": ("not converged", "converged"),
    "journal_id": ("", ""),
    "exploring": ("", ""),
}
_SHOWN_IF_ANY = ("discarded_steps", "expired_steps")


def holds_text(holds: SharedHolds) -> str:
    """What keeps a controller's plants from running, if anything."""
    if holds.stopped:
        return "stopped by an operator"
    if limits := {cause for scope, one in holds.copies.items() if scope != ALL_PLANTS for cause in one.causes.values()}:
        return f"limit {min(limits)} is latched until `rtpace start`"
    return "paused by an operator" if holds.paused else ""


def _phase(status: Status) -> str:
    return "settled" if status.phase is Phase.EXPLORING and status.figures.get("exploring") == 0 else status.phase


def condition(status: Status) -> str:
    return f"{status.state}, {_phase(status)}"


def status_line(status: Status) -> str:
    return printable(f"{condition(status)}: {_figures(status.figures)}")


def headline(status: Status) -> str:
    return printable(f"{status.role}, {status.where}: {condition(status)}")


def suspensions(status: Status) -> list[str]:
    return [printable(f"  SUSPENDED until `rtpace start`: {action}") for action in status.suspended]


def loop_lines(status: Status, only: int | None = None) -> list[str]:
    lines = []
    for loop in status.loops:
        if only in (None, loop.plant):
            reading, wanted = ("not known" if x is None else f"{x:.6g}" for x in (loop.reading, loop.set_point))
            ordered = " (ordered)" * loop.is_ordered
            lines.append(printable(f"  plant {loop.plant}: {loop.name} {reading}, set point {wanted}{ordered}"))
    return lines


def _now_lines(now: PlantNow) -> list[str]:
    parts = {"reads": now.readings, "reports": now.outputs, "was sent": now.commands}
    return [
        f"  plant {now.plant}: {now.actor} has acted for {clock_text(now.acting_s)} ({now.why})",
        *(f"    {verb} {', '.join(map(_dated, values))}" for verb, values in parts.items() if values),
    ]


def _dated(one: Dated) -> str:
    value = "not known" if one.value is None else one.value if isinstance(one.value, str) else f"{one.value:.6g}"
    return f"{one.name} {value} ({one.age_s:,.0f} s ago)"


def status_text(statuses: list[Status]) -> str:
    lines = [f"ALARM, {alarm.kind}: {alarm.text}" for alarm in alarms_of((status, 0.0) for status in statuses)]
    for status in statuses:
        lines += [headline(status), *suspensions(status)]
        lines.append(f"  {_figures(status.figures)}")
        for plant, figures in status.plants.items():
            shown = {name: value for name, value in figures.items() if name != "state"}
            lines.append(
                f"  plant {plant}: {', '.join(filter(None, [str(figures.get('state', '')), _figures(shown)]))}"
            )
        lines += [*(line for now in status.now for line in _now_lines(now)), *loop_lines(status)]
        if status.faults:
            lines.append(f"  faults: {_figures(status.faults)}")
    return "\n".join(map(printable, lines))


def _figures(figures: Mapping[str, float | str]) -> str:
    return ", ".join(filter(None, (_figure(name, value) for name, value in figures.items())))


def _figure(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return f"{name} {value}"
    if name in _FLAGS:
        return _FLAGS[name][bool(value)]
    if name in _SHOWN_IF_ANY and not value:
        return ""
    if name == "journal_hours_left":
        return f"full in {value / 24:,.0f} days" if value >= 48 else f"full in {value:.2g} hours" if value else "FULL"
    if name.startswith("journal_bytes"):
        return f"journal {value / 1e6:,.1f} MB{name.removeprefix('journal_bytes').replace('_', ' ')}"
    return f"{name.replace('_', ' ')} {value:{',.0f' if float(value).is_integer() else '.4g'}}"
