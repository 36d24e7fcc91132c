"""The screen marks the samples that were corrupted, and none of the odd ones that are real."""

from dataclasses import replace

import numpy as np
import pytest
from support.learners import learned_from, plain_metric, recipe_of, task_of, units_of

from rtpace.core.metric import APART
from rtpace.core.samples import Layout
from rtpace.learners.screen import suspects as screen
from rtpace.learners.screen.suspects import Glitch, suspects

STEPS, EPISODE = 6000, 200


def recipe_for(inputs, weight=1.0, **changes):
    reading = {"slope": 1.0, "free_radius": 0.5, "lowest": -1e3, "highest": 1e3}
    recipe = recipe_of(plain_metric(inputs, 3, True, weight), tolerance=0.01, radius=0.5, **reading)
    return replace(recipe, **{"automatic": ("q_min", "q_max"), **changes})


def wander(seed=0, inputs=2, steps=STEPS):
    """Readings, [episode, step, input], that drift about 50 by about 1 in a step."""
    rng = np.random.default_rng(seed)
    readings = rng.uniform(45, 55, (steps // EPISODE, EPISODE + 1, inputs))
    for step in range(EPISODE):
        readings[:, step + 1] = rng.normal(50 + 0.97 * (readings[:, step] - 50), 1)
    return readings


def samples(readings, reward=lambda reached: -np.abs(reached[:, 0] - 50)):
    inputs = readings.shape[2]
    records = np.zeros(readings[:, 1:, 0].size, Layout(inputs).dtype)
    records["obs"], records["next_obs"] = readings[:, :-1].reshape(-1, inputs), readings[:, 1:].reshape(-1, inputs)
    records["sequence"] = np.arange(len(records))
    records["action"] = np.random.default_rng(1).integers(3, size=len(records))
    records["reward"] = reward(records["next_obs"])
    return records


def within_episodes(readings):
    records = samples(readings, lambda reached: 0)
    records["step"] = 1 + records["sequence"]
    return records


def judged(records, recipe=None):
    inputs = records["obs"].shape[1]
    return suspects(task_of(Layout(inputs)), recipe or recipe_for(inputs), records)


def marked(records, recipe=None):
    return np.flatnonzero(judged(records, recipe).flags).tolist()


def differing(clean, dirty):
    return np.flatnonzero(clean != dirty).tolist()


@pytest.mark.parametrize("value", [0, -127, 85, 65535, 1.7e308, -1.7e308])
@pytest.mark.parametrize(
    "steps", [slice(70, 71), slice(70, 73), slice(70, 150), slice(0, 1), slice(EPISODE, None)], ids=str
)
def test_a_bad_reading_marks_the_samples_that_hold_it(value, steps):
    clean, dirty = wander(), wander()
    dirty[3, steps, 0] = value
    found = judged(samples(dirty))
    assert np.flatnonzero(found.flags).tolist() == differing(samples(clean), samples(dirty))
    assert found.glitches == [Glitch(3 * EPISODE + max(steps.start - 1, 0), 0, value)]


@pytest.mark.parametrize("direction", [1, -1], ids=["begins", "ends"])
@pytest.mark.parametrize(
    ("swing", "period"), [([1.75, 1.24, 0.83, 0.51, 0.3], 0), ([3.08, -2.4, -1.72, -1.18, -0.74, -0.4], 2 * np.pi)]
)
def test_a_swing_that_a_series_begins_or_ends_in_is_real(swing, period, direction):
    """As among a thousand pendulums, of which a window holds a few steps each."""
    readings, recipe = (wander(inputs=1) - 50) / 100, recipe_for(1)
    metric = replace(recipe.metric, axes=(replace(recipe.metric.axes[0], period=period),))
    recipe, edge = replace(recipe, reading=replace(recipe.reading, metric=metric)), readings[3, ::direction, 0]
    edge[: len(swing) + 3] = [*swing, *np.array([0.6, 0.3, 0.1]) * swing[-1]]
    assert marked(within_episodes(readings), recipe) == []
    edge[0] = 20
    assert marked(within_episodes(readings), recipe) != []


@pytest.mark.parametrize(("top", "cut"), [(200, samples), (65535, samples), (65535, within_episodes)])
def test_a_sensor_that_settles_after_a_reset_is_no_swing(top, cut):
    dirty = wander()
    dirty[3, :20, 0] += top * 0.4 ** np.arange(20)
    assert 3 * EPISODE in marked(cut(dirty))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("scale", [1e-300, 1, 1e290])
def test_many_glitches_of_any_size_are_found_in_any_units(seed, scale):
    rng, clean, dirty = np.random.default_rng(seed), wander(seed), wander(seed)
    for episode in range(len(dirty)):
        dirty[episode, rng.integers(5, 190), rng.integers(2)] += rng.choice([-1, 1]) * 10 ** rng.uniform(1.5, 6)
    clean, dirty = (samples(readings * scale, lambda reached: 0) for readings in (clean, dirty))
    assert marked(clean) == [] and marked(dirty) == differing(clean, dirty)


def test_a_dropout_may_outlast_episodes():
    clean, dirty = wander(), wander()
    dirty[3, 150:], dirty[4], dirty[5, :20] = -127, -127, -127
    assert marked(samples(dirty)) == differing(samples(clean), samples(dirty))


def test_a_coarse_sensor_loses_only_its_bad_readings():
    clean, dirty = np.round(wander() / 8) * 8, np.round(wander() / 8) * 8
    dirty[::2, 77, 0] = dirty[::4, 81, 0] = -127
    clean, dirty = (samples(readings, lambda reached: 0) for readings in (clean, dirty))
    assert marked(clean) == [] and marked(dirty) == differing(clean, dirty)


def test_a_burst_of_garbage_is_one_glitch():
    dirty = wander()
    dirty[0, 50:55, 1] = 3000, -800, 12000, 500, 9000
    assert marked(samples(dirty)) == [*range(49, 55)] and judged(samples(dirty)).glitches == [Glitch(51, 1, 12000)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bounds", [(3000, 65535), (29_950, 30_050)], ids=["garbage", "a noisy rail"])
def test_a_long_fault_that_keeps_moving_is_found_if_it_is_far_out(bounds, seed):
    clean, dirty = wander(seed), wander(seed)
    dirty[5, 50:90, 0] = np.random.default_rng(seed).uniform(*bounds, 40)
    assert marked(samples(dirty)) == differing(samples(clean), samples(dirty))


def test_a_spike_through_a_filter_is_left_out_until_it_has_faded():
    dirty = wander()
    dirty[5, 50:, 0] += 13_000 * 0.8 ** np.arange(EPISODE - 49)
    records = samples(dirty)
    assert np.delete(records["next_obs"], marked(records), axis=0).max() < 100 and len(marked(records)) < 40


def test_a_rare_load_on_an_input_that_is_otherwise_only_noise_is_believed():
    readings = wander()
    readings[..., 1] = np.random.default_rng(0).normal(0, 0.01, readings.shape[:2])
    readings[7, 100:140, 1] += 5
    assert marked(samples(readings)) == []


def test_zero_is_far_from_an_input_that_spans_decades():
    clean, dirty = 10 ** (wander() / 4), 10 ** (wander() / 4)
    dirty[2, 9, 1] = 0
    clean, dirty = (samples(readings, lambda reached: 0) for readings in (clean, dirty))
    assert marked(clean) == [] and marked(dirty) == differing(clean, dirty)


def test_an_error_code_is_found_among_real_spikes():
    clean = 10 ** np.random.default_rng(0).normal(2, 0.6, (STEPS // EPISODE, EPISODE + 1, 2))
    dirty = clean.copy()
    dirty[::3, 50, 0], dirty[7, 80, 1] = 9999, 1e6
    clean, dirty = (samples(readings, lambda reached: 0) for readings in (clean, dirty))
    assert marked(clean) == [] and marked(dirty) == differing(clean, dirty)


@pytest.mark.parametrize("value", [-175, 200, -250])
def test_a_wrap_is_no_cover_for_a_spike(value):
    """A planner would take it for a short cut, and one beyond the range would stretch the period."""
    clean = wander()
    clean[..., 0] = (clean[..., 0] - 50) * 20 % 360 - 180
    dirty = clean.copy()
    dirty[9, 5 + np.abs(clean[9, 5:-5, 0]).argmin(), 0] = value
    clean, dirty = (samples(readings, lambda reached: 0) for readings in (clean, dirty))
    assert marked(clean) == [] and marked(dirty) == differing(clean, dirty)


def test_zero_on_all_sensors_is_found_even_within_their_range():
    dirty = wander() - 50
    dirty[1, 30] = 0
    assert marked(samples(dirty, lambda reached: 0)) == [EPISODE + 29, EPISODE + 30]


def test_plants_that_take_turns_and_logs_out_of_order_are_screened():
    clean, dirty = wander(), wander()
    dirty[20, 70:75, 1] = 65535
    clean, dirty = samples(clean), samples(dirty)
    for records in (clean, dirty):
        records["plant"] = np.arange(STEPS) // 3000
    turns = np.arange(STEPS).reshape(2, -1).T.ravel()
    assert marked(dirty[turns]) == differing(clean[turns], dirty[turns])
    shuffled = np.random.default_rng(0).permutation(STEPS)
    clean["sequence"] = dirty["sequence"] = np.argsort(shuffled)
    assert marked(dirty) == differing(clean, dirty)


def test_slices_join_up(monkeypatch):
    monkeypatch.setattr(screen, "SLICE_ROWS", 1190)
    clean, dirty = wander(), wander()
    dirty[5, 188:194, 0] = dirty[-1, -20, 1] = 65535
    assert marked(samples(dirty)) == differing(samples(clean), samples(dirty))


def wrapping(readings):
    readings[..., 0] = (readings[..., 0] - 53) * 10 % 360


def set_points(readings):
    readings[..., 1] = 20
    readings[::3, 90:, 1] = 80


def kicks(readings):
    readings[::4, 100:, 1] += 40 * 0.8 ** np.arange(EPISODE - 99)


def a_load_for_a_while(readings):
    readings[7, 100:120, 1] += 200


def contacts(readings):
    readings[:, 1:, 1] += 500 * (readings[:, :-1, 0] > 59)


def rare_moves(readings):
    moves = np.random.default_rng(0).choice([-30, 0, 30], readings.shape[:2], p=[0.04, 0.92, 0.04])
    readings[..., 1] = readings[..., 1] / 10 + moves.cumsum(axis=1)


def saturating(readings):
    readings[..., 1] = np.minimum(readings[..., 1], 56)


def a_fixed_start(readings):
    readings[:, 0] = 0


def a_machine_that_is_often_off(readings):
    readings[::2, 60:130, 1] = 0


def running_dry(readings):
    readings[..., 1] = np.maximum(readings[..., 1] - 38, 0)


@pytest.mark.parametrize(
    "happen",
    [
        wrapping,
        set_points,
        kicks,
        saturating,
        rare_moves,
        a_load_for_a_while,
        contacts,
        a_fixed_start,
        a_machine_that_is_often_off,
        running_dry,
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_what_a_plant_really_does_is_believed_and_hides_no_glitch(happen, seed):
    readings = wander(seed)
    happen(readings)
    assert marked(samples(readings, lambda reached: 0)) == []
    readings[2, 30, 1] = 65535
    assert marked(samples(readings, lambda reached: 0)) == [2 * EPISODE + 29, 2 * EPISODE + 30]


def test_a_reading_that_an_action_sets_to_zero_is_believed():
    readings, off = wander(), np.zeros((STEPS // EPISODE, EPISODE), bool)
    off[::3, 80:85] = True
    readings[:, 1:, 1][off] = 0
    records = samples(readings)
    assert len(marked(records)) == 60
    records["action"] = off.ravel()
    assert marked(records) == []


@pytest.mark.parametrize("value", [-1e6, 65535, -127])
@pytest.mark.parametrize("rows", [[777], [777, 778, 779], [*range(50, STEPS, 250)]], ids=["once", "a burst", "often"])
def test_a_wild_reward_is_marked(value, rows):
    records = samples(wander())
    records["reward"][rows] = value
    assert marked(records) == rows and judged(records).glitches[0] == Glitch(rows[0], None, value)


@pytest.mark.slow
@pytest.mark.parametrize("prize", [1000, -1000])
@pytest.mark.parametrize("visits", [1, 2, 3, 10, 50])
@pytest.mark.parametrize("cost", [0, 1])
def test_a_rare_reward_at_the_edge_of_what_was_visited_is_believed(prize, visits, cost):
    records = samples(wander(inputs=4))
    records["reward"] *= cost
    records["reward"][np.argsort(records["next_obs"][:, 1])[-visits:]] = prize
    assert marked(records) == []
    records["reward"][777] = 1e8
    assert marked(records) == [777]


def test_a_goal_amid_the_visited_states_is_believed_from_its_second_visit_or_if_it_is_the_only_reward():
    records = samples(wander())
    first, second = np.argsort(np.abs(records["next_obs"] - (52, 47)).max(axis=1))[:2]
    records["reward"][first] = 1000
    assert marked(records) == [first]
    records["reward"][second] = 1000
    assert marked(records) == []
    records["reward"] = np.where(np.arange(STEPS) == first, 1000, -1)
    assert marked(records) == []


def test_a_risk_that_comes_with_one_action_is_believed():
    records = samples(wander())
    records["reward"][np.flatnonzero(records["action"] == 2)[100::200]] = -1000
    assert marked(records) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cause", ["half of the states", "both ends", "some actions", "all but the slowest"])
def test_a_risk_over_a_broad_region_is_believed(cause, seed):
    rng, records = np.random.default_rng(seed), samples(wander(seed, inputs=3, steps=3 * STEPS))
    records["action"], speed = rng.integers(5, size=len(records)), records["obs"][:, 1] - 50
    is_risky, hits = {
        "half of the states": (speed > 0, 30),
        "both ends": (np.abs(speed) > 4, 30),
        "some actions": (records["action"] > 2, 30),
        "all but the slowest": (speed > -4, 120),
    }[cause]
    records["reward"][rng.choice(np.flatnonzero(is_risky), hits, replace=False)] = -1000
    assert marked(records) == []


def test_a_drift_does_not_vouch_for_rewards_that_were_wild_for_a_while():
    readings = wander()
    readings[..., 1] = np.linspace(1, 2, readings[..., 1].size).reshape(readings.shape[:2])
    records, rows = samples(readings), [*range(4010, STEPS, 130)]
    records["reward"][rows] = -1e6
    assert marked(records) == rows


def test_rewards_that_grow_over_decades_are_believed():
    records = samples(wander())
    records["reward"][1180:1200] = 2.0 ** np.arange(20)
    assert marked(records) == []


def test_a_terminal_reward_is_believed_unless_other_episodes_ended_there_without_it():
    records = samples(wander())
    pit, goals = records["next_obs"][:, 1].argmin(), np.argsort(records["next_obs"][:, 1])[-60:]
    records["terminated"][777], records["reward"][777] = True, -1e6
    assert marked(records) == []
    records = samples(wander())
    records["terminated"][[pit, *goals]], records["reward"][goals], records["reward"][pit] = True, 1, -1e6
    assert marked(records) == []
    records["reward"][goals[30]] = 1e6
    assert marked(records) == [goals[30]]


def test_a_limit_that_a_glitch_hit_teaches_nothing():
    records = samples(wander())
    records["next_obs"][EPISODE - 1, 0] = 65535
    records["terminated"][EPISODE - 1], records["reward"][EPISODE - 1] = True, -1000
    assert marked(records) == [EPISODE - 1]


def test_a_table_has_no_distances_and_its_declared_range_vouches_for_a_lottery():
    states = np.random.default_rng(0).integers(4, size=(30, EPISODE + 1, 1)).astype(float)
    states[4, 17] = 9999
    records = samples(states, lambda reached: np.where(reached[:, 0] == 9999, 20, reached[:, 0] == 3))
    assert marked(records, recipe_for(1, APART)) == []
    records["reward"][777] = -90
    assert marked(records, recipe_for(1, APART)) == [777]
    assert marked(records, recipe_for(1, APART, automatic=())) == []


def test_the_learned_policy_is_that_of_the_other_samples():
    readings = wander(steps=2000)
    readings[0, 20, 1], readings[5, 100:104] = 65535, 0
    records, recipe = samples(readings), recipe_for(2)
    records["reward"][777] = -1e6
    sound = np.setdiff1d(np.arange(2000), [19, 20, 777, *range(1099, 1104)])
    screened, clean = (learned_from(task_of(Layout(2)), recipe, records[rows]) for rows in (np.arange(2000), sound))
    assert all(map(np.array_equal, units_of(screened).contents(), units_of(clean).contents()))
    assert screened.processed == 2000
