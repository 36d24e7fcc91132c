"""Made-up traffic for a journal, with plain lists of all that was written to it."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from rtpace.config.setup import prepare
from rtpace.core.snapshot import Publication
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.journal import Journal

ODD_NUMBERS = [-0.0, np.nan, np.inf, 5e-324, -1e308]


@functools.cache
def pendulum_header(learners=1):
    return dataclasses.replace(prepare("pendulum", {"run.virtual": True}).header, learners=learners)


def exact(steps):
    """Each step's every bit, without the padding."""
    return [b"".join(step[name].tobytes() for name in steps.dtype.names) for step in steps]


class Traffic:
    """Plants take steps and restart, and each learner takes them late, and in an order of its own."""

    def __init__(self, folder, seed, learners=1, plants=3):
        Path(folder).mkdir(exist_ok=True)
        self.journal = Journal.create(Path(folder), pendulum_header(learners))
        self.journal.stretch_bytes = 30_000
        self.rng, self.boots, self.steps = np.random.default_rng(seed), [0] * plants, {}
        self.orders, self.lines = [[] for _ in range(learners)], [[] for _ in range(learners)]
        self.taken = [{} for _ in range(learners)]

    def go_on(self, commits):
        for _ in range(commits):
            with self.journal.writing():
                self._step()
                for learner in range(len(self.orders)):
                    self._learn(learner)
        return self

    def _step(self):
        rng, layout = self.rng, self.journal.header.layout
        steps = np.zeros(rng.integers(12), layout.dtype)
        for name in ("obs", "next_obs", "reward"):
            shape = steps[name].shape
            steps[name] = np.where(rng.random(shape) < 0.1, rng.choice(ODD_NUMBERS, shape), rng.normal(size=shape))
        for name in ("snapshot", "settled", "lateness_ns", "episode"):
            steps[name] = rng.integers(-(2**62), 2**62, len(steps))
        steps["missed"], steps["truncated"] = rng.integers(3, size=len(steps)), rng.random(len(steps)) < 0.1
        for row, plant in enumerate(rng.integers(len(self.boots), size=len(steps)).tolist()):
            self.boots[plant] += int(rng.random() < 0.005)
            own = self.steps.setdefault((plant, self.boots[plant]), [])
            steps[["plant", "boot", "sequence", "time_ns"]][row] = plant, self.boots[plant], len(own), len(own) * 10**9
            own.append(steps[row : row + 1])
        self.journal.add_steps(steps)

    def _learn(self, learner):
        rng, order, lines, taken, keys = self.rng, self.orders[learner], self.lines[learner], self.taken[learner], []
        for source, own in self.steps.items():
            if rng.random() < 0.3:
                start = taken.get(source, 0)
                taken[source] = min(len(own), start + int(rng.integers(20)))
                keys += own[start : taken[source]]
        keys = self.journal.header.layout.records(b"".join(step.tobytes() for step in keys))
        updating, position, news = rng.random(len(keys)) < 0.5, len(order), []
        order += zip(exact(keys), updating.tolist(), strict=True)
        for processed in sorted(rng.integers(position, len(order) + 1, rng.integers(3)).tolist()):
            stored = rng.bytes(8 * rng.integers(3))
            news.append(Publication(len(lines) + len(news) + 1, processed, 7, True, 3, 0, 2**32 - 1, None, stored))
        lines += news
        self.journal.append(Batch.of_learner(learner, position, keys, updating, news))

    def all_steps(self):
        return [exact(step)[0] for own in self.steps.values() for step in own]
