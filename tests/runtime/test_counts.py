"""Progress, status and summary agree on what was missed, unrecorded or lost, and daemons get over damage."""

import json
import time
from pathlib import Path

import pytest
from support.commands import refusal, succeed
from support.damage import PAGE, step_spans
from support.device_rigs import oven

import rtpace
from rtpace.journal.losses import memory_of
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.scoring import Scorer
from rtpace.journal.store.journal import read_run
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


def test_a_full_spool_and_a_full_learner_are_told_alike_everywhere(deployment):
    deployment.plant.write_text(deployment.plant.read_text() + 'fallback.action = "none"')
    options = ("--plants", 16, "--rate", 1000, "--set", "journal.max_megabytes=1")
    deployment.start("controller", *options)
    deployment.wait_for_log("controller", "the spool is full")
    taken = deployment.steps_taken()
    deployment.wait("controller", lambda: deployment.steps_taken() > taken + 100)
    deployment.stop("controller")
    samples = score(deployment, "controller")["samples"]
    assert samples["lost"] == samples["unrecorded"] == deployment.steps_taken() - deployment.steps("controller") > 0
    assert (samples["produced"], samples["spooled"]) == (deployment.steps_taken(), deployment.steps("controller"))

    deployment.start("learner", "--set", "journal.max_megabytes=1")
    deployment.start("controller", *options)
    deployment.wait_for_log("controller", "the learner's journal is full")
    said = succeed("stop", deployment.plant, "--broker", deployment.broker.url)
    assert "stopped" in said
    said = succeed("status", deployment.plant, "--broker", deployment.broker.url)
    assert "LEARNER FULL" in said and "NO LEARNER" not in said
    status = figures(deployment, "controller")
    deployment.stop("controller", "learner")
    own, learners = (
        score(deployment, "controller"),
        json.loads((deployment.folder / "learner/summary.json").read_text()),
    )
    assert own["samples"]["produced"] == deployment.steps_taken()
    assert own["samples"]["processed"] == learners["samples"]["processed"] > 0
    assert own["samples"]["spooled"] == status["spooled_steps"]
    for summary in (own, learners):
        assert summary["samples"]["lost"] == summary["samples"]["unrecorded"] == status["unrecorded_steps"]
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
        path = deployment.folder / name / "journal.sqlite"
        path.write_bytes(path.read_bytes()[: -PAGE * (1 + 4 * (name == "learner"))])
        deployment.start(name, "--rate", 1000)
    for name in names:
        deployment.wait_for_log(name, "The damaged journal is kept in")
    deployment.wait_for_steps("controller")
    deployment.wait_for_steps("learner", 500)
    deployment.stop(*names)
    assert "with 0 in the spool" in deployment.log("controller").splitlines()[-1]
    rtpace.verify(deployment.folder / "learner")


def check_only_ends(deployment):
    with (deployment.folder / "plant.py").open("a") as plant:
        plant.write("    from rtpace.journal import recovery\n    recovery.MAX_CHECKED_BYTES = 0\n")


def damage_step(folder, row):
    path = folder / "journal.sqlite"
    content = bytearray(path.read_bytes())
    content[step_spans(path)[row][0][1] - 8] ^= 1
    path.write_bytes(content)


def test_a_learner_that_meets_damage_as_it_learns_a_large_journal_again_goes_on(deployment):
    check_only_ends(deployment)
    succeed("run", deployment.plant, "--virtual", "--steps", 300, "--no-tce", "--out", deployment.folder / "learner")
    damage_step(deployment.folder / "learner", 100)
    deployment.start("learner")
    deployment.wait_for_log("learner", "running")
    deployment.stop("learner")
    assert "and so does the next start" in deployment.log("learner")
    assert "Saved 299 steps, with 1 lost" in deployment.log("learner")


def test_damage_deep_in_a_large_spool_stops_no_control_and_reaches_no_learner(deployment):
    deployment.plant.write_text(deployment.plant.read_text() + 'fallback.action = "none"')
    check_only_ends(deployment)
    deployment.start("controller", "--steps", 300, "--rate", 1000)
    deployment.ended("controller")
    damage_step(deployment.folder / "controller", 200)
    deployment.start("learner")
    deployment.start("controller")
    deployment.wait_for_log("controller", "damaged spool")
    deployment.wait("learner", lambda: len(deployment.counts("learner")) == 2)
    deployment.stop("controller")
    assert deployment.counts("learner")[min(deployment.counts("learner"))] == 200
    deployment.start("controller", "--steps", 5)
    assert deployment.ended("controller")[0] == 0
    samples = score(deployment, "controller")["samples"]
    assert (samples["lost"], samples["damaged"], samples["spooled"]) == (100, 1, 0)
