"""`rtpace run` with its learner paused. For the tests and for bench/journal/damage.py."""

import contextlib
import os
import signal
import threading
import time
from unittest import mock

import psutil

import rtpace
from rtpace.host.timeouts import Timeouts
from rtpace.runtime import realtime
from support.timeouts import with_timeouts

RATE_HZ = 500


def run_with_pause(folder, moment, pause_s, steps=500):
    """`moment` is a step, or seconds after the learner's launch. The time-outs are to the pause as they are to 60 s.

    Returns the summary, and the run's state when the pause began.
    """
    scale, latest, due, states = pause_s / 60, [None], threading.Event(), []
    before = set(psutil.Process().children())

    def note(progress):
        latest[0] = progress.state

    def learner():
        for child in set(psutil.Process().children()) - before:
            with contextlib.suppress(psutil.Error):
                if "rtpace.runtime.learner_service" in child.cmdline():
                    return child
        return None

    def pause():
        while not (victim := learner()):
            time.sleep(0.005)
        due.wait(moment if isinstance(moment, float) else None)
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.send_signal(signal.SIGSTOP)
            states.append(latest[0] or "launching")
            time.sleep(pause_s)
            victim.send_signal(signal.SIGCONT)

    def record(self, samples):
        if isinstance(moment, int) and self.scoreboard.steps >= moment:
            due.set()
        real_record(self, samples)

    real_record, pauser = realtime._Run._record, threading.Thread(target=pause, daemon=True)
    waits = Timeouts().model_dump(include={"silence_s", "convergence_s", "stall_s"})
    scaled = with_timeouts(**{name: wait_s * scale for name, wait_s in waits.items()})
    with mock.patch.object(realtime._Run, "_record", record), mock.patch.dict(os.environ, scaled):
        pauser.start()
        settings = {"run.steps": steps, "run.rate_hz": RATE_HZ, "tce.enabled": False}
        summary = rtpace.run_plant("pendulum", out=folder, settings=settings, progress=note).summary
    due.set()
    pauser.join()
    return summary, states[0] if states else "over"
