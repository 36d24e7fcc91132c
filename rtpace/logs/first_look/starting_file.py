"""A device's configuration with a goal, chosen from a log. It has no limit, so it commands nothing as it stands."""

import itertools
import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.documents import Document
from rtpace.config.schema.loading import dotted, make_config
from rtpace.core.actions import MAX_CONTINUOUS
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import MAX_READINGS
from rtpace.host.text import toml_literal
from rtpace.host.whole_files import NEVER_REPLACED, write_bytes
from rtpace.journal.run_folder import RUN_FILES
from rtpace.logs.first_look.overview import Overview, overview
from rtpace.logs.first_look.period import suited_period_s
from rtpace.logs.sources import LogSource

_ANY_PLANT = {"plant": {"class": "rtpace.sim.room:Room"}}


@dataclass(frozen=True)
class StartingFile:
    name: str
    text: str
    choices: list[str]
    """What was chosen for the user, in words."""
    settings: dict[str, Any]
    """Those that were given, and are not in the text."""

    @property
    def document(self) -> Document:
        return Document(self.name, tomllib.loads(self.text), Path.cwd())

    def write(self, folder: Path) -> dict[str, Any]:
        """Under a name that is free. Returns `replay.starting_file` of summary.json."""
        names = (f"{self.name}{f'-{count}' * (count > 1)}.toml" for count in itertools.count(1))
        name = next(name for name in names if name not in RUN_FILES and not os.path.lexists(folder / name))
        write_bytes(folder / name, self.text.encode(), NEVER_REPLACED)
        return {"name": name, "choices": self.choices}


def starting_file(
    sources: Sequence[LogSource], readings: Sequence[str], outputs: Sequence[str], settings: Mapping[str, Any]
) -> StartingFile:
    """`readings` and `outputs` are the log's names for them."""
    if not (sources and 0 < len(readings) <= MAX_READINGS and 0 < len(outputs) <= MAX_CONTINUOUS):
        raise InputError(f"give a log with 1 to {MAX_READINGS} of --reading, and 1 to {MAX_CONTINUOUS} of --output")
    settings = dotted(settings)
    written = {path: value for path, value in settings.items() if path.startswith("log.") or path == "run.rate_hz"}
    config = make_config(_ANY_PLANT, written)
    seen = overview(sources, readings, outputs, config.log)
    period_s, why = (1 / config.run.rate_hz, "as given") if written.get("run.rate_hz") else _period_s(seen)
    tracks = {name: _track(values, seen.set_points.get(name)) for name, values in seen.readings.items()}
    ranges = {name: _range(*ends) for name, ends in seen.ends.items()}
    log = config.log.model_dump(mode="json", exclude_defaults=True)
    columns = log.pop("columns", {}) | seen.columns
    lines = [
        "# Chosen from a log by `rtpace replay`. Before a run, check each value, and give the rig a limit.",
        "format = 1",
        "\n[run]",
        f"rate_hz = {toml_literal(1 / period_s)}  # a step every {period_s:g} s, and the rig must tick at that rate",
        '# broker = "mqtt://127.0.0.1"  # or give --broker',
        "\n[goal]  # the range is what an operator may order",
        *(f"track.{name} = {toml_literal(track)}" for name, track in tracks.items()),
        "\n[device]  # docs/hardware.md has the rest, and docs/stock-devices.md what a smart plug needs",
        f"observations = {toml_literal(list(tracks))}  # in the firmware's order",
        "# Widen each range if the rig can do more than the log did. `safe` is a guess: the value to leave the rig at.",
        *(f"outputs.{name} = {toml_literal({'range': ends, 'safe': 0})}" for name, ends in ranges.items()),
        "# No rig is commanded until it has a limit. Put in what yours can stand, `above` or `below`, and drop the #.",
        *(f"# limits.{name} = {toml_literal(_limit(name, *track['range']))}" for name, track in tracks.items()),
        "\n[log]",
        *(f"columns.{toml_literal({name: column})[2:-2]}" for name, column in columns.items()),
        *(f"{key} = {toml_literal(value)}" for key, value in log.items()),
    ]
    choices = [f"a step every {period_s:g} s, {why}", *_choices(seen, tracks, ranges)]
    others = {path: value for path, value in settings.items() if path not in written}
    if others:
        choices.append(f"the file does not hold {', '.join(others)}")
    stem = Path(sources[0]).name.partition(".")[0] if isinstance(sources[0], str | Path) else ""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", stem)[:60].strip("-") or "log"
    return StartingFile(name, "\n".join(lines) + "\n", choices, others)


def _period_s(seen: Overview) -> tuple[float, str]:
    if seen.interval_s is None:
        return 1.0, "which is a guess, as no column gives the time: give the rows' true rate with --rate"
    tables = (np.column_stack(list(part.values())) for part in (seen.readings, seen.outputs))
    why = f"from how fast the readings move, with rows {seen.interval_s:.3g} s apart (--rate gives another)"
    return suited_period_s(seen.interval_s, *tables), why


def _track(reading: Floats, set_points: Floats | None) -> dict[str, Any]:
    low, middle, high = np.percentile(reading, [0.5, 50, 99.5]).tolist()
    digits = _digits(high - low or middle)
    wanted = np.sort(set_points[np.isfinite(set_points)]) if set_points is not None else np.empty(0)
    to = float(wanted[len(wanted) // 2]) if len(wanted) else round(middle, digits)
    low, high = _outwards(min(low, to), max(high, to), digits)
    return {"to": min(max(round(to, digits + 1), low), high), "range": [low, high]}


def _range(low: float, high: float) -> list[float]:
    """It takes in 0, which is the likeliest safe value. It is hardly rounded: 255 or 4095 is all that a PWM can do."""
    low, high = min(low, 0.0), max(high, 0.0) if low < 0 or high > 0 else 1.0
    return _outwards(low, high, _digits(high - low) + 3)


def _limit(name: str, low: float, high: float) -> dict[str, Any]:
    return {"of": name, "above": round(high + (high - low) / 5, _digits(high - low)), "rearm": False}


def _digits(span: float) -> int:
    """After the point, so that the span has two."""
    return 1 - math.floor(math.log10(abs(span) or 1))


def _outwards(low: float, high: float, digits: int) -> list[float]:
    unit = 10.0**-digits
    first, last = math.floor(low / unit + 1e-9), math.ceil(high / unit - 1e-9)
    return [round(first * unit, digits), round(max(last, first + 1) * unit, digits)]


def _choices(seen: Overview, tracks: dict[str, Any], ranges: dict[str, list[float]]) -> Iterator[str]:
    for name, (low, high) in ranges.items():
        is_switch = len(np.unique(seen.outputs[name])) == 2 and np.count_nonzero(np.diff(seen.outputs[name])) > 4
        duty = ". It was only ever on or off, so its value is a duty" if is_switch else ""
        yield f"{name} from {low:g} to {high:g}, which covers the log's values and 0{duty}"
    for name, track in tracks.items():
        source = "usual reading, as no set point was found"
        source += f" (--column {name}_set_point=COLUMN names one)"
        if name in seen.set_points:
            source = f"usual set point, from its column {seen.columns[f'{name}_set_point']!r:.60}"
        yield f"{name} is to be held at {track['to']:g}, the log's {source}"
