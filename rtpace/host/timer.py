"""Fixed-rate callbacks on an asyncio loop: a timerfd on Linux, the loop's timers elsewhere, a spin at high rates."""

import asyncio
import ctypes
import os
import select
import selectors
import sys
import time
from collections.abc import Callable

from rtpace.core.errors import RtpaceError
from rtpace.host.pacing import TickGrid

HAS_TIMERFD = sys.platform == "linux"
SPIN_ABOVE_HZ = 2500

_TFD_TIMER_ABSTIME = 1
_LONGEST_SPIN_NS = 1_000_000


def new_event_loop(portable: bool = not HAS_TIMERFD) -> asyncio.AbstractEventLoop:
    """The loop that suits a Ticker. The portable timer needs select(), since epoll rounds a wait up to 1 ms."""
    return asyncio.SelectorEventLoop(selectors.SelectSelector() if portable else selectors.DefaultSelector())


def should_spin(rate_hz: float, is_pinned: bool) -> bool:
    """For a loop's only ticker. It must leave a processor for the learner, which it does if the user has pinned it."""
    if rate_hz <= SPIN_ABOVE_HZ:
        return False
    if sys.platform != "linux":
        return (os.cpu_count() or 1) > 1
    has_priority = os.sched_getparam(0).sched_priority > 0  # Linux would stop such a thread for 50 ms each second
    return (is_pinned or len(os.sched_getaffinity(0)) > 1) and not has_priority


class Ticker:
    """Calls `on_tick(now_ns, lateness_ns, missed)` on a TickGrid of time.monotonic_ns(). Make it on a running loop.

    It ticks at most once per turn of the loop, so other work runs even if every tick overruns.
    """

    def __init__(
        self,
        rate_hz: float,
        on_tick: Callable[[int, int, int], object],
        *,
        portable: bool = not HAS_TIMERFD,
        spin: bool = False,
    ) -> None:
        self._rate_hz = rate_hz
        self._on_tick = on_tick
        self._portable = portable
        self._spin = spin
        self._alarm: _TimerfdAlarm | _LoopAlarm | None = None
        self._stopped = False
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done after `stop`, or with the exception that `on_tick` raised. Cancelling it stops the ticker."""
        self.finished.add_done_callback(lambda _: self.stop())

    def start(self, delay_s: float = 0.0) -> None:
        """The first tick is due after `delay_s`. A ticker runs once: after `stop`, this does nothing."""
        if self._alarm is not None:
            raise RuntimeError("the ticker is already running")
        if not self._stopped:
            self._grid = TickGrid(self._rate_hz, time.monotonic_ns() + round(delay_s * 1e9))
            if self._spin:
                self._alarm = _SpinAlarm(self._tick)
            else:
                self._alarm = _LoopAlarm(self._tick) if self._portable else _TimerfdAlarm(self._tick)
            self._alarm.set(self._grid.due_ns)

    def stop(self) -> None:
        """No tick follows. `on_tick` may call this."""
        self._stopped = True
        if self._alarm is not None:
            self._alarm.close()
            self._alarm = None
        # Deferred, so that an exception from a tick that has just called stop() still gets there first.
        if not self.finished.done():
            self.finished.get_loop().call_soon(self._finish)

    def _finish(self) -> None:
        if not self.finished.done():
            self.finished.set_result(None)

    def _tick(self) -> None:
        now_ns = time.monotonic_ns()
        grid = self._grid
        if now_ns >= grid.due_ns:  # the loop's timers may fire a little early
            lateness_ns, missed = grid.take(now_ns)
            try:
                self._on_tick(now_ns, lateness_ns, missed)
            except Exception as error:
                self.stop()
                if not self.finished.done():
                    self.finished.set_exception(error)
        if self._alarm is not None:
            self._alarm.set(grid.due_ns)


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

    def __init__(self, ring: Callable[[], None]) -> None:
        super().__init__(ring)
        self._no_descriptors = select.poll()

    def set(self, due_ns: int) -> None:
        if (wait_ns := due_ns - time.monotonic_ns()) > 2 * _LONGEST_SPIN_NS:  # a plant that starts late
            self._handle = self._loop.call_later((wait_ns - _LONGEST_SPIN_NS) / 1e9, self._spin, due_ns)
        else:
            self._handle = self._loop.call_soon(self._spin, due_ns)

    def _spin(self, due_ns: int) -> None:
        while time.monotonic_ns() < due_ns:
            self._no_descriptors.poll(0)  # lets other threads have the GIL
        self._ring()
