"""`rtpace bounds`: the papers' theorems, applied to a configuration."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from rtpace.config.setup import PlantSource, Setup, prepare
from rtpace.core.errors import InputError
from rtpace.core.settings import PAPERS_ALGORITHM
from rtpace.core.spec import value_range
from rtpace.learners.pac.settings import settings_of
from rtpace.learners.pac.units import UnitRecipe
from rtpace.learners.pac.variants import Cpace
from rtpace.measure import bounds as theory

DELTA = 0.05
EPSILON_SHARE = 0.05
"""By default, ε is this share of Qmax − Qmin."""
LEAST_EPSILON_SHARE = 1e-12
MAX_COVERING_NUMBER = 10**100


def bounds(
    plant: PlantSource,
    *,
    epsilon: float | None = None,
    delta: float = DELTA,
    covering_number: int | None = None,
    epsilon_c: float | None = None,
    tce: float | None = None,
    threshold: float | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What each theorem requires and promises, and whether the settings meet it. See docs/algorithms.md."""
    setup = prepare(plant, settings).with_default(PAPERS_ALGORITHM)
    recipe = setup.header.epoch.recipe
    if not isinstance(recipe, UnitRecipe):
        raise InputError(f"the theorems are about the papers' learners, not {recipe.name}: give --algorithm concurrent")
    reading, is_cpace = recipe.reading, isinstance(recipe, Cpace)
    if recipe.automatic:
        raise InputError(
            f"the theorems need fixed settings, and this run would choose its own ({', '.join(recipe.automatic)}): "
            "give plant.reward_range, metric.lipschitz and metric.radius"
        )
    _require(is_cpace or reading.neighbours == 1, "the concurrent learner's theorem needs learner.neighbours = 1")
    reward_width, value_width, target_width = _widths(setup, recipe)
    epsilon = EPSILON_SHARE * value_width if epsilon is None else epsilon
    # A measured TCE is in the plant's own reward, and the theorems' figures in the reward that the learner sees.
    two_units = tce is not None and bool(recipe.reward_log_floor)
    _require(
        threshold is not None or not two_units,
        "a measured TCE is in the plant's own reward, and ε in its logarithm: give a threshold in the plant's reward",
    )
    threshold = epsilon if threshold is None else threshold
    theorem_threshold = epsilon if two_units else threshold
    least = LEAST_EPSILON_SHARE * value_width
    _require(least <= epsilon < value_width, f"epsilon must be from {least:g} to below Qmax − Qmin = {value_width:g}")
    _require(1e-100 <= delta < 1, "delta must be from 1e-100 to below 1")
    _require(least <= threshold < math.inf, f"threshold must be finite, and at least {least:g}")
    _require(0 <= (epsilon_c or 0) <= 1e100, "epsilon_c must be from 0 to 1e100")
    _require(0 <= (tce or 0) <= 1e100, "tce must be from 0 to 1e100")
    if covering_number is not None:
        _require(1 <= covering_number <= MAX_COVERING_NUMBER, "covering_number must be from 1 to 1e100")

    state_actions = _state_actions(setup)
    problem = theory.Problem(
        gamma=recipe.gamma,
        reward_width=reward_width,
        value_width=value_width,
        target_width=target_width,
        covering_number=covering_number or state_actions or recipe.max_units,
        plants=len(setup.stations),
        epsilon=epsilon,
        delta=delta,
        epsilon_c=epsilon_c or 0.0,
        tolerance=recipe.tolerance,
    )
    exact = state_actions is not None and _same_plants(setup, isinstance(plant, list | tuple))
    assumed = {"covering_number": not (covering_number or state_actions), "epsilon_c": epsilon_c is None and not exact}
    k = reading.neighbours if is_cpace else reading.samples_per_unit
    concurrent = theory.concurrent_bounds(problem, k)
    cpace = theory.cpace_bounds(problem, recipe.lipschitz * recipe.radius, k)
    run = setup.config.run
    delayed = not run.virtual or bool(run.delay) or (run.update_every or 1) > 1
    return {
        "format": 1,
        "plant": setup.header.spec.name,
        "log_reward": bool(recipe.reward_log_floor),
        **asdict(problem),
        "assumed": [name for name, is_assumed in assumed.items() if is_assumed],
        "concurrent": asdict(concurrent)
        | _verdict(
            setup, "concurrent", problem.covering_number, theory.concurrent_conditions(problem, k, reading.bonus)
        ),
        "cpace": asdict(cpace)
        | _verdict(setup, "cpace", k * problem.covering_number, theory.cpace_conditions(problem, k, delayed)),
        "conversion": {
            "threshold": theorem_threshold,
            "steps_order": theory.suboptimal_steps(concurrent.tce_order, theorem_threshold),
            "steps_per_delay": theory.suboptimal_steps(concurrent.tce_per_delay, theorem_threshold),
            "tce": tce,
            "tce_threshold": None if tce is None else threshold,
            "steps": None if tce is None else theory.suboptimal_steps(tce, threshold),
        },
    }


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def _widths(setup: Setup, recipe: UnitRecipe) -> tuple[float, float, float]:
    """Of rewards, of values and of r + γ·V(s'), in the reward that the learner sees."""
    spec = setup.header.spec
    if spec.reward_range is None:
        raise InputError("the theorems need bounded rewards, and the plant declares none: give plant.reward_range")
    floor = recipe.reward_log_floor
    lowest_reward, highest_reward = (math.log10(max(r, floor)) if floor else r for r in spec.reward_range)
    lowest, highest = recipe.reading.lowest, settings_of(setup.header.task).q_max  # C-PACE's highest is Q̃max
    if highest is None:
        highest = value_range((lowest_reward, highest_reward), recipe.gamma, spec.can_terminate)[1]
    next_values = (lowest, highest, 0.0) if spec.can_terminate else (lowest, highest)
    reward_width = highest_reward - lowest_reward
    return reward_width, highest - lowest, reward_width + recipe.gamma * (max(next_values) - min(next_values))


def _state_actions(setup: Setup) -> int | None:
    """The covering number of a finite MDP whose states share nothing. None for any other plant."""
    spec = setup.header.spec
    if spec.states is None or setup.config.metric.lipschitz is not None or setup.header.layout.features:
        return None
    return spec.states * len(spec.actions) * len(set(_sharing_keys(setup)))


def _sharing_keys(setup: Setup) -> list[bytes]:
    """Finite plants share their units if these are equal: they hold the context that the distance looks at."""
    first, metric = setup.header.layout.observations, setup.header.epoch.recipe.metric
    assert metric is not None
    used = [axis.source - first for axis in metric.axes if axis.source >= first]
    return [station.reader.recorded_context[used].tobytes() for station in setup.stations]


def _same_plants(setup: Setup, ready_made: bool) -> bool:
    """Whether the plants that share units were made alike. Of a list of objects, that is not known."""
    recipes: dict[bytes, object] = {}
    for index, key in enumerate(_sharing_keys(setup)):
        own = index if ready_made else repr(setup.config.plant.parameters | setup.config.entry(index).parameters)
        if recipes.setdefault(key, own) != own:
            return False
    return True


def _verdict(setup: Setup, algorithm: str, units: int, conditions: list[theory.Condition]) -> dict[str, Any]:
    """Adds what the theorems take for granted: their own algorithm, left to itself, with room for its `units`."""
    config, learner = setup.config, settings_of(setup.header.task)
    interrupted = config.phases.explore_steps is not None or config.fallback.limits or config.fallback.when
    exploration = "cut short by a phase or a fallback" if interrupted else "unrestricted"
    conditions = [
        theory.Condition("algorithm", algorithm, learner.algorithm, learner.algorithm == algorithm),
        *conditions,
        theory.Condition("max_units", f"at least {units:,}", f"{learner.max_units:,}", learner.max_units >= units),
        theory.Condition("exploration", "unrestricted", exploration, not interrupted),
    ]
    return {"conditions": list(map(asdict, conditions)), "applies": all(condition.holds for condition in conditions)}
