"""Stock devices through mosquitto: how soon each maker's plug is off after a fault, and what an idle run costs.

Each fault strikes at a random moment while the heater is on. A rebooted plug does not get its network back, and every
other reboot is a crash and no power cut. All the makers and faults run side by side, each with its own broker.
A plug's timer counts from a command's arrival, so one that was under way at the fault adds its delay, which is shown.
Run it on an idle computer, where that is milliseconds.
"""

import asyncio
import contextlib
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
from support.deployment import HASTE, Deployment
from support.device_rigs import Relay, running
from support.mosquitto import Mosquitto

from bench.speed.tables import add_row, begin_table
from rtpace.config.rig import EXPIRY_PERIODS
from rtpace.device.discovery.descriptions import found_in
from rtpace.device.discovery.starting_file import starting_text
from rtpace.device.simulator import LinkedStandIn
from rtpace.device.standins.esphome import EspHome
from rtpace.device.standins.home import MAKERS, Home
from rtpace.device.standins.zigbee2mqtt import Zigbee2Mqtt
from rtpace.sim.room import Room
from rtpace.transport.address import Endpoint
from rtpace.transport.mqtt import Broker, Link
from rtpace.transport.topics import Topics

FAULTS = ("kill -9", "Cut network", "Dead broker", "Rebooted plug")
LOOK_S, PATIENCE_S = 0.02, 60
ALWAYS_HEAT = '[fallback]\npid.heater = { of = "temperature", gain = 10, integral_s = 100 }\n'


@contextlib.contextmanager
def home_on_a_broker(home: Home, more: str = "") -> Iterator[Deployment]:
    """With the file that `discover` writes."""
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(folder))
        broker.start()
        heard = {one.topic: one.payload for one in home.plug.connect(0) + home.thermometer.connect(0) if one.retained}
        output, sensor = sorted(found_in(heard), key=lambda one: one.role)
        protection = "its script" if isinstance(home.plug, EspHome) else None
        try:
            with Deployment(folder, broker, forks=True, timeouts=HASTE) as daemons:
                text = starting_text(sensor, output, None, protection, {"broker": broker.url, "mqtt": {}})
                daemons.plant.write_text(text + more)
                yield daemons
        finally:
            broker.stop()


def endpoint_at(port: int) -> Endpoint:
    return Endpoint(Broker("127.0.0.1", port), Topics("bench"))


class TimedPlug(LinkedStandIn):
    heard_s = 0.0

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        super()._receive(topic, payload, retained)
        self.heard_s = time.time()


async def trials_of(maker: str, fault: str, trials: int, period_s: float) -> list[tuple[float, float]]:
    """For each, the seconds from the fault until the plug was off for good, and until its last message came."""
    home, rng, results = Home(Room(), maker, "esphome", 0, Room.period_s / period_s), random.Random(maker + fault), []
    expiry_s = EXPIRY_PERIODS * period_s

    async def watch(seconds: float) -> float:
        """The last time at which the plug was on, or 0. The room stays cold."""
        on_s, now_s, until_s = 0.0, time.time(), time.time() + seconds
        while now_s < until_s:
            on_s, now_s = now_s + LOOK_S if home.plug.level else on_s, now_s + LOOK_S
            await asyncio.sleep(now_s - time.time())
            for one in (plug, thermometer):
                one.send(one.device.advance(now_s))
        return on_s

    with home_on_a_broker(home, ALWAYS_HEAT) as daemons:
        thermometer = LinkedStandIn(home.thermometer, endpoint_at(daemons.broker.port))
        for trial in range(trials):
            if not trial or fault == "kill -9":
                environment = {"RTPACE_CACHE_DIR": str(daemons.folder)}
                await asyncio.to_thread(daemons.start, "controller", "--rate", 1 / period_s, environment=environment)
            with Relay(daemons.broker.port) as relay:
                plug = TimedPlug(home.plug, endpoint_at(relay.port))
                async with thermometer.link, plug.link:
                    began_s, on_since_s, needed_s = (
                        time.time(),
                        time.time(),
                        expiry_s + rng.uniform(0.1, 0.1 + period_s),
                    )
                    while time.time() < on_since_s + needed_s:  # so that its timer has been renewed
                        await watch(LOOK_S / 2)
                        on_since_s = on_since_s if home.plug.level else time.time()
                        assert time.time() < began_s + PATIENCE_S, f"{maker}, {fault}: {daemons.log('controller')}"
                    struck_s = strike(fault, home, daemons, relay, is_power_cut=trial % 2 == 0)
                    off_s = await watch(2 * expiry_s)
                    results.append((max(off_s - struck_s, 0.0), max(plug.heard_s - struck_s, 0.0)))
            if fault == "kill -9":
                await asyncio.to_thread(daemons.kill, "controller")
            if fault == "Dead broker":
                await asyncio.to_thread(daemons.broker.stop)
                await asyncio.to_thread(daemons.broker.start)
            if isinstance(home.plug, Zigbee2Mqtt):
                home.plug.is_in_range = True
    return results


def strike(fault: str, home: Home, daemons: Deployment, relay: Relay, is_power_cut: bool) -> float:
    if fault == "kill -9":
        daemons.processes["controller"].kill()
    elif fault == "Dead broker":
        daemons.broker.process.kill()  # neither waits, which would hold up every other plug
    elif fault == "Rebooted plug" and isinstance(home.plug, Zigbee2Mqtt):
        home.plug.is_in_range = False
    else:
        relay.is_cut = True
    if fault == "Rebooted plug":
        home.plug.reboot(time.time(), is_power_cut)
    return time.time()


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--trials", default=20)
@click.option("--period", "period_s", default=0.5, help="In seconds. A busy computer needs more.")
def safety(trials: int, period_s: float) -> None:
    async def side_by_side() -> list[list[tuple[float, float]]]:
        return await asyncio.gather(*(trials_of(*pair, trials, period_s) for pair in itertools.product(MAKERS, FAULTS)))

    results, expiry_s = iter(asyncio.run(side_by_side())), EXPIRY_PERIODS * period_s

    def cell(times: list[tuple[float, float]]) -> str:
        count = sum(off_s <= expiry_s + 2 * LOOK_S for off_s, _ in times)
        return "{} of {}, {:.2f} s ({:.2f})".format(count, trials, *max(times))

    title = f"Off within the expiry of {expiry_s} s (+ {2 * LOOK_S}), the longest time, and its command's delay"
    begin_table(title, "", *FAULTS)
    for maker in MAKERS:
        add_row(maker, *map(cell, itertools.islice(results, len(FAULTS))))


def processor_s(pid: int) -> float:
    """With its children."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    own_s = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    return own_s + sum(processor_s(int(one)) for task in tasks for one in (task / "children").read_text().split())


@main.command()
@click.option("--seconds", default=600.0, help="Two periods by default.")
def idle(seconds: float) -> None:
    async def measure() -> None:
        devices = [LinkedStandIn(one, endpoint_at(daemons.broker.port)) for one in (home.plug, home.thermometer)]
        listener = Link(devices[0].link.broker, "bench", ["#"], lambda topic, *_: topics.append(topic))
        async with listener, devices[0].link, devices[1].link:
            while not home.plug.level:  # its first probe
                assert run.poll() is None
                await asyncio.sleep(1)
                devices[1].send(home.thermometer.connect(time.time()))
            await asyncio.sleep(5)
            before_s, heard = processor_s(run.pid), len(topics)
            await asyncio.sleep(seconds)
            begin_table(f"`rtpace run` and its learner over {seconds:g} s", "Per cent of a core", "Messages a second")
            add_row(100 * (processor_s(run.pid) - before_s) / seconds, (len(topics) - heard) / seconds)

    home, topics = Home(Room(), "tasmota", "esphome", 0), list[str]()
    command = sys.executable, "-m", "rtpace", "run"
    with home_on_a_broker(home) as daemons, running(*command, daemons.plant, "--out", daemons.folder / "run") as run:
        asyncio.run(measure())


if __name__ == "__main__":
    main()
