"""Phases and the fallback against a clock: in `rtpace run`, in the daemons and on a device."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from support.commands import run, started, succeed, wait_until
from support.device_rigs import Client, pendulum_rig
from support.journals import read_run
from support.whole_runs import exploiting

import rtpace
from rtpace.core.samples import Chooser, by_fallback

pytestmark = pytest.mark.slow

SLOW = """
[fallback]
action = "none"
nearby = 1
limits.angular_speed = { low = -8, high = 8, margin = 5 }
"""
IMPATIENT = """
class Impatient:
    calls = 0

    def __call__(self, observation, context):
        self.calls += 1
        return "right" if self.calls <= 2 else "left"

def always(observation, context):
    return True
"""


def check_hand_overs(folder):
    """The fallback took just the steps near the limit, and the frozen file takes the last exploiting steps again."""
    record = read_run(folder)
    steps = record.steps
    own = steps["chooser"] != Chooser.OTHER
    near = np.abs(steps["obs"][:, 1]) > 3
    assert near[own].any() and ((steps["chooser"] == Chooser.LIMIT) == near)[own].all()
    assert (steps["action"][by_fallback(steps)] == 1).all()
    # While it explores, the fallback only bridges the wait for the first policy.
    has_acted = np.logical_or.accumulate(steps["chooser"] == Chooser.POLICY)
    assert not (has_acted & ~exploiting(record) & (steps["chooser"] == Chooser.NO_DATA)).any()
    assert rtpace.verify(folder).actions == (steps["chooser"] == Chooser.POLICY).sum()
    policy = rtpace.freeze(folder, "policy.npz")
    last = steps[own & exploiting(record) & (steps["snapshot"] == steps["snapshot"].max())]
    logged = [step["action"] if step["chooser"] == Chooser.POLICY else None for step in last]
    assert logged and [policy.decide(step["obs"]) for step in last] == logged
    return record


def wait_for_phase(daemons, exploits, steps):
    """Until the learner has this many steps in a row that were taken in the phase."""

    def holds():
        flags = exploiting(read_run(daemons.folder / "learner"))
        return len(flags) >= steps and (flags[-steps:] == exploits).all()

    daemons.wait_for_steps("learner", steps)
    daemons.wait("learner", holds)


def test_in_real_time_nothing_is_explored_before_the_frozen_policy_arrives():
    options = ("--steps", 300, "--explore-steps", 0, "--set", "fallback.action=left", "--no-tce")
    folder = run("chain", *options).folder
    record = read_run(folder)
    assert not record.steps["action"].any() and by_fallback(record.steps)[~exploiting(record)].all()
    rtpace.verify(folder)


def test_daemons_exploit_after_their_budget_and_obey_an_operator(deployment):
    plant = deployment.plant.read_text().partition("metric =")[0]  # with the automatic metric
    deployment.plant.write_text(f"{plant}phases.explore_steps = 300\n{SLOW}")
    deployment.start("learner")
    deployment.start("controller")
    wait_for_phase(deployment, True, 50)
    for order, phase in (("relearn", "exploring"), ("explore", "exploring"), ("exploit", "exploiting")):
        assert phase in succeed(order, deployment.plant, "--broker", deployment.broker.url)
        wait_for_phase(deployment, order == "exploit", 50)
    deployment.stop("controller", "learner")
    record = check_hand_overs(deployment.folder / "learner")
    assert [phase for phase, _ in itertools.groupby(exploiting(record))] == [False, True, False, True]
    assert len(record.epochs[-1].changes) == 1


def test_a_device_is_kept_within_limits_and_then_exploited(deployment):
    preset = pendulum_rig().replace("episodes = 100", "")
    forgiving = "[device]\nperiod_tolerance = 0.5\nmax_lag = 0.5"
    deployment.plant.write_text(preset.replace("[device]", forgiving).replace("rate_hz = 100", "rate_hz = 40") + SLOW)
    options = ("--safe-action", "none", "--rate", 40, "--topic", "rtpace/rig", "--broker", deployment.broker.url)
    with started("device", "pendulum", *options):
        deployment.start("learner")
        deployment.start("controller")
        wait_for_phase(deployment, False, 80)
        succeed("exploit", deployment.plant, "--broker", deployment.broker.url)
        wait_for_phase(deployment, True, 40)
        deployment.stop("controller", "learner")
    check_hand_overs(Path(deployment.folder, "learner"))


def test_a_fallback_does_not_wind_up_while_a_device_is_not_ready(mosquitto):
    Path("impatient.py").write_text(IMPATIENT)
    fallback = '[fallback]\ncontroller = "impatient.py:Impatient"\nwhen = "impatient.py:always"\n'
    Path("rig.toml").write_text(pendulum_rig().replace("resets = true", "resets = false") + fallback)
    options = ("--broker", mosquitto.url, "--set", "device.ready.angle=[-1, 1]", "--out", "run", "--no-tce")
    with Client(mosquitto.port, "rtpace/rig") as device, started("run", "rig.toml", *options):
        ticks = itertools.count()

        def report(angle):
            tick = next(ticks)
            device.publish("obs", {"v": 1, "boot": 1, "n": tick, "dt": 10_000, "obs": [angle, 0], "a": 1, "r": 0})
            return tick

        def answers():
            return {command["n"]: command["a"] for command in device.commands if "a" in command}

        wait_until(lambda: report(3) and len(answers()) > 3)
        for action in (2, 2, 0):
            tick = report(0)
            wait_until(lambda tick=tick: tick in answers())
            assert answers()[tick] == action
