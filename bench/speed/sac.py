"""The model learner beside Stable-Baselines3's SAC on Pendulum-v1: CPU time to a return, and a decision."""

import math
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC

import rtpace
from bench.speed.tables import add_row, begin_table, times

NAME, TARGET = "Pendulum-v1", -175
EPISODES = 50
SEEDS = range(3)
OUR_STEPS = (100, 160, 220, 280, 350, 440, 550, 700, 1000)
THEIR_STEPS = range(2000, 20_001, 250)
LEARNING_RATE = 1e-3
"""The one setting that RL Baselines3 Zoo changes for this plant."""


class Race(NamedTuple):
    steps: float
    cpu_s: float
    decision_us: float


def is_good(decide: Callable[[Any], Any]) -> bool:
    """Every policy gets the same starts."""
    env, total = gymnasium.make(NAME), 0.0
    for episode in range(EPISODES):
        observation, is_over = env.reset(seed=10**6 + episode)[0], False
        while not is_over:
            observation, reward, _, is_over, _ = env.step(np.array(decide(observation), np.float32))
            total += float(reward)
        if total < TARGET * EPISODES:
            return False
    return True


def decision_us(decide: Callable[[Any], Any]) -> float:
    observation = gymnasium.make(NAME).reset(seed=0)[0]
    return min(timeit.repeat(lambda: decide(observation), number=1000, repeat=5)) * 1e3


def ours(seed: int) -> Race:
    """The time is that of a whole run of so many steps, with its journal and summary."""
    for steps in OUR_STEPS:
        with tempfile.TemporaryDirectory() as folder:
            settings = {"run": {"virtual": True, "steps": steps, "seed": seed}, "tce.enabled": False}
            started_s = time.process_time()
            rtpace.run_plant(f"gym:{NAME}", out=Path(folder, "run"), settings=settings)
            cpu_s = time.process_time() - started_s
            rtpace.freeze(Path(folder, "run"), Path(folder, "policy.npz"))
            decide = rtpace.load_policy(Path(folder, "policy.npz")).decide
        if is_good(decide):
            return Race(steps, cpu_s, decision_us(decide))
    return Race(math.inf, math.inf, math.inf)


def theirs(seed: int) -> Race:
    model, cpu_s = SAC("MlpPolicy", NAME, learning_rate=LEARNING_RATE, seed=seed, device="cpu"), 0.0

    def decide(observation: Any) -> Any:
        return model.predict(observation, deterministic=True)[0]

    for steps in THEIR_STEPS:
        started_s = time.process_time()
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
        cpu_s += time.process_time() - started_s
        if is_good(decide):
            return Race(steps, cpu_s, decision_us(decide))
    return Race(math.inf, math.inf, math.inf)


def main() -> None:
    torch.set_num_threads(1)
    begin_table(f"Medians until the policy returns {TARGET}", "Learner", "Steps", "CPU s", "µs for a decision")
    model, sac = (np.median([race(seed) for seed in SEEDS], axis=0) for race in (ours, theirs))
    add_row("rtpace", *model)
    add_row("SAC", *sac)
    add_row("Ratio", *map(times, sac / model))
