"""`rtpace run` in real time: through real brokers, and with its processes signalled and killed."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import toy_plants as toys
from support.commands import PATIENCE_S, cli, refusal, run, started, steps_of, succeed, wait_until, write_toml
from support.journals import sql

import rtpace
from rtpace.host.stopping import INSIST_AFTER_S

ENDLESS = ("run", "chain", "--steps", 10**9, "--rate", 500, "--out", "run")
PASSWORD = "correct-horse-battery"


def wait_until_learning(process):
    """Some step has used a snapshot, so every process is up and samples have gone round."""

    def learning():
        assert process.poll() is None, process.communicate()
        with contextlib.suppress(rtpace.InputError):
            return sql("run", "SELECT 1 FROM steps WHERE snapshot > 0 LIMIT 1")

    wait_until(learning, "a snapshot to be adopted")


def children_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def wait_until_gone(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert processes
    wait_until(lambda: not any(map(alive, processes)), "the children to end")


def ending(process):
    out, err = process.communicate(timeout=PATIENCE_S)
    assert "Traceback" not in err, err
    return process.returncode, out, err


def summary():
    return json.loads(Path("run/summary.json").read_text())


@pytest.mark.parametrize("broker", ["embedded", "mosquitto"])
def test_a_run_loses_nothing_and_replays_exactly(broker, request):
    options = ("--broker", request.getfixturevalue("mosquitto").url) if broker == "mosquitto" else ()
    result = run("pendulum", "--steps", 600, "--plants", 2, "--no-tce", *options)
    samples, ticks = result.summary["samples"], result.summary["ticks"]
    assert (samples["produced"], samples["processed"], samples["lost"]) == (1200, 1200, 0)
    assert result.summary["learner"]["converged"]
    assert ticks["rate_hz"] == 1000
    for figures in (ticks["lateness_us"], ticks["decide_us"]):
        assert 0 < figures["p50"] <= figures["p99"] <= figures["max"]
    # Ticks never burst: each plant takes at least a period for each step, and for each slot that it missed.
    assert steps_of(result.folder)["time_s"].max() >= (599 + ticks["missed"] / 2) / 1000
    assert "1,200 actions" in succeed("replay", result.folder, "--verify")
    sql(result.folder, "UPDATE steps SET action = (action + 1) % 3 WHERE plant = 1 AND sequence = 599")
    assert "plant 1, episode 1, step 299" in refusal("replay", result.folder, "--verify", status=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "options"),
    [(signal.SIGINT, ()), (signal.SIGTERM, ()), (signal.SIGINT, ("--virtual",))],
    ids=["ctrl-c", "sigterm", "ctrl-c in virtual time"],
)
def test_a_signal_ends_the_run_cleanly(number, options):
    with started(*ENDLESS, *options) as process:
        wait_until_learning(process)
        children = children_of(process)
        os.killpg(process.pid, number)  # to the whole group, as a terminal or a service manager sends it
        status, out, _ = ending(process)
    assert status == 0 and "interrupted" in out
    assert not any(child.is_running() for child in children)
    assert (summary()["status"], summary()["samples"]["lost"]) == ("interrupted", 0)
    assert summary()["tce"]["total"] > 0
    assert rtpace.verify("run").actions == summary()["steps"]


@pytest.mark.slow
def test_ctrl_c_again_gets_out_of_a_plant_that_hangs():
    settings = {"plant.parameters.fault": "hangs", "metric.radius": 0.1, "metric.lipschitz": 1.0}
    with started("run", write_toml(toys.Faulty, settings), "--out", "run") as process:
        wait_until(Path("hanging").exists)
        children = children_of(process)
        process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(INSIST_AFTER_S + 1)
        process.send_signal(signal.SIGINT)
        status, _, _ = ending(process)
    wait_until_gone(children)
    assert status != 0
    assert (summary()["status"], summary()["steps"]) == ("failed", 5)


@pytest.mark.slow
def test_kill_9_leaves_no_process_and_a_journal_that_can_be_scored():
    with started(*ENDLESS) as process:
        wait_until_learning(process)
        children = children_of(process)
        process.kill()
        wait_until_gone(children)
    assert not Path("run/summary.json").exists()
    actions = rtpace.verify("run").actions
    succeed("score", "run")
    assert summary()["status"] == "unfinished"
    assert summary()["steps"] == actions > 0


@pytest.mark.slow
@pytest.mark.parametrize("role", ["learner", "broker"])
def test_a_dead_child_fails_the_run_and_keeps_its_steps(role):
    with started(*ENDLESS) as process:
        wait_until_learning(process)
        children = children_of(process)
        (victim,) = (child for child in children if any(role in word for word in child.cmdline()[1:]))
        victim.suspend()
        before = sql("run", "SELECT count(*) FROM steps")[0][0]
        victim.kill()
        status, out, err = ending(process)
    wait_until_gone(children)
    assert (status, out) == (1, "")
    assert role in err.splitlines()[-1]
    samples = summary()["samples"]
    assert summary()["status"] == "failed"
    assert samples["lost"] == samples["produced"] - samples["processed"] == summary()["delay"]["unknown_steps"]
    assert rtpace.verify("run").actions == samples["produced"] >= before


@pytest.mark.slow
def test_a_broker_that_comes_back_costs_no_sample(mosquitto):
    def count():
        return sql("run", "SELECT count(*) FROM steps")[0][0]

    with started(*ENDLESS, "--broker", mosquitto.url) as process:
        wait_until_learning(process)
        mosquitto.stop()
        before = count()
        wait_until(lambda: count() > before + 100, "steps without a broker")
        mosquitto.start()
        process.terminate()
        assert ending(process)[0] == 0
    assert summary()["samples"]["lost"] == 0
    assert rtpace.verify("run").actions == summary()["steps"]


@pytest.mark.slow
def test_a_broker_that_stays_away_is_not_a_success(mosquitto):
    with started(*ENDLESS, "--broker", mosquitto.url) as process:
        wait_until_learning(process)
        mosquitto.stop()
        status, out, err = ending(process)
    assert (status, out) == (1, "")
    assert "broker" in err.splitlines()[-1]
    assert summary()["status"] == "failed"
    assert summary()["samples"]["lost"] == summary()["delay"]["unknown_steps"] > 0


@pytest.fixture
def guarded_broker(mosquitto, program, tmp_path_factory):
    """Its address, with no scheme. It lets in only `ada`."""
    passwords = tmp_path_factory.mktemp("passwords") / "passwords"
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", passwords, "ada", PASSWORD], check=True)
    mosquitto.stop()
    mosquitto.settings |= {"allow_anonymous": "false", "password_file": passwords}
    mosquitto.start()
    return f"127.0.0.1:{mosquitto.port}"


def assert_no_password_in(*texts):
    assert not any(PASSWORD in text for text in texts)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_password_reaches_the_broker_and_nothing_else(guarded_broker):
    with started(*ENDLESS, "--broker", f"mqtt://ada:{PASSWORD}@{guarded_broker}", RTPACE_CACHE_DIR="cache") as process:
        wait_until_learning(process)
        command_lines = [" ".join(child.cmdline()) for child in children_of(process)]
        process.terminate()
        status, out, err = ending(process)
    assert status == 0
    assert_no_password_in(out, err, *command_lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--broker mqtt://bob:{password}@{address}",
        "--broker mqtt://ada:{password}@127.0.0.1:{free_port}",
        "--broker mqtt://ada:{password}@127.0.0.1:port",
        "--broker ada:{password}@{address}",
        "--broker mqtt://ada:{password}@{address} --virtual",
        "--set run.brokr=mqtt://ada:{password}@{address}",
        "--set run=mqtt://ada:{password}@{address}",
    ],
)
def test_no_error_message_holds_the_password(options, guarded_broker, free_port, capfd):
    reply = cli("run", "chain", *options.format(password=PASSWORD, address=guarded_broker, free_port=free_port).split())
    assert reply.status != 0
    assert_no_password_in(reply.out, reply.err, *capfd.readouterr())


NEVER_CONVERGES = ("learner.gamma=0.999999999", "learner.exploration_bonus=0", "learner.tolerance=1e-3")


@pytest.mark.slow
def test_a_run_ends_although_its_values_never_converge(timeouts):
    """The chain is so short that even random steps try everything often. Values at their bound would converge."""
    timeouts(convergence_s=0.5)
    settings = (f"--set={setting}" for setting in (*NEVER_CONVERGES, "plant.parameters.states=3"))
    summary = run("chain", "--steps", 4000, "--rate", 2400, "--no-tce", *settings).summary
    assert (summary["learner"]["converged"], summary["samples"]["lost"]) == (False, 0)


@pytest.mark.slow
def test_ctrl_c_again_ends_a_virtual_run_that_never_converges():
    settings = (f"--set={setting}" for setting in NEVER_CONVERGES)
    with started("run", "chain", "--virtual", "--no-tce", "--out", "run", *settings) as process:
        process.stderr.readline()
        stuck_at_s = psutil.Process(process.pid).cpu_times().user + 1
        wait_until(lambda: psutil.Process(process.pid).cpu_times().user > stuck_at_s, "it to get stuck")
        process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(INSIST_AFTER_S + 0.5)
        process.send_signal(signal.SIGINT)
        status, _, err = ending(process)
    assert status == 1 and "interrupted before the run could finish. run keeps" in err
