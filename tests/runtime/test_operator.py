"""Who may join a deployment, and what its operator, systemd and Prometheus see of it."""

import asyncio
import dataclasses
import json
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import PATIENCE_S, refusal, succeed, wait_until
from support.deployment import HASTE, PLANT

from rtpace.config.setup import prepare
from rtpace.core.snapshot import Phase
from rtpace.host.faults import FaultLog
from rtpace.host.timeouts import Timeouts
from rtpace.journal.store.tally import Dropped
from rtpace.policy.file import read_policy
from rtpace.runtime.growth import Growth
from rtpace.runtime.operator.presence import Presence
from rtpace.runtime.operator.status import OwnStatus
from rtpace.transport.address import endpoint_of

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(autouse=True)
def brief_listening(timeouts):
    timeouts(listen_s=0.5)


def operator(deployment, command, *options):
    return succeed(command, deployment.plant, "--broker", deployment.broker.url, *options)


@pytest.mark.parametrize("echoes", [1, 2])
def test_a_newcomer_speaks_once_it_is_connected_and_then_keeps_its_pace(mosquitto, echoes):
    setup, heard = prepare("chain", {"run.broker": mosquitto.url}), asyncio.Event()
    endpoint = dataclasses.replace(endpoint_of(setup), timeouts=Timeouts(status_every_s=3600, echoes_to_hold=echoes))
    own = OwnStatus("starting", Phase.EXPLORING, {}, {})
    presence = Presence(setup, endpoint, "learner", [], lambda: own, lambda _: False, lambda _: heard.set())

    async def join():
        async with presence.taking_part(), asyncio.timeout(PATIENCE_S):
            await heard.wait()
            await asyncio.sleep(0.1)

    asyncio.run(join())
    assert presence.holding == (echoes == 1)


def test_a_newcomer_that_is_a_rival_or_disagrees_is_refused(deployment):
    deployment.start("learner")
    deployment.start("controller", "--plants", 3, "--only", "0-1")
    deployment.wait_for_steps("learner")
    deployment.timeouts = {}
    deployment.start("controller-rival", "--plants", 3, "--only", "1,2")
    deployment.start("learner-rival")
    for name, served in (("controller", "plant 1 of rtpace/rig"), ("learner", "rtpace/rig")):
        status, message = deployment.ended(f"{name}-rival")
        assert status == 2 and f"process {deployment.processes[name].pid}" in message
        assert message.endswith(f"already serves {served}")
    odd = ("--set", "learner.gamma=0.9", "--set", "fallback.action=none")
    deployment.start("controller-odd", "--plants", 3, "--only", 2, *odd)
    status, message = deployment.ended("controller-odd")
    assert status == 2 and "learner.gamma: 0.9 here, 0.95 there" in message
    assert 'fallback.action: "none" here, null there' in message
    assert deployment.steps("controller-rival") == deployment.steps("controller-odd") == 0

    deployment.timeouts = HASTE
    deployment.start("controller-third", "--plants", 3, "--only", 2, "--steps", 20)
    assert deployment.ended("controller-third")[0] == 0
    deployment.stop("controller", "learner")
    assert set(deployment.check_learned_once("controller-third").plant_rows) == {0, 1, 2}
    succeed("score", deployment.folder / "learner")


def test_a_stop_holds_over_a_restart_until_a_start_and_the_phase_can_be_switched(deployment):
    deployment.start("learner")
    deployment.start("controller")
    deployment.wait_for_steps("learner")
    assert "stopped by an operator" in operator(deployment, "stop")
    taken = deployment.steps_taken()
    assert "exploiting" in operator(deployment, "exploit")
    deployment.wait(
        "controller", lambda: read_policy(deployment.folder / "controller/last-snapshot.npz").held.epoch.exploits
    )
    for name in ("controller", "learner"):
        deployment.kill(name)
        deployment.start(name)
    deployment.wait_for_log("controller", "`rtpace start` ends that")
    deployment.wait_for_log("learner", "running", 2)
    time.sleep(0.2)
    assert deployment.steps_taken() == taken
    assert "running" in operator(deployment, "start")
    deployment.wait_for_steps("learner")
    assert [one["phase"] for one in json.loads(operator(deployment, "status", "--json"))] == ["exploiting"] * 2
    deployment.stop("controller", "learner")
    deployment.check_learned_once()


def test_the_ticking_thread_obeys_a_stop_and_boots_again_for_a_new_learner(deployment):
    deployment.plant.write_text(PLANT.replace("plant.py:Tallying", "rtpace.sim.pendulum:Pendulum"))
    deployment.start("learner")
    deployment.start("controller")
    deployment.wait_for_steps("learner", 20)
    assert "stopped by an operator" in operator(deployment, "stop")
    deployment.kill("learner")
    deployment.start("learner-new")
    deployment.wait_for_log("controller", "the learner has lost")
    deployment.wait_for_delivery(learner="learner-new")
    time.sleep(0.3)
    assert len(deployment.counts("controller")) == 1
    operator(deployment, "start")
    deployment.wait_for_steps("learner-new", 20)
    deployment.stop("controller", "learner-new")
    assert len(set(deployment.check_learned_once(learner="learner-new").steps["boot"])) == 2


def test_bad_messages_are_counted_and_change_nothing(deployment, program, free_port):
    def publish(topic, payload, *options):
        command = [program("mosquitto_pub"), "-p", str(deployment.broker.port), "-h", "127.0.0.1", *options]
        source = ["-s"] if payload else ["-n"]
        subprocess.run([*command, "-t", f"rtpace/rig/{topic}", *source], input=payload, check=True)

    def metrics():
        parser = pytest.importorskip("prometheus_client.parser")
        with urllib.request.urlopen(f"http://127.0.0.1:{free_port}/metrics") as page:
            families = parser.text_string_to_metric_families(page.read().decode())
            return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    publish("orders", b'{"format": 1, "order": "stop", "name": "last year"}', "-r")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        address = f"rtpace-test-{free_port}"
        systemd.bind(f"\0{address}")
        systemd.settimeout(PATIENCE_S)
        deployment.start("learner", environment={"NOTIFY_SOCKET": f"@{address}"})
        deployment.start("controller", "--metrics", free_port)
        assert systemd.recv(4096) == b"READY=1"
        assert systemd.recv(4096).startswith(b"WATCHDOG=1\n")
    deployment.wait_for_steps("learner")
    payloads = [b"", b"null", b'{"order": NaN}', b"rp\x01\x01" + bytes(9), b"\xff" * 100_000]
    for topic in ("orders", "status/learner", "learner/0/out/x", "learner/0/request/x"):
        for payload in payloads:
            publish(topic, payload)

    wait_until(lambda: metrics().get(("rtpace_faults_total", "bad message from a learner")) == len(payloads))
    assert metrics()["rtpace_faults_total", "bad status or order"] == 1 + 2 * len(payloads)
    deployment.wait_for_steps("learner")
    assert metrics()["rtpace_steps_total",] > 100
    assert f"bad message from a controller {len(payloads)}" in operator(deployment, "status")
    assert deployment.log("controller").count("bad message from a learner") < len(payloads)
    deployment.stop("controller", "learner")
    deployment.check_learned_once()


def test_an_order_that_nobody_hears_fails(mosquitto, timeouts):
    timeouts(answer_s=0.2)
    unheard = refusal("stop", "hiv", "--broker", mosquitto.url, status=1)
    assert "no controller is heard on rtpace/hiv" in unheard and "not under `rtpace run`" in unheard


def test_growth_is_that_of_the_last_hour_and_warns_a_day_ahead():
    faults, quota = FaultLog(), SimpleNamespace(dropped=Dropped(), is_full=False)
    growth = Growth(quota, faults)
    for minute in range(200):
        quota.used_bytes, quota.left_bytes = 1000 * minute, 1_600_000 - 1000 * minute
        latest = growth.figures(60.0 * minute, min(minute, 100))
        assert bool(faults.counts) == (minute > 160)
    assert (latest["journal_bytes_per_day"], latest["units_per_day"]) == (1_440_000, 0)
    assert latest["journal_hours_left"] == pytest.approx(1401 / 60, abs=0.06)


@pytest.mark.parametrize("role", ["controller", "learner"])
def test_the_systemd_units_are_valid(role, program, tmp_path):
    unit = tmp_path / f"rtpace-{role}@heater.service"
    text = (DEPLOY / f"systemd/rtpace-{role}@.service").read_text()
    unit.write_text(text.replace("/opt/rtpace/bin/rtpace", program("true")))
    checked = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and unit.name not in checked.stderr, checked.stderr
