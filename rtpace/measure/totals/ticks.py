"""How well the ticks were kept."""

from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.measure.parts import InParts, NamedParts
from rtpace.measure.plants import ByPlant, PlantColumns
from rtpace.measure.totals.distribution import Distribution, Histogram

RATE_TOLERANCE = 0.01
MIN_PERIODS = 10


class TickTotals(InParts):
    def __init__(self, header: Header) -> None:
        self._config = header.config
        self._plants = PlantColumns(missed=0, last_boot=-1, last_slot_ns=0)
        self.lateness_ns, self._decide_ns, self._periods_ns = (Distribution(self._config.plant_count) for _ in range(3))

    def add(self, steps: Records, by_plant: ByPlant) -> None:
        own, plants = self._plants, by_plant.plants
        names = ("boot", "time_ns", "lateness_ns", "decide_ns", "missed")
        boots, times_ns, lateness_ns, decide_ns, missed = (steps[name][by_plant.order] for name in names)
        own.make_room(by_plant.present)
        own.add("missed", plants, missed)
        self.lateness_ns.add(plants, lateness_ns)
        self._decide_ns.add(plants, decide_ns)
        slots_ns = times_ns - lateness_ns
        periods_ns = (slots_ns - by_plant.before(slots_ns, own["last_slot_ns"])) // (1 + missed.clip(min=0))
        counts = (boots == by_plant.before(boots, own["last_boot"])) & (periods_ns > 0)
        self._periods_ns.add(plants[counts], periods_ns[counts])

    def figures(self, plant: int | None) -> dict[str, Any]:
        """Of one plant, or of all. Their rate is the fastest one's."""
        plants = np.flatnonzero(self._plants["last_boot"] >= 0).tolist() if plant is None else [plant]
        return {
            "rate_hz": float(max(map(self._rate_hz, plants), default=self._config.run.rate_hz)),
            "missed": self._plants.total("missed", plant),
            "lateness_us": _microseconds(self.lateness_ns.of(plant)),
            "decide_us": _microseconds(self._decide_ns.of(plant)),
        }

    def _rate_hz(self, plant: int) -> float:
        """A controller need not tick at its learner's rate, so the steps' slots decide. A device's rate must agree."""
        configured_hz, periods_ns = self._config.rate_hz(plant), self._periods_ns.of(plant)
        if self._config.device or periods_ns.counts.sum() < MIN_PERIODS:
            return configured_hz
        measured_hz = 1e9 / periods_ns.interpolated(0.5)
        return configured_hz if abs(measured_hz / configured_hz - 1) < RATE_TOLERANCE else float(f"{measured_hz:.3g}")

    def _parts(self) -> NamedParts:
        times = {"lateness_ns": self.lateness_ns, "decide_ns": self._decide_ns, "periods_ns": self._periods_ns}
        return {"plants": self._plants, **times}


def _microseconds(times_ns: Histogram) -> dict[str, float]:
    quantiles = np.array([times_ns.interpolated(0.5), times_ns.interpolated(0.99), times_ns.highest]) / 1000
    return dict(zip(("p50", "p99", "max"), quantiles.round(2).tolist(), strict=True))
