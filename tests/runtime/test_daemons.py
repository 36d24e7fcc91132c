"""The daemons through crashes, outages and full disks. bench/runtime/daemons.py does the same at full size."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest
from support.commands import refusal, run, started, succeed, wait_until
from support.deployment import outage_steps, soak
from support.device_rigs import Client, oven, pendulum_rig
from support.journals import read_run

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.samples import Chooser
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.journal import Journal
from rtpace.policy.file import read_policy

pytestmark = pytest.mark.slow


def test_each_sample_is_learned_once_through_kills_and_the_deployment_can_be_scored(deployment):
    soak(deployment, kills=3)
    record = deployment.check_learned_once()
    succeed("score", deployment.folder / "learner")
    summary = json.loads((deployment.folder / "learner/summary.json").read_text())
    assert summary["samples"]["processed"] == len(record.steps)
    assert 0 < summary["delay"]["steps"] <= summary["steps"]
    assert summary["tce"]["reference"] == "learned"


def test_without_a_learner_the_last_policy_is_kept_and_each_step_is_a_delay_step(deployment):
    deployment.start("learner")
    deployment.start("controller")
    deployment.wait_for_steps("learner")
    deployment.stop("learner", "controller")
    deployment.start("controller")
    deployment.wait_for_steps("controller", 300)
    deployment.start("learner", "--set", "metric.radius=0.05")
    deployment.wait_for_delivery()
    deployment.wait_for_steps("learner")
    deployment.stop("controller", "learner")

    record = deployment.check_learned_once()
    assert record.steps["snapshot"][record.steps["boot"] == record.steps["boot"].max()].min() > 0
    assert outage_steps(record, 300).all()
    assert (record.header.epoch.recipe.radius, record.explored.recipe.radius) == (0.1, 0.05)


def test_either_side_can_be_replaced_by_one_that_knows_nothing(deployment):
    deployment.start("controller")
    deployment.start("learner")
    deployment.wait_for_steps("learner")
    deployment.kill("learner")
    deployment.start("learner-new")
    deployment.wait_for_log("controller", "the learner has lost")
    deployment.wait_for_delivery(learner="learner-new")
    deployment.wait_for_steps("learner-new")
    deployment.stop("controller")
    shutil.copytree(
        deployment.folder / "controller",
        deployment.folder / "controller-new",
        ignore=shutil.ignore_patterns("journal*"),
    )
    deployment.start("controller-new", "--steps", 50)
    assert deployment.ended("controller-new")[0] == 0
    assert "resumed with" not in deployment.log("controller-new")
    deployment.stop("learner-new")

    deployment.check_learned_once("controller", "learner-new")
    steps = deployment.check_learned_once("controller-new", "learner-new").steps
    first, _, last = np.unique(steps["boot"])
    assert (steps["chooser"][steps["boot"] == first] == Chooser.OTHER).all()
    assert (steps["snapshot"][steps["boot"] == last] > 0).tolist() == [True] * 50


def test_a_controller_that_returns_takes_over_from_its_stand_in_and_nothing_is_lost(deployment):
    deployment.start("learner")
    first = deployment.start("controller")
    deployment.wait_for_steps("learner")
    first.send_signal(signal.SIGSTOP)
    deployment.start("controller-standin")
    deployment.wait_for_steps("controller-standin")
    deployment.wait_for_delivery("controller-standin")
    first.send_signal(signal.SIGCONT)
    assert "already serves plant 0" in deployment.ended("controller-standin")[1]
    deployment.wait_for_steps("controller")
    deployment.stop("controller", "learner")
    assert "with 0 in the spool" in deployment.log("controller")
    deployment.check_learned_once()


def test_torn_files_and_a_clock_that_jumped_back_do_not_stop_a_resume(deployment):
    with resumed_journal(prepare(deployment.plant), deployment.folder / "controller", "controller") as journal:
        journal.set_fact("memory", {"learner": {"since_boot": 2**30}})  # as if the first start's clock said 2060
    deployment.start("learner")
    deployment.start("controller")
    policy = deployment.folder / "controller/last-snapshot.npz"
    deployment.wait("controller", policy.exists)
    deployment.wait_for_steps("learner")
    deployment.kill("learner")
    deployment.kill("controller")
    for file in (policy, max(deployment.folder.glob("learner/journal/*.log"))):
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])

    deployment.start("learner")
    deployment.start("controller")
    deployment.wait_for_steps("controller")
    deployment.wait_for_delivery()
    deployment.stop("controller", "learner")
    assert "cannot read the last policy" in deployment.log("controller")
    deployment.check_learned_once()


def test_control_and_learning_go_on_at_the_limits_of_the_spool_and_the_journal(deployment):
    limit = ("--set", "journal.max_megabytes=1")
    deployment.plant.write_text(deployment.plant.read_text() + 'fallback.action = "none"')
    deployment.start("controller", "--plants", 32, "--rate", 1000, *limit)
    deployment.wait_for_log("controller", "the spool is full")
    taken = deployment.steps_taken()
    deployment.wait("controller", lambda: deployment.steps_taken() > taken + 1000)
    deployment.start("learner", *limit, "--set", "learner.max_units=500")
    deployment.wait_for_log("learner", "the journal is full")
    deployment.wait_for_log("learner", "no room for a unit")

    def dropped(name):
        with Journal(deployment.folder / name) as journal:
            return journal.tally.dropped

    for name in ("controller", "learner"):
        deployment.wait(name, lambda name=name: dropped(name).discarded)
    said = succeed("status", deployment.plant, "--broker", deployment.broker.url)
    assert said.count("ALARM, journal full") == 2 and "discarded steps" in said
    deployment.wait_for_steps("learner", 1000)
    deployment.stop("controller", "learner")
    own, learners = (
        json.loads(succeed("score", deployment.folder / name, "--json"))["samples"]
        for name in ("controller", "learner")
    )
    assert own["produced"] == deployment.steps_taken() == own["processed"] + own["unrecorded"] + own["spooled"]
    assert learners["processed"] >= own["processed"] and learners["unrecorded"] == own["unrecorded"] > 1000
    assert learners["discarded"] == dropped("learner").discarded
    for name in ("controller", "learner"):
        assert dropped(name).expired == 0 and not dropped(name).has(1)
        assert sum(path.stat().st_size for path in deployment.folder.glob(f"{name}/journal/*")) < 2.5e6


def test_a_full_disk_is_one_clear_error_and_the_journals_still_open(deployment):
    deployment.start("learner", max_file_bytes=300_000)
    deployment.wait_for_log("learner", "running")
    deployment.start("controller", "--rate", 1000, max_file_bytes=600_000)
    for name in ("learner", "controller"):
        status, message = deployment.ended(name)
        assert (status, message.startswith(f"rtpace: cannot write {deployment.folder / name}")) == (1, True), message
        assert len(read_run(deployment.folder / name).steps) > 0
    rtpace.verify(deployment.folder / "learner")


def test_a_start_on_a_full_disk_ends_with_the_status_that_systemd_retries(deployment):
    deployment.plant.write_text(deployment.plant.read_text() + 'fallback.action = "none"')
    deployment.start("controller")
    deployment.wait_for_steps("controller", 1)
    deployment.kill("controller")
    for name in ("controller", "learner"):  # one resumes after a crash, and one is new
        deployment.start(name, max_file_bytes=4000)
        status, message = deployment.ended(name)
        assert status == 1 and str(deployment.folder / name) in message, message
        deployment.start(name)
    deployment.wait_for_steps("learner", 1)


def test_a_plant_that_exploits_does_not_explore_when_its_policy_is_lost(deployment):
    policy, waiting = deployment.folder / "controller/last-snapshot.npz", "waiting for the learned policy"
    deployment.start("learner", "--explore-steps", 20)
    deployment.start("controller")
    deployment.wait("controller", lambda: policy.exists() and read_policy(policy).held.epoch.exploits)
    deployment.wait_for_steps("controller", 1)
    deployment.stop("controller", "learner")
    policy.write_bytes(b"torn")
    taken = deployment.steps_taken()
    deployment.start("controller")
    deployment.wait_for_log("controller", waiting)
    assert deployment.steps_taken() == taken

    deployment.start("learner", "--explore-steps", 20)
    deployment.wait_for_steps("controller", 5)
    deployment.kill("learner")
    deployment.start("learner-empty")
    deployment.wait_for_log("controller", "the learned policy is lost", 2)
    taken = deployment.steps_taken()
    deployment.wait_for_delivery(learner="learner-empty")
    assert deployment.steps_taken() == taken
    assert "running, exploring" in succeed("start", deployment.plant, "--broker", deployment.broker.url)
    deployment.wait_for_steps("learner-empty", 5)


def test_a_controller_whose_disk_is_full_leaves_its_device_on_the_safe_action(deployment):
    deployment.plant.write_text(pendulum_rig())
    rate, url = ("--rate", 50), deployment.broker.url
    device = ("device", "pendulum", "--safe-action", "none", "--topic", "rtpace/rig", "--broker", url, *rate)
    forgiving = ("--set", "device.period_tolerance=0.5", "--set", "device.max_lag=0.5", "--set", "device.expiry_s=600")
    with Client(deployment.broker.port, "rtpace/rig") as client, started(*device):
        controller = deployment.start("controller", *rate, *forgiving, "--set", "fallback.action=left")
        deployment.wait_for_steps("controller", 5)
        resource.prlimit(controller.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
        assert "cannot write" in deployment.ended("controller")[1]
        wait_until(lambda: client.commands[-1].get("stop"))
        assert client.next_observations(where=lambda seen: "cmd" not in seen)[0]["a"] == 1
    assert len(read_run(deployment.folder / "controller").steps) >= 5


def test_a_reward_function_may_be_edited_only_if_it_returns_the_same(tmp_path):
    def resume_with(body):
        code = tmp_path / f"edit{len(list(tmp_path.iterdir()))}.py"
        code.write_text(f"import random\ndef reward(before, action, after):\n    {body}\n")
        with resumed_journal(oven({"device.reward": f"{code}:reward"}), tmp_path / "state", "learner"):
            pass

    resume_with("return max(0, 1 - abs(after['temperature'] - 50) / 10)")
    resume_with("error = abs(50 - after['temperature']); return max(1 - 0.1 * error, 0)")
    for other in ("max(0, 1 - abs(after['temperature'] - 51) / 10)", "random.random()", "1 / 0"):
        with pytest.raises(rtpace.InputError, match=r"what device\.reward returns"):
            resume_with(f"return {other}")


def test_a_killed_run_resumes_for_the_rest_of_its_budget(deployment):
    deployment.start("run", "--steps", 100_000, "--rate", 1000, "--no-tce")
    deployment.wait_for_steps("run")
    assert "already running" in refusal("run", "--resume", deployment.folder / "run")
    deployment.kill("run")
    budget = deployment.steps("run") + 200
    summary = json.loads(succeed("run", "--resume", deployment.folder / "run", "--steps", budget, "--json"))
    assert (summary["status"], summary["steps"], summary["samples"]["lost"]) == ("done", budget, 0)
    assert rtpace.verify(deployment.folder / "run").actions == budget


def test_what_cannot_be_resumed_is_refused_and_left_alone():
    folder = run("chain", "--virtual", "--steps", 10, "--no-tce").folder
    shutil.copytree(folder, "before")
    assert "virtual run cannot be resumed" in refusal("run", "--resume", folder)
    assert "not a run folder" in refusal("run", "chain", "--resume", "--out", "nowhere")
    assert "learner.gamma: 0.5 here" in refusal(
        "run", "chain", "--resume", "--out", folder, "--set", "learner.gamma=0.5"
    )
    assert "a learner's journal" in refusal("controller", "chain", "--out", folder, "--broker", "mqtt://127.0.0.1")
    with Journal(folder) as after, Journal(folder.parent / "before") as before:
        assert (after.header, after.fact("outcome")) == (before.header, before.fact("outcome"))
    shutil.rmtree(folder / "journal")
    (folder / "journal.sqlite").write_text("time,temperature\n0,20\n")
    assert "is not an rtpace journal" in refusal("run", "--resume", folder)
