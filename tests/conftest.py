"""Fixtures for every test: a real mosquitto, free ports and a cache of the tests' own."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Mosquitto:
    """A broker on loopback. It keeps its port over stop() and start(), and reads `settings` at each start."""

    def __init__(self, program, folder):
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.settings = {"allow_anonymous": "true", "set_tcp_nodelay": "true"}
        self.process = None
        self._program = program
        self._folder = folder

    def start(self):
        config, log = self._folder / "mosquitto.conf", self._folder / "mosquitto.log"
        # Started by root, mosquitto would otherwise become a user who cannot read the test's files.
        settings = {"user": getpass.getuser(), "listener": f"{self.port} 127.0.0.1", **self.settings}
        config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        with log.open("w") as output:
            self.process = subprocess.Popen([self._program, "-c", config], stdout=output, stderr=output)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        self.stop()
        pytest.fail(f"mosquitto did not start:\n{log.read_text()}")

    def stop(self):
        """As abrupt as a crash."""
        self.process.kill()
        self.process.wait()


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
def free_port():
    """A loopback port on which nothing listens."""
    return find_free_port()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RTPACE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "install: builds and installs the package; runs only with -m install")
    config.option.markexpr = config.option.markexpr or "not install"
