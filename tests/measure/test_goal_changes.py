"""The figures of each change of a set point, against ones worked out by hand."""

import math

import numpy as np
import pytest

from rtpace.core.goal.definition import Band, Goal, Output, Timetable, Track
from rtpace.core.samples import Layout
from rtpace.measure.goal.changes import JUDGED_STEPS, MAX_CHANGES
from rtpace.measure.goal.performance import Performance

LAYOUT = Layout(3)


def steps_of(readings, wanted, outputs=0.0):
    """There is one more reading than there are steps, which take 2 s."""
    steps = np.zeros(len(wanted), LAYOUT.dtype)
    rows = np.column_stack(np.broadcast_arrays(readings, np.append(wanted, wanted[-1]), outputs))
    steps["obs"], steps["next_obs"] = rows[:-1], rows[1:]
    steps["sequence"] = steps["step"] = np.arange(len(steps))
    return steps


def measured(steps, batch=10**9, schedule=None, bands=()):
    goal = Goal((Track("y", 0, 1, None, 0.0, (None, None), schedule),), bands, (Output("u", 2, 0, 9, 0),), (0,), 1, 2.0)
    performance = Performance(goal, ("y", "y_set_point", "last_u"))
    for start in range(0, len(steps), batch):
        performance.add(steps[start : start + batch])
    return performance.figures()


@pytest.mark.parametrize("batch", [1, 4, 99])
def test_a_step_down_by_hand(batch):
    readings = [20, 20, 20, 20, 16, 11, 8, 9, 9.7, *[10] * 12]
    steps = steps_of(readings, [20] * 3 + [10] * 17, [5, 5, 6, 5, 0, 0, 2, *[3] * 14])
    figures = measured(steps, batch, bands=(Band(0, 9.5, None, is_limit=False),))
    start, change = figures["changes"]
    assert (start["is_start"], start["iae"], start["overshoot"], start["travel"]) == (True, 0, None, {"u": 2})
    assert change == {
        "plant": 0,
        "reading": "y",
        "start_s": 6,
        "duration_s": 34,
        "is_start": False,
        "from": 20,
        "to": 10,
        "iae": pytest.approx(2 * (6 + 1 + 2 + 1 + 0.3)),
        "overshoot": 2,
        "settling_s": 10,
        "settling_band": 0.5,
        "travel": {"u": 8},
    }
    whole = {"iae": 20.6, "mean_error": 0.515, "recent_error": 0.515, "changes": 1, "outside_steps": 2}
    assert figures["readings"]["y"] == pytest.approx(whole) and figures["travel"] == {"u": 10}


def test_a_second_order_response_has_the_textbooks_overshoot_and_a_late_disturbance_is_none():
    damping, time = 0.3, np.arange(2 * JUDGED_STEPS + 1) / 20
    beat = math.sqrt(1 - damping**2)
    readings = 1 - np.exp(-damping * time) * np.sin(beat * time + math.acos(damping)) / beat
    settled_s = 2 * (np.flatnonzero(np.abs(readings - 1) > 0.05)[-1] + 1)
    readings[-500] = 9
    (change,) = measured(steps_of(readings, np.ones(len(time) - 1)), 700)["changes"]
    assert change["overshoot"] == pytest.approx(math.exp(-math.pi * damping / beat), rel=1e-3)
    assert change["settling_s"] == settled_s and change["iae"] == pytest.approx(2 * np.abs(readings[1:] - 1).sum())


@pytest.mark.parametrize(("offset", "settles"), [(0, True), (1, False)])
def test_a_coarse_sensor_widens_the_band_but_hides_no_offset(offset, settles):
    true = 3 + offset - 3 * 0.8 ** np.arange(201) + np.random.default_rng(0).normal(0, 0.05, 201)
    (change,) = measured(steps_of(np.round(true / 0.4) * 0.4, np.full(200, 3.0)))["changes"]
    assert (change["settling_s"] is not None) == settles and 0.15 < change["settling_band"] < 1


def test_setting_out_for_a_scheduled_change_is_no_overshoot():
    steps = steps_of([0, 6, *[10] * 20, 10.3, 12, 16, 19, *[20] * 11], [10] * 26 + [20] * 10)
    known, unknown = (measured(steps, schedule=one)["changes"] for one in (Timetable((52,), (20,), False), None))
    assert [(one["overshoot"], one["settling_s"]) for one in known] == [(0, 4), (0, 0)]
    assert (unknown[0]["overshoot"], unknown[0]["settling_s"]) == (9, None) and known[0]["iae"] == unknown[0]["iae"]


@pytest.mark.parametrize("batch", [1, 7, 99])
def test_a_ramp_is_one_change(batch):
    wanted = np.clip(np.arange(40.0) - 9, 0, 10)
    _, ramp = measured(steps_of(np.append([0, 0], wanted)[:41], wanted), batch)["changes"]
    assert (ramp["start_s"], ramp["from"], ramp["to"], ramp["iae"], ramp["settling_s"]) == (20, 0, 10, 20, 22)


@pytest.mark.parametrize("hold", [1, 2])
def test_set_points_that_never_rest_take_bounded_room(hold):
    wanted = np.random.default_rng(0).normal(size=50_000).repeat(hold)
    steps = steps_of(np.zeros(len(wanted) + 1), wanted)
    figures = measured(steps)
    assert len(figures["changes"]) == (2 if hold == 1 else MAX_CHANGES)
    assert figures["readings"]["y"]["changes"] == (1 if hold == 1 else 49_999)
    assert figures["readings"]["y"]["iae"] == pytest.approx(2 * np.abs(wanted).sum())
    for one, other in zip(figures["changes"], measured(steps, 33_333)["changes"], strict=True):
        assert one == other | {"iae": pytest.approx(other["iae"])}


def test_plants_are_kept_apart_and_only_a_reset_is_a_new_start():
    steps = steps_of(np.arange(13.0), np.full(12, 5.0)).repeat(2)
    steps["plant"], steps["step"] = [0, 1] * 12, steps["step"] % 6
    steps["obs"][13, 0] = 0
    starts = [(one["plant"], one["start_s"], one["from"]) for one in measured(steps, 5)["changes"]]
    assert starts == [(0, 0, 0), (1, 0, 0), (1, 12, 0)]
