"""Linux's real-time settings for the thread that ticks. Each is granted, or the run does not start."""

import asyncio
import contextlib
import ctypes
import os
import resource
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from rtpace.config.schema.deployment import RealtimeSection
from rtpace.core.errors import InputError, RtpaceError
from rtpace.cython_ext.control import ask_for_slice
from rtpace.host.children import Child

SLICE_NS = 100_000
"""The shortest that Linux grants, so that a tick need not wait out the slice of a stranger on its processor."""
SWITCH_INTERVAL_S = 50e-6
"""A tick that needs the GIL waits so long for another thread to give it up, where Python's own is 5 ms."""
_MCL_CURRENT, _MCL_FUTURE = 1, 2


def _background_cpus(settings: RealtimeSection) -> set[int]:
    """For all that does not tick: this thread's processors but the ticks' own, which by default is the last."""
    allowed = os.sched_getaffinity(0)
    return allowed - set(settings.cpus or [max(allowed)]) or allowed


@contextlib.contextmanager
def in_background(settings: RealtimeSection) -> Iterator[None]:
    """For a learner that may share its computer with a controller. The threads that it starts follow it."""
    with contextlib.ExitStack() as undo:
        if sys.platform == "linux":
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, _background_cpus(settings))
        yield


@contextlib.contextmanager
def real_time(settings: RealtimeSection, thread: int) -> Iterator[None]:
    """Enter it on the running loop. `thread` is the native id of the one that ticks. Leaving undoes everything."""
    if settings != RealtimeSection() and sys.platform != "linux":
        raise InputError("the [realtime] settings need Linux")
    with _WAY.kept_clear(settings, thread), contextlib.ExitStack() as undo:
        if sys.platform == "linux":
            ask_for_slice(thread, SLICE_NS)
            undo.callback(ask_for_slice, thread, 0)
        if settings.cpus:
            _pin(set(settings.cpus), thread, undo)
        if settings.priority:
            _prioritise(settings.priority, thread, undo)
        if settings.lock_memory:
            _lock_memory(undo)
        yield


class _Way:
    """What the whole process gives up for ticks. Of runs that overlap, the first takes it and the last returns it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def kept_clear(self, settings: RealtimeSection, thread: int) -> Iterator[None]:
        try:
            with self._lock:
                self._runs += 1
                if self._runs == 1:
                    self._clear(settings)
                if sys.platform == "linux":
                    # Ticks stay free to move, so that those of two runs are never held on one processor.
                    _move({thread}, self._background, self._everywhere)
                    workers = ThreadPoolExecutor(initializer=os.sched_setaffinity, initargs=(0, self._background))
                    asyncio.get_running_loop().set_default_executor(workers)
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    self._undo.close()

    def _clear(self, settings: RealtimeSection) -> None:
        self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        if sys.platform == "linux":
            self._everywhere, self._background = os.sched_getaffinity(0), _background_cpus(settings)
            self._undo.callback(lambda: _move(_our_threads(), self._background, self._everywhere))
            _move(_our_threads(), self._everywhere, self._background)


_WAY = _Way()


def _our_threads() -> set[int]:
    threads: set[int] = set()
    for process in (os.getpid(), *Child.living.copy()):
        with contextlib.suppress(OSError):  # it has just ended
            threads.update(map(int, os.listdir(f"/proc/{process}/task")))
    return threads


def _move(threads: set[int], source: set[int], target: set[int]) -> None:
    """A thread that the user has put elsewhere stays there."""
    for thread in threads:
        with contextlib.suppress(OSError):  # it has just ended
            if os.sched_getaffinity(thread) == source:
                os.sched_setaffinity(thread, target)


def _pin(cpus: set[int], thread: int, undo: contextlib.ExitStack) -> None:
    before = os.sched_getaffinity(thread)
    undo.callback(os.sched_setaffinity, thread, before)
    with contextlib.suppress(OSError):  # the kernel quietly leaves out some processors, and fails only if none is left
        os.sched_setaffinity(thread, cpus)
    if os.sched_getaffinity(thread) != cpus:
        raise RtpaceError(f"the system refuses realtime.cpus = {sorted(cpus)}: this process has {sorted(before)}")


def _prioritise(priority: int, thread: int, undo: contextlib.ExitStack) -> None:
    # With this flag the threads that it starts are ordinary ones. Only a privileged process may clear it again.
    policy, before = os.sched_getscheduler(thread) | os.SCHED_RESET_ON_FORK, os.sched_getparam(thread)
    try:
        os.sched_setscheduler(thread, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except OSError as error:
        raise RtpaceError(
            f"the system refuses realtime.priority = {priority} ({error.strerror}): "
            f"it needs `ulimit -r {priority}`, or LimitRTPRIO={priority} and RestrictRealtime=no under systemd"
        ) from None
    undo.callback(os.sched_setscheduler, thread, policy, before)


def _lock_memory(undo: contextlib.ExitStack) -> None:
    advice = "it needs `ulimit -l unlimited`, or LimitMEMLOCK=infinity under systemd"
    # Under a limit the lock may succeed now, and make an allocation fail in the middle of the run.
    if os.geteuid() != 0 and resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY:
        raise RtpaceError(f"the system limits realtime.lock_memory: {advice}")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mlockall(_MCL_CURRENT | _MCL_FUTURE):
        raise RtpaceError(f"the system refuses realtime.lock_memory ({os.strerror(ctypes.get_errno())}): {advice}")
    undo.callback(libc.munlockall)
