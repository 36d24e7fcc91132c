"""Using rtpace as its users do: through the command line, the Python API and the files that a run leaves."""

import contextlib
import csv
import inspect
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import rtpace
from rtpace.cli.main import main

PATIENCE_S = 120
"""Only a failing test waits this long."""


class Reply(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """The command line, in this process. What a user would see as a traceback fails the test."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    argv = ["rtpace", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as leaving:
            status = leaving.code or 0
    return Reply(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    """What the command printed."""
    reply = cli(*arguments)
    assert reply.status == 0, reply.err
    return reply.out


def refusal(*arguments, status=2):
    """The one message of a command that must fail."""
    reply = cli(*arguments)
    messages = [line for line in reply.err.splitlines() if line.startswith("rtpace: ")]
    assert (reply.status, reply.out, len(messages)) == (status, "", 1), reply
    return messages[0]


def new_folder():
    return Path(tempfile.mkdtemp(prefix="run-", dir=".")).resolve()


def run(plant, *options):
    """`rtpace run`, into a new folder under the current one."""
    folder = new_folder()
    return rtpace.Result(folder, json.loads(succeed("run", plant, *options, "--out", folder, "--json")))


def install(recipe, folder, monkeypatch):
    """As pip would leave a package that registers it."""
    source, about = Path(inspect.getfile(recipe)), folder / "site" / f"{recipe.name}-1.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text(f"Name: {recipe.name}\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[rtpace.learners]\n{recipe.name} = {source.stem}:{recipe.__name__}\n")
    (about.parent / source.name).write_text(source.read_text())
    monkeypatch.syspath_prepend(about.parent)
    monkeypatch.setenv("PYTHONPATH", str(about.parent))


def steps_of(folder):
    """A run's export, as a column of floats for each name. An empty cell is NaN."""
    path = Path(folder, "steps.csv")
    rtpace.export(folder, path)
    with path.open(newline="") as file:
        names, *rows = csv.reader(file)
    path.unlink()
    return dict(zip(names, np.array([[float(cell or "nan") for cell in row] for row in rows]).T, strict=True))


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def started(*arguments, **environment):
    """The command line as a process with a session of its own, which does not outlive the block."""
    with subprocess.Popen(
        [sys.executable, "-m", "rtpace", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def toml_value(value):
    """A class or function is written as the name that loads it."""
    if callable(value):
        return json.dumps(f"{inspect.getfile(value)}:{value.__name__}")
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml_value(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, default=os.fspath)


def write_toml(plant, settings):
    """A new file that says what `rtpace.run_plant(plant, settings=settings)` does."""
    path = Path(f"plant-{len(os.listdir())}.toml")
    lines = (f"{key} = {toml_value(value)}\n" for key, value in {"plant.class": plant, **settings}.items())
    path.write_text("".join(lines))
    return path
