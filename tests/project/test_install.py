"""The last commit, installed in each way that a user might, runs the main job outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """One fresh environment serves every test, so the dependencies are installed once."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def sources(programs, tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", Path(__file__).parents[2], ".", cwd=clone)
    run(programs / "pip", "install", "build", cwd=clone)
    run(programs / "python", "-m", "build", cwd=clone)  # makes an sdist, and the wheel from that
    (wheel,) = clone.glob("dist/*.whl")
    run(programs / "pip", "uninstall", "-y", "build", "packaging", "pyproject_hooks", cwd=clone)
    return {"wheel": wheel, "git": f"git+{clone.as_uri()}"}


def test_the_wheel_has_one_top_level_package(sources):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        top_level = {name.partition("/")[0] for name in wheel.namelist()}
    assert {name for name in top_level if not name.endswith(".dist-info")} == {"rtpace"}


def test_the_wheel_has_every_source_file(sources):
    listing = ["git", "ls-files", "rtpace", "sim", "cython_ext"]
    tracked = subprocess.check_output(listing, cwd=sources["wheel"].parents[1], text=True).split()
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        assert {"rtpace/" + path.removeprefix("rtpace/") for path in tracked} - set(wheel.namelist()) == set()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(programs, sources, source, tmp_path):
    run(programs / "pip", "uninstall", "-y", "rtpace", cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", sources[source], cwd=tmp_path)
    run(programs / "rtpace", "run", "hiv", "--episodes", "2", "--no-tce", "--out", "run", cwd=tmp_path)
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["episodes"] == 2
