"""What the two papers describe, from a TOML file and from Python, in virtual and in real time.

On a loaded machine a real-time learner may lag for a whole run. So these tests check what holds at any delay: the units
that the samples must make, the learned policy, and what a prior decides from the first step.
"""

import math
from typing import NamedTuple

import numpy as np
import pytest
from support import toy_plants as toys
from support.commands import refusal, run, steps_of, write_toml
from support.journals import sql

import rtpace

RADIUS = 0.02
SORTING = {"run.steps": 600, "learner.gamma": 0.5, "metric.radius": RADIUS, "metric.lipschitz": 100.0}
JUNCTION = {"run.episodes": 100, "learner.gamma": 0.9, "learner.samples_per_unit": 1}


class Way(NamedTuple):
    from_toml: bool
    virtual: bool

    def run(self, plant, settings):
        """Every run must also lose nothing, and replay exactly."""
        settings = {"run.virtual": self.virtual, "run.rate_hz": 4000, **settings}
        result = run(write_toml(plant, settings)) if self.from_toml else rtpace.run_plant(plant, settings=settings)
        assert (result.summary["status"], result.summary["samples"]["lost"]) == ("done", 0)
        assert (result.summary["ticks"] is None) == self.virtual
        assert rtpace.verify(result.folder).actions == result.summary["steps"]
        return result

    @property
    def quickly(self):
        """For the run that a test compares with."""
        return self._replace(virtual=True)

    def returns(self, result, plant, functions=None):
        """Each plant's mean return under the learned policy."""
        again = {} if self.from_toml else {"plant": plant, "settings": functions}
        return [part["mean_return"] for part in rtpace.evaluate(result.folder, episodes=4, **again)["plants"]]


@pytest.fixture(
    params=[Way(True, True), Way(False, True), Way(True, False)], ids=["toml-virtual", "python-virtual", "toml-real"]
)
def way(request):
    return request.param


def stored(*coordinates, radius=RADIUS, k=1):
    """How many points are kept, in order, if one is dropped when k kept ones lie within the radius."""
    kept = np.empty((0, len(coordinates)))
    for point in np.column_stack(coordinates):
        if (np.abs(kept - point).max(axis=1) <= radius).sum() < k:
            kept = np.vstack([kept, point])
    return len(kept)


def units(result):
    return result.summary["learner"]["units"]


def wrong_share(result):
    return 1 - steps_of(result.folder)["reward"].mean()


@pytest.mark.slow
def test_cpace_stores_a_sample_until_k_neighbours_are_near(way):
    result = way.run(toys.Sorter, SORTING | {"learner.algorithm": "cpace", "learner.samples_per_unit": 3})
    steps = steps_of(result.folder)
    assert units(result) == stored(steps["obs_0"], steps["action"], k=3) == result.summary["samples"]["updating"]
    assert result.summary["tce"]["delay_bound"] is None
    assert way.returns(result, toys.Sorter)[0] > 90


@pytest.mark.slow
def test_approximate_neighbours_change_cpaces_values_and_still_replay(way):
    settings = SORTING | {"learner.algorithm": "cpace", "learner.samples_per_unit": 2, "metric.lipschitz": 1.0}
    result = way.run(toys.DistractedSorter, settings | {"learner.approximation": 5.0})
    sql(result.folder, "UPDATE facts SET json = json_replace(json, '$.rule.recipe.reading.approximation', 0.0)")
    with pytest.raises(rtpace.RtpaceError, match=r"does not follow|logged action|was updating"):
        rtpace.verify(result.folder)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["concurrent", "cpace", "random", "epsilon-greedy", "discretised"])
@pytest.mark.parametrize("preset", ["chain", "pendulum", "hiv"])
def test_every_algorithm_runs_on_every_preset(preset, algorithm):
    result = run(preset, "--algorithm", algorithm, "--virtual", "--delay", 3, "--steps", 250, "--no-tce")
    assert (result.summary["algorithm"], rtpace.verify(result.folder).actions) == (algorithm, 250)


@pytest.mark.slow
def test_plants_keep_their_own_pace_and_join_and_leave(way):
    fleet = [
        {"rate_hz": 1000, "steps": 300},
        {"rate_hz": 250, "steps": 25},
        {"rate_hz": 2000, "start_s": 0.15, "episodes": 2},
    ]
    result = way.run(toys.Sorter, SORTING | {"plants": fleet})
    summary, steps = result.summary, steps_of(result.folder)
    assert [(part["steps"], part["episodes"]) for part in summary["plants"]] == [(300, 3), (25, 0), (200, 2)]
    for entry, part in zip(fleet, summary["plants"], strict=True):
        own = steps["plant"] == part["plant"]
        due_s = entry.get("start_s", 0) + np.arange(part["steps"]) / entry["rate_hz"]
        if way.virtual:
            assert steps["time_s"][own] == pytest.approx(due_s)
        else:
            assert (steps["time_s"][own] > due_s - 1e-6).all()
            assert part["ticks"]["rate_hz"] == entry["rate_hz"]
        assert part["delay"]["steps"] == steps["delay_step"][own].sum()
        assert part["tce"]["total"] == pytest.approx(steps["tce"][own].sum())
    assert summary["tce"]["total"] == pytest.approx(sum(part["tce"]["total"] for part in summary["plants"]))
    assert units(result) == stored(steps["obs_0"], steps["action"])


def test_a_late_joiner_starts_with_all_that_is_known():
    result = Way(True, True).run(toys.Junction, JUNCTION | {"plants": [{}, {"start_s": 10}]})
    first, late = result.summary["plants"]
    assert first["tce"]["total"] > 0
    assert (late["tce"]["total"], late["delay"]["steps"]) == (0, 0)


def test_copies_share_the_cost_of_exploring():
    settings = SORTING | {"run.plants": 4, "run.steps": 300}
    together = Way(True, True).run(toys.Sorter, settings)
    apart = Way(True, True).run(toys.Sorter, settings | {"metric.unrelated": True})
    assert wrong_share(together) < wrong_share(apart) / 3


@pytest.mark.slow
def test_similar_plants_share_by_the_distance_between_their_contexts(way):
    fleet = [{"context": [0.0]}, {"context": [0.1], "steps": 1}, {"context": [0.3], "steps": 100}]
    result = way.run(toys.Sorter, SORTING | {"plants": fleet, "metric.context_weights": [0.1]})
    steps = steps_of(result.folder)
    assert steps["context_0"].tolist() == [fleet[int(plant)]["context"][0] for plant in steps["plant"]]
    assert units(result) == stored(steps["obs_0"], steps["action"], 0.1 * steps["context_0"])
    assert units(result) > stored(steps["obs_0"], steps["action"])
    assert way.returns(result, toys.Sorter)[1] > 90  # from one step of its own


@pytest.mark.slow
def test_unrelated_plants_each_learn_their_own_goal(way):
    settings = SORTING | {"plants": [{}, {"parameters": {"swap_above": 0.0}}]}
    result = way.run(toys.Sorter, settings | {"metric.unrelated": True})
    steps = steps_of(result.folder)
    assert units(result) == stored(steps["obs_0"], steps["action"], steps["plant"])
    assert min(way.returns(result, toys.Sorter)) > 90
    together = settings | {"plants": [plant | {"group": "all"} for plant in settings["plants"]]}
    assert min(way.returns(way.quickly.run(toys.Sorter, together), toys.Sorter)) < 65


def test_plants_share_only_within_their_group():
    fleet = [{"group": "a"}, {"group": "b"}]
    result = Way(True, True).run(toys.Sorter, SORTING | {"plants": fleet, "run.plants": 4, "run.steps": 100})
    steps = steps_of(result.folder)
    assert units(result) == stored(steps["obs_0"], steps["action"], steps["plant"] % 2)


@pytest.mark.slow
def test_plants_alike_but_for_one_region_share_the_rest(way):
    functions = {"metric.features": toys.x_and_context_at_the_top}
    fleet = [{"context": [0.0]}, {"context": [1.0], "parameters": {"swap_above": 0.75}}]
    result = way.run(toys.Sorter, SORTING | functions | {"plants": fleet})
    steps = steps_of(result.folder)
    assert units(result) == stored(steps["obs_0"], steps["action"], steps["plant"] * (steps["obs_0"] > 0.75))
    assert min(way.returns(result, toys.Sorter, functions)) > 90


@pytest.mark.parametrize(
    ("preset", "parameter", "values"), [("pendulum", "mass", (1.5, 3)), ("hiv", "f", (0.29, 0.34))]
)
def test_a_family_of_built_in_plants_has_contexts(preset, parameter, values):
    fleet = [{"parameters": {parameter: value}} for value in values]
    settings = {"plants": fleet, "run.virtual": True, "run.steps": 20, "tce.enabled": False}
    steps = steps_of(rtpace.run_plant(preset, settings=settings).folder)
    assert len(np.unique([steps[name] for name in steps if name.startswith("context")], axis=1).T) == 2


@pytest.mark.slow
@pytest.mark.parametrize("way", [Way(True, True), Way(False, False)], ids=["toml-virtual", "python-real"])
def test_a_feature_function_replaces_the_observation_in_the_distance(way):
    features = toys.only_x if way.from_toml else lambda observation, context: observation[:1]
    result = way.run(toys.DistractedSorter, SORTING | {"metric.features": features})
    steps = steps_of(result.folder)
    assert units(result) == stored(steps["obs_0"], steps["action"])
    assert units(result) < stored(steps["obs_0"], steps["obs_1"], steps["action"]) / 4


def test_functions_that_work_in_place_change_neither_the_plant_nor_its_context():
    def shifted(observation, context):
        context += 1
        observation += context
        return observation

    functions = {"metric.features": shifted, "learner.q_bound": lambda *state: 9 + shifted(*state)[0]}
    result = Way(False, True).run(toys.Sorter, SORTING | functions | {"plants": [{"context": [1.0]}]})
    steps = steps_of(result.folder)
    assert (steps["context_0"] == 1).all()
    assert (steps["reward"] == (steps["action"] == (steps["obs_0"] > 0.5))).all()
    assert units(result) == stored(steps["obs_0"], steps["action"])


def test_finite_plants_share_by_context_once_they_have_a_metric():
    fleet = JUNCTION | {"plants": [{"context": [0.0]}, {"context": [1.0], "start_s": 10}]}
    similar = {"metric.context_weights": [0.01]}
    with pytest.raises(rtpace.InputError, match="keeps different contexts apart"):
        Way(False, True).run(toys.Junction, fleet | similar)
    metric = {"metric.discrete": ["place"], "metric.radius": 0.0, "metric.lipschitz": 1.0}
    apart, near = (Way(True, True).run(toys.Junction, fleet | more) for more in ({}, similar | metric))
    assert apart.summary["plants"][1]["tce"]["total"] > near.summary["plants"][1]["tce"]["total"] == 0


@pytest.mark.slow
def test_a_discrete_mdp_needs_no_metric(way):
    result = way.run(toys.Junction, JUNCTION)
    steps = steps_of(result.folder)
    assert units(result) == len(set(zip(steps["obs_0"], steps["action"], strict=True)))
    assert result.summary["tce"]["reference"] == "exact"
    assert way.returns(result, toys.Junction) == [0.5]


@pytest.mark.slow
def test_masked_actions_are_neither_taken_nor_hoped_for(way):
    result = way.run(toys.OneWayJunction, JUNCTION)
    steps = steps_of(result.folder)
    assert set(zip(steps["obs_0"], steps["action"], strict=True)) == {(0, 0), (0, 1), (1, 0), (2, 0), (3, 1)}
    assert (steps["mask_0"] == (steps["obs_0"] != 3)).all()
    assert (steps["next_mask_1"] == np.isin(steps["next_obs_0"], (0, 3))).all()
    # If backups counted the actions that can never be tried, the dead end would look best for ever.
    again = way.quickly.run(toys.OneWayJunction, JUNCTION | {"learner.prior": [str(result.folder)]})
    assert again.summary["tce"]["total"] == 0


def test_a_list_of_action_numbers_is_not_taken_for_a_mask():
    class Listing(toys.Sorter):
        actions = ("low", "high", "pass")

        def allowed_actions(self, observation):
            return [0, 1, 2]

    with pytest.raises(rtpace.InputError, match="true or false for each action"):
        Way(False, True).run(Listing, SORTING)


AIMING = {"run.episodes": 300, "plant.action_levels": [3, 5], "metric.radius": 0.3, "metric.lipschitz": 1.0}


@pytest.mark.slow
def test_a_continuous_action_is_covered_by_a_grid(way):
    result = way.run(toys.Aim, AIMING)
    assert units(result) == 15
    assert way.returns(result, toys.Aim) == [0]


@pytest.mark.slow
def test_an_action_distance_lets_near_actions_share_a_unit(way):
    result = way.run(toys.Aim, AIMING | {"metric.action_weights": [1.0, 1.0]})
    across, up = np.divmod(steps_of(result.folder)["action"], 5)
    assert units(result) == stored(across, up / 4, radius=0.3) <= 9


@pytest.mark.slow
def test_a_prior_is_learned_before_the_first_step(way):
    earlier = way.quickly.run(toys.Junction, JUNCTION)
    summary = way.run(toys.Junction, JUNCTION | {"learner.prior": [str(earlier.folder)], "run.seed": 1}).summary
    assert summary["samples"]["prior"] == earlier.summary["steps"] > summary["steps"] == 100
    assert (summary["tce"]["total"], summary["delay"]["steps"], summary["samples"]["updating"]) == (0, 0, 0)


@pytest.mark.slow
def test_a_bound_on_q_spares_exploring_a_dead_end(way):
    def dead_end_visits(way, settings):
        first_steps = way.quickly.run(toys.Junction, settings | {"plant.episode_steps": 1, "run.episodes": 40})
        result = way.run(toys.Junction, settings | {"learner.prior": [str(first_steps.folder)]})
        return result.summary["episode_returns"].count(0)

    assert dead_end_visits(way, JUNCTION | {"learner.q_bound": toys.dead_end_is_worthless}) == 0
    assert dead_end_visits(way.quickly, JUNCTION) > 0


def test_an_infinite_bound_on_q_says_nothing():
    bounded, plain = (
        steps_of(Way(False, True).run(toys.Junction, JUNCTION | bound).folder)["action"]
        for bound in ({"learner.q_bound": lambda observation, context: math.inf}, {})
    )
    assert bounded.tolist() == plain.tolist()


@pytest.mark.slow
def test_each_learner_serves_its_own_plants_from_all_the_samples(way):
    fleet = [{}, {"start_s": 0.2, "steps": 100}, {"steps": 50}]
    result = way.run(toys.Sorter, SORTING | {"plants": fleet, "run.learners": 2})
    assert [part["learner"] for part in result.summary["plants"]] == [0, 1, 0]
    counts = sql(result.folder, "SELECT learner, max(units) FROM snapshots GROUP BY learner")
    assert counts == [(0, units(result)), (1, units(result))]
    if way.virtual:
        assert result.summary["plants"][1]["episode_returns"][0] > 90


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ({"learner.algorithm": "random"}, 0.5),
        ({"learner.algorithm": "epsilon-greedy", "learner.random_share": 0.4}, 0.2),
    ],
    ids=["random", "epsilon-greedy"],
)
def test_baselines_act_at_random_as_often_as_they_say(way, baseline, expected):
    prior = [str(way.quickly.run(toys.Sorter, SORTING).folder)]
    result = way.run(toys.Sorter, SORTING | baseline | {"learner.prior": prior})
    assert wrong_share(result) == pytest.approx(expected, abs=0.07)


def test_epsilon_greedy_has_no_optimism():
    settings = AIMING | {"learner.algorithm": "epsilon-greedy", "learner.random_share": 1e-9}
    assert units(Way(True, True).run(toys.Aim, settings)) == 1  # it keeps to the first action that it tried


@pytest.mark.slow
def test_the_discretised_baseline_keeps_one_unit_for_each_cell(way):
    result = way.run(toys.Sorter, SORTING | {"learner.algorithm": "discretised", "metric.radius": 0.05})
    steps = steps_of(result.folder)
    assert units(result) == len(set(zip(np.floor(steps["obs_0"] / 0.1), steps["action"], strict=True))) == 20
    assert way.returns(result, toys.Sorter) == [100]


@pytest.mark.parametrize(
    ("plant", "settings", "reason"),
    [
        (toys.Sorter, {"learner.approximation": 1.0}, "needs --algorithm cpace"),
        (toys.Sorter, {"learner.algorithm": "cpace", "learner.exploration_bonus": 1.0}, "no exploration bonus"),
        (toys.Sorter, {"learner.algorithm": "cpace", "learner.samples_per_unit": 999}, "at most 256 neighbours"),
        (toys.Sorter, {"learner.algorithm": "cpace", "metric.radius": 5.0}, "search radius"),
        (toys.Sorter, {"learner.q_max": -1.0}, "learner.q_max"),
        (toys.Sorter, {"learner.log_reward_floor": 10.0}, "above every reward"),
        (toys.Sorter, {"learner.prior": ["nowhere"]}, "nowhere"),
        (toys.Sorter, {"run.learners": 2}, "run.learners is 2"),
        (toys.Sorter, {"run.delay": 1}, "need --virtual"),
        (toys.Sorter, {"run.virtual": True, "run.delay": 1, "run.update_every": 2}, "give one"),
        (toys.Sorter, {"run.virtual": True, "run.broker": "mqtt://127.0.0.1"}, "has no broker"),
        (toys.Sorter, {"plants": [{"context": [1.0]}, {"context": [1.0, 2.0]}]}, "plant 1's context"),
        (toys.Sorter, {"plants": [{"context": [1.0]}], "metric.context_weights": [1.0, 1.0]}, "a context of 1"),
        (toys.Sorter, {"plants": [{"group": "a"}, {}], "metric.unrelated": True}, "group of its own"),
        (toys.Sorter, {"metric.action_weights": [1.0]}, "action_values or an action_range"),
        (toys.Sorter, {"metric.weights": [0.0]}, "all 0"),
        (toys.Sorter, {"metric.periods": [1.0], "metric.log10": True}, "both"),
        (toys.Sorter, {"metric.features": toys.x_and_context_at_the_top}, "IndexError"),
        (toys.Sorter, {"tce.reference": "exact"}, "can only give learned"),
        (toys.Sorter, {"plant.action_levels": 5}, "action_range"),
        (toys.Aim, {"plant.action_levels": [3]}, "2 dimensions"),
        (toys.Aim, {"plant.action_levels": 100}, "10,000 actions"),
        (toys.Aim, {"metric.action_weights": [1.0]}, "actions of 2"),
    ],
)
def test_an_impossible_combination_is_refused_before_the_run_starts(plant, settings, reason, tmp_path):
    assert reason in refusal("run", write_toml(plant, SORTING | settings))
    with pytest.raises(rtpace.InputError, match=reason):
        rtpace.run_plant(plant, settings=SORTING | settings)
    assert not (tmp_path / "runs").exists()


def test_a_prior_from_another_plant_is_refused():
    other = Way(True, True).run(toys.Junction, JUNCTION)
    assert "prior" in refusal("run", write_toml(toys.Sorter, SORTING | {"learner.prior": [str(other.folder)]}))
