"""Columns that are not used, but may say where a log has gaps or ends. To pass them over would invent steps."""

import re
import shlex
from collections.abc import Mapping

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import Block
from rtpace.logs.tables.columns import TIME_UNITS_S, plain
from rtpace.logs.tables.rows import Target

_TIME = re.compile(
    rf"(.*[._])?(time|timestamp|stamp|ts|elapsed|uptime|clock)(_({'|'.join(TIME_UNITS_S)}|utc|local))?"
    r"|millis|micros|sec|secs|seconds|minutes|ms"
)
_END = re.compile(r"(.*[._])?(dones?|terminals?|terminated|truncated|timeouts?|reset|is_last|episode_end)")


def ask_about_unused(first: Block, used: Mapping[str, str], target: Target, is_series: bool) -> None:
    """`used` is from our names to the log's. To map one of ours, even to nothing, answers the question."""
    settled = {*used, *target.settings.columns}
    unused = [name for name in first.names if name not in used.values()]
    if is_series and not settled & {"time", "step"}:
        for name in unused:
            if name in first.dated or _TIME.fullmatch(plain(name)):
                raise _question(name, "hold the time, which shows gaps", "time")
    lacks_terminals = target.needs_terminals and not settled & {"terminated", "done"}
    lacks_ends = is_series and not settled & {"episode", "truncated", "done", "first"}
    roles = (["terminated"] if lacks_terminals else []) + (["truncated", "first"] if lacks_ends else [])
    for name in unused:
        if roles and _END.fullmatch(plain(name)):
            raise _question(name, "mark where episodes end or start", *roles)


def _question(name: str, meaning: str, *roles: str) -> InputError:
    choices = " or ".join(f"--set {shlex.quote(f'log.columns.{role}={name:.60}')}" for role in roles)
    refusals = " ".join(f"--set log.columns.{role}=" for role in roles if role != "first")
    return InputError(f"its column {name!r:.60} may {meaning}: use it with {choices}, or leave it with {refusals}")
