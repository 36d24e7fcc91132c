"""The fixtures that more than one module of tests uses."""

import ctypes
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.c_policies import STRICT
from support.deployment import HASTE, Deployment
from support.mosquitto import Mosquitto, find_free_port
from support.timeouts import with_timeouts


@pytest.fixture(scope="session")
def program():
    """Finds a program by name. Without it the test is skipped, except in CI, where it fails."""

    def find(name):
        path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        if path is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def mosquitto(program, tmp_path_factory):
    broker = Mosquitto(program("mosquitto"), tmp_path_factory.mktemp("mosquitto"))
    broker.start()
    yield broker
    broker.stop()
    # A later broker may get the same port, and would then be the same rig.
    shutil.rmtree(Path(os.environ["RTPACE_CACHE_DIR"], "holds"), ignore_errors=True)


@pytest.fixture
def timeouts(monkeypatch):
    """Changes fields of Timeouts for the commands that the test runs from then on."""
    return lambda **changes: monkeypatch.setenv(*with_timeouts(**changes).popitem())


@pytest.fixture
def free_port():
    """A loopback port on which nothing listens."""
    return find_free_port()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RTPACE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def browser(program):
    from support.browser import chromium  # the quick tests run without selenium

    with chromium(program("chromium"), program("chromedriver")) as browser:
        yield browser


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def deployment(tmp_path, mosquitto):
    with Deployment(tmp_path, mosquitto, forks=True, timeouts=HASTE) as daemons:
        yield daemons


@pytest.fixture
def compiled(program):
    def build(path, *flags, name="policy.so"):
        command = [program("cc"), *STRICT, *flags, "-shared", "-fPIC", path, "-o", name, "-lm"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return ctypes.CDLL(str(Path(name).resolve()))

    return build


@pytest.fixture(scope="session")
def released_files():
    with tarfile.open(Path(__file__).parent / "data/released.tar.xz") as archive:
        return {Path(member.name): archive.extractfile(member).read() for member in archive}


@pytest.fixture
def released(released_files, scratch_folder):
    """Fills the test's folder with what rtpace 0.1.0 stored, and returns what that version said of it."""
    for path, content in released_files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return json.loads(Path("recorded.json").read_text())
