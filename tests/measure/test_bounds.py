"""The theorems' formulas, against the papers' inequalities and numbers worked by hand."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner

import rtpace
from rtpace.cli.main import group
from rtpace.measure.theorems import bounds
from rtpace.sim.chain import Chain

# 18 states and 2 actions, rewards in [0, 1]: N = 36, and Qmax = Q̂max = 2.
SMALL = {"plant.parameters.states": 18, "learner.gamma": 0.5, "learner.tolerance": 0.001}


def small(settings=None, **choices):
    return bounds("chain", **{"epsilon": 0.1, "delta": 0.1} | choices, settings=SMALL | (settings or {}))


def failing(theorem):
    assert theorem["applies"] == all(condition["holds"] for condition in theorem["conditions"])
    return [condition["name"] for condition in theorem["conditions"] if not condition["holds"]]


def test_theorem_8_5_worked_by_hand():
    result = small(epsilon_c=0.02)
    # ⌈1 + log₂ k⌉ = 15, ln(4 × 15 × 36² / 0.1) = 13.56397, and the horizon is ⌈2 ln 20⌉ = 6.
    expected = {
        "samples_per_unit": 10_852,  # 800 × 13.56397, rounded up
        "exploration_bonus": 2 * math.sqrt(13.56397 / 2),
        "precondition": 2 * 6 * math.log(300) / 72,
        "accuracy": 0.16 + 0.004 + 0.3,
        "tce_order": 41 * 36 * 4,
        "tce_per_delay": 2 * 15 * 36,
    }
    assert {name: result["concurrent"][name] for name in expected} == pytest.approx(expected, rel=1e-6)
    assert result["assumed"] == []


def test_theorem_3_16_worked_by_hand():
    theorem = small({"metric.lipschitz": 2, "metric.radius": 0.05}, covering_number=10**6, epsilon_c=0.01)["cpace"]
    assert theorem["bellman_error"] == 0.025
    assert theorem["least_samples_per_unit"] == 107_592  # 6,400 × ln(2e7) = 107,591.95
    assert theorem["most_samples_per_unit"] == 20_000_000
    assert theorem["accuracy"] == pytest.approx((0.15 + 0.1 + 0.02 + 0.002) / 0.5)
    assert theorem["suboptimal_steps"] == pytest.approx(160 * math.log(40) * (107_592e6 + math.log(20)))


@pytest.mark.parametrize("seed", range(10))
def test_k_is_the_least_that_meets_the_inequality(seed):
    rng = np.random.default_rng(seed)
    epsilon, delta, covering = rng.uniform(0.1, 1.9), rng.uniform(0.01, 0.9), int(rng.integers(2, 1000))
    k = np.arange(1, 50_000)
    enough = k >= 4 / (2 * epsilon**2 * 0.25) * np.log(4 * np.ceil(1 + np.log2(k)) * covering**2 / delta)
    result = small(epsilon=epsilon, delta=delta, covering_number=covering)
    assert result["concurrent"]["samples_per_unit"] == k[enough][0]


@pytest.mark.parametrize(
    ("change", "fails"),
    [
        ({}, []),
        ({"learner.samples_per_unit": 10_851}, ["samples_per_unit"]),
        ({"learner.samples_per_unit": 20_000, "run.plants": 2}, ["exploration_bonus"]),
        ({"learner.exploration_bonus": 5}, ["exploration_bonus"]),
        ({"plant.parameters.states": 8}, ["exploration_bonus", "precondition"]),
        ({"learner.algorithm": "discretised"}, ["algorithm"]),
        ({"learner.max_units": 35}, ["max_units"]),
        ({"phases.explore_steps": 1000}, ["exploration"]),
    ],
)
def test_each_condition_can_fail(change, fails):
    required = {"learner.samples_per_unit": 10_852, "learner.exploration_bonus": 5.20845}
    assert failing(small(required | change)["concurrent"]) == fails


def test_cpace_conditions():
    settings = {"learner.algorithm": "cpace", "learner.exploration_bonus": 0, "learner.samples_per_unit": 200}
    assert failing(small(settings, epsilon=1.9)["cpace"]) == ["delay"]
    settings["run.virtual"] = True
    assert failing(small(settings, epsilon=1.9)["cpace"]) == []
    for delay in ({"run.delay": 1}, {"run.update_every": 2}):
        assert failing(small(settings | delay, epsilon=1.9)["cpace"]) == ["delay"]
    assert failing(small(settings)["cpace"]) == ["samples_per_unit"]
    assert failing(small(settings | {"run.plants": 2}, epsilon=1.9, delta=0.9)["cpace"]) == ["precondition", "plants"]


def test_a_larger_k_than_required_costs_more():
    assert small({"learner.samples_per_unit": 2**20})["concurrent"]["tce_per_delay"] == 2 * 21 * 36
    steps = small({"learner.samples_per_unit": 200}, epsilon=1.9)["cpace"]["suboptimal_steps"]
    assert steps == pytest.approx(4 / 0.475 * math.log(1 / 0.475) * (200 * 36 + math.log(20)))


def test_shifting_the_rewards_changes_nothing():
    assert small({"plant.reward_range": [-5, -4]}) == small()


def test_a_tighter_q_max_is_used_and_the_target_is_wider_than_it():
    result = small({"learner.q_max": 1})
    assert (result["value_width"], result["target_width"]) == (1, 1.5)


def test_only_unrelated_plants_multiply_the_covering_number():
    assert small({"run.plants": 3})["covering_number"] == 36
    assert small({"run.plants": 3, "metric.unrelated": True})["covering_number"] == 108
    contexts = {"plants": [{"context": [0]}, {"context": [1]}]}
    assert small(contexts)["covering_number"] == 72
    assert small(contexts | {"metric.context_weights": [0]})["covering_number"] == 36


def test_what_is_not_known_is_labelled():
    pytest.importorskip("gymnasium")
    assert bounds("pendulum")["assumed"] == ["covering_number", "epsilon_c"]
    assert bounds("pendulum", covering_number=5000, epsilon_c=0)["assumed"] == []
    assert small({"plants": [{"parameters": {"states": 18}}, {}]})["assumed"] == []
    assert bounds([Chain(), Chain()])["assumed"] == ["epsilon_c"]
    lakes = {"plants": [{}, {"parameters": {"is_slippery": False}}]}
    assert bounds("gym:FrozenLake-v1", settings=lakes)["assumed"] == []  # they are kept apart
    together = {"plants": [plant | {"group": "lakes"} for plant in lakes["plants"]]}
    assert bounds("gym:FrozenLake-v1", settings=together)["assumed"] == ["epsilon_c"]


def test_lemma_3_2_holds_on_a_run(tmp_path):
    def measured(epsilon):
        settings = {"run.virtual": True, "run.episodes": 5, "tce.epsilon": epsilon}
        return rtpace.run_plant("chain", out=tmp_path / str(epsilon), settings=settings).summary["tce"]

    tce = measured(0.5)["total"]
    allowed = bounds("chain", tce=tce, threshold=2)["conversion"]["steps"]
    assert 0 < measured(2.5)["suboptimal_steps"] <= allowed == tce / 2


def test_a_measured_tce_is_never_divided_by_a_logarithm():
    with pytest.raises(rtpace.InputError, match="plant's own reward"):
        bounds("hiv", tce=1e14)
    measured, plain = bounds("hiv", tce=1e14, threshold=1e9)["conversion"], bounds("hiv")["conversion"]
    assert measured == plain | {"tce": 1e14, "tce_threshold": 1e9, "steps": 1e5}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("epsilon", 0),
        ("epsilon", 2),
        ("epsilon", math.nan),
        ("delta", 0),
        ("delta", 1),
        ("covering_number", 0),
        ("epsilon_c", -1),
        ("tce", math.inf),
        ("threshold", 0),
    ],
)
def test_bad_choices_are_named(name, value):
    with pytest.raises(rtpace.InputError, match=f"^{name} must be"):
        small(**{name: value})


def test_nothing_is_promised_where_the_precondition_fails():
    def empty_promises(*options):
        return CliRunner().invoke(group, ["bounds", "chain", *options]).stdout.count("Promises  nothing")

    assert (empty_promises(), empty_promises("--covering-number=1000000000")) == (2, 0)


def test_an_automatic_metric_is_refused():
    with pytest.raises(rtpace.InputError, match="fixed settings"):
        bounds("pendulum", settings={"metric.lipschitz": None, "metric.radius": None})


def test_the_printed_settings_meet_the_theorem():
    command = ["bounds", "chain", "--epsilon=0.1", "--delta=0.1", *(f"--set={k}={v}" for k, v in SMALL.items())]
    text = CliRunner().invoke(group, command).stdout
    assert "an order only" in text and "guarantee applies" not in text
    suggested = next(line for line in text.splitlines() if "--set" in line).split()[1:]
    assert "guarantee applies" in CliRunner().invoke(group, command + suggested).stdout
    assert json.loads(CliRunner().invoke(group, [*command, *suggested, "--json"]).stdout)["concurrent"]["applies"]
