"""`rtpace run`, `check` and `device` on a device, through mosquitto."""

import itertools
import json
import math
import signal
import threading
from pathlib import Path

import pytest
from support.commands import cli, refusal, run, started, steps_of, succeed, wait_until
from support.device_rigs import FIRMWARE, Client, command_ages_us, pendulum_rig, running

PREFIX = "rtpace/rig"
TIMING = ("--set", "run.rate_hz=25", "--set", "device.period_tolerance=0.5", "--set", "device.max_lag=0.5")
FORGIVING = (*TIMING, "--no-tce")
UNPLANNED = ("--set", "learner.local_model=false")


@pytest.fixture
def rig(mosquitto):
    """The preset's file, and the option that names the broker."""
    Path("rig.toml").write_text(pendulum_rig())
    return "rig.toml", "--broker", mosquitto.url


@pytest.fixture
def pendulum(mosquitto):
    options = ("--safe-action", "none", "--rate", 25, "--topic", PREFIX, "--broker", mosquitto.url)
    with Client(mosquitto.port, PREFIX) as client, started("device", "pendulum", *options):
        client.next_observations()
        yield client


def message(tick, **changes):
    return {"v": 1, "boot": 5, "n": tick, "dt": 10_000, "obs": [tick % 100 / 100, 0], "a": 1, "r": 0} | changes


def exchange(client, payload):
    """Publishes an observation, and returns the controller's answer."""
    known = len(client.commands)
    client.publish("obs", payload)
    return wait_until(lambda: client.commands[known:])[0]


def await_answers(client, ticks):
    """Says that the rig is not ready until a controller answers, and then until no answer is on its way."""
    known = len(client.commands)
    wait_until(lambda: client.publish("obs", message(next(ticks), ready=False)) and client.commands[known:])
    client.publish("obs", message(last := next(ticks), ready=False))
    wait_until(lambda: client.commands[-1].get("n") == last)


@pytest.mark.slow
def test_a_run_resets_learns_replays_and_leaves_the_device_safe(rig, pendulum):
    result = run(*rig, *FORGIVING, "--episodes", 2, "--set", "plant.episode_steps=15", "--set", "device.apply=next")
    wait_until(lambda: pendulum.commands[-1].get("stop"))
    assert (result.summary["steps"], result.summary["episodes"], result.summary["samples"]["lost"]) == (30, 2, 0)
    link = result.summary["device"]["0"]
    assert link["commands"] >= 30 and link["round_trip_us"]["p50"] > 0
    assert pendulum.next_observations()[0]["ep"] == 2
    real = {(*one["obs"], one["a"], *two["obs"], two["a"]) for one, two in itertools.pairwise(pendulum.observations)}
    steps = steps_of(result.folder)
    columns = [steps[name] for name in ("obs_0", "obs_1", "obs_2", "next_obs_0", "next_obs_1", "action")]
    assert set(zip(*columns, strict=True)) <= real
    succeed("replay", result.folder, "--verify")
    commands = len(pendulum.commands)
    assert "only `rtpace run`" in refusal("evaluate", result.folder)
    assert "device" in refusal("run", "rig.toml", "--virtual")
    pendulum.next_observations(3)
    assert len(pendulum.commands) == commands


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_device_is_safe_when_the_controller_ends(rig, pendulum, ending):
    with started("run", *rig, *FORGIVING, "--out", "run") as controller:
        pendulum.next_observations(where=lambda seen: seen["a"] != 1)
        controller.send_signal(ending)
        controller.wait()
    assert pendulum.next_observations(where=lambda seen: "cmd" not in seen)[0]["a"] == 1
    assert max(command_ages_us(pendulum.observations)) < 120_000
    assert ending == signal.SIGKILL or pendulum.commands[-1].get("stop")


@pytest.mark.slow
def test_a_shadow_run_sends_nothing_and_is_a_prior_for_the_next(rig, pendulum):
    result = run(*rig, *FORGIVING, "--shadow", "--steps", 10)
    pendulum.next_observations(3)
    assert steps_of(result.folder)["action"].tolist() == [1] * 10 and pendulum.commands == []
    assert run(*rig, *FORGIVING, "--prior", result.folder, "--steps", 1).summary["samples"]["prior"] == 10


@pytest.mark.slow
def test_a_second_controller_is_refused_before_it_commands_but_a_shadow_may_watch(rig, pendulum):
    with started("run", *rig, *FORGIVING, "--out", "first", "--set", "device.expiry_s=60") as first:
        pendulum.next_observations(where=lambda seen: "cmd" in seen)
        assert "already serves plant 0" in refusal("run", *rig, *FORGIVING, "--out", "second")
        assert run(*rig, *FORGIVING, "--shadow", "--steps", 10).summary["steps"] == 10
        pendulum.next_observations(where=lambda seen: seen.get("cmd") == seen["n"] - 1)
        assert first.poll() is None and {command.get("ttl") for command in pendulum.commands} == {60_000}


@pytest.mark.slow
def test_bad_messages_are_counted_named_and_never_learned(rig, mosquitto):
    bad = {
        "empty message": [b""],
        "not JSON": [b"\xff{", b'{"v":1,"obs":[1,]}'] * 10,
        "not a JSON object": [b"null"],
        "not a finite number": [message(1, obs=[math.nan, 0]), message(1, obs=[None, 0]), message(1, r=math.inf)],
        "wrong length": [message(1, obs=[0])],
        "oversized message": [message(1, padding="x" * 1_000_000)],
        "out of range": [message(1, obs=[99, 0])],
        "wrong version": [message(1, v=2)],
    }
    options = ("--steps", 3, "--set", "device.resets=false", "--set", "device.expiry_s=600", "--no-tce", "--json")
    with Client(mosquitto.port, PREFIX) as client:
        client.publish("obs", message(0), retain=True).wait_for_publish()
        with started("run", *rig, *options, "--out", "run") as controller:
            await_answers(client, itertools.count())
            assert exchange(client, message(1, boot=4))["n"] == 1
            exchange(client, message(2, boot=4))
            for payload in itertools.chain(*bad.values()):
                assert exchange(client, payload).get("stop")
            for sound in (message(7, boot=4), message(8, boot=4), message(0, boot=6), message(1, boot=6)):
                exchange(client, sound)
            out, log = controller.communicate()
    counts = {kind: len(payloads) for kind, payloads in bad.items()} | {"retained message": 1}
    link = json.loads(out)["device"]["0"]
    assert link["bad_messages"] == counts and link["dropped"]["device reboot"] == 2
    assert all(f"{kind} (1 so far)" in log for kind in counts) and log.count("not JSON (") < 20
    steps = steps_of("run")
    assert steps["next_obs_0"].tolist() == [0.02, 0.08, 0.01] and steps["episode"].tolist() == [0, 0, 1]


@pytest.mark.slow
def test_the_micropython_heater_has_the_same_derived_state_and_reward_live_and_in_replay(program, mosquitto):
    firmware = (program("micropython"), FIRMWARE / "heater.py", "127.0.0.1", mosquitto.port, "rtpace/heater", 25)
    with Client(mosquitto.port, "rtpace/heater") as client, running(*firmware):
        steps = steps_of(run(FIRMWARE / "heater.toml", "--broker", mosquitto.url, *FORGIVING, "--steps", 40).folder)
        client.next_observations()
    lines = (f"rtpace/heater/device/0/obs {json.dumps(seen)}\n" for seen in client.observations)
    Path("capture.txt").write_text("".join(lines))
    succeed("replay", "capture.txt", "--plant", FIRMWARE / "heater.toml", *TIMING, *UNPLANNED, "--out", "replayed")
    names = ("obs_0", "obs_1", "action", "reward", "next_obs_0", "next_obs_1")
    live, replayed = (set(zip(*map(one.get, names), strict=True)) for one in (steps, steps_of("replayed")))
    assert live <= replayed
    assert steps["next_obs_1"] == pytest.approx((steps["next_obs_0"] - steps["obs_0"]) * 25)
    assert steps["reward"] == pytest.approx((1 - abs(steps["next_obs_0"] - 50) / 10).clip(0))
    assert steps["obs_0"].max() > 21


@pytest.mark.slow
def test_check_names_what_is_wrong_and_publishes_nothing(rig, mosquitto):
    assert "nothing was published" in cli("check", *rig, "--seconds", 0.1).out
    done = threading.Event()

    def publish():
        for tick in itertools.takewhile(lambda _: not done.wait(0.005), itertools.count()):
            client.publish("obs", message(tick, obs=[None if tick % 20 == 0 else 0, 0], dt=5, a=2))

    with Client(mosquitto.port, PREFIX) as client:
        threading.Thread(target=publish, daemon=True).start()
        try:
            reply = wait_until(lambda: "microseconds" in (reply := cli("check", *rig, "--seconds", 1)).out and reply)
        finally:
            done.set()
    assert reply.status == 1 and client.commands == []
    assert '"obs" holds null' in reply.out and "applies right, not none" in reply.out


def test_device_and_check_refuse_the_wrong_kind_of_plant(rig):
    assert "name the plant to simulate" in refusal("device", *rig, "--safe-action", "none")
    assert "must be one of left, none, right" in refusal("device", "pendulum", *rig[1:], "--safe-action", "off")
    assert "[device] section" in refusal("check", "pendulum", *rig[1:])


@pytest.mark.slow
def test_stop_and_a_latched_limit_hold_over_a_restart_until_the_operator_starts(rig, mosquitto, timeouts):
    timeouts(listen_s=0.3)
    limit = '{of = "angle", above = 3, action = "left", rearm = false}'
    settings = (f"device.limits.tipped={limit}", "device.resets=false", "device.expiry_s=600")
    options = (*rig, *itertools.chain(*(("--set", setting) for setting in settings)))
    ticks = itertools.count()

    def actions(count=20, angle=0):
        return {exchange(client, message(next(ticks), obs=[angle, 0])).get("a", "stop") for _ in range(count)}

    with Client(mosquitto.port, PREFIX) as client, started("learner", *options, "--out", "learner"):
        with started("controller", *options, "--out", "state") as controller:
            await_answers(client, ticks)
            wait_until(lambda: actions(1, angle=3.1) == {0} and "beyond limit tipped" in cli("status", *rig).out)
            controller.terminate()
            controller.wait()
        with started("controller", *options, "--out", "state"):
            await_answers(client, ticks)
            wait_until(lambda: "limit tipped was hit" in cli("status", *rig).out)
            assert actions() <= {1, "stop"}
            succeed("start", *rig)
            wait_until(lambda: actions() >= {0, 2})
            succeed("stop", *rig)
            wait_until(lambda: actions() == {"stop"})
