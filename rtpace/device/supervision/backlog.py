"""The part of each tick that needs the user's code, which runs elsewhere and may take any time."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from rtpace.device.adapter import BadReportError

MAX_WAITING_TICKS = 256
SLOW_CODE = "slow code"


class Call(NamedTuple):
    name: str
    """The setting that names the code."""
    run: Callable[[], Any]
    """It raises nothing but a BadReportError."""


Work = Generator[Call | None, Any, None]
"""One tick. It yields None to await its turn, and then each call, for which it gets back the result or the error."""


class Backlog:
    """Takes ticks in order, with one call under way at a time. `start` has it run, and `finish` takes the outcome.

    Once a tick has waited for `patience_ns`, the call counts as failed, and so does every other until it has returned.
    """

    def __init__(self, start: Callable[[Call], None], patience_ns: int) -> None:
        self.stuck: BadReportError | None = None
        self._start = start
        self._patience_ns = patience_ns
        self._waiting: deque[tuple[int, Work]] = deque()
        self._call: Call | None = None

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, work: Work, now_ns: int) -> None:
        if self._call:
            self.give_up_if_late(now_ns)
        next(work)
        self._waiting.append((now_ns, work))
        if len(self._waiting) == 1:
            self._go_on(None)

    def give_up_if_late(self, now_ns: int) -> None:
        waiting = self._waiting
        if self._call and waiting and (now_ns - waiting[0][0] > self._patience_ns or len(waiting) >= MAX_WAITING_TICKS):
            self.stuck = BadReportError(SLOW_CODE, f"{self._call.name} is slower than a period, or hangs")
            self._go_on(self.stuck)

    def finish(self, outcome: Any) -> None:
        was_stuck, self.stuck, self._call = self.stuck, None, None
        if not was_stuck:
            self._go_on(outcome)

    def _go_on(self, outcome: Any) -> None:
        while self._waiting:
            work = self._waiting[0][1]
            try:
                call = work.throw(outcome) if isinstance(outcome, BadReportError) else work.send(outcome)
            except StopIteration:
                self._waiting.popleft()
                outcome = None
                continue
            assert call is not None
            if not self.stuck:
                self._call = call
                return self._start(call)
            outcome = self.stuck.with_traceback(None)
