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
from rtpace.logs.tables.times import EPOCH_SIZE, unit_of, usual_step

_TIME = re.compile(r".*(time|stamp|elapsed|clock|millis|micros).*|ts?|(ts?_)?(m?s|m?secs?|(milli)?seconds)|minutes")
_COUNT = re.compile(r"|index|idx|id|i|n|no\.?|row|sample|count|unnamed:_0")
_END = re.compile(r"(.*[._])?(dones?|terminals?|terminated|truncated|timeouts?|reset|is_last|episode_end)")
_NAMELESS = re.compile(r"column_\d+")


def with_time(first: Block, found: Mapping[str, str], settings: LogSection, period_s: float | None) -> dict[str, str]:
    """A time series' columns by our names, with the one whose values show it to be the time or a count of rows."""
    roles, is_mapped = dict(found), "time" in settings.columns
    if not is_mapped and plain(roles.get("time", "")) == "t" and not _signs(first, roles["time"], period_s):
        del roles["time"]  # T is often a temperature
    if not is_mapped and "time" not in roles:
        signs = {name: _signs(first, name, period_s) for name in first.columns if name not in roles.values()}
        order = ["timely", "paced", "steady", "count"]
        if "step" in {*roles, *settings.columns}:  # then a clock that does not keep the period is only the computer's
            order = ["paced"] if period_s else ["timely", "paced"]
        for sign in order:
            names = [name for name in signs if sign in signs[name]]
            if len(names) > 1 or (names and sign == "steady"):
                raise _question(names, "hold the time, which shows gaps (log.time_format gives its unit)", "time")
            if names:
                roles["step" if sign == "count" else "time"] = names[0]
                break
    return roles


def _signs(block: Block, name: str, period_s: float | None) -> set[str]:
    """A column is `timely` if it can hardly be anything else, and `paced` if it keeps the period."""
    column = block.columns[name]
    if cells.shape_of_column(column) in ("clock", "moment"):
        return {"timely"} if len(set(map(str, column.tolist()))) > 1 else set()
    values, is_named = cells.floats(column, block.decimal), _TIME.fullmatch(plain(name))
    if is_text := np.isnan(values).mean() > 0.5:  # a time in a form that we cannot read still has digits that rise
        values = np.array([_digits(str(cell)) for cell in column.tolist()])
    steps, step, unit_s = np.diff(values[np.isfinite(values)]), usual_step(values), unit_of(block, name)
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    if max(rises, falls) < max(2, len(steps) / 20, 10 * min(rises, falls)) and not (is_named and rises > 2 * falls):
        return set()
    if step == 1 and (_COUNT.fullmatch(plain(name)) or (name == "column_1" and "column_2" not in block.names)):
        return {"count"}
    if is_text or (falls and 20 <= np.nanmax(values) < 60):  # the seconds of a clock, whose minutes stand elsewhere
        return {"steady"}
    if period_s:
        is_paced = rises > falls and 0.75 <= step * (unit_s or 1) / period_s <= 1.25
    else:
        is_paced = bool(_NAMELESS.fullmatch(name) and np.mean(np.abs(steps / step - 1) <= 0.25) > 0.8)
    is_timely = (is_named and unit_s) or np.nanmin(values) > EPOCH_SIZE
    return {sign for sign, holds in (("steady", True), ("paced", is_paced), ("timely", is_timely)) if holds}


def _digits(text: str) -> float:
    """As one number. NaN if it is mostly something else, such as a file's name."""
    digits = re.sub("[^0-9]", "", text)
    return float(digits[-15:]) if 2 * len(digits) > len(text) else np.nan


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
