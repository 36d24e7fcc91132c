"""Runs the cases with one install of rtpace, and keeps what each left for the cases after it."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.speed.features.cases import CASES, Case

HERE = Path(__file__).parent
PRESETS = HERE.parents[2] / "rtpace/presets"
_PACKAGES = "import rtpace, rtpace.sim; print(*rtpace.__path__, *rtpace.sim.__path__, sep='\\n')"
_DAEMONS_START_S = 4


class FailedError(Exception):
    pass


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    """Of the command and its children."""
    peak_mb: float
    """Of the largest of those."""


class Install:
    def __init__(self, python: Path, scratch: Path) -> None:
        self.python, self._scratch = python, scratch
        self._left: dict[tuple[str, int], Path | FailedError] = {}
        # As pip does. An editable install may have no bytecode, and would compile itself at every start.
        packages = subprocess.check_output([python, "-P", "-c", _PACKAGES], text=True).splitlines()
        subprocess.run([python, "-P", "-m", "compileall", "-qq", *packages], check=False)

    def measure(self, name: str, size: int) -> Cost:
        """In a copy of what the case before it left, which includes the cache. With none, the cache is cold."""
        case, folder = CASES[name], self._scratch / f"{name}-{size}"
        shutil.rmtree(folder, ignore_errors=True)
        try:
            shutil.copytree(self._input(case.after, size) if case.after else HERE / "files", folder)
            for preset in ("hiv", "pendulum", "chain"):  # this checkout's, so that all have the same settings
                shutil.copy(PRESETS / f"{preset}.toml", folder)
            with self._daemons(case, folder) as broker:
                cost = self._timed(case.command.format(n=size, broker=broker), folder)
        except FailedError as error:
            self._left[name, size] = error
            raise
        self._left[name, size] = folder
        if case.each:
            cost = cost._replace(**json.loads((folder / "stdout").read_text().splitlines()[-1]))
        if all(other.after != name for other in CASES.values()):
            shutil.rmtree(folder)
        return cost

    def _input(self, name: str, size: int) -> Path:
        if (name, size) not in self._left:
            self.measure(name, size)
        if isinstance(left := self._left[name, size], FailedError):
            raise left
        return left

    def _start(self, command: str, folder: Path, log_prefix: str = "") -> subprocess.Popen[bytes]:
        program, *arguments = shlex.split(command)
        start = ["-m", program] if program == "rtpace" else [HERE / "calls.py", program]
        environment = os.environ | {"RTPACE_CACHE_DIR": str(folder / "cache")}
        with (folder / f"{log_prefix}stdout").open("w") as out, (folder / f"{log_prefix}stderr").open("w") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
            return subprocess.Popen([self.python, "-P", *start, *arguments], cwd=folder, env=environment, **streams)

    def _timed(self, command: str, folder: Path) -> Cost:
        started_s, process = time.perf_counter(), self._start(command, folder)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
        if process.returncode:
            raise FailedError("".join((folder / "stderr").read_text().strip().splitlines()[-1:])[:200])
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)

    @contextlib.contextmanager
    def _daemons(self, case: Case, folder: Path) -> Iterator[str]:
        """Yields the URL of their broker."""
        if not case.daemons:
            yield ""
            return
        from support.mosquitto import Mosquitto  # only here, since a child's peak memory starts from its parent's

        if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
            raise FailedError("mosquitto is not installed")
        with contextlib.ExitStack() as stack:
            (broker := Mosquitto(program, folder)).start()
            stack.callback(broker.stop)
            for number, command in enumerate(case.daemons):
                daemon = stack.enter_context(self._start(command.format(broker=broker.url), folder, f"{number}-"))
                stack.callback(daemon.kill)
            time.sleep(_DAEMONS_START_S)
            yield broker.url
