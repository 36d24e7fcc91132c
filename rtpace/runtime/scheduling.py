"""Linux's real-time settings for the thread that runs the event loop. Each is granted, or the run does not start."""

import asyncio
import contextlib
import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from rtpace.config.schema.deployment import RealtimeSection
from rtpace.core.errors import InputError, RtpaceError

_MCL_CURRENT, _MCL_FUTURE = 1, 2


@contextlib.contextmanager
def real_time(settings: RealtimeSection) -> Iterator[None]:
    """Enter it on the running loop. Other threads keep their scheduling, and leaving undoes everything."""
    if settings != RealtimeSection() and sys.platform != "linux":
        raise InputError("the [realtime] settings need Linux")
    with contextlib.ExitStack() as undo:
        if settings.cpus:
            _pin(set(settings.cpus), undo)
        if settings.priority:
            _prioritise(settings.priority, undo)
        if settings.lock_memory:
            _lock_memory(undo)
        yield


def _pin(cpus: set[int], undo: contextlib.ExitStack) -> None:
    before = os.sched_getaffinity(0)
    undo.callback(os.sched_setaffinity, 0, before)
    with contextlib.suppress(OSError):  # the kernel quietly leaves out some processors, and fails only if none is left
        os.sched_setaffinity(0, cpus)
    if os.sched_getaffinity(0) != cpus:
        raise RtpaceError(f"the system refuses realtime.cpus = {sorted(cpus)}: this process has {sorted(before)}")
    unpinned = ThreadPoolExecutor(initializer=os.sched_setaffinity, initargs=(0, before))
    asyncio.get_running_loop().set_default_executor(unpinned)


def _prioritise(priority: int, undo: contextlib.ExitStack) -> None:
    # With this flag the threads that the loop starts are ordinary ones. Only a privileged process may clear it again.
    policy, before = os.sched_getscheduler(0) | os.SCHED_RESET_ON_FORK, os.sched_getparam(0)
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except OSError as error:
        raise RtpaceError(
            f"the system refuses realtime.priority = {priority} ({error.strerror}): "
            f"it needs `ulimit -r {priority}`, or LimitRTPRIO={priority} and RestrictRealtime=no under systemd"
        ) from None
    undo.callback(os.sched_setscheduler, 0, policy, before)


def _lock_memory(undo: contextlib.ExitStack) -> None:
    advice = "it needs `ulimit -l unlimited`, or LimitMEMLOCK=infinity under systemd"
    # Under a limit the lock may succeed now, and make an allocation fail in the middle of the run.
    if os.geteuid() != 0 and resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY:
        raise RtpaceError(f"the system limits realtime.lock_memory: {advice}")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mlockall(_MCL_CURRENT | _MCL_FUTURE):
        raise RtpaceError(f"the system refuses realtime.lock_memory ({os.strerror(ctypes.get_errno())}): {advice}")
    undo.callback(libc.munlockall)
