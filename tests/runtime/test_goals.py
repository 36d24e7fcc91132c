"""A goal in real time: ordered set points, restarts, and edits to the goal between them."""

import json
import subprocess
import urllib.request

import numpy as np
import pytest
from support.commands import refusal, run, succeed, wait_until, write_toml
from support.journals import read_run
from support.rooms import Room, SwitchedRoom

import rtpace
from rtpace.config.setup import prepare
from rtpace.journal.resuming import resumed_journal
from rtpace.runtime.main_job import run_setup

slow = pytest.mark.slow

GOAL = {"goal.track.temperature": {"to": 21, "range": [15, 25]}, "tce.enabled": False}


@slow
def test_an_order_reaches_the_plants_and_outlasts_a_kill_and_a_refused_one_changes_nothing(
    deployment, program, timeouts, free_port
):
    def operate(command, *arguments):
        return command, deployment.plant, *arguments, "--broker", deployment.broker.url

    def publish(scope, payload, *options):
        command = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(deployment.broker.port), "-s", *options]
        subprocess.run([*command, "-t", f"rtpace/rig/set/{scope}"], input=payload.encode(), check=True)

    def status():
        return json.loads(succeed(*operate("status", "--json")))[0]

    def recorded():
        deployment.wait_for_steps("controller", 30)
        record = read_run(deployment.folder / "controller")
        return [record.steps[rows]["obs"][-1, [2, 5]].tolist() for rows in record.plant_rows.values()]

    timeouts(listen_s=0.05)
    text = 'plant = { class = "rtpace.sim.thermal:Thermal", name = "rig" }\nrun = { rate_hz = 50, plants = 2 }\n'
    text += "fallback.pid.Q1 = { of = 'T1', gain = 6, integral_s = 140 }\n"
    text += "[goal]\ntrack.T1 = { range = [25, 60], schedule = { 0 = 45, 9000000 = 40 } }\ntrack.T2 = 35\n"
    deployment.plant.write_text(text)
    deployment.start("controller")
    assert recorded() == [[45, 35], [45, 35]]
    assert "set point 50 (ordered)" in succeed(*operate("set", "T1=50", "T2 = 36.5"))
    assert "plant 0" not in succeed(*operate("set", "T1=52", "--only", 1))
    assert "allow at least 25 and at most 60" in refusal(*operate("set", "T2=30", "T1=61"))
    assert "tracks T1, T2, and not 't1'" in refusal(*operate("set", "t1=40"))
    malformed = ['{"T1": true}', '{"T1": "warm"}', '{"T1": NaN}', "{}", "40", "{", '{"T1": 40}' + " " * 70_000]
    for payload in (*malformed, '{"T2": 30, "T1": 0}'):
        publish("all", payload)
    publish("kitchen", '{"T1": 40}')
    publish("0", '{"T2": 38}', "-r")
    publish("0", '{"T2": 39}')
    wait_until(lambda: status()["loops"][1]["set_point"] == 39)
    assert (status()["faults"]["bad status or order"], status()["faults"]["refused order"]) == (len(malformed) + 1, 3)
    assert recorded() == [[50, 39], [52, 36.5]]

    deployment.kill("controller")
    deployment.start("controller")
    assert recorded() == [[50, 39], [52, 36.5]]
    steps = read_run(deployment.folder / "controller").steps
    assert set(steps["obs"][steps["boot"] == steps["boot"].max(), 2]) == {50, 52}
    assert 20 < status()["loops"][0]["reading"] < 60 and ", set point 36.5 (ordered)" in succeed(*operate("status"))

    deployment.kill("controller")
    deployment.plant.write_text(text.replace("T2 = 35", "T2 = 33"))
    deployment.start("controller", "--metrics", free_port)
    assert recorded() == [[50, 33], [52, 33]]
    with urllib.request.urlopen(f"http://127.0.0.1:{free_port}/metrics") as page:
        assert b'rtpace_set_point{name="T1",plant="1"} 52.0' in page.read()
    assert "plant 1 drops an ordered set point: goal.track.T2 has another" in deployment.log("controller")
    timeouts(answer_s=0.2)
    assert "no controller of plant 2 is heard" in refusal(*operate("set", "T1=40", "--only", 2), status=1)


@pytest.mark.parametrize(
    ("assignments", "complaint"),
    [
        (["45"], "write a set point as NAME=VALUE"),
        (["T1=45,5"], "must be a number, such as 21.5, not '45,5'"),
        (["T1=nan"], "must be a number"),
        (["T1=1e31"], "the order cannot be sent: set_points T1"),
        (["T1=45", "T1=46"], "given twice"),
        ([f"T{at}=1" for at in range(9)], "at most 8 items"),
        (["T" * 70_000 + "=1"], "where the limit is 65,536"),
    ],
)
def test_a_malformed_order_is_not_sent(assignments, complaint, free_port):
    assert complaint in refusal("set", "thermal", *assignments, "--broker", f"mqtt://127.0.0.1:{free_port}")


@slow
def test_daemons_must_share_the_goals_costs_but_not_its_set_points(deployment):
    long = {str(60 * at): 20 for at in range(9000)}  # more than a status could hold
    deployment.plant = write_toml(Room, GOAL | {"goal.track.temperature": {"schedule": long}, "run.rate_hz": 200})
    deployment.start("learner")
    deployment.start("controller", "--set", "goal.track.temperature.schedule={0=18}")
    deployment.wait("controller", lambda: deployment.newest_snapshot("controller"))
    deployment.stop("controller")
    deployment.timeouts = {}
    deployment.start("controller", "--set", "goal.track.temperature.weight=2")
    status, message = deployment.ended("controller")
    assert status == 2 and "goal.track.temperature.weight: 2.0 here, null there" in message
    deployment.stop("learner")
    deployment.check_learned_once()


@slow
def test_a_resumed_run_keeps_its_policy_for_a_new_set_point_and_plans_anew_for_a_new_cost():
    def resumed(steps, change):
        settings = GOAL | {"run.steps": steps, "run.rate_hz": 500} | change
        before = read_run(folder).schedules[0]
        rtpace.run_plant(Room, out=folder, settings=settings, resume=True)
        record = read_run(folder)
        news = record.schedules[0].publications[len(before.publications) :]
        return not any(line.epoch for line in news), record.steps["obs"][-20:, 0].mean()

    folder = rtpace.run_plant(Room, settings=GOAL | {"run.steps": 200, "run.virtual": True}).folder
    assert resumed(260, {"goal.track.temperature": {"to": 26, "range": [0, 28]}}) == (True, pytest.approx(26, abs=0.2))
    is_kept, temperature = resumed(320, {"goal.costs.power.use": 1000})
    assert not is_kept and temperature < 15
    rtpace.verify(folder)


@pytest.mark.parametrize(
    ("algorithm", "change", "complaint"),
    [
        ("model", {"goal.track.temperature.schedule": {0: 20}}, '"with a schedule" here, "no schedule" there'),
        ("model", {"goal.track.temperature.to": "wanted"}, 'goal.track.temperature: "set by wanted" here'),
        ("model", {"learner.algorithm": "random"}, "whether the algorithm is model: false here, true there"),
        ("random", {"goal.track.temperature.weight": 2}, "goal.track.temperature.weight: 2.0 here, null there"),
        ("random", {"goal.within.temperature": [0, 30]}, "goal.within.temperature"),
    ],
)
def test_a_folder_refuses_a_goal_that_its_samples_do_not_fit(algorithm, change, complaint):
    settings = GOAL | {"run.virtual": True, "run.steps": 3, "learner.algorithm": algorithm, "learner.gamma": 0.9}
    folder = run_setup(prepare(SwitchedRoom, settings), None, lambda _: None).folder
    with resumed_journal(prepare(SwitchedRoom, settings | {"goal.track.temperature.to": 18}), folder, "learner"):
        pass
    with (
        pytest.raises(rtpace.InputError, match=f"{complaint}.*keep its steps with --prior") as refused,
        resumed_journal(prepare(SwitchedRoom, settings | change), folder, "learner"),
    ):
        pass
    assert "masks" not in str(refused.value)


@slow
def test_two_thermal_plants_explore_and_then_exploit_in_real_time():
    result = run("thermal", "--steps", 70, "--plants", 2, "--rate", 60, "--explore-steps", 60)
    assert result.summary["steps"] == rtpace.verify(result.folder).actions == 140
    assert read_run(result.folder).epochs[-1].exploits and np.isfinite(result.summary["tce"]["total"])
