import contextlib
import dataclasses
import io
import math
import os
import pty
import re
import subprocess
import sys
import termios

import pytest
from rich.cells import cell_len
from rich.console import Console

from rtpace.cli import display as view
from rtpace.cli.screen import render, sparkline
from rtpace.runtime.plants.progress import Progress

HALFWAY = Progress(
    plant="hiv",
    state="running",
    steps=40_000,
    episodes=200,
    total_episodes=400,
    elapsed_s=40.0,
    recent_returns=(1e10, 3e10),
    observation_names=("V", "E"),
    final_observation=(415.0, 353_108.0),
    units=1234,
    learner_lag_samples=3,
    delay_steps=56,
    missed_ticks=7,
)

RUN = """
from rtpace.runtime.plants.progress import Progress
from rtpace.cli.display import progress_display
with progress_display(line_every_s=0.001) as show:
    for steps in range({calls}):
        show(Progress(plant="hiv", state="learning", steps=steps + 1, total_steps={calls}))
    print("shown", flush=True)
"""


def draw(progress):
    console = Console(file=io.StringIO(), width=80)
    console.print(render(progress))
    return console.file.getvalue()


def test_the_plain_line():
    assert HALFWAY.line() == (
        "0:00:40 hiv running: episode 200/400, step 40,000, mean return 2e+10 (last 2), "
        "units 1,234, learner lag 3, delay steps 56, missed ticks 7"
    )
    assert "missed" not in Progress(plant="chain", state="starting").line()


def test_the_nearer_budget_sets_the_time_left():
    assert dataclasses.replace(HALFWAY, total_steps=50_000).remaining_s == pytest.approx(10)
    assert dataclasses.replace(HALFWAY, total_episodes=None).remaining_s is None


def test_the_frame_shows_everything():
    frame = draw(HALFWAY)
    for part in ("50%", "0:00:40 left", "▁█", "V=415", "1,234 units", "3 samples behind", "56 delay", "7 missed"):
        assert part in frame
    assert "left" not in draw(dataclasses.replace(HALFWAY, state="interrupted"))
    assert "until Ctrl-C" in draw(Progress(plant="chain", state="starting"))


def test_sparklines():
    assert sparkline([-2, 0, math.nan, -1, math.inf], "abc") == "ac b "
    assert sparkline([4, 4], "abc") == "bb"


def test_a_users_text_stays_text():
    name = "[/bold]:smile:\x1b[2J\n\x9b"
    progress = dataclasses.replace(HALFWAY, plant=name, observation_names=(name * 9,) * 50, final_observation=(1,) * 50)
    frame = draw(progress)
    for text in (frame, progress.line()):
        assert "[/bold]:smile:?[2J??" in text
        assert not re.search("[\x1b\x9b]", text)
    assert max(map(cell_len, frame.splitlines())) <= 80


def test_a_short_run_logs_its_last_line_alone(capfd):
    with view.progress_display() as show:
        show(Progress(plant="hiv", state="starting"))
        show(HALFWAY)
    assert capfd.readouterr() == ("", HALFWAY.line() + "\n")


@pytest.mark.slow
def test_a_full_pipe_blocks_neither_the_run_nor_its_exit():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"x" * 512)
    os.set_blocking(writing, True)
    script = RUN.format(calls=10_000)
    result = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=writing, timeout=30)
    os.close(reading)
    os.close(writing)
    assert (result.returncode, result.stdout) == (0, b"shown\n")


@pytest.mark.slow
def test_a_terminal_keeps_the_last_frame_and_its_cursor():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 60))
    # A loaded machine may take longer to start the view than a run of three steps waits for it.
    script = RUN.format(calls=3) + "    input()\n"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([sys.executable, "-c", script], stderr=theirs, **options) as run:
        os.close(theirs)
        screen = b""
        while b"100%" not in screen or not screen.endswith(b"\n"):
            screen += os.read(ours, 1 << 16)
        run.communicate(b"\n", timeout=30)
    os.close(ours)
    assert run.returncode == 0
    assert b"step 3/3" in screen
    assert b"\x1b[?25l" not in screen
    assert max(map(cell_len, re.sub(r"\x1b\[[\d;]*\w", "", screen.decode()).splitlines())) <= 60
