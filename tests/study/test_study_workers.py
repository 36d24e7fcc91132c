"""A study's workers, local and on Dask: users' code reaches them, failures are named, and none is left behind."""

import contextlib
import json
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from rtpace import InputError, RtpaceError
from rtpace.sim.chain import Chain
from rtpace.study.driver import run_study

pytestmark = pytest.mark.slow

PLANT = """
import os, time
from pathlib import Path
from rtpace.sim.chain import Chain

class Mine(Chain):
    def __init__(self, mood="calm"):
        super().__init__(states=3)
        self.mood = mood

    def step(self, observation, action, rng):
        if self.mood == "angry":
            raise ValueError("no more")
        if self.mood == "fatal":
            os._exit(9)
        while self.mood == "slow" and not Path(__file__).with_name("go").exists():
            time.sleep(0.01)
        return super().step(observation, action, rng)

def lake(slippery):
    import gymnasium
    return gymnasium.make("FrozenLake-v1", is_slippery=slippery)
"""
DELAYS = {"run.delay": [0, 50]}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def own_plant(tmp_path):
    (tmp_path / "mine.py").write_text(PLANT)
    (tmp_path / "mine.toml").write_text('[plant]\nclass = "mine.py:Mine"\n[run]\nepisodes = 2\n')
    return tmp_path / "mine.toml"


@contextlib.contextmanager
def dask_process(role, *arguments, has_rtpace):
    hide = "" if has_rtpace else "import sys; sys.modules['rtpace'] = None; "
    command = [sys.executable, "-c", f"{hide}from distributed.cli.dask_{role} import main; main()", *arguments]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def bare_scheduler(tmp_path_factory):
    """It has Dask, and no rtpace."""
    pytest.importorskip("distributed")
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    with dask_process("scheduler", "--port", "0", "--scheduler-file", file, has_rtpace=False):
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]


@pytest.fixture
def scheduler(bare_scheduler):
    with dask_process("worker", bare_scheduler, "--nthreads", "2", "--no-nanny", has_rtpace=True):
        yield bare_scheduler


def test_a_gym_factory_reaches_the_workers(own_plant, tmp_path):
    pytest.importorskip("gymnasium")
    settings = {"plant.class": "mine.py:lake", "run.steps": 200}
    vary = {"plant.parameters.slippery": [False, True]}
    table = run_study(own_plant, vary=vary, settings=settings, seeds=1, jobs=1, out=tmp_path / "out").table
    assert table["reference"] == "exact" and table["arms"][0]["tce"] != table["arms"][1]["tce"]


def test_a_script_needs_no_main_guard_and_each_run_gets_a_fresh_plant(tmp_path):
    script = """
import rtpace
from rtpace.study.driver import run_study

class Tiring(rtpace.Plant):
    observations, actions, reward_range, states, episode_steps, used = ("s",), ("a", "b"), (0, 1), 1, 5, 0
    def reset(self, rng): return [0]
    def step(self, observation, action, rng):
        self.used += 1
        return [0], float(self.used <= 3), False

study = run_study(Tiring(), settings={"run.episodes": 1, "tce.enabled": False}, seeds=2, jobs=1)
print([run["mean_return"] for run in study.table["runs"]])
"""
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "[3.0, 3.0]\n"


def test_a_plant_that_cannot_be_sent_is_named(tmp_path):
    plant = Chain()
    plant.port = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        run_study(plant, settings={"run.episodes": 1}, out=tmp_path / "out")


def test_a_failed_run_is_named_and_the_others_are_kept(own_plant, tmp_path):
    options = {"seeds": 1, "jobs": 1, "out": tmp_path / "out"}
    before = set(psutil.Process().children())
    with pytest.raises(
        InputError, match=r"mood=angry, seed 0: .*no more \(.*mine.py, line \d+\)\. 1 of 2 runs are kept"
    ):
        run_study(own_plant, vary={"plant.parameters.mood": ["calm", "angry"]}, **options)
    with pytest.raises(RtpaceError, match="mood=fatal, seed 0: the worker exited with status 9"):
        run_study(own_plant, vary={"plant.parameters.mood": ["calm", "fatal"]}, **options)
    assert set(psutil.Process().children()) <= before

    (tmp_path / "mine.py").write_text(PLANT.replace("states=3", "states=4"))
    with pytest.raises(InputError, match="different code"):
        run_study(own_plant, vary={"plant.parameters.mood": ["calm"]}, **options)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_study_leaves_no_process_and_resumes(own_plant, tmp_path, how):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "rtpace", "study", own_plant, "--vary", "plant.parameters.mood=calm,slow"]
    command += ["--seeds", "1", "--jobs", "1", "--out", out, "--json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as study:
        try:
            wait_for(lambda: list(out.glob("results/[!.]*")) and list(out.glob(".running/*/journal.sqlite")))
            workers = psutil.Process(study.pid).children(recursive=True)
            with pytest.raises(InputError, match="another study is running"):
                run_study("chain", out=out)
        finally:
            study.send_signal(how)
        said = study.stderr.read()
    wait_for(lambda: workers and all(map(is_gone, workers)))
    if how == signal.SIGINT:
        assert study.returncode == 1 and "interrupted. 1 of 2 runs are kept" in said

    (tmp_path / "go").touch()
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    calm, slow = json.loads(resumed.stdout)["arms"]
    assert resumed.stderr.startswith("1 of 2 runs done") and calm["tce"] == slow["tce"]
    assert not (out / ".running").exists()


def test_dask_gives_the_same_table_as_local_processes(scheduler, own_plant, tmp_path):
    options = {"vary": DELAYS, "settings": {"tce.reference": "learned"}, "seeds": 2}
    remote = run_study(own_plant, scheduler=scheduler, out=tmp_path / "dask", **options)
    assert remote.table == run_study(own_plant, jobs=1, out=tmp_path / "local", **options).table


def test_a_failure_on_dask_is_named(scheduler, own_plant, tmp_path):
    with pytest.raises(InputError, match=r"seed 0: .*no more"):
        run_study(
            own_plant, settings={"plant.parameters.mood": "angry"}, seeds=1, scheduler=scheduler, out=tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_a_worker_without_rtpace_is_named(bare_scheduler, tmp_path):
    worker = dask_process("worker", bare_scheduler, "--no-nanny", has_rtpace=False)
    with worker, pytest.raises(InputError, match="a Dask worker cannot load rtpace"):
        run_study("chain", seeds=1, scheduler=bare_scheduler, out=tmp_path / "out")


def test_an_absent_scheduler_or_dask_is_named(free_port, tmp_path, monkeypatch, timeouts):
    pytest.importorskip("distributed")
    timeouts(scheduler_s=0.5)
    address = f"tcp://127.0.0.1:{free_port}"
    with pytest.raises(RtpaceError, match="cannot reach the Dask scheduler"):
        run_study("chain", scheduler=address, out=tmp_path / "out")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"rtpace\[dask\]"):
        run_study("chain", scheduler=address, out=tmp_path / "out")


def test_results_are_not_reused_after_an_imported_module_changes(own_plant, tmp_path):
    (tmp_path / "mine.py").write_text(f"{PLANT}\ndef unused():\n    import helper\n")
    (tmp_path / "helper.py").write_text("from parts.gain import GAIN")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "gain.py").write_text("GAIN = 1")
    run_study(own_plant, seeds=1, jobs=1, out=tmp_path / "out")
    (tmp_path / "parts" / "gain.py").write_text("GAIN = 2")
    with pytest.raises(InputError, match="different imported module"):
        run_study(own_plant, seeds=1, jobs=1, out=tmp_path / "out")


def test_objects_from_python_are_known_again_in_another_process():
    script = """
import numpy as np
from rtpace.study.plan import make_plan
from rtpace.sim.chain import Chain

def identity(gain=1, offset=0, size=3, factor=1, blank_lines=0):
    space = {"__name__": "notebook", "Chain": Chain, "np": np, "GAIN": gain}
    exec("\\n" * blank_lines + f'''
def pay(reward):
    return reward * GAIN + {offset}

class Mine(Chain):
    def __init__(self, size):
        super().__init__(states=size)
        self.names, self.rng = {{"a", "b", "c"}}, np.random.default_rng()

    def step(self, *arguments):
        reached, reward, ended = super().step(*arguments)
        return reached, pay(reward), ended
''', space)
    settings = {"run.steps": 5, "learner.q_bound": lambda observation, context: 99 * factor}
    return make_plan(space["Mine"](size), {}, settings, 1, False).dependencies["plant or function from Python"]

print(identity(), identity(blank_lines=2), identity(gain=2), identity(offset=1), identity(size=4), identity(factor=2))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2))
    assert first == second and first[0] == first[1] and len(set(first)) == 5
