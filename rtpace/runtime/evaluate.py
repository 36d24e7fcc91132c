"""`rtpace evaluate`: run the learned policy, with no exploring and no learning."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.outputs import Outputs
from rtpace.config.setup import PlantSource, Setup, prepare_again
from rtpace.core.actions import Action
from rtpace.core.controller import Decision
from rtpace.core.errors import InputError
from rtpace.core.samples import Chooser
from rtpace.journal.store.journal import Journal
from rtpace.measure.goal.performance import Performance
from rtpace.measure.phases import interventions
from rtpace.policy.file import load_policy
from rtpace.policy.freeze import frozen_policy, is_policy_file, setup_for
from rtpace.policy.frozen import FrozenPolicy
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations

EPISODES = 100
ENDLESS_EPISODE_STEPS = 10_000
"""Cuts the episodes of a plant that has no time limit."""
_EVALUATION_BOOT = 2**31 - 1  # no run uses it, so the noise is never the noise that was learned from


def evaluate(
    run: str | Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    plant: PlantSource | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`run` is a run folder or a policy file. Returns `mean_return` and more, over all plants and for each."""
    if (episodes is not None and episodes < 1) or not 0 <= seed < 2**63:
        raise InputError("episodes must be 1 or more, and the seed 0 or more")
    if not is_policy_file(Path(run)):
        journal = Journal(Path(run))
        setup = prepare_again(journal.header, plant, settings)
        return _evaluate_policy(frozen_policy(journal, setup.config.learner), setup, episodes, seed)
    frozen = load_policy(run)
    if plant is None:
        raise InputError("a policy file names no plant: give one with --plant")
    return _evaluate_policy(frozen, setup_for(frozen, plant, settings), episodes, seed)


def _evaluate_policy(frozen: FrozenPolicy, setup: Setup, episodes: int | None, seed: int) -> dict[str, Any]:
    header, per_plant, samples = replace(setup.header, seed=seed), [], bytearray()
    held, device = frozen.held, frozen.description.safety
    performance = Performance(header.spec.goal, header.spec.observations) if header.spec.goal else None
    for station in setup.stations:
        own = station.reader.safety  # a device's policy brings its limits to a simulated plant
        safety = replace(
            own, limits=device.trips + own.hand_overs, ranges=device.ranges, safe_action=device.safe_action
        )
        limit = station.episode_steps or ENDLESS_EPISODE_STEPS
        usual = 1 if performance and not station.episode_steps else EPISODES  # a million plans would take many minutes
        station = replace(station, episodes=episodes or usual, steps=None, episode_steps=limit)
        simulation = Simulation(station, header, held, Scoreboard(setup), boot=_EVALUATION_BOOT)
        plants, outputs, returns = Simulations([simulation]), frozen.description.outputs, []
        while not simulation.controller.finished:
            actuate = _actuator(outputs, device.safe_action) if outputs and device.safe_action else None
            simulation.guard(safety, actuate)  # a latch lasts for its episode
            episode = plants.take(limit, to_episode_end=True)
            returns.append(simulation.controller.totals.returns[-1])
            if station.reader.fallback is not None:
                samples += episode
            if performance:
                performance.add(header.layout.records(episode))
        per_plant.append(returns)
    return {
        "format": 1,
        **_statistics([value for returns in per_plant for value in returns]),
        "units": None if held.policy.outlook else held.policy.size,
        "goal": _goal_figures(performance, sum(map(len, per_plant))) if performance else None,
        "fallback": interventions(header, header.layout.records(memoryview(samples))),
        "plants": [{"plant": index, **_statistics(returns)} for index, returns in enumerate(per_plant)],
    }


def _goal_figures(performance: Performance, episodes: int) -> dict[str, dict[str, float]]:
    figures = performance.figures()
    return {
        "mean_error": {name: one["mean_error"] for name, one in figures["readings"].items()},
        "travel": {name: travel / episodes for name, travel in figures["travel"].items()},
    }


def _actuator(outputs: Outputs, in_force: Action) -> Callable[[Decision], Action]:
    """Within the slew limits, unless the values are safe ones or a limit's."""

    def actuate(decision: Decision) -> Action:
        nonlocal in_force
        in_force = outputs.towards(decision.action, decision.action if decision.chooser is Chooser.OTHER else in_force)
        if outputs.grid and decision.chooser is Chooser.OTHER:
            decision.action = 0  # a sample has no room for values off the grid, and only its chooser is read here
        return in_force

    return actuate


def _statistics(returns: list[float]) -> dict[str, Any]:
    return {
        "mean_return": float(np.mean(returns)),
        "standard_error": float(np.std(returns, ddof=1) / np.sqrt(len(returns))) if len(returns) > 1 else None,
        "episodes": len(returns),
        "episode_returns": returns,
    }
