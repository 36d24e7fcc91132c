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

_TIME = re.compile(r".*(time|stamp|elapsed|clock|millis|micros).*|ts?|(ts?_)?(m?s|m?secs?|(milli)?seconds)|minutes")
_COUNT = re.compile(r"|index|idx|id|i|n|no\.?|row|sample|count|unnamed:_0")
_END = re.compile(r"(.*[._])?(dones?|terminals?|terminated|truncated|timeouts?|reset|is_last|episode_end)")
_EPOCH_SIZE = 1e9


def with_time(first: Block, found: Mapping[str, str], settings: LogSection, period_s: float | None) -> dict[str, str]:
    """A time series' columns by our names, with the one whose values show it to be the time or a count of rows."""
    roles, is_mapped = dict(found), "time" in settings.columns
    if not is_mapped and plain(roles.get("time", "")) == "t" and not _signs(first, roles["time"], period_s):
        del roles["time"]  # T is often a temperature
    if not is_mapped and "time" not in roles:
        signs = {name: _signs(first, name, period_s) for name in first.columns if name not in roles.values()}
        # Beside a count of steps, a clock that does not keep the period is only the computer's.
        for sign in ["paced"] if "step" in {*roles, *settings.columns} else ["timely", "paced", "steady", "count"]:
            names = [name for name in signs if sign in signs[name]]
            if len(names) > 1 or (names and sign == "steady"):
                raise _question(names, "hold the time, which shows gaps (log.time_format gives its unit)", "time")
            if names:
                roles["step" if sign == "count" else "time"] = names[0]
                break
    if (name := roles.get("time")) and not (settings.time_format or unit_of(first, name)):
        values = cells.floats(first.columns[name], first.decimal)
        if (step := usual_step(values)) >= max(10, 50 * (period_s or ANY_PERIOD_S)) and np.nanmax(values) < _EPOCH_SIZE:
            raise InputError(
                f"its times in {name!r:.60} are usually {step:g} apart, which seems too slow for seconds: "
                "give their unit with --set log.time_format=ms, or us or s"
            )
    return roles


def _signs(block: Block, name: str, period_s: float | None) -> set[str]:
    """A column is `timely` if it can hardly be anything else, and `paced` if it keeps the period."""
    column = block.columns[name]
    if (shape := cells.shape_of_column(column)) != "number":
        return {"timely"} if shape in ("clock", "moment") and len(set(map(str, column.tolist()))) > 1 else set()
    values, is_named = cells.floats(column, block.decimal), _TIME.fullmatch(plain(name))
    steps, step, unit_s = np.diff(values[np.isfinite(values)]), usual_step(values), unit_of(block, name)
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    if max(rises, falls) < max(2, len(steps) / 20, 10 * min(rises, falls)) and not (is_named and rises > 2 * falls):
        return set()
    if step == 1 and (_COUNT.fullmatch(plain(name)) or (name == "column_1" and "column_2" not in block.names)):
        return {"count"}
    is_paced = rises > falls and period_s and 0.75 <= step * (unit_s or 1) / period_s <= 1.25
    is_timely = (is_named and unit_s) or np.nanmin(values) > _EPOCH_SIZE
    return {sign for sign, holds in (("steady", True), ("paced", is_paced), ("timely", is_timely)) if holds}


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
    names = list(dict.fromkeys(map(str.strip, names)))
    choices = " or ".join(
        f"--set {shlex.quote(f'log.columns.{role}={name:.60}')}" for role in roles for name in names[:4]
    )
    refusals = " ".join(f"--set log.columns.{role}=" for role in roles if role != "first")
    columns = " or ".join(f"{name!r:.60}" for name in names[:4])
    return InputError(f"its column {columns} may {meaning}: use it with {choices}, or leave it with {refusals}")
