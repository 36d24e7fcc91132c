"""Progress, status and summary agree on what was missed, unrecorded or lost, and daemons get over damage."""

import json
import shutil
import time
from pathlib import Path

import pytest
from support.commands import refusal, succeed
from support.damage import flip
from support.device_rigs import oven
from support.journals import read_run

import rtpace
from rtpace.journal.losses import memory_of
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.scoring import Scorer
from rtpace.runtime.counts import Counts
from rtpace.sim.chain import Chain

pytestmark = pytest.mark.slow


def figures(deployment, role):
    statuses = json.loads(succeed("status", deployment.plant, "--broker", deployment.broker.url, "--json"))
    return next(status["figures"] for status in statuses if status["role"] == role)


def score(deployment, name):
    return json.loads(succeed("score", deployment.folder / name, "--json"))


class Slow(Chain):
    def step(self, observation, action, rng):
        time.sleep(0.003)
        return super().step(observation, action, rng)


def test_missed_ticks_add_up_over_a_resume():
    shown, missed = [], 0
    for steps in (20, 40):
        settings = {"run.steps": steps, "run.rate_hz": 1000, "tce.enabled": False}
        summary = rtpace.run_plant(Slow, out="run", settings=settings, progress=shown.append, resume=steps > 20).summary
        assert shown[-1].missed_ticks == summary["ticks"]["missed"] == read_run(Path("run")).steps["missed"].sum()
        assert summary["ticks"]["missed"] > missed + 19
        missed = summary["ticks"]["missed"]


def test_a_devices_missed_ticks_count_even_if_no_step_followed_them():
    memory = {"device_links": {"0": {"totals": {"missed": 9}}}}
    with resumed_journal(oven(), Path("run"), "learner") as journal:
        journal.set_fact("memory", memory)
        counts = Counts(journal, memory_of(journal))
        assert Scorer(journal).write_without_tce()["ticks"]["missed"] == counts.missed_ticks == 9


def test_a_memory_of_the_wrong_shape_is_named_as_damage():
    with resumed_journal(oven(), Path("run"), "learner") as journal:
        journal.set_fact("memory", {"latched_limits": ["hot"]})
    assert "its record of stops and counts cannot be read" in refusal("score", "run")


def test_a_controller_and_its_learner_count_alike(deployment):
    deployment.start("learner")
    deployment.start("controller", "--plants", 16, "--rate", 1000)
    deployment.wait_for_steps("learner", 2000)
    assert "stopped" in succeed("stop", deployment.plant, "--broker", deployment.broker.url)
    deployment.wait("controller", lambda: not figures(deployment, "controller")["spooled_steps"])
    status = figures(deployment, "controller")
    deployment.stop("controller", "learner")
    own, learners = (
        score(deployment, "controller"),
        json.loads((deployment.folder / "learner/summary.json").read_text()),
    )
    for summary in (own, learners):
        assert summary["samples"]["produced"] == summary["samples"]["processed"] == deployment.steps_taken()
        assert summary["ticks"]["missed"] == status["missed_ticks"]
    assert own["delay"] is None
    assert "learner's" in succeed("score", deployment.folder / "controller")
    succeed("report", deployment.folder / "controller")


def test_daemons_with_torn_journals_resume_by_themselves(deployment):
    names = ("controller", "learner")
    for name in names:
        deployment.start(name, "--rate", 1000)
    deployment.wait_for_steps("learner", 500)
    deployment.stop(*names)
    assert score(deployment, "controller")["samples"]["lost"] == 0
    for name in names:
        path = max((deployment.folder / name).glob("journal/*.rtz"))
        path.write_bytes(path.read_bytes()[:-100])
        deployment.start(name, "--rate", 1000)
    for name in names:
        deployment.wait_for_log(name, "What was damaged is kept in")
    deployment.wait_for_steps("controller")
    deployment.wait_for_steps("learner", 500)
    deployment.stop(*names)
    assert "with 0 in the spool" in deployment.log("controller").splitlines()[-1]
    rtpace.verify(deployment.folder / "learner")


def check_only_ends(deployment):
    with (deployment.folder / "plant.py").open("a") as plant:
        plant.write("    from rtpace.journal import recovery\n    recovery.MAX_CHECKED_BYTES = 0\n")


def test_a_learner_that_meets_damage_as_it_learns_a_large_journal_again_goes_on(deployment):
    check_only_ends(deployment)
    folder = deployment.folder / "learner"
    succeed("run", deployment.plant, "--virtual", "--update-every", 100, "--steps", 3000, "--no-tce", "--out", folder)
    shutil.rmtree(folder / "checkpoints")
    flip(folder / "journal/00000001.rtz", -100)
    deployment.start("learner")
    deployment.wait_for_log("learner", "running")
    deployment.stop("learner")
    assert "and so does the next start" in deployment.log("learner")
    assert "Saved 2,048 steps, with 952 lost" in deployment.log("learner")


def test_damage_deep_in_a_large_spool_stops_no_control_and_reaches_no_learner(deployment):
    deployment.plant.write_text(deployment.plant.read_text() + 'fallback.action = "none"')
    check_only_ends(deployment)
    for _ in range(2):
        deployment.start("controller", "--steps", 200, "--rate", 1000)
        deployment.ended("controller")
    _, lost = sorted(deployment.counts("controller"))
    flip(deployment.folder / "controller/journal/00000002.rtz", -100)
    deployment.start("learner")
    deployment.start("controller")
    deployment.wait_for_log("controller", "damaged spool")
    deployment.wait("learner", lambda: len(deployment.counts("learner")) == 2)
    deployment.stop("controller")
    assert deployment.counts("learner")[min(deployment.counts("learner"))] == 200
    assert lost not in deployment.counts("learner")
    deployment.start("controller", "--steps", 5)
    assert deployment.ended("controller")[0] == 0
    samples = score(deployment, "controller")["samples"]
    assert (samples["lost"], samples["damaged"], samples["spooled"]) == (200, 200, 0)
