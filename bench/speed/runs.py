"""The `rtpace run` command, as a user starts it, with what its processes used."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

LOOK_EVERY_S = 1.0


@dataclass(frozen=True)
class Measured:
    summary: dict[str, Any]
    peak_bytes: int
    """The largest sum of resident memory over the controller, the learner and the broker."""
    cpu_s: dict[str, list[float]]
    """The processor time of each of the three so far, at every look while all were there."""
    after_learner_s: float
    """From the learner's end to the command's: the summary, and scoring."""

    @property
    def missed_share(self) -> float:
        missed = self.summary["ticks"]["missed"]
        return missed / (missed + self.summary["steps"])


def run(*arguments: object) -> Measured:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "rtpace", "run", *map(str, arguments), "--out", folder]
        parent = psutil.Popen(command, stdout=log, stderr=log)
        peak_bytes, cpu_s, learner_seen_s = 0, defaultdict(list), time.monotonic()
        while parent.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                roles = {"controller": parent} | {_role(child): child for child in parent.children()}
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in roles.values()))
                if "learner" in roles:
                    learner_seen_s = time.monotonic()
                    for role, process in roles.items():
                        cpu_s[role].append(sum(process.cpu_times()[:2]))
            time.sleep(LOOK_EVERY_S)
        if parent.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(log.read().decode())
        summary = json.loads(Path(folder, "summary.json").read_text())
    return Measured(summary, peak_bytes, cpu_s, time.monotonic() - learner_seen_s)


def _role(child: psutil.Process) -> str:
    return "learner" if "learner" in " ".join(child.cmdline()) else "broker"
