"""An oven on a real broker, each part in a process to kill. For the tests and bench/report/alarms.py."""

import contextlib
import os
from pathlib import Path

from support.commands import wait_until
from support.forked import Forked
from support.mosquitto import find_free_port
from support.pages import request

PERIOD_S = 0.5
OVEN = """
from pathlib import Path
import rtpace

class Oven(rtpace.Plant):
    observations, actions, action_range, max_steps = ("temperature",), ("heater",), ([0.0], [100.0]), None
    inside = 15.0

    def reset(self, rng):
        return [self.inside]

    def step(self, observation, action, rng):
        self.inside += 0.1 * (10 - self.inside) + 0.02 * action[0]
        return [99.0 if Path(__file__).with_name("fire").exists() else self.inside], 0.0, False
"""
DEVICE = f"""
plant = {{ class = "oven.py:Oven", name = "oven", reward_range = [0, 1] }}
run.rate_hz = {1 / PERIOD_S}
"""
RIG = f"""
plant.name = "oven"
run.rate_hz = {1 / PERIOD_S}
goal.track.temperature = {{ to = 21.5 }}
tce.enabled = false

[device]
observations = ["temperature"]
outputs.heater = {{ range = [0, 100], safe = 0 }}
limits.hot = {{ of = "temperature", above = 60, rearm = false }}
"""


class WatchedRig(contextlib.ExitStack):
    def __init__(self, folder, broker):
        super().__init__()
        self.folder, self.broker, self.processes = Path(folder), broker, {}
        self.file, self.fire = self.folder / "rig.toml", self.folder / "fire"
        for name, text in (("oven.py", OVEN), ("device.toml", DEVICE), ("rig.toml", RIG)):
            (self.folder / name).write_text(text)

    def start(self, name, *options, url=None):
        """`name` is "device", "controller", "learner" or "run"."""
        own = [self.file, "--out", self.folder / name]
        own = [self.folder / "device.toml", "--safe-value", "heater=0"] if name == "device" else own
        self._start(name, name, *own, "--broker", url or self.broker.url, *options)

    def order(self, order):
        self._start(order, order, self.file, "--broker", self.broker.url)

    def watch(self, name, *source):
        """Returns the page's URL, once it is served. The name "run" stands for `rtpace run --watch`."""
        url = f"http://127.0.0.1:{(port := find_free_port())}/"
        if name == "run":
            self.start(name, "--watch", "--listen", port, *source)
        else:
            self._start(name, "watch", *(source or [self.file, "--broker", self.broker.url]), "--listen", port)

        def is_served():
            assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()
            with contextlib.suppress(ConnectionError):
                return request(url + "present.json")

        wait_until(is_served, "the page's server")
        return url

    def _start(self, name, *arguments):
        (log := self.folder / f"{name}.log").touch()
        process = self.processes[name] = Forked(list(map(str, arguments)), str(log), dict(os.environ), None)
        self.callback(process.wait)
        self.callback(process.kill)
