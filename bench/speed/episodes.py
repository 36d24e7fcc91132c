"""400 HIV episodes in virtual time, learning every 100 steps: the whole product beside the SciPy learner."""

import tempfile
import time

import numpy as np

import rtpace
from bench.speed.scipy_learner import ScipyLearner
from bench.speed.streams import PEER_HIV
from bench.speed.tables import add_row, begin_table, times
from rtpace.config.setup import prepare

EPISODES = 400
UPDATE_EVERY = 100
SEEDS = range(5)


def ours(seed: int) -> list[float]:
    settings = {"run": {"seed": seed, "episodes": EPISODES, "virtual": True, "update_every": UPDATE_EVERY}}
    with tempfile.TemporaryDirectory() as folder:
        result = rtpace.run_plant("hiv", out=folder, settings=settings | PEER_HIV | {"tce.enabled": False})
    return result.summary["episode_returns"]


def peer(seed: int) -> list[float]:
    setup, rng = prepare("hiv", PEER_HIV), np.random.default_rng(seed)
    station, learner = setup.stations[0], ScipyLearner(setup.header.epoch.recipe)
    returns, batch = [], []
    kind = [("obs", float, 6), ("action", int), ("reward", float), ("next_obs", float, 6)]
    for _ in range(EPISODES):
        state, total = station.plant.reset(rng), 0.0
        for _ in range(station.episode_steps):
            action = learner.decide(state, rng)
            reached, reward, *_ = station.plant.step(np.asarray(state), action, rng)
            batch.append((state, action, reward, reached))
            state, total = reached, total + reward
            if len(batch) == UPDATE_EVERY:
                learner.learn(np.array(batch, kind))
                batch.clear()
        returns.append(total)
    return returns


def plant_alone_s() -> float:
    """The floor under any learner's time."""
    station, rng = prepare("hiv").stations[0], np.random.default_rng(0)
    started_s = time.perf_counter()
    for actions in rng.integers(4, size=(EPISODES, station.episode_steps)).tolist():
        state = station.plant.reset(rng)
        for action in actions:
            state = station.plant.step(np.asarray(state), action, rng)[0]
    return time.perf_counter() - started_s


def main() -> None:
    title = f"HIV in virtual time, of which the plant alone takes {plant_alone_s():.2f} s"
    begin_table(title, "Seed", "Seconds", "Last 50 returns", "SciPy seconds", "Its returns", "Ratio")
    for seed in SEEDS:
        cells = []
        for run in (ours, peer):
            started_s = time.perf_counter()
            returns = run(seed)
            cells += [time.perf_counter() - started_s, float(np.mean(returns[-50:]))]
        add_row(seed, *cells, times(cells[2] / cells[0]))
