"""Every feature, through each interface that users call, on a small and a large input, beside another install.

python -m bench.speed features [--beside PYTHON] [--rounds N] [--size small|large|N] [--list] [ROW ...]

A ROW is a name or a pattern, such as 'replay*'. Each install makes its own inputs, and has a dash where it fails.
"""

import argparse
import fnmatch
import statistics
import sys
import tempfile
from pathlib import Path

from bench.speed.features.cases import CASES, Case
from bench.speed.features.install import Cost, FailedError, Install
from bench.speed.tables import add_row, begin_table, times

_ENDS = {"small": 0, "large": -1}


def main(*words: str) -> None:
    parser = argparse.ArgumentParser("features", None, __doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--beside", metavar="PYTHON", type=Path, help="the interpreter of another install")
    parser.add_argument("--rounds", type=int, default=1, help="the medians of so many are shown")
    parser.add_argument("--size", type=lambda text: text if text in _ENDS else int(text), help="in place of both")
    parser.add_argument("--list", action="store_true", help="show each row's command, and run none")
    options = parser.parse_intermixed_args(words)
    shown = [name for name, case in CASES.items() if not case.is_input]
    if unknown := [row for row in options.rows if not fnmatch.filter(shown, row)]:
        parser.error(f"no such row: {', '.join(unknown)}. See --list")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    names = [name for name in shown if any(fnmatch.fnmatch(name, row) for row in options.rows or ["*"])]
    if options.list:
        print("\n".join(f"{name:22}{CASES[name].command}" for name in names))
        return
    rows = [(name, size) for name in names for size in _sizes(CASES[name], options.size)]
    with tempfile.TemporaryDirectory() as scratch:
        pythons = [Path(sys.executable), *filter(None, [options.beside])]
        installs = [Install(python.absolute(), Path(scratch, str(n))) for n, python in enumerate(pythons)]
        others = ["Other's wall", "Its CPU", "Its MB", "Times as fast", "In CPU"] if options.beside else []
        begin_table("Features", "Row", "Size", "Wall", "CPU", "Peak MB", *others)
        failed = [name for name, size in rows if not _add(name, size, installs, options.rounds)]
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


def _sizes(case: Case, wanted: str | int | None) -> tuple[int, ...]:
    sizes = case.sizes or (_sizes(CASES[case.after], None) if case.after else (0,))
    if wanted is None or not sizes[0]:
        return sizes
    return (wanted if isinstance(wanted, int) else sizes[_ENDS[wanted]],)


def _add(name: str, size: int, installs: list[Install], rounds: int) -> bool:
    """False if this install failed. The two take turns, so that a change in the machine's load falls on both."""
    costs: dict[Install, list[Cost]] = {install: [] for install in installs}
    for _ in range(rounds):
        for install in list(costs):
            try:
                costs[install].append(install.measure(name, size))
            except FailedError as error:
                print(f"{name}, with {install.python}: {error}", file=sys.stderr)
                del costs[install]
    medians = [
        Cost(*map(statistics.median, zip(*costs[one], strict=True))) if one in costs else None for one in installs
    ]
    cells = [cell for cost in medians for cell in _cells(cost, CASES[name].each)]
    if len(medians) > 1:
        ours, theirs = medians
        cells += [times(theirs[part] / ours[part]) if ours and theirs else "—" for part in (0, 1)]
    add_row(f"`{name}`", size or "", *cells)
    return medians[0] is not None


def _cells(cost: Cost | None, each: str) -> list[object]:
    if cost is None:
        return ["—"] * 3
    return [f"{_duration(cost.wall_s)}{each and f' a {each}'}", _duration(cost.cpu_s), round(cost.peak_mb)]


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.{3 if seconds * scale < 999.5 else 6}g} {unit}"
