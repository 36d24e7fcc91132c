"""Columns with none of our names, which may say where a log has gaps or ends. To ignore them would invent steps."""

import re
import shlex
from collections.abc import Mapping

import numpy as np

from rtpace.config.schema.log import LogSection
from rtpace.core.errors import InputError
from rtpace.logs.tables import cells
from rtpace.logs.tables.block import Block
from rtpace.logs.tables.columns import plain
from rtpace.logs.tables.times import ANY_PERIOD_S, unit_of, usual_step

_TIME = re.compile(r".*(time|stamp|elapsed|clock|millis|micros).*|(t_|ts_?)?(m?s|m?secs?|(milli)?seconds|)|minutes")
_COUNT = re.compile(r"|index|idx|id|i|n|no\.?|row|sample|count|unnamed:_0")
_END = re.compile(r"(.*[._])?(dones?|terminals?|terminated|truncated|timeouts?|reset|is_last|episode_end)")
_EPOCH_SIZE = 1e9


def with_time(first: Block, found: Mapping[str, str], settings: LogSection, period_s: float | None) -> dict[str, str]:
    """A time series' columns by our names, with the one whose values show it to be the time or a count of rows."""
    roles = dict(found)
    if "time" in settings.columns or plain(roles.get("time", "t")) != "t":
        return _with_unit(first, roles, settings, period_s)
    if "time" in roles and not _verdict(first, roles["time"], settings, period_s):  # T is often a temperature
        del roles["time"]
    unused = [] if "time" in roles else [name for name in first.columns if name not in roles.values()]
    verdicts = {name: _verdict(first, name, settings, period_s) for name in unused}
    # With a count of steps, a clock that does not keep the period is only the computer's.
    has_step = "step" in roles or "step" in settings.columns
    for accepted in [("paced",)] if has_step else [("paced", "time"), ("maybe",), ("count",)]:
        if names := [name for name, verdict in verdicts.items() if verdict in accepted]:
            if len(names) > 1 or accepted == ("maybe",):
                raise _question(names, "hold the time, which shows gaps", "time")
            return _with_unit(
                first, roles | {"step" if accepted == ("count",) else "time": names[0]}, settings, period_s
            )
    return _with_unit(first, roles, settings, period_s)


def _verdict(block: Block, name: str, settings: LogSection, period_s: float | None) -> str | None:
    column = block.columns[name]
    shape = cells.shape_of_column(column)
    if shape != "number":
        return "time" if shape in ("clock", "moment") and len(set(map(str, column.tolist()))) > 1 else None
    values = cells.floats(column, block.decimal)
    steps, is_named = np.diff(values[np.isfinite(values)]), bool(_TIME.fullmatch(plain(name)) or plain(name) == "t")
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    is_steady = max(rises, falls) >= max(2, len(steps) / 20, 10 * min(rises, falls))
    if not (is_steady or (is_named and rises > 2 * falls) or (is_named and not len(steps))):
        return None
    step, unit_s = usual_step(values), unit_of(block, name)
    if step == 1 and (_COUNT.fullmatch(plain(name)) or (name == "column_1" and "column_2" not in block.names)):
        return "count"
    if rises > falls and period_s and abs(step * (unit_s or 1) / period_s - 1) <= settings.time_tolerance:
        return "paced"
    return "time" if is_named and (unit_s or np.nanmin(values) > _EPOCH_SIZE) else "maybe"


def _with_unit(block: Block, roles: dict[str, str], settings: LogSection, period_s: float | None) -> dict[str, str]:
    """A bare number is in seconds, but it is no use to read a board's milliseconds so."""
    name = roles.get("time")
    if (
        name
        and not (settings.time_format or unit_of(block, name))
        and cells.shape_of_column(block.columns[name]) == "number"
    ):
        values = cells.floats(block.columns[name], block.decimal)
        if (step := usual_step(values)) >= max(10, 50 * (period_s or ANY_PERIOD_S)) and np.nanmax(values) < _EPOCH_SIZE:
            raise InputError(
                f"its times in {name!r:.60} are usually {step:g} apart, in a unit that it does not state: "
                "say which with --set log.time_format=ms, or us or s"
            )
    return roles


def ask_about_ends(
    first: Block, used: Mapping[str, str], settings: LogSection, needs_terminals: bool, is_series: bool
) -> None:
    """`used` is from our names to the log's. To map one of ours, even to nothing, answers the question."""
    settled = {*used, *settings.columns}
    lacks_terminals = needs_terminals and not settled & {"terminated", "done"}
    lacks_ends = is_series and not settled & {"episode", "truncated", "done", "first"}
    roles = (["terminated"] if lacks_terminals else []) + (["truncated", "first"] if lacks_ends else [])
    for name in first.names:
        if roles and name not in used.values() and _END.fullmatch(plain(name)):
            raise _question([name], "mark where episodes end or start", *roles)


def _question(names: list[str], meaning: str, *roles: str) -> InputError:
    choices = " or ".join(
        f"--set {shlex.quote(f'log.columns.{role}={name:.60}')}" for role in roles for name in names[:4]
    )
    refusals = " ".join(f"--set log.columns.{role}=" for role in roles if role != "first")
    columns = " or ".join(f"{name!r:.60}" for name in names[:4])
    return InputError(f"its column {columns} may {meaning}: use it with {choices}, or leave it with {refusals}")
