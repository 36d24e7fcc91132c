"""Child processes that never outlive their parent.

The parent holds a `Child`. The child's module ends with `child_main(fn)`, and `fn` may call `report_ready` and
`receive`. The child's stdin is its lifeline: it carries JSON lines, and the child exits when it closes.
"""

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import site
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from rtpace.core.errors import InputError, RtpaceError

Note = dict[str, Any]

MAX_WAITING_MESSAGES = 1000
"""A child keeps this many messages that `receive` has not asked for, and forgets older ones."""

_MAX_ERROR_CHARACTERS = 4000  # escaped, it still fits a pipe, so a dying child need not wait for its parent
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_PR_SET_PDEATHSIG = 1
# As -m does, but with no garbage collection until `child_main`: what the imports make lasts to the end.
_RUN_MODULE = "import gc, runpy, sys; gc.disable(); runpy.run_module(sys.argv[1], None, '__main__', True)"


class Child:
    """Runs `module` as a program, and returns without waiting for it. `name` reads as in "the learner"."""

    living: ClassVar[set[int]] = set()
    """The process ids of those that have not been stopped."""

    def __init__(self, module: str, settings: Note, name: str, niceness: int = 0, pipes: Sequence[int] = ()) -> None:
        """The child inherits `pipes`, under the same numbers."""
        self.name = name
        self._reports: Note = {}
        self._unread = b""
        self._unsent = b""
        self._stopped = False
        self._report_pipe, their_report_pipe = os.pipe()
        their_lifeline, self._lifeline = os.pipe()
        try:
            opening = _line(
                {
                    "settings": settings,
                    "report_pipe": their_report_pipe,
                    "from_main_thread": threading.current_thread() is threading.main_thread(),
                }
            )
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _RUN_MODULE, module],
                stdin=their_lifeline,
                stdout=2,  # the parent's stdout carries results alone
                pass_fds=[their_report_pipe, *pipes],
                env=_environment(),
                process_group=0,  # out of reach of the terminal's Ctrl-C from the first instant
            )
        except BaseException as error:
            os.close(self._report_pipe)
            os.close(self._lifeline)
            if isinstance(error, OSError):
                raise RtpaceError(f"cannot start the {name}: {error.strerror}") from None
            raise
        finally:
            os.close(their_report_pipe)
            os.close(their_lifeline)
        self.pid = self._process.pid
        self.living.add(self.pid)
        if niceness:
            with contextlib.suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, self.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
        self._unsent = opening
        self._flush()
        os.set_blocking(self._lifeline, False)
        os.set_blocking(self._report_pipe, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait_ready(self, timeout_s: float = 30.0, meanwhile: Callable[[], None] = lambda: None) -> Note:
        """Block until the child calls `report_ready`, and return what it said. Raises if it dies or is too slow."""
        deadline_s = time.monotonic() + timeout_s
        reports = select.poll()
        reports.register(self._report_pipe, select.POLLIN)
        while True:
            ended = self._process.poll() is not None
            self._read_reports()
            if "ready" in self._reports:
                return dict(self._reports["ready"])
            if ended:
                self.raise_if_dead()
            if time.monotonic() > deadline_s:
                raise RtpaceError(f"the {self.name} was not ready within {timeout_s:g} s")
            meanwhile()
            reports.poll(50)

    def poll(self) -> str | None:
        """None while the child lives, then a sentence on how it ended. One system call, which never blocks."""
        status = self._process.poll()
        if status is None:
            return None
        self._read_reports()
        if "error" in self._reports:
            return f"the {self.name} failed: {self._reports['error']}"
        if status < 0:
            names = {known.value: known.name for known in signal.Signals}
            return f"the {self.name} was killed by {names.get(-status, f'signal {-status}')}"
        return f"the {self.name} exited with status {status}"

    def wait(self, timeout_s: float) -> int | None:
        """Its exit status, or None if it still lives."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout_s)
        return None

    @property
    def exit_status(self) -> int | None:
        """None while the child lives. Negative if a signal killed it."""
        return self._process.poll()

    def raise_if_dead(self) -> None:
        """Raise what `poll` says, as an InputError if the child raised one."""
        if (reason := self.poll()) is not None:
            bad_input = "error" in self._reports and self.exit_status == InputError.exit_status
            raise InputError(reason) if bad_input else RtpaceError(reason)

    def send(self, message: Note) -> bool:
        """Pass a message to the child's `receive` without blocking. False if it was dropped; it is never torn."""
        if self._stopped or not self._flush():
            return False
        line = self._unsent = _line(message)
        self._flush()
        if len(self._unsent) < len(line):
            return True  # any remainder goes out with the next call
        self._unsent = b""
        return False

    def stop(self, timeout_s: float = 2.0) -> None:
        """Close the lifeline and wait. Kill a child that is still there after the time-out."""
        if self._stopped:
            return
        self.living.discard(self.pid)
        self._flush()
        os.close(self._lifeline)
        try:
            self.wait(timeout_s)
        finally:
            self._process.kill()
            self._process.wait()
            self._read_reports()
            self._stopped = True
            os.close(self._report_pipe)

    def _flush(self) -> bool:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            while self._unsent:
                self._unsent = self._unsent[os.write(self._lifeline, self._unsent) :]
        return not self._unsent

    def _read_reports(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while not self._stopped and (data := os.read(self._report_pipe, 1 << 16)):
                *lines, self._unread = (self._unread + data).split(b"\n")
                for line in lines:
                    self._reports.update(json.loads(line))


def _line(message: Note) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _environment() -> dict[str, str]:
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, "1")
    # -P hides the working folder from the child. If that, or an edited sys.path, is how we found rtpace, pass it on.
    home = Path(__file__).resolve().parents[2]
    searched = {Path(folder).resolve() for folder in sys.path}
    installed = {Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())}
    if home in searched - installed:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(home), os.environ.get("PYTHONPATH"))))
    return environment


class _Parent:
    """What a child holds of its parent."""

    def __init__(self) -> None:
        self.report_pipe = -1
        self.messages: deque[Note] = deque(maxlen=MAX_WAITING_MESSAGES)
        self.news = threading.Condition()
        self.gone = False

    def report(self, message: Note) -> None:
        with contextlib.suppress(BrokenPipeError), open(self.report_pipe, "wb", closefd=False) as pipe:
            pipe.write(_line(message))

    def listen(self, grace_s: float) -> NoReturn:
        for line in sys.stdin.buffer:
            if line.endswith(b"\n"):
                with self.news:
                    self.messages.append(json.loads(line))
                    self.news.notify()
        with self.news:
            self.gone = True
            self.news.notify_all()
        time.sleep(grace_s)
        os._exit(0)


_parent = _Parent()


def child_main(fn: Callable[[Note], object], grace_s: float = 0.0) -> NoReturn:
    """Run `fn(settings)` and exit. Once the lifeline closes, `fn` has `grace_s` to return.

    A parent that dies without `stop` may leave no grace at all.
    """
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # write to the terminal though we are not its foreground
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        os._exit(0)
    opening = json.loads(line)
    _parent.report_pipe = opening["report_pipe"]
    # The listener needs the GIL, and this does not. Linux sends it when the thread that started us ends.
    if sys.platform == "linux" and opening["from_main_thread"]:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=_parent.listen, args=(grace_s,), daemon=True).start()
    status = 0
    try:
        fn(opening["settings"])
    except RtpaceError as error:
        status = error.exit_status
        _parent.report({"error": str(error)[:_MAX_ERROR_CHARACTERS]})
    except BaseException as error:
        status = 1
        _parent.report({"error": f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARACTERS]})
        traceback.print_exc()  # a bug, so its place matters
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)  # an ordinary exit would wait for the listener's hold on stdin


def report_ready(**facts: Any) -> None:
    """In a child: end the parent's `wait_ready`, which returns these facts."""
    _parent.report({"ready": facts})


def receive(timeout_s: float | None = None) -> Note | None:
    """In a child: the parent's next message. None at the time-out, or when the lifeline has closed and none is left."""
    with _parent.news:
        _parent.news.wait_for(lambda: _parent.messages or _parent.gone, timeout_s)
        return _parent.messages.popleft() if _parent.messages else None
