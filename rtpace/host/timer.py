"""Fixed-rate callbacks on an asyncio loop: a timerfd on Linux, the loop's timers elsewhere, a spin at high rates."""

import asyncio
import ctypes
import os
import select
import selectors
import sys
import time
from collections.abc import Callable
from typing import Any

from rtpace.core.errors import RtpaceError
from rtpace.cython_ext.control import TickGrid
from rtpace.host.threads import usable_processors

HAS_TIMERFD = sys.platform == "linux"
SPIN_FROM_HZ = 2500

_TFD_TIMER_ABSTIME = 1
_LONGEST_SPIN_NS = 1_000_000


def new_event_loop(portable: bool = not HAS_TIMERFD) -> asyncio.AbstractEventLoop:
    """The loop that suits a Ticker. The portable timer needs select(), since epoll rounds a wait up to 1 ms."""
    return asyncio.SelectorEventLoop(selectors.SelectSelector() if portable else selectors.DefaultSelector())


def spin_ns(rate_hz: float, is_pinned: bool) -> int:
    """For how long before each tick this thread should spin. That must leave a processor for the learner."""
    # Linux would stop a thread with a priority for 50 ms each second.
    has_priority = sys.platform == "linux" and os.sched_getparam(0).sched_priority > 0
    may_spin = (is_pinned or usable_processors() > 1) and not has_priority
    return _LONGEST_SPIN_NS if may_spin and rate_hz >= SPIN_FROM_HZ else 0


class Timer:
    """Calls `on_due` at the time.monotonic_ns() that it last returned, until that is None. Make it on a running loop.

    It calls at most once per turn of the loop, so other work runs even if every call overruns. A call may be early.
    """

    def __init__(self, on_due: Callable[[], int | None], *, portable: bool = not HAS_TIMERFD, spin_ns: int = 0) -> None:
        self._on_due = on_due
        self._portable = portable
        self._spin_ns = spin_ns
        self._alarm: _TimerfdAlarm | _LoopAlarm | None = None
        self._stopped = False
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done after `stop`, or with the exception that `on_due` raised. Cancelling it stops the timer."""
        self.finished.add_done_callback(lambda _: self.stop())

    def start_at(self, due_ns: int) -> None:
        """A timer runs once: after `stop`, this does nothing."""
        if self._alarm is not None:
            raise RuntimeError("the timer is already running")
        if not self._stopped:
            if self._spin_ns:
                self._alarm = _SpinAlarm(self._ring, self._spin_ns)
            else:
                self._alarm = _LoopAlarm(self._ring) if self._portable else _TimerfdAlarm(self._ring)
            self._alarm.set(due_ns)

    def stop(self) -> None:
        """No call follows. `on_due` may call this."""
        self._stopped = True
        if self._alarm is not None:
            self._alarm.close()
            self._alarm = None
        # Deferred, so that an exception from a call that has just stopped it still gets there first.
        if not self.finished.done():
            self.finished.get_loop().call_soon(self._finish)

    def _finish(self) -> None:
        if not self.finished.done():
            self.finished.set_result(None)

    def _ring(self) -> None:
        try:
            due_ns = self._on_due()
        except Exception as error:
            due_ns = None
            if not self.finished.done():
                self.finished.set_exception(error)
        if due_ns is None:
            self.stop()
        elif self._alarm is not None:
            self._alarm.set(due_ns)


class Ticker(Timer):
    """Calls `on_tick(now_ns, lateness_ns, missed)` on a TickGrid."""

    def __init__(self, rate_hz: float, on_tick: Callable[[int, int, int], object], **options: Any) -> None:
        super().__init__(self._tick, **options)
        self._rate_hz = rate_hz
        self._on_tick = on_tick

    def start(self, delay_s: float = 0.0) -> None:
        grid = TickGrid(self._rate_hz, time.monotonic_ns() + round(delay_s * 1e9))
        self.start_at(grid.due_ns)
        self._grid = grid

    def _tick(self) -> int:
        if (now_ns := time.monotonic_ns()) >= self._grid.due_ns:
            self._on_tick(now_ns, *self._grid.take(now_ns))
        return self._grid.due_ns


class _TimerfdAlarm:
    """Set anew for each tick: the kernel's own interval is whole nanoseconds, and would drift."""

    def __init__(self, ring: Callable[[], None]) -> None:
        libc = ctypes.PyDLL(None, use_errno=True)  # keeps the GIL: these calls never block
        self._descriptor: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise RtpaceError(f"cannot create a timer: {os.strerror(ctypes.get_errno())}")
        self._settime = libc.timerfd_settime
        self._itimerspec = (ctypes.c_long * 4)()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._descriptor, ring)

    def set(self, due_ns: int) -> None:
        """Setting also clears the last expiry, so the descriptor is never read."""
        itimerspec = self._itimerspec
        itimerspec[2], itimerspec[3] = divmod(due_ns, 1_000_000_000)
        self._settime(self._descriptor, _TFD_TIMER_ABSTIME, itimerspec, None)

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)


class _LoopAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._loop = asyncio.get_running_loop()

    def set(self, due_ns: int) -> None:
        self._handle: asyncio.Handle = self._loop.call_at(due_ns / 1e9, self._ring)

    def close(self) -> None:
        self._handle.cancel()


class _SpinAlarm(_LoopAlarm):
    """Keeps its processor, which the system would otherwise lend to the broker for longer than a period.

    The loop's other work then also runs just after a tick, when there is most time for it.
    """

    def __init__(self, ring: Callable[[], None], spin_ns: int) -> None:
        super().__init__(ring)
        self._spin_ns = spin_ns
        self._no_descriptors = select.poll()

    def set(self, due_ns: int) -> None:
        if (wait_ns := due_ns - time.monotonic_ns()) > 2 * self._spin_ns:  # a plant that starts late
            self._handle = self._loop.call_later((wait_ns - self._spin_ns) / 1e9, self._spin, due_ns)
        else:
            self._handle = self._loop.call_soon(self._spin, due_ns)

    def _spin(self, due_ns: int) -> None:
        while time.monotonic_ns() < due_ns:
            self._no_descriptors.poll(0)  # lets other threads have the GIL
        self._ring()
