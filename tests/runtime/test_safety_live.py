"""Stops, latches and safe defaults with real daemons, a real broker and a scripted oven."""

import itertools
import json
import signal
import time

import pytest
from support.commands import PATIENCE_S, cli, refusal, started, wait_until
from support.device_rigs import Client, Relay
from support.timeouts import with_timeouts

from rtpace.journal.store.journal import Journal
from rtpace.runtime.plants.hold_store import HoldFiles
from rtpace.runtime.plants.holds import UNREADABLE
from rtpace.transport.mqtt import Broker

pytestmark = pytest.mark.slow

OVEN = """
plant = { name = "rig", reward_range = [0, 1] }
run.rate_hz = 5
metric = { radius = 1, lipschitz = 1 }

[device]
observations = ["T", "P"]
actions = ["off", "heat", "cool", "brake"]
safe_action = "off"
reward = "plant.py:reward"
expiry_s = 600
"""
LIMITS = """
limits.hot = { of = "T", above = 80, action = "cool", rearm = false }
limits.frost = { of = "T", below = 5, action = "heat", rearm = true }
"""
BRAKING = ("--set", "fallback.action=brake")
CODE = """
import time

def wait_while_told():
    while os.path.exists(__file__ + ".hang"):
        time.sleep(0.01)

def reward(before, action, after):
    wait_while_told()
    return 0.5

class Hanging(Tallying):
    def step(self, observation, action, rng):
        while True:
            try:
                return wait_while_told() or super().step(observation, action, rng)
            except Exception:
                pass

class BusError(Exception):
    pass

class Failing(Tallying):
    def __init__(self, when):
        super().__init__()
        if when != "step":
            raise {"open": BusError, "mistake": ValueError}[when]("no answer")

    def step(self, observation, action, rng):
        return [float("nan"), 0.0], 0.0, False
"""


class Oven:
    def __init__(self, deployment, client):
        self.deployment, self.client, self._ticks = deployment, client, itertools.count()

    def start(self, name, *options, computer="first"):
        """With no learner, the fallback shows that it is in control."""
        state = {"RTPACE_CACHE_DIR": str(self.deployment.folder / computer)}
        return self.deployment.start(name, *options, environment=state)

    def answer(self, temperature=20, pressure=1):
        """Reports until a report is answered."""

        def exchange():
            known, tick = len(self.client.commands), next(self._ticks)
            message = {"v": 1, "boot": 1, "n": tick, "dt": 200_000, "obs": [temperature, pressure], "a": 0}
            self.client.publish("obs", message)
            for _ in range(30):
                time.sleep(0.01)
                for command in self.client.commands[known:]:
                    if command.get("n", tick) == tick:
                        return ("off", "heat", "cool", "brake")[command.get("a", 0)]

        return wait_until(exchange)

    def order(self, word, *options):
        return cli(word, self.deployment.plant, "--broker", self.deployment.broker.url, *options)


@pytest.fixture
def oven(deployment, timeouts):
    timeouts(listen_s=0.3)
    deployment.plant.write_text(OVEN + LIMITS)
    with (deployment.folder / "plant.py").open("a") as code:
        code.write(CODE)
    with Client(deployment.broker.port, "rtpace/rig") as client:
        yield Oven(deployment, client)


def test_a_device_with_no_limit_is_not_commanded_unless_the_file_says_so(oven, deployment):
    deployment.plant.write_text(OVEN)
    for command in (["run"], ["controller"], ["study", "--on-device", "--steps", 5]):
        assert "device.no_limits = true" in refusal(*command, deployment.plant, "--broker", deployment.broker.url)
    assert not any((deployment.folder / name).exists() for name in ("runs", "studies"))
    assert oven.client.commands == []
    guarded = ("--set", "fallback.limits.T={high=70,margin=1}")
    for name, consent in (("controller", ("--set", "device.no_limits=true")), ("controller-guarded", guarded)):
        oven.start(name, *consent, *BRAKING)
        assert oven.answer() == "brake"
        deployment.kill(name)


def test_without_a_learners_policy_the_safe_action_holds_and_the_limits_act(oven, deployment):
    oven.start("controller")
    assert {oven.answer() for _ in range(20)} == {"off"} and oven.answer(2, None) == "heat"
    assert "waiting for a learner's policy" in oven.order("status").out
    oven.start("learner")
    wait_until(lambda: oven.answer() == "brake")


def test_without_a_learners_policy_a_plant_class_is_not_stepped(deployment):
    deployment.start("controller")
    deployment.wait_for_log("controller", "no learner")
    time.sleep(0.2)
    assert deployment.steps_taken() == 0
    deployment.start("learner")
    deployment.wait_for_steps("learner")


def test_a_latch_outlasts_any_two_of_the_broker_the_computer_and_the_folder(oven, deployment):
    def replace_controller(old, new, computer, forgets):
        deployment.stop(old) if forgets else deployment.kill(old)
        if forgets:
            deployment.broker.stop()
            deployment.broker.start()
        oven.start(new, *BRAKING, computer=computer)
        wait_until(lambda: oven.answer(2) == "heat")
        return oven.answer()

    oven.start("controller", *BRAKING)
    assert [oven.answer(), oven.answer(200, "broken"), oven.answer()] == ["brake", "cool", "off"]
    assert replace_controller("controller", "controller-2", "second", forgets=False) == "off"
    assert replace_controller("controller-2", "controller-3", "second", forgets=True) == "off"
    assert replace_controller("controller-3", "controller-2", "third", forgets=True) == "off"
    assert "limit hot of plant 0 was hit: `rtpace start` ends that" in deployment.log("controller-3")
    assert oven.order("start").status == 0 and oven.answer() == "brake"
    assert replace_controller("controller-2", "controller-3", "second", forgets=False) == "brake"


@pytest.mark.parametrize("broker_restarts", [False, True])
def test_a_controller_that_returns_takes_over_its_stand_ins_latch(oven, deployment, broker_restarts):
    deployment.timeouts["echoes_to_hold"] = 30  # a stand-in needs its real time to reconnect
    first = oven.start("controller", *BRAKING)
    assert oven.answer() == "brake"
    first.send_signal(signal.SIGSTOP)
    standin = oven.start("controller-standin", *BRAKING, computer="second")
    assert [oven.answer(), oven.answer(90), oven.answer()] == ["brake", "cool", "off"]
    known, newest = len(oven.client.commands), oven.client.commands[-1].get("n", 0)
    if broker_restarts:
        standin.send_signal(signal.SIGSTOP)
        deployment.broker.stop()
        deployment.broker.start()
    first.send_signal(signal.SIGCONT)
    assert oven.answer() == "off"
    standin.send_signal(signal.SIGCONT)
    assert "already serves plant 0" in deployment.ended("controller-standin")[1]
    deployment.wait_for_log("controller", "limit hot of plant 0 was hit")
    assert oven.answer() == "off"
    assert 3 not in [command.get("a") for command in oven.client.commands[known:] if command.get("n", 0) >= newest]


@pytest.mark.parametrize("content", [b"", b"{", None])
def test_a_hold_file_that_cannot_be_read_is_a_hold(content):
    files = HoldFiles(Broker("127.0.0.1", 1), str(content))
    assert not files.read("0").causes
    files.folder.mkdir(parents=True)
    (files.folder / "0.json").mkdir() if content is None else (files.folder / "0.json").write_bytes(content)
    assert list(files.read("0").causes.values()) == [UNREADABLE]


def test_a_stop_names_what_it_suspends_and_reaches_a_controller_that_starts_later(oven, deployment, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv(*with_timeouts(answer_s=1.0).popitem())
        unheard = oven.order("stop")
    assert unheard.status == 1 and "The stop is kept" in unheard.err and "limit frost" in unheard.err
    oven.start("controller", *BRAKING)
    assert oven.answer(2) == "off"
    assert oven.order("start").status == 0 and oven.answer(2) == "heat"
    for word in ("stop", "status"):
        assert "SUSPENDED until `rtpace start`: limit frost (heat when T is below 5)" in oven.order(word).out
    assert oven.answer(2) == "off"


def test_a_pause_hands_over_keeps_the_limits_and_outlasts_a_restart_and_the_status_tells_all(oven, deployment):
    def told(text):
        return wait_until(lambda: text in (said := oven.order("status").out) and said)

    oven.start("controller", *BRAKING)
    assert oven.answer() == "brake" and "paused by an operator" in oven.order("pause").out
    assert [oven.answer(), oven.answer(2), oven.answer(21)] == ["brake", "heat", "brake"]
    said = told("reads T 21 (")
    assert "the fallback has acted for 0:00:0" in said and "(paused by an operator)" in said
    assert "was sent action brake" in said and "fallback steps" in said and "ALARM, learner silent" in said
    deployment.kill("controller")
    oven.start("controller-2", computer="second")
    assert [oven.answer(), oven.answer(90)] == ["off", "cool"]
    assert "paused" in json.loads(oven.order("status", "--json").out)[0]["hold"]
    told("ALARM, limit tripped: plant 0: limit hot is latched")
    told("ALARM, device silent")


@pytest.mark.parametrize("memory", [{"stopped": True}, {"latched_limits": {"0": ["since renamed"]}}])
def test_a_stop_or_latch_in_a_version_1_folder_holds(oven, deployment, memory):
    oven.start("controller", *BRAKING)
    assert oven.answer() == "brake"
    deployment.stop("controller")
    with Journal(deployment.folder / "controller", writable=True) as journal:
        journal.set_fact("memory", memory)
    oven.start("controller", *BRAKING)
    wait_until(lambda: oven.order("status").status == 0 and "starting" not in oven.order("status").out)
    assert {oven.answer() for _ in range(3)} == {"off"}
    assert oven.order("start").status == 0 and oven.answer() == "brake"


def test_a_record_of_holds_that_cannot_be_read_holds_the_rig(oven, deployment):
    oven.client._paho.publish("rtpace/rig/holds/0", json.dumps({"format": 2}), retain=True).wait_for_publish()
    oven.start("controller", *BRAKING)
    assert oven.answer() == "off"
    assert oven.order("start").status == 0 and oven.answer() == "brake"


def test_while_the_reward_hangs_limits_and_orders_are_obeyed_and_the_code_is_named(oven, deployment):
    oven.start("controller", *BRAKING)
    assert oven.answer() == oven.answer() == "brake"
    (hang := deployment.folder / "plant.py.hang").touch()
    assert [oven.answer(), oven.answer(2), oven.answer()] == ["off", "heat", "off"]
    deployment.wait_for_log("controller", "device.reward is slower than a period, or hangs, in wait_while_told (")
    assert oven.order("stop").status == 0 and oven.answer(2) == "off"
    assert oven.order("start").status == 0 and oven.answer(2) == "heat"
    hang.unlink()
    wait_until(lambda: oven.answer() == "brake")
    hang.touch()
    wait_until(lambda: oven.answer() == "off")
    deployment.stop("controller")


def test_while_a_step_hangs_an_order_is_obeyed_and_one_signal_ends_it(oven, deployment):
    deployment.plant.write_text('plant = { class = "plant.py:Hanging", name = "rig" }\nfallback.action = "none"')
    controller, hang = deployment.start("controller"), deployment.folder / "plant.py.hang"
    deployment.wait_for_steps("controller", 1)
    hang.touch()
    deployment.wait_for_log("controller", "has not returned for")
    assert "stopped by an operator, and hung in wait_while_told (" in oven.order("stop").out
    assert "ALARM, controller frozen" in oven.order("status").out
    statuses, topic = [], "rtpace/rig/status/controller"
    oven.client._paho.message_callback_add(topic, lambda *heard: statuses.append(json.loads(heard[2].payload)))
    oven.client._paho.subscribe(topic)
    wait_until(lambda: statuses)
    controller.terminate()
    status, message = deployment.ended("controller")
    assert wait_until(lambda: statuses[-1]["outcome"]) == "failed" and "did not return" in statuses[-1]["error"]
    assert status == 1 and "its code did not return" in message and "plant.py, line" in message


@pytest.mark.parametrize(("when", "status"), [("open", 1), ("step", 1), ("mistake", 2)])
def test_a_fault_that_may_pass_ends_with_the_status_that_systemd_retries(oven, deployment, when, status):
    deployment.plant.write_text('plant = { class = "plant.py:Failing", name = "rig" }\nfallback.action = "none"')
    deployment.start("controller", "--set", f"plant.parameters.when={when}")
    assert deployment.ended("controller")[0] == status


def test_a_dead_link_is_blamed_on_the_broker_and_a_silent_device_on_the_device(oven, deployment):
    with Relay(deployment.broker.port) as relay:
        oven.start("controller", *BRAKING, "--broker", f"mqtt://127.0.0.1:{relay.port}", "--set", "device.expiry_s=0.6")
        assert oven.answer() == "brake"
        relay.is_cut = True
        deployment.wait_for_log("controller", "no broker")
        assert "silent device" not in deployment.log("controller")
        relay.is_cut = False
        wait_until(lambda: oven.answer() == "brake")
        deployment.wait_for_log("controller", "silent device")


def test_a_virtual_run_names_a_step_that_hangs_and_one_signal_ends_it(oven, deployment):
    deployment.plant.write_text('plant.class = "plant.py:Hanging"')
    (deployment.folder / "plant.py.hang").touch()
    with started("run", deployment.plant, "--virtual") as process:
        assert any("wait_while_told (" in line and "has not returned" in line for line in process.stderr)
        process.terminate()
        assert "its code did not return" in process.communicate(timeout=PATIENCE_S)[1] and process.returncode == 1
