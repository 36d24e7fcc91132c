"""Replay onto a broker, for a live learner."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, started, succeed, wait_until
from support.log_files import HEADER, ROWS, lines, steps, write

import rtpace
from rtpace.logs.paced import Pacer


def test_each_plant_keeps_its_recorded_pace_over_gaps_and_restarts():
    records = np.zeros(7, [("boot", "i4"), ("time_ns", "i8")])
    records["boot"] = [0, 1, 0, 1, 0, 0, 0]
    records["time_ns"] = np.array([0, 500, 2, 503, 9000, 0, 1]) * 10**9
    pacer = Pacer(period_s=1)
    assert [*pacer.due_s(records[:3]), *pacer.due_s(records[3:])] == [0, 0, 2, 3, 102, 103, 104]


@pytest.mark.slow
def test_a_live_learner_gets_the_log_at_its_pace_and_nothing_reaches_a_command_topic(mosquitto, program):
    log = write("log.csv", lines([[*HEADER, "time"], *([*row, 4 * number] for number, row in enumerate(ROWS))]))
    options = ("--plant", "pendulum", "--rate", 1, "--broker", mosquitto.url)
    listen = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(mosquitto.port), "-t", "#", "-F", "%U %t"]
    heard = Path("heard.txt")
    with (
        heard.open("wb") as file,
        subprocess.Popen(listen, stdout=file) as listener,
        started("learner", "pendulum", "--out", "live", "--broker", mosquitto.url),
    ):
        try:
            wait_until(heard.read_text)
            spoiled = write("spoiled.csv", log.read_text() + "1,2\n")
            assert "line 6" in refusal("replay", log, spoiled, *options, "--speed", "inf")
            started_s = time.monotonic()
            assert "4 steps" in succeed("replay", log, *options, "--speed", 8)
            assert time.monotonic() - started_s >= 12 / 8
            assert steps("live") == ROWS
            wait_until(lambda: "samples" in heard.read_text())
        finally:
            listener.kill()
    assert "/device/" not in heard.read_text()
    assert set(rtpace.load_run("live").steps["chooser"]) == {1}


@pytest.mark.parametrize(
    ("options", "expected"),
    [(("--speed", 2), "needs --broker"), (("--verify",), "no other option"), (("--column", "angle"), "OURS=THEIRS")],
)
def test_options_that_do_not_go_together_are_refused(options, expected):
    assert expected in refusal("replay", "log.csv", "--plant", "pendulum", *options)


def test_a_replay_gives_up_on_a_learner_that_is_not_there(mosquitto, monkeypatch):
    monkeypatch.setenv("RTPACE_TIMEOUTS", '{"silence_s": 0.2}')
    log = write("log.csv", lines([HEADER, *ROWS]))
    said = refusal("replay", log, "--plant", "pendulum", "--broker", mosquitto.url, status=1)
    assert "no learner has taken samples on rtpace/pendulum for 0.2 s" in said
