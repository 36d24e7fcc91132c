"""Samples for a publisher, with no journal: a random stream, and a plant in closed loop."""

import numpy as np

from rtpace.config.header import task_of
from rtpace.config.schema.loading import make_config
from rtpace.config.setup import prepare
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch, HeldPolicy
from rtpace.core.spec import PlantSpec
from rtpace.learners.publisher import Publisher
from rtpace.learners.registry import recipe_type
from rtpace.learners.revisions import Revisions
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from support.oracles import ConcurrentOracle, CpaceOracle, Distance, Transition

TOLERANCE = 1e-7


class Case:
    """Random settings, and a random walk with jumps. Some seeds put states on a lattice, where distances tie."""

    def __init__(self, seed, algorithm, length=250, **overrides):
        rng = self.rng = np.random.default_rng(seed)
        self.dims, self.actions = int(rng.integers(1, 5)), int(rng.integers(1, 5))
        self.lattice = seed % 3 == 0
        weights = 2.0 ** rng.integers(-1, 2, self.dims)
        periods = np.where(rng.random(self.dims) < 0.4, 2.0 if self.lattice else 2 * np.pi, 0.0)
        euclidean, masked, bounded, near_actions = rng.random(4) < 0.4
        action_values = rng.integers(0, 8, (self.actions, 2)) / 8
        gamma, k = float(rng.choice([0.5, 0.9])), int(rng.choice([1, 2, 3, 6, 8]))
        bonus = float(rng.choice([0, 0.5, 4])) if algorithm == "concurrent" else 0.0
        lipschitz, radius = float(rng.choice([0.5, 2, 8])), float(rng.choice([0, 0.25, 0.5]))
        settings = {
            "learner": {
                "algorithm": algorithm,
                "gamma": gamma,
                "samples_per_unit": k,
                "exploration_bonus": bonus,
                "tolerance": TOLERANCE,
                **overrides,
            },
            "metric": {
                "lipschitz": lipschitz,
                "radius": radius,
                "weights": weights.tolist(),
                "periods": periods.tolist(),
                "norm": "euclidean" if euclidean else "max",
                "action_weights": [1, 0.5] if near_actions else None,
            },
        }
        names = tuple("abcd")
        spec = PlantSpec("x", names[: self.dims], names[: self.actions], (-1, 2), True, None, action_values.tolist())
        self.layout = Layout(self.dims, mask_bytes=int(masked), bounds=int(bounded))
        self.task = task_of(make_config({"plant": {"class": "x:X"}, **settings}), spec, self.layout, None)
        self.epoch = Epoch(recipe_type(algorithm).configure(self.task))
        distance = Distance(weights, periods, euclidean, action_values * [1, 0.5] if near_actions else None)
        q_max, width = 2 / (1 - gamma), 3 / (1 - gamma)
        if algorithm == "cpace":
            self.oracle = CpaceOracle(distance, self.actions, gamma, k, lipschitz, radius, 2 + gamma * q_max, width)
        else:
            self.oracle = ConcurrentOracle(distance, self.actions, gamma, k, bonus, lipschitz, radius, q_max)
        self.stream = list(self._walk(length, masked, bounded))
        self.records = np.zeros(length, self.layout.dtype)
        for record, sample in zip(self.records, self.stream, strict=True):
            record["obs"], record["action"], record["reward"] = sample.state, sample.action, sample.reward
            record["next_obs"], record["terminated"] = sample.next_state, sample.terminated
            record["next_mask"] = np.packbits(sample.next_allowed, bitorder="little")[: int(masked)]
            record["next_bound"] = sample.next_bound
        self.records["sequence"] = np.arange(length)

    def state(self, near=0.0, spread=1.5):
        state = near + self.rng.normal(0, spread, self.dims)
        return np.round(state * 4) / 4 if self.lattice else state

    def _walk(self, length, masked, bounded):
        rng, state = self.rng, self.state()
        for _ in range(length):
            reached, terminated = self.state(0.9 * state, 0.3), rng.random() < 0.05
            allowed = rng.random(self.actions) < (0.6 if masked else 1)
            allowed[rng.integers(self.actions)] = True
            bound = float(rng.choice([1.0, 3.0, 100.0])) if bounded else np.inf
            action = int(rng.integers(self.actions))
            yield Transition(state, action, rng.uniform(-1, 2), reached, terminated, allowed, bound)
            state = self.state() if terminated else reached


class Loop:
    def __init__(self, plant, settings):
        setup = prepare(plant, {"run.virtual": True, "run.episodes": 10**6, **settings})
        self.header, self.task, self.plant = setup.header, setup.header.task, setup.stations[0].plant
        self.held, self.publisher = HeldPolicy(self.header.epoch), Publisher(self.task, self.header.epoch)
        self.revisions = Revisions(self.publisher, self.header.epoch, None)
        self.lines, self._packed = [], bytearray()
        self._simulation = Simulations([Simulation(setup.stations[0], self.header, self.held, Scoreboard(setup))])

    @property
    def samples(self):
        return self.task.layout.records(bytes(self._packed))

    def step(self, steps):
        packed = self._simulation.take(steps)
        self._packed += packed
        self.publisher.ingest(records := self.task.layout.records(packed))
        self.revisions.add(records)

    def publish(self, budget=UNTIL_CONVERGED):
        if self.publisher.update:
            snapshot, line = self.publisher.publish(budget)
            self.held.adopt(snapshot)
            self.lines.append(line)

    def run(self, steps, update_every=10):
        for _ in range(steps // update_every):
            self.step(update_every)
            self.revisions.revise_if_due()
            self.publish()
