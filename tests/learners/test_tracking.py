"""Whole runs of the model learner with a goal, on loops whose right behaviour is known."""

from collections import deque

import numpy as np
import pytest
from support.journals import read_run

import rtpace
from rtpace.journal.store.journal import Journal
from rtpace.learners.model.tracking.history import LIVELY_ROWS, LoopHistory
from rtpace.learners.model.tracking.responses import responses_of
from rtpace.policy.freeze import frozen_policy
from rtpace.sim.thermal import Thermal

pytestmark = pytest.mark.slow


class Loop(rtpace.Plant):
    """y follows 20 + the gains times the outputs + the weather, with a lag and a dead time."""

    observations = ("y", "weather")
    can_terminate = False
    period_s = 1.0

    def __init__(self, gains=(0.6,), lag=12, dead=3, noise=0.05, events=None, unit=1.0):
        self.actions = [f"u{at}" for at in range(len(gains))]
        self.action_range = [0.0] * len(gains), [100.0 * unit] * len(gains)
        self.gains, self.lag, self.noise, self.events, self.unit = gains, lag, noise, events or {}, unit
        self.y, self.weather, self.load, self.spike, self.steps = 20.0, 0.0, 0.0, 0.0, 0
        self.coming, self.blowing = (deque([0.0] * size) for size in (dead, dead + 3))

    def reset(self, rng):
        return [self.y / self.unit, 0.0]

    def step(self, observation, action, rng):
        self.coming.append(np.dot(self.gains, action / self.unit))
        self.blowing.append(self.weather)
        self.y += (20 + self.coming.popleft() + self.blowing.popleft() + self.load - self.y) * -np.expm1(-1 / self.lag)
        self.steps, self.spike = self.steps + 1, 0.0
        vars(self).update(self.events.get(self.steps, {}))
        return [(self.y + self.spike + rng.normal(0, self.noise)) / self.unit, self.weather]


def run(plant, steps, goal, **more):
    settings = {"goal": goal, "run.virtual": True, "run.steps": steps, "tce.enabled": False, **more}
    folder = rtpace.run_plant(plant, settings=settings).folder
    record = read_run(folder)
    return (
        record.steps["next_obs"][:, 0],
        record.steps["action_values"],
        frozen_policy(Journal(folder)).held.policy,
        folder,
    )


def holding(to, **more):
    return {"track": {"y": {"to": to, **more}}}


def response(policy, name="u0"):
    (strategy,) = policy.strategies.values()
    return next(one for one in responses_of(strategy, policy.goal, policy.names) if one.input == name)


@pytest.mark.parametrize(("gain", "dead", "to"), [(0.6, 20, 45), (-0.3, 1, 5)])
def test_it_finds_the_gain_lag_and_dead_time_and_leaves_no_offset_after_a_load(gain, dead, to):
    y, _, policy, folder = run(Loop((gain,), dead=dead, events={250: {"load": 3.0}}), 450, holding(to))
    found = response(policy)
    assert (found.gain, found.lag_steps) == pytest.approx((gain, 12), rel=0.12)
    assert found.dead_steps == pytest.approx(dead, abs=0.6)
    assert abs(y[-60:].mean() - to) < 0.03
    assert rtpace.verify(folder).actions == 450


def test_units_make_no_difference():
    plain, scaled = (run(Loop(unit=unit), 120, holding(40 / unit))[1] / unit for unit in (1.0, 2.0**-20))
    assert scaled == pytest.approx(plain, abs=0.01)


def test_a_measured_disturbance_is_met_before_it_shows():
    events = {at: {"weather": size} for at, size in zip(range(60, 400, 50), (4, -3, 5, -4, 2, -5, 4), strict=True)}
    y, _, policy, _ = run(Loop(events=events), 400, holding(45))
    assert response(policy, "weather").gain == pytest.approx(1, rel=0.15)
    assert np.abs(y[355:] - 45).max() < 0.6  # feedback alone could not act before a third of the last 9 had come


def test_a_rise_is_over_by_its_time_and_a_fall_begins_then():
    y = run(Loop(), 400, holding(35, schedule={"200": 55, "300": 35}))[0]
    assert y[199] > 54 and abs(y[140] - 35) < 0.5
    assert y[299] > 54.5 and y[330] < 37


def test_it_stays_inside_a_limit_on_its_way_to_a_set_point_at_that_limit():
    fallback = {"action": 0, "limits": {"y": {"high": 40, "margin": 0}}}
    y, _, _, folder = run(Loop((1.0,)), 200, holding(40), fallback=fallback)
    assert y.max() < 40 and y[-50:].mean() > 39 and not read_run(folder).steps["chooser"].any()


def test_with_a_cost_on_use_it_sits_at_the_cheap_end_of_a_band_and_does_not_heat_against_its_cooler():
    goal = {"within": {"y": {"low": 35, "high": 50}}, "costs": {"u0": {"use": 1}, "u1": {"use": 1}}}
    y, outputs, _, _ = run(Loop((0.6, -0.4)), 300, goal)
    assert y[-50:].min() > 35 and y[-50:].mean() < 35.6 and outputs[-50:, 1].mean() < 0.5


def test_a_set_point_out_of_reach_does_not_drag_another_loop_off_its_own():
    goal = {"track": {"T1": {"to": 45}, "T2": {"to": 50}}}
    t1, outputs, _, _ = run(Thermal(power_2=40), 250, goal)
    assert np.abs(t1[-60:] - 45).max() < 0.5 and (outputs[-60:, 1] == 100).all()


def test_a_cost_on_moves_calms_it():
    goals = (holding(35, schedule={"150": 45}) | {"costs": {"u0": {"move": move}}} for move in (0, 200))
    eager, calm = (np.abs(np.diff(run(Loop(), 300, goal)[1][100:, 0])).sum() for goal in goals)
    assert calm < eager / 3


def test_an_output_with_no_effect_is_named_and_rests():
    y, outputs, policy, _ = run(Loop((0.6, 0.0)), 300, holding(45))
    (remark,) = policy.outlook.remarks
    assert "u1 has no measurable effect on y" in remark
    assert not outputs[-50:, 1].any() and abs(y[-50:].mean() - 45) < 0.05


@pytest.mark.parametrize("changed", [{"gains": (2.5,)}, {"gains": (-0.6,), "load": 50.0}], ids=["stronger", "reversed"])
def test_it_follows_a_plant_that_changes(changed):
    y, _, policy, _ = run(Loop(events={200: changed}), 500, holding(40, schedule={"100": 45, "420": 40}))
    assert response(policy).gain == pytest.approx(changed["gains"][0], rel=0.15)
    assert np.abs(y[-40:] - 40).max() < 0.4


def test_a_wild_reading_moves_neither_the_output_nor_the_model():
    events = {300: {"spike": 6e4}, 340: {"spike": -40.0}}
    _, outputs, policy, _ = run(Loop(events=events), 520, holding(40, schedule={"100": 45, "400": 35, "460": 45}))
    assert np.ptp(outputs[280:390]) < 3
    assert response(policy).gain == pytest.approx(0.6, rel=0.05)


def test_an_on_off_output_keeps_to_a_band():
    relay = {"plant.action_levels": 2}
    y = run(Loop(lag=80, dead=2), 600, {"within": {"y": {"low": 35, "high": 40}}}, **relay)[0]
    assert np.mean((y[300:] < 35) | (y[300:] > 40)) < 0.02


def test_it_learns_from_a_sensor_that_seldom_changes():
    class Coarse(Loop):
        def step(self, observation, action, rng):
            return np.round(super().step(observation, action, rng))

    y = run(Coarse((0.25,), lag=80, noise=0), 700, holding(33))[0]
    assert abs(y[-150:].mean() - 33) < 0.6


def test_a_long_still_stretch_pushes_out_nothing_that_moved():
    record = read_run(run(Loop(), 300, holding(40, schedule={"100": 45}))[3])
    history, still = LoopHistory(record.header.spec.goal, 0), np.resize(record.steps[-100:], 50_000)
    still["obs"] = np.vstack([record.steps["next_obs"][-1:], still["next_obs"][:-1]])
    for steps in (record.steps, still):
        history.add(steps)
    data = history.data()
    assert set(range(150)) <= set(data.numbers.tolist()) and len(data.rows) < LIVELY_ROWS / 2
