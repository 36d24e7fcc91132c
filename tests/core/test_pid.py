"""The built-in PID, by itself and as the fallback of a run."""

import numpy as np
import pytest
from scipy import signal
from support.commands import steps_of
from support.journals import read_run
from support.rooms import Room, SwitchedRoom

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.goal.definition import Output, Track
from rtpace.core.goal.pid import Pid, Tuning
from rtpace.core.samples import Chooser

TRACK = Track("y", reading=0, set_point=1, weight=None, to=0.0, allowed=(None, None))
PID = {"of": "temperature", "gain": 20, "integral_s": 600}
GOAL = {"goal.track.temperature": 21, "fallback.pid.power": PID, "run.virtual": True, "tce.enabled": False}


def outputs(readings, set_points, last, gain, integral_s, derivative_s=0.0, low=0.0, high=100.0, slew=None):
    output = Output("u", 2, low, high, 0.0, slew_per_step=slew)
    act, values = Pid((output,), {"u": Tuning(TRACK, gain, integral_s, derivative_s)}, 2.0)(), [last]
    for reading, set_point in np.broadcast(readings, set_points):
        values += act(np.array([reading, set_point, values[-1]]), np.empty(0))
    return np.array(values[1:])


@pytest.mark.parametrize(("gain", "integral_s", "derivative_s"), [(6, 140, 0), (-0.4, 9, 5), (2, 30, 60)])
def test_it_is_scipys_discrete_form_of_the_transfer_functions(gain, integral_s, derivative_s):
    def response(numerator, denominator, values):
        top, bottom, _ = signal.cont2discrete((numerator, denominator), 2.0, "backward_diff")
        return signal.lfilter(top[0], bottom, values)

    rng = np.random.default_rng(0)
    readings, set_points = 20 + rng.normal(size=200).cumsum(), rng.uniform(10, 30, 8).repeat(25)
    errors = set_points - readings
    expected = 37 + gain * (response([integral_s, 1], [integral_s, 0], errors) - errors[0])
    if derivative_s:  # of the reading, so a step of the set point gives no kick
        expected -= gain * response([derivative_s, 0], [derivative_s / 10, 1], readings - readings[0])
    ours = outputs(readings, set_points, 37.0, gain, integral_s, derivative_s, -1e6, 1e6)
    np.testing.assert_allclose(ours, expected, atol=1e-7)


@pytest.mark.parametrize("gain", [5, -5])
def test_it_leaves_a_bound_as_soon_as_the_error_turns_however_long_it_was_there(gain):
    short, long = (outputs([0.0] * steps + [10.5] * 5, 10, 50.0, gain, 20) for steps in (30, 3000))
    assert short[29] == (100 if gain > 0 else 0) and 40 < short[30] < 60
    np.testing.assert_allclose(long[-5:], short[-5:])


def test_it_does_not_wind_up_behind_a_slew_limit():
    values = outputs([0.0] * 20 + [10.0] * 40, 10, 0.0, 0.01, 0.01, slew=1.0)
    np.testing.assert_allclose(values[:20], np.arange(1, 21))
    assert values.max() == pytest.approx(20)


def test_an_output_with_no_pid_rests():
    setup = prepare("thermal", {"fallback.pid.Q2": {"of": "T2", "gain": 6, "integral_s": 140}})
    named = dict.fromkeys(setup.header.spec.observations, 30.0) | {"T2_set_point": 37, "last_Q2": 20}
    action = setup.stations[0].reader.fallback.action(np.array([*named.values()]), b"")
    assert action == pytest.approx((0, 20 + 6 * 7 * 10 / 140))


@pytest.mark.parametrize(
    ("plant", "pid", "tolerance"), [(Room, {"power": PID}, 0.1), (SwitchedRoom, {"action": PID | {"gain": 0.2}}, 0.5)]
)
def test_alone_it_holds_the_set_point(plant, pid, tolerance):
    result = rtpace.run_plant(plant, settings=GOAL | {"fallback.pid": pid, "phases.explore_steps": 0, "run.steps": 150})
    assert result.summary["fallback"]["steps"] == 150
    assert steps_of(result.folder)["obs_0"][-50:].mean() == pytest.approx(21, abs=tolerance)


def test_at_each_hand_over_near_a_limit_it_goes_on_from_the_last_output():
    guarded = {"fallback.limits.temperature": {"high": 24, "margin": 2}, "learner.algorithm": "random"}
    settings = GOAL | guarded | {"goal.track.temperature": 18, "run.steps": 300, "plant.action_levels": 101}
    steps = read_run(rtpace.run_plant(Room, settings=settings).folder).steps
    taken = steps["chooser"] == Chooser.LIMIT
    firsts = steps[1:][taken[1:] & ~taken[:-1]]
    temperature, _, _, last = firsts["obs"].T
    assert len(firsts) >= 2
    np.testing.assert_allclose(firsts["action"], (last + 20 * (18 - temperature) * 60 / 600).clip(0), atol=0.5)


@pytest.mark.slow
def test_it_takes_over_while_a_plant_whose_gain_has_reversed_is_learned_again():
    schedule = {"schedule": {1800 * at: 18 + 3 * (at % 2) for at in range(20)}}
    settings = GOAL | {"goal.track.temperature": schedule, "run.steps": 600, "plant.parameters.reverses_at": 200}
    result = rtpace.run_plant(Room, settings=settings)
    steps = read_run(result.folder).steps
    by_pid, errors = steps["chooser"] == Chooser.NO_DATA, -steps["reward"]
    assert not by_pid[100:200].any() and by_pid[200:250].any() and not by_pid[-100:].any()
    assert errors[-100:].mean() < 2 * errors[100:200].mean()
    assert rtpace.verify(result.folder).actions == np.count_nonzero(~by_pid)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"goal": None}, "takes its set points from a goal"),
        ({"fallback.pid.Power": PID}, "fallback.pid names 'Power', which is not one of power"),
        ({"fallback.pid.power.of": "wanted"}, "power.of names 'wanted', which is not one of temperature"),
        ({"fallback.pid.power.gain": 0}, "gain is 0"),
        ({"fallback.pid.power.integral_s": 0}, "integral_s: input should be greater"),
        ({"fallback.pid.power.integral_s": None}, "integral_s is missing"),
        ({"fallback.pid.power.derivative_s": -1}, "derivative_s: input should be greater"),
        ({"fallback.action": 0}, "fallback.action and fallback.pid are two different fallbacks"),
    ],
)
def test_a_wrong_setting_is_named(change, complaint):
    with pytest.raises(rtpace.InputError, match=complaint):
        prepare(Room, GOAL | change)
