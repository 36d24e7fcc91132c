"""The shortest file that holds one reading with one output."""

import tomllib
from pathlib import Path
from typing import Any

from rtpace.config.documents import Document
from rtpace.config.schema.device import OutputEntry
from rtpace.config.setup import prepare_document
from rtpace.core.errors import InputError
from rtpace.device.discovery.descriptions import Found
from rtpace.host.text import printable, toml_literal
from rtpace.host.whole_files import NEVER_REPLACED, write_bytes

ROOM_GOALS = {"°C": (20.0, 26.0), "°F": (68.0, 79.0)}
"""A set point and a limit. For any other reading, no guess is safe."""
FROST_GUARDS = {"°C": 5.0, "°F": 41.0}
"""The lowest set point that such a file lets anyone order."""
PERIOD_S = 300


def chosen(found: list[Found], role: str, name: str | None) -> Found | None:
    """The one of that name or else the only candidate, for which a thermometer comes before any other sensor."""
    ours = [one for one in found if one.role == role]
    if name is None:
        candidates = [one for one in ours if one.unit in ROOM_GOALS and role == "sensor"] or ours
        return candidates[0] if len(candidates) == 1 and not candidates[0].problem else None
    if (named := next((one for one in ours if one.name == name), None)) is None:
        raise InputError(f"no {role} called {name!r:.80} was heard of: give a name from the list")
    if named.problem:
        raise InputError(f"{named.name} cannot be used: {printable(named.problem)}")
    return named


def starting_text(
    sensor: Found, output: Found, goal: tuple[float, float] | None, protected_by: str | None, link: dict[str, Any]
) -> str:
    """`goal` is the set point and the limit. `link` has the broker's URL, and the `mqtt` section."""
    if goal is None and sensor.unit not in ROOM_GOALS:
        raise InputError(f"{sensor.name} is no thermometer, so give its set point with --to, and a --limit")
    if not (protected_by or OutputEntry.model_construct(**output.settings).has_timer):
        raise InputError(
            f"{output.name} has no timer, so it would stay on if rtpace died. "
            'Give it one, as docs/stock-devices.md shows, and say so with --protected-by "TEXT"'
        )
    to, limit = goal or ROOM_GOALS[sensor.unit]
    reading = "temperature" if sensor.unit in ROOM_GOALS else "reading"
    driven, side = ("heater" if reading == "temperature" else "output", "above") if limit > to else ("output", "below")
    protection = {"protected_by": protected_by} if protected_by else {}
    track = {"to": to} if goal else {"to": to, "range": [FROST_GUARDS[sensor.unit], limit]}
    lines = [
        *([f"mqtt = {toml_literal(link['mqtt'])}"] if link["mqtt"] else []),
        "[run]",
        f"broker = {toml_literal(link['broker'])}",
        f"rate_hz = {1 / PERIOD_S:.8f}  # a step every {PERIOD_S // 60} minutes, which suits a room",
        "[goal]",
        f"track.{reading} = {toml_literal(track)}",
        "[device]",
        f"sensors.{reading} = {toml_literal(sensor.settings)}",
        f"outputs.{driven} = {toml_literal(output.settings | protection)}",
        f"limits.too_{'high' if limit > to else 'low'} = {toml_literal({'of': reading, side: limit, 'rearm': True})}",
    ]
    return "\n".join(lines) + "\n"


def write_starting_file(path: Path, text: str) -> None:
    """Only if a run would take it."""
    prepare_document(Document(path.stem, tomllib.loads(text), path.resolve().parent))
    write_bytes(path, text.encode(), NEVER_REPLACED)
