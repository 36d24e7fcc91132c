"""The live view's process, which draws each Progress that its parent sends."""

import math
import os
from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.live_render import LiveRender
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rtpace.host.children import Note, child_main, receive
from rtpace.host.text import clock_text, printable
from rtpace.runtime.plants.progress import RECENT_RETURNS, Progress, outlook_text

_WIDTH = 80
_LABEL_WIDTH = 9
_OBSERVATIONS_SHOWN = 8
_LAST_FRAME_GRACE_S = 1.0


def render(progress: Progress, ascii_only: bool = False) -> RenderableType:
    """Only Text goes to rich, never str, so nothing that a user named is read as markup."""
    rows = Table.grid(padding=(0, 1), expand=True)
    rows.add_column(style="dim", width=_LABEL_WIDTH, no_wrap=True)
    rows.add_column(ratio=1, overflow="fold")
    rows.add_row("progress", _bar(progress))
    if progress.loops:
        rows.add_row("goal", Text("\n".join(map(printable, progress.loop_texts()))))
    else:
        rows.add_row("returns", Text(progress.return_text()))
        if returns := progress.recent_returns[-RECENT_RETURNS:]:
            rows.add_row("", Text(sparkline(returns, "_.-=+*#@" if ascii_only else "▁▂▃▄▅▆▇█"), "green", no_wrap=True))
        if progress.final_observation:
            rows.add_row("end state", _end_state(progress))
    policy = outlook_text(progress.outlook) if progress.outlook else f"{progress.units:,} units"
    rows.add_row("learner", Text(f"{policy}, {progress.learner_lag_samples:,} samples behind"))
    missed = "" if progress.missed_ticks is None else f", {progress.missed_ticks:,} missed ticks"
    rows.add_row("timing", Text(f"{progress.delay_steps:,} delay steps{missed}"))
    title = (printable(progress.plant), "bold"), f" {printable(progress.state)}: {progress.position_text()}"
    return Group(Text.assemble(*title, overflow="fold"), rows)


def sparkline(values: Sequence[float], levels: str) -> str:
    """One of `levels` per value, from the lowest value to the highest."""
    finite = [value for value in values if math.isfinite(value)]
    low = min(finite, default=0.0)
    span = max(finite, default=0.0) - low
    heights = ((value - low) / span if span else 0.5 for value in values)
    return "".join(levels[round(height * (len(levels) - 1))] if math.isfinite(height) else " " for height in heights)


def _bar(progress: Progress) -> RenderableType:
    elapsed = clock_text(progress.elapsed_s)
    done, remaining_s = progress.fraction_done, progress.remaining_s
    if done is None:
        return Text(f"{elapsed}, until Ctrl-C")
    left = f", {clock_text(remaining_s)} left" if remaining_s and progress.state == "running" else ""
    row = Table.grid(padding=(0, 1), expand=True)
    row.add_column(ratio=1)
    row.add_column(width=27, no_wrap=True)
    row.add_row(ProgressBar(total=1.0, completed=done), Text(f"{math.floor(100 * done):3d}% {elapsed}{left}"))
    return row


def _end_state(progress: Progress) -> Text:
    pairs = list(zip(progress.observation_names, progress.final_observation, strict=False))
    shown = [f"{printable(name)}={value:.4g}" for name, value in pairs[:_OBSERVATIONS_SHOWN]]
    if len(pairs) > _OBSERVATIONS_SHOWN:
        shown.append(f"and {len(pairs) - _OBSERVATIONS_SHOWN} more")
    return Text("  ".join(shown))


def main(_: Note) -> None:
    console = Console(stderr=True)
    # Not rich's Live, which hides the cursor: no process can bring it back after kill -9.
    frame = LiveRender("", vertical_overflow="crop")
    while (message := receive()) is not None:
        while (newer := receive(0)) is not None:
            message = newer
        # The cursor rests on an empty last line, ready for whatever follows however this process ends.
        frame.set_renderable(Group(render(Progress(**message), console.options.ascii_only), Text()))
        width = min(_WIDTH, os.get_terminal_size(console.file.fileno()).columns or _WIDTH)
        console.print(frame.position_cursor(), frame, width=width, end="")


if __name__ == "__main__":
    child_main(main, _LAST_FRAME_GRACE_S)
