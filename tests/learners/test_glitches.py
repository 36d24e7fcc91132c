"""Whole runs of the papers' learner with bad readings, rare real events and odd scales."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, steps_of
from support.glitchy import KINDS, Glitchy, LaggedHeater
from support.journals import read_run, sql
from support.learners import units_of, values_of
from support.whole_runs import learned_policy

import rtpace
from rtpace.learners.publisher import built_on
from rtpace.learners.screen.suspects import suspects
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum

QUICK = {"run.virtual": True, "run.update_every": 100, "tce.enabled": False, "run.episodes": None}
PAPERS = {"learner.algorithm": "concurrent"}
BY_HAND = {
    "metric": {"weights": [1, 0.25], "periods": [2 * np.pi, 0], "radius": 0.1, "lipschitz": 1, "norm": "euclidean"},
    "learner.samples_per_unit": 8,
}
STEPS = {Pendulum: 8000, LaggedHeater: 15_000}
"""With fewer, clean runs differ among themselves by more than glitches may cost."""
EVERY_KIND = dict(zip(range(130, 9000, 870), KINDS, strict=False))


def run(plant, steps, **settings):
    return rtpace.run_plant(plant, settings={**QUICK, **PAPERS, "run.steps": steps, **settings})


def learned(result, plant=None):
    return rtpace.evaluate(result.folder, episodes=20, plant=plant)["mean_return"]


def bad_readings(result):
    return " ".join(one["finding"] for one in result.summary["diagnosis"] if one["cause"] == "bad_readings")


@cache
def clean_return(kind):
    return learned(run(Glitchy(kind(), {}), STEPS[kind]), Glitchy(kind(), {}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "glitches"),
    [(Pendulum, EVERY_KIND), (LaggedHeater, EVERY_KIND), (Pendulum, {20: "65535", 7000: "low-reward"})],
    ids=["pendulum", "heater", "early and late"],
)
def test_glitches_do_not_change_the_learned_return(kind, glitches):
    result = run(Glitchy(kind(), glitches), STEPS[kind])
    assert learned(result, Glitchy(kind(), {})) == pytest.approx(clean_return(kind), rel=0.03)
    assert bad_readings(result)


@pytest.mark.slow
def test_glitches_leave_hiv_its_logarithms():
    result = run(Glitchy(Hiv(), {50: "zeros", 900: "-127", 1500: "high-reward", 2100: "dropout"}, 1e12), 3000)
    dirty, clean = (read_run(one.folder).explored.recipe for one in (result, run(Hiv, 3000)))
    assert [axis.log_floor > 0 for axis in dirty.metric.axes] == [axis.log_floor > 0 for axis in clean.metric.axes]
    assert dirty.reward_log_floor > 0 and dirty.reading.highest == pytest.approx(clean.reading.highest, rel=0.3)
    assert rtpace.verify(result.folder).actions == 3000


def test_suspects_stay_in_the_journal_and_are_named_even_in_a_short_run():
    result = run(Glitchy(LaggedHeater(), {160: "65535", 700: "low-reward"}), 1000)
    steps = steps_of(result.folder)
    assert steps["reward"][700] == -1e6 and result.summary["samples"]["lost"] == 0
    name = LaggedHeater.observations[read_run(result.folder).steps["next_obs"][160].tolist().index(65535)]
    text = bad_readings(result)
    assert text.startswith("3 of 1,000 samples are suspect")
    assert f"{name} was 65535 at episode 1, step 10" in text and "The reward was -1e+06 at episode 4, step 100" in text


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [{}, {"learner.q_min": 0, "learner.q_max": 20}], ids=["chosen", "given"])
def test_a_learner_with_a_given_metric_sheds_its_suspects(bounds):
    glitches = {500: "65535", 900: "high-reward", 1300: "low-reward"}
    result = run(Glitchy(Pendulum(), glitches), 8000, **BY_HAND, **bounds)
    record = read_run(result.folder)
    exploring = built_on(record.header.task, record.explored, record.steps, record.schedules[0].order)
    assert exploring.units == result.summary["learner"]["units"]
    assert np.abs(units_of(exploring).contents()[0]).max() < 100 and exploring.epoch.recipe.reading.highest < 100
    assert values_of(learned_policy(record)).min() >= 0 and learned(result, Glitchy(Pendulum(), {})) > 200
    assert rtpace.verify(result.folder).actions == 8000


@pytest.mark.slow
def test_a_wild_reward_is_no_cost_of_exploring():
    clean, dirty = (
        run(Glitchy(LaggedHeater(), glitches), 3000, **{"tce.enabled": True}).summary["tce"]["total"]
        for glitches in ({}, {2950: "low-reward", 2970: "derived-reward"})
    )
    assert dirty == pytest.approx(clean, rel=0.05)


@pytest.mark.slow
def test_logs_and_priors_are_screened():
    logged = run(Glitchy(Pendulum(), EVERY_KIND), 8000).folder
    replayed = rtpace.replay(logged, plant=Glitchy(Pendulum(), {}), out="replayed", settings=PAPERS)
    primed = run(Glitchy(Pendulum(), {}), 100, **{"learner.prior": [str(logged.resolve())]})
    for result in (replayed, primed):
        assert learned(result, Glitchy(Pendulum(), {})) == pytest.approx(clean_return(Pendulum), rel=0.03)
        assert "65535 at episode" in bad_readings(result) and "of the log" in bad_readings(result)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mean", "rate", "past"])
def test_what_a_device_derives_from_a_bad_reading_is_left_out_too(kind):
    rng = np.random.default_rng(0)
    actions, levels = rng.integers(2, size=1500), [43.0]
    for action in actions[:-1]:
        levels.append(0.97 * levels[-1] + 2.6 * action + rng.normal(0, 0.2))
    clean = np.array(levels)
    dirty = clean.copy()
    dirty[300], dirty[700:708] = -127, 0
    Path("tank.toml").write_text(
        "learner.local_model = false\n"
        'plant.reward_range = [-100, 0]\n[device]\nobservations = ["level"]\nactions = ["off", "on"]\n'
        f'safe_action = "off"\nderived.extra = {{ kind = "{kind}", of = "level", ticks = 6 }}\n'
    )
    clean, dirty = (
        read_run(
            rtpace.replay({"level": shown, "action": actions, "reward": -abs(clean - 50)}, plant="tank.toml").folder
        )
        for shown in (clean, dirty)
    )
    flags = suspects(dirty.header.task, dirty.explored.recipe, dirty.steps).flags
    spoiled = np.any([clean.steps[name] != dirty.steps[name] for name in ("obs", "next_obs")], axis=(0, 2))
    assert flags[spoiled].all() and spoiled.sum() > 12 and flags.sum() <= 23


class Corridor(rtpace.Plant):
    """Moving costs a little. The far end pays, and nothing ends there."""

    observations, actions, episode_steps, can_terminate = ("place",), ("back", "stay", "on"), 100, False

    def reset(self, rng):
        return [rng.uniform(0, 0.1)]

    def step(self, observation, action, rng):
        place = min(max(0.0, observation[0] + 0.1 * (action - 1) + rng.normal(0, 0.002)), 1.2)
        return [place], 100.0 if place > 1 else -0.01 * (action != 1), False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "steps", "at_least"),
    [
        ("gym:MountainCar-v0", 12_000, -130),
        ("gym:MountainCarContinuous-v0", 12_000, 85),
        (Corridor, 6000, 8000),
        ("chain", 5000, 50),
        ("hiv", 20_000, 1e10),
    ],
)
def test_rare_real_events_are_learned(plant, steps, at_least):
    if str(plant).startswith("gym:"):
        pytest.importorskip("gymnasium")
    result = run(plant, steps)
    assert learned(result, plant) > at_least and not bad_readings(result)


@pytest.mark.slow
def test_one_visit_to_a_goal_is_enough():
    steps = read_run(run(Corridor, 2000).folder).steps
    first = int(np.argmax(steps["reward"] == 100))
    result = run(Corridor, first + 1)
    assert first > 200 and (read_run(result.folder).steps["reward"] == 100).sum() == 1 and not bad_readings(result)
    assert learned(result, Corridor) > 1000  # without the goal it is at most 0


class Scaled(Glitchy):
    def __init__(self, scale, reward_scale=1.0):
        super().__init__(LaggedHeater(), {})
        self.scale, self.reward_scale = scale, reward_scale

    def reset(self, rng):
        return super().reset(rng) * self.scale

    def step(self, observation, action, rng):
        shown, reward, terminated = super().step(observation, action, rng)
        return shown * self.scale, reward * self.reward_scale, terminated


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("scale", "reward_scale"), [(2.0**-996, 1), (2.0**530, 1), (2.0**1000, 2.0**300), (1, 2.0**-900)]
)
def test_any_scale_learns_the_same(scale, reward_scale):
    plain, scaled = (learned(run(Scaled(*pair), 500), Scaled(*pair)) for pair in ((1, 1), (scale, reward_scale)))
    assert scaled / reward_scale == pytest.approx(plain, rel=1e-9)


@pytest.mark.parametrize(
    ("scale", "settings", "cause"),
    [
        (1e-310, {}, "change its units"),
        (1e305, {}, "change its units"),
        (1e160, {"metric.weights": [1, 1]}, "metric.weights"),
        (1e-300, {"metric.weights": [1, 1]}, "metric.weights"),
    ],
)
def test_a_scale_that_cannot_work_is_refused(scale, settings, cause):
    with pytest.raises(rtpace.InputError, match=cause):
        run(Scaled(scale), 300, **settings)


def test_a_new_runs_policy_is_frozen_with_no_word_of_an_earlier_version(caplog):
    rtpace.freeze(run(Glitchy(Pendulum(), {50: "65535"}), 300, **BY_HAND).folder, "policy.npz")
    assert not caplog.text


def test_a_difference_in_a_run_of_this_version_is_not_blamed_on_another():
    folder = run(Pendulum, 400).folder
    sql(folder, "UPDATE snapshots SET digest = digest + 1 WHERE rule NOT NULL")
    assert "another version" not in refusal("replay", folder, "--verify", status=1)
