"""A real broker on loopback."""

import getpass
import socket
import subprocess
import time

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
