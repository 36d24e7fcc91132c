"""The [realtime] settings, as the kernel reports them."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support.commands import refusal

import rtpace
from rtpace.config.schema.deployment import RealtimeSection
from rtpace.runtime.scheduling import real_time

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need Linux")

SHORT_RUN = ("run", "chain", "--steps", "5", "--no-tce", "--out", "run")


def scheduling():
    locked_kb = int(re.search(r"VmLck:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return os.sched_getaffinity(0), os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK, locked_kb > 0


@pytest.mark.slow
def test_a_run_ticks_on_the_chosen_processor_and_gives_it_back():
    before, seen = scheduling(), []
    cpu = max(before[0])
    rtpace.run_plant(
        "chain",
        settings={"run.steps": 5, "realtime.cpus": [cpu], "tce.enabled": False},
        progress=lambda progress: progress.state == "finishing" and seen.append(os.sched_getaffinity(0)),
    )
    assert seen[-1] == {cpu}
    assert scheduling() == before


@pytest.mark.slow
async def test_only_the_loops_thread_is_pinned_and_prioritised():
    before = scheduling()
    if subprocess.run(["chrt", "--fifo", "1", "true"], capture_output=True).returncode or os.geteuid() != 0:
        pytest.skip("it needs privileges")
    with real_time(RealtimeSection(cpus=[max(before[0])], priority=1, lock_memory=True), threading.get_native_id()):
        assert scheduling() == ({max(before[0])}, os.SCHED_FIFO, True)
        assert (await asyncio.to_thread(scheduling))[:2] == (before[0] - {max(before[0])} or before[0], before[1])
    assert scheduling() == before


@pytest.mark.slow
def test_a_processor_that_is_not_there_is_refused():
    assert "refuses realtime.cpus = [0, 4095]" in refusal(*SHORT_RUN, "--set", "realtime.cpus=[0,4095]", status=1)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "advice"), [("priority=50", "ulimit -r 50"), ("lock_memory=true", "ulimit -l")])
def test_a_refusal_says_what_is_needed(program, setting, advice):
    limited = [program("prlimit"), "--rtprio=0", "--memlock=65536"]
    if os.geteuid() == 0:
        limited += [program("setpriv"), "--bounding-set=-sys_nice,-ipc_lock"]
    command = [*limited, sys.executable, "-m", "rtpace", *SHORT_RUN, "--set", f"realtime.{setting}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert advice in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_by_default_all_but_the_ticking_thread_keep_off_the_last_processor():
    everywhere, seen = os.sched_getaffinity(0), []
    if len(everywhere) < 2:
        pytest.skip("it needs two processors")

    def look(progress):
        if progress.state == "finishing":
            threads = {one.name: os.sched_getaffinity(one.native_id) for one in threading.enumerate()}
            children = [one for one in psutil.Process().children() if one.cmdline()[-1].startswith("rtpace.")]
            seen.append((threads, [set(child.cpu_affinity()) for child in children]))

    rtpace.run_plant("pendulum", settings={"run.steps": 5, "tce.enabled": False}, progress=look)
    (threads, children), others = seen[-1], everywhere - {max(everywhere)}
    assert (threads["ticks_0"], threads["MainThread"], threads["journal"]) == (everywhere, others, others)
    assert children == [others, others] and os.sched_getaffinity(0) == everywhere


@pytest.mark.parametrize("first_to_end", [0, 1])
async def test_runs_that_overlap_leave_the_process_as_it_was(monkeypatch, first_to_end):
    everywhere, interval_s, ticking = {0, 1, 2, 3}, sys.getswitchinterval(), [2**30, 2**30 + 1]
    cpus = dict.fromkeys([*(int(name) for name in os.listdir("/proc/self/task")), *ticking], everywhere)
    monkeypatch.setattr(os, "sched_getaffinity", lambda thread: cpus.get(thread or threading.get_native_id()))
    monkeypatch.setattr(os, "sched_setaffinity", cpus.__setitem__)
    with contextlib.ExitStack() as one, contextlib.ExitStack() as other:
        one.enter_context(real_time(RealtimeSection(), ticking[0]))
        cpus[ticking[1]] = os.sched_getaffinity(0)  # a new thread inherits them
        other.enter_context(real_time(RealtimeSection(), ticking[1]))
        assert [cpus[thread] for thread in ticking] == [everywhere, everywhere]
        (one, other)[first_to_end].close()
        assert os.sched_getaffinity(0) == {0, 1, 2} and sys.getswitchinterval() < interval_s
    assert all(own == everywhere for own in cpus.values()) and sys.getswitchinterval() == interval_s
