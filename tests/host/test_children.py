import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import rtpace
from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.children import Child

WORKER = """
import ctypes, os, time
import rtpace
from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.children import child_main, receive, report_ready

def main(settings):
    job = settings["job"]
    print("chatter")
    if job == "raise":
        raise {"input": InputError, "failure": RtpaceError, "bug": KeyError}[settings["kind"]]("no luck")
    if job == "dawdle":
        time.sleep(60)
    report_ready(settings=settings, package=rtpace.__file__, threads=os.environ["OPENBLAS_NUM_THREADS"])
    if job == "record":
        with open(settings["path"], "w") as file:
            while (message := receive()) is not None:
                print(message["number"], len(message["text"]), file=file)
    elif job == "hold the GIL":
        ctypes.PyDLL(None).sleep(60)
    elif job == "spin":
        while True:
            pass
    else:
        time.sleep(60)

child_main(main, float(os.environ.get("GRACE_S", 0)))
"""

PARENT = """
import sys, time
from rtpace.host.children import Child
child = Child("worker", {"job": sys.argv[1]}, "worker")
try:
    print(child.wait_ready()["package"], child.pid, sep="\\n", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.2)
    print(child.poll())
"""


@pytest.fixture(autouse=True)
def worker_module(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_parent(job, **options):
    command = [sys.executable, "-c", PARENT, job]
    parent = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options)
    return parent, parent.stdout.readline().strip(), int(parent.stdout.readline())


def test_settings_travel_privately_and_nothing_is_left_open(capfd):
    settings = {"job": "idle", "password": "hunter2", "bulk": "é\n" * 100_000}
    descriptors = psutil.Process().num_fds()
    with Child("worker", settings, "worker", niceness=3) as child:
        assert child.wait_ready() == {"settings": settings, "package": rtpace.__file__, "threads": "1"}
        process = psutil.Process(child.pid)
        assert "hunter2" not in str((process.cmdline(), process.environ()))
        assert process.nice() == min(19, psutil.Process().nice() + 3)
        assert child.poll() is None
    assert child.exit_status == 0
    assert not child.send({})
    assert psutil.Process().num_fds() == descriptors
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("kind", "error_type"), [("input", InputError), ("failure", RtpaceError), ("bug", RtpaceError)]
)
def test_a_childs_error_reaches_the_parent(kind, error_type, capfd):
    with (
        Child("worker", {"job": "raise", "kind": kind}, "learner") as child,
        pytest.raises(RtpaceError, match=r"the learner failed: .*no luck") as caught,
    ):
        child.wait_ready()
    assert caught.type is error_type
    assert ("Traceback" in capfd.readouterr().err) == (kind == "bug")


def test_a_missing_module_and_a_slow_start_are_named():
    with Child("no_such_module", {}, "learner") as child, pytest.raises(RtpaceError, match="exited with status 1"):
        child.wait_ready()
    with Child("worker", {"job": "dawdle"}, "learner") as child, pytest.raises(RtpaceError, match="not ready within"):
        child.wait_ready(0.1)


def test_a_kill_is_named():
    with Child("worker", {"job": "idle"}, "learner") as child:
        child.wait_ready()
        os.kill(child.pid, signal.SIGKILL)
        wait_until(child.poll)
        assert child.poll() == "the learner was killed by SIGKILL"
        assert not child.send({})


@pytest.mark.parametrize("length", [1000, 10_000])
def test_a_full_pipe_drops_whole_messages(tmp_path, monkeypatch, length):
    monkeypatch.setenv("GRACE_S", "20")
    path = tmp_path / "received"
    with Child("worker", {"job": "record", "path": str(path)}, "worker") as child:
        child.wait_ready()
        os.kill(child.pid, signal.SIGSTOP)
        wait_until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
        accepted = [number for number in range(2000) if child.send({"number": number, "text": "x" * length})]
        os.kill(child.pid, signal.SIGCONT)
        wait_until(lambda: child.send({"number": -1, "text": ""}))
        child.stop(20)
    assert 0 < len(accepted) < 2000
    assert path.read_text().splitlines() == [f"{number} {length}" for number in accepted] + ["-1 0"]


def test_stop_ends_a_busy_child_and_kills_a_frozen_one():
    with Child("worker", {"job": "spin"}, "busy") as busy, Child("worker", {"job": "idle"}, "frozen") as frozen:
        busy.wait_ready()
        frozen.wait_ready()
        os.kill(frozen.pid, signal.SIGSTOP)
        busy.stop(20)
        frozen.stop(0.05)
    assert (busy.exit_status, frozen.exit_status) == (0, -signal.SIGKILL)


@pytest.mark.parametrize("job", ["spin", "hold the GIL"] if sys.platform == "linux" else ["spin"])
def test_a_killed_parent_leaves_nothing_behind(job):
    parent, _, pid = start_parent(job)
    with parent:
        parent.kill()
    wait_until(lambda: has_ended(pid))


@pytest.mark.slow
def test_ctrl_c_reaches_the_parent_alone():
    parent, _, _ = start_parent("idle", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.communicate(timeout=20)[0] == "None\n"


def test_the_child_imports_the_parents_copy_of_rtpace(tmp_path):
    copy = tmp_path.resolve() / "elsewhere" / "rtpace"
    shutil.copytree(Path(rtpace.__file__).parent, copy)
    parent, package, _ = start_parent("idle", cwd=copy.parent)
    with parent:
        parent.kill()
    assert package == str(copy / "__init__.py")
