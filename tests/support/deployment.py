"""Daemons as real processes on a real mosquitto, for the tests and for bench/runtime/daemons.py."""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import rtpace
from rtpace.journal.store.journal import Journal
from support.commands import wait_until
from support.forked import Forked
from support.journals import read_run
from support.timeouts import with_timeouts
from support.whole_runs import delays_of

TALLYING_PLANT = """
import os
from rtpace.sim.pendulum import Pendulum

class Tallying(Pendulum):
    tally = None

    def step(self, observation, action, rng):
        self.tally = self.tally or os.open(__file__ + ".tally", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(self.tally, b".")
        return super().step(observation, action, rng)
"""
HASTE = {"status_every_s": 0.05, "echoes_to_hold": 2, "believe_loss_s": 0.1, "save_policy_every_s": 1000}
"""Processes hardly listen for a rival, and do not save their policy by the clock."""
PLANT = """
plant = { class = "plant.py:Tallying", name = "rig" }
run.rate_hz = 200
learner = { gamma = 0.95, samples_per_unit = 16, tolerance = 0.01 }
tce.reference = "learned"
metric = { weights = [1, 0.25], periods = [6.283185307179586, 0], radius = 0.1, lipschitz = 1 }
"""
RATE_HZ = 200


class Deployment:
    """A process's name is also that of its folder and its log, and starts with its command: "controller-2"."""

    def __init__(self, folder, broker, forks=False, timeouts=()):
        self.forks = forks
        self.folder = Path(folder)
        self.broker = broker
        self.plant = self.folder / "rig.toml"
        self.processes = {}
        self.plant.write_text(PLANT)
        (self.folder / "plant.py").write_text(TALLYING_PLANT)
        self.timeouts = dict(timeouts)
        """Of the processes that start from now on."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.processes:
            self.kill(name)

    def start(self, name, *options, environment=(), max_file_bytes=None):
        command = [name.partition("-")[0], self.plant, "--out", self.folder / name, "--broker", self.broker.url]
        arguments = list(map(str, [*command, *options]))
        variables = {**os.environ, "OMP_NUM_THREADS": "1", **with_timeouts(**self.timeouts), **dict(environment)}
        with (self.folder / f"{name}.log").open("a") as log:
            if self.forks:
                self.processes[name] = Forked(arguments, log.name, variables, max_file_bytes)
            else:
                program = [sys.executable, "-m", "rtpace"]
                self.processes[name] = subprocess.Popen([*program, *arguments], stderr=log, env=variables)
        return self.processes[name]

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def ended(self, name):
        """Its exit status and its last line."""
        wait_until(lambda: self.processes[name].poll() is not None, f"the end of {name}")
        assert "Traceback" not in self.log(name), self.log(name)
        return self.processes[name].poll(), self.log(name).splitlines()[-1]

    def stop(self, *names):
        for name in names:
            self.processes[name].terminate()
            assert self.ended(name)[0] == 0, self.log(name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait(self, name, condition):
        """Fails at once if the process has ended."""

        def holds():
            assert self.processes[name].poll() is None, self.log(name)
            return condition()

        return wait_until(holds, f"{name}, whose log is in {self.folder}")

    def wait_for_log(self, name, text, times=1):
        self.wait(name, lambda: self.log(name).count(text) >= times)

    def counts(self, name):
        with contextlib.suppress(rtpace.InputError), Journal(self.folder / name) as journal:
            return journal.step_counts()
        return {}

    def steps(self, name):
        return sum(self.counts(name).values())

    def newest_snapshot(self, name):
        """That a journalled step has used."""
        if not (counts := self.counts(name)):
            return 0
        source = max(counts, key=lambda source: source[1])
        with Journal(self.folder / name) as journal:
            return int(journal.source_steps(source, counts[source] - 1, 1)["snapshot"][0])

    def wait_for_steps(self, name, more=RATE_HZ // 2):
        wanted = self.steps(name) + more
        self.wait(name, lambda: self.steps(name) >= wanted)

    def wait_for_delivery(self, controller="controller", learner="learner"):
        """Of the steps that are journalled by now."""
        wanted = Counter(self.counts(controller))
        self.wait(learner, lambda: Counter(self.counts(learner)) >= wanted)

    def steps_taken(self):
        """By the plants' own count."""
        tally = self.folder / "plant.py.tally"
        return tally.stat().st_size if tally.exists() else 0

    def check_learned_once(self, controller="controller", learner="learner"):
        """Each journalled step was learned once and unchanged, and the learner's journal replays. Returns it."""
        sent, record = read_run(self.folder / controller).steps, read_run(self.folder / learner)
        assert np.array_equal(np.sort(record.schedules[0].order), np.arange(len(record.steps)))
        assert len(sent) and transitions(sent) <= transitions(record.steps)
        rtpace.verify(self.folder / learner)
        return record


def transitions(steps):
    fields = ("plant", "boot", "sequence", "obs", "action", "reward", "next_obs")
    return set(map(bytes, np.column_stack([steps[name].astype(float) for name in fields])))


def outage_steps(record, at_least):
    """The longest stretch on one snapshot, from its first updating sample on, and which of them are delay steps."""
    steps, schedule = record.steps, record.schedules[0]
    stretch = np.flatnonzero(steps["snapshot"] == np.bincount(steps["snapshot"][steps["snapshot"] > 0]).argmax())
    assert len(stretch) >= at_least
    first_update = np.intersect1d(stretch, schedule.order[schedule.updating])[0]
    return delays_of(record)[0].delay_step[first_update : stretch[-1] + 1]


def soak(deployment, kills, seed=0):
    """Kill each part in turn, in a random order and at random moments. Returns the most that a kill lost, in s."""
    rng, unjournalled, most_lost = random.Random(seed), 0, 0
    victims = (["broker", "learner", "controller"] * kills)[:kills]
    rng.shuffle(victims)
    deployment.start("controller")
    deployment.start("learner")
    deployment.wait_for_steps("learner")
    for victim in victims:
        time.sleep(rng.uniform(0, 1))
        if victim == "broker":
            deployment.broker.stop()
        else:
            assert deployment.processes[victim].poll() is None, deployment.log(victim)
            deployment.kill(victim)
        if victim == "controller":
            before, unjournalled = unjournalled, deployment.steps_taken() - deployment.steps("controller")
            most_lost = max(most_lost, unjournalled - before)
        time.sleep(rng.uniform(0, 0.5))
        deployment.broker.start() if victim == "broker" else deployment.start(victim)
        if rng.random() < 0.5:  # otherwise the next kill may hit a process that is still starting
            deployment.wait_for_steps("learner")
    before = deployment.newest_snapshot("controller")
    deployment.wait("controller", lambda: deployment.newest_snapshot("controller") > before)
    deployment.wait_for_delivery()
    deployment.stop("controller", "learner")
    return most_lost / RATE_HZ
