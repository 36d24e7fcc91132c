"""The simulated room from its third day, beside a thermostat and a time-proportional PI that are tuned on those days.

Ours has default settings, and works in virtual time through a Tasmota plug and a Zigbee thermometer.

Comfort error is the mean distance of the true air from its set point. At night only a shortfall counts, since no heater
can cool. The two others look each minute, and keep the heater on or off for at least 5 minutes, which is our period.
Never setting back would be the most comfortable early start, so one may use no more heat than we do.
"""

import itertools
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import click
import numpy as np
from support.device_rigs import supervisor_of

from bench.speed.tables import add_row, begin_table
from rtpace.config.documents import Document
from rtpace.config.setup import prepare_document
from rtpace.core.arrays import Floats
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.adapter import BadReportError, Message
from rtpace.device.standins.home import Home
from rtpace.device.stock.adapter import StockDevices
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.sim.room import MOMENT_S, Room

DAYS, FIRST_SCORED_DAY, DAY_MINUTES, LEAST_MINUTES = 6, 3, 1440, 5
DAY_C, NIGHT_C, MORNING, EVENING = 21.0, 17.0, 6 * 60 + 30, 22 * 60
LEADS = range(0, 241, 20)
"""Minutes of an early start."""
THERMOSTATS = list(itertools.product(LEADS, (0.0, 0.1, 0.2, 0.3), (-0.3, -0.2, -0.1, 0.0, 0.1)))
"""With the band to each side, and an offset of its middle."""
PIS = list(itertools.product(LEADS, (0.2, 0.35, 0.6, 1, 1.6, 2.5), (60, 120, 240, 480, 960), (15, 20, 30, 45, 60)))
"""With the gain for each kelvin, and the minutes of the integral and of the cycle."""


def wanted_c(minute: Any, lead: Any = 0) -> Floats:
    minute = minute % DAY_MINUTES
    return np.where((minute >= MORNING - lead) & (minute < EVENING), DAY_C, NIGHT_C)


def figures(air_c: Floats, heater: Floats) -> Floats:
    """From a row for each minute: each column's comfort error, and its switches and hours of heat a day."""
    first, days = (FIRST_SCORED_DAY - 1) * DAY_MINUTES, DAYS - FIRST_SCORED_DAY + 1
    wanted = wanted_c(np.arange(first, len(air_c)))[:, None]
    short_k = wanted - air_c[first:]
    errors = np.where(wanted == DAY_C, np.abs(short_k), short_k.clip(0)).mean(axis=0)
    switches = np.count_nonzero(np.diff(heater[first - 1 :] > 0.5, axis=0), axis=0)
    return np.column_stack([errors, switches / days, heater[first:].sum(axis=0) / 60 / days])


class VirtualHome:
    """The product's adapter, supervisor and learner, on a network with no delay."""

    def __init__(self, seed: int, folder: Path) -> None:
        self.home = home = Home(Room(), "tasmota", "zigbee2mqtt", seed)
        device = {
            "sensors": {"temperature": {"topic": home.thermometer.topic, "field": "temperature", "max_age_s": 3900}},
            "outputs": {"heater": {"kind": "tasmota", "topic": home.plug.topic}},
            "limits": {"too_high": {"of": "temperature", "above": 26, "rearm": True}},
        }
        goal = {"track": {"temperature": {"schedule": {"6:30": DAY_C, "22:00": NIGHT_C}}}}
        tree = {"run": {"rate_hz": 1 / Room.period_s, "seed": seed}, "goal": goal, "device": device}
        setup = prepare_document(Document("room", tree, folder))
        self.journal, self._now_s, self._flying = Journal.create(folder, setup.header), 0, deque[Message]()
        self._learner = JournalledLearner(self.journal, 0, writes_steps=True)
        self._policy = HeldPolicy(setup.header.epoch)
        self._learner.resume()
        clocks = lambda: self._now_s * 10**9, lambda: self._now_s
        self._supervisor = supervisor_of(setup, self._command, self._learn, self._policy, clocks=clocks)
        self._adapter = StockDevices(self._supervisor.rig)
        self._flying += home.plug.connect(0) + home.thermometer.connect(0)

    def pass_minute(self) -> tuple[float, float]:
        """The air at its end, and the heater's share of it."""
        devices, levels = (self.home.plug, self.home.thermometer), []
        for _ in range(round(60 / MOMENT_S)):
            self._flying += (message for one in devices for message in one.advance(self._now_s))
            self._read(None)
            while self._flying:
                message = self._flying.popleft()
                self._flying += (answer for one in devices for answer in one.receive(message, self._now_s))
                if message.topic in self._adapter.topics:
                    self._read(message._replace(retained=False))
            levels.append(self.home.plug.level)
            self._now_s += round(MOMENT_S)
            self.home.advance(self._now_s)
        return self.home.room.air_c, sum(levels) / len(levels)

    def _read(self, message: Message | None) -> None:
        try:
            if report := self._adapter.read(message, self._now_s * 10**9):
                self._supervisor.on_report(report)
        except BadReportError as error:
            self._supervisor.on_bad_message(error)
        self._flying += itertools.starmap(Message, self._adapter.errands())

    def _command(self, command: Any) -> None:
        self._flying += itertools.starmap(Message, self._adapter.write(command))

    def _learn(self, sample: bytes) -> None:
        self._learner.ingest(sample)
        if snapshot := self._learner.update():
            self._policy.adopt(snapshot)


def our_figures(seed: int) -> Floats:
    with tempfile.TemporaryDirectory() as folder, (home := VirtualHome(seed, Path(folder))).journal:
        minutes = np.array([home.pass_minute() for _ in range(DAYS * DAY_MINUTES)])
    return np.asarray(figures(minutes[:, :1], minutes[:, 1:])[0])


def every_rival(seed: int) -> Floats:
    """The figures of all the thermostats and then all the PIs, each in its own copy of the room."""
    room: Any = Room()
    rng, count = np.random.default_rng(seed), len(THERMOSTATS)
    (early, band, offset), (lead, gain, integral_minutes, cycle) = np.transpose(THERMOSTATS), np.transpose(PIS)
    on, held, integral = np.zeros(count + len(PIS), bool), np.array(LEAST_MINUTES), np.zeros(len(PIS))
    air_c, heater = np.zeros((DAYS * DAY_MINUTES, len(on)), np.float32), np.zeros((DAYS * DAY_MINUTES, len(on)), bool)
    room.air_c = np.full(len(on), room.air_c)
    for minute in range(DAYS * DAY_MINUTES):
        readings = np.round(room.air_c + room.noise_k, 1)
        below = wanted_c(minute, early) + offset - readings[:count]
        thermostats = np.where(np.abs(below) > band + 0.01, below > 0, on[:count])
        error = wanted_c(minute, lead) - readings[count:]
        share = (gain * error + integral).clip(0, 1)
        integral += (share == gain * error + integral) * gain * error / integral_minutes  # none while at an end
        pulse = share * cycle  # it follows the share within a cycle too, but there is one pulse in each
        may_be_on = np.where(on[count:], True, (minute % cycle == 0) & (pulse >= LEAST_MINUTES / 2) | (share == 1))
        asked = np.concatenate(
            [thermostats, may_be_on & ((minute % cycle < pulse) | (cycle - pulse < LEAST_MINUTES / 2))]
        )
        changes = (asked != on) & (held >= LEAST_MINUTES)
        on, held = on ^ changes, np.where(changes, 1, held + 1)
        for _ in range(round(60 / MOMENT_S)):
            room.pass_moment(on, rng)
        air_c[minute], heater[minute] = room.air_c, on
    return figures(air_c, heater)


def rivals(seed: int, ours: Floats) -> dict[str, Floats]:
    tried, leads = every_rival(seed), np.array([one[0] for one in THERMOSTATS + PIS])
    is_pi, is_thrifty = np.arange(len(tried)) >= len(THERMOSTATS), (leads == 0) | (tried[:, 2] <= ours[2])
    pools = {
        "Thermostat": ~is_pi & (leads == 0),
        "PI": is_pi & (leads == 0),
        "Thermostat, early start": ~is_pi & is_thrifty,
        "PI, early start": is_pi & is_thrifty,
    }
    return {name: tried[pool][tried[pool, 0].argmin()] for name, pool in pools.items()}


@click.command(help=__doc__)
@click.option("--seeds", default=10)
@click.option("--first-seed", default=0)
def main(seeds: int, first_seed: int) -> None:
    runs = []
    for seed in range(first_seed, first_seed + seeds):
        ours = our_figures(seed)
        runs.append({"Ours": ours} | rivals(seed, ours))
    columns = "Comfort error (K)", "Switches a day", "Hours of heat a day", "Our error over it", "In the worst seed"
    begin_table(f"Days {FIRST_SCORED_DAY} to {DAYS}, as medians of {seeds} seeds", "", *columns)
    for name in runs[0]:
        ratios = [run["Ours"][0] / run[name][0] for run in runs]
        add_row(name, *np.median([run[name] for run in runs], axis=0), np.median(ratios), max(ratios))


if __name__ == "__main__":
    main()
