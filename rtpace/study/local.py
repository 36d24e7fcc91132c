"""Trials on child processes of this machine."""

import base64
import contextlib
import pickle
import sys
import time
from collections.abc import Generator
from pathlib import Path

import cloudpickle

from rtpace.core.errors import RtpaceError
from rtpace.host.children import Child, Note, child_main, receive
from rtpace.study.folder import StudyFolder
from rtpace.study.plan import StudySource, Trial, sending
from rtpace.study.trial import run_trial

POLL_S = 0.004
"""A worker waits for up to so long between two trials."""


def pack(source: StudySource, trials: list[Trial]) -> bytes:
    """By value where it must be, so that a plant from a script or a notebook reaches the workers."""
    with sending():
        return bytes(cloudpickle.dumps((source, trials)))


def run_locally(source: StudySource, trials: list[Trial], folder: StudyFolder, jobs: int) -> Generator[int, None, None]:
    """Saves each result in the folder. Yields how many are done, often. Closing it stops the workers."""
    opening = {"work": base64.b64encode(pack(source, trials)).decode(), "folder": str(folder.path), "path": sys.path}
    waiting, done = iter(range(len(trials))), 0
    with contextlib.ExitStack() as children:
        busy: dict[Child, Trial] = {}

        def assign(child: Child) -> None:
            if (index := next(waiting, None)) is not None:
                busy[child] = trials[index]
                child.send({"trial": index})

        for _ in range(min(jobs, len(trials))):
            assign(children.enter_context(Child(__spec__.name, opening, "worker")))
        while busy:
            time.sleep(POLL_S)
            for child, trial in list(busy.items()):
                if folder.has_result(trial.name):
                    done += 1
                    del busy[child]
                    assign(child)
                    continue
                try:
                    child.raise_if_dead()
                except RtpaceError as error:
                    raise trial.failure(error) from None
            yield done


def _work(opening: Note) -> None:
    sys.path[:] = opening["path"]
    source, trials = pickle.loads(base64.b64decode(opening["work"]))  # from the parent's own pipe
    folder = StudyFolder(Path(opening["folder"]))
    while (message := receive()) is not None:
        folder.save(run_trial(source, trials[message["trial"]], folder.scratch))


if __name__ == "__main__":
    child_main(_work)
