"""The learner of a goal when sensors fail, plans are late, and it is restarted or gone."""

from dataclasses import replace

import numpy as np
import pytest
from support.tracking_rig import NAMES, Heater, TrackingRig

from rtpace.core.goal.definition import Band
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.cython_ext.tracking import Aim
from rtpace.learners.model.tracking.guesses import is_disturbance
from rtpace.learners.model.tracking.history import Data
from rtpace.learners.model.tracking.responses import responses_of
from rtpace.learners.model.tracking.strategy import PROBE_STEPS, aims_of

slow = pytest.mark.slow


def settled():
    rig = TrackingRig()
    rig.run(70)
    rig.heater.to = 40
    rig.run(80)
    return rig


def gain(rig):
    return next(responses_of(rig.strategy, rig.recipe.goal, NAMES)).gain


@slow
def test_a_detached_sensor_is_probed_no_harder_than_a_new_rig_and_then_the_heater_rests():
    rig = settled()
    rig.heater.sensor = lambda y: 20 + rig.heater.rng.normal(0, 0.05)
    outputs = rig.run(800)[1]
    assert outputs[100:].max() == pytest.approx(60) and not outputs[-20:].any()


def test_probes_lapse_when_the_learner_is_gone():
    outputs = TrackingRig().run(PROBE_STEPS + 50, budget=0)[1]
    assert outputs[PROBE_STEPS - 10 : PROBE_STEPS].all() and not outputs[PROBE_STEPS + 1 :].any()


@slow
def test_a_restart_tries_an_output_again_however_long_it_has_rested():
    rig = TrackingRig(Heater(gain=0))
    assert not rig.run(1400)[1][700:].any()
    rig.heater.gain = 0.6
    rig.restart()
    assert rig.run(70)[0][-10:] == pytest.approx(45, abs=0.2)


@slow
@pytest.mark.parametrize(("count", "reading"), [(2, 6e4), (12, -127.0)])
def test_a_burst_of_wild_readings_is_soon_over_and_spoils_no_model_even_after_a_restart(count, reading):
    rig = settled()
    rig.heater.sensor = lambda y: reading
    rig.run(count)
    rig.heater.sensor = float
    assert rig.run(120)[0][30:] == pytest.approx(40, abs=3)
    rig.restart()
    rig.heater.to = 45
    rig.run(80)
    assert gain(rig) == pytest.approx(0.6, rel=0.05) and not rig.strategy.figures.is_exploring


@slow
def test_a_wild_reading_of_a_disturbance_does_not_move_the_output():
    rig = TrackingRig()
    for rig.heater.weather in (0, 4, -3, 5, 2):
        rig.run(50)
    assert len(list(responses_of(rig.strategy, rig.recipe.goal, NAMES))) == 2
    rig.heater.vane = lambda weather: -127.0
    rig.run(1)
    rig.heater.vane = float
    assert np.ptp(rig.run(130)[1]) < 3


@slow
def test_many_plants_probe_for_as_many_steps_as_one_and_so_see_through_a_dead_time():
    rig = TrackingRig(*(Heater(dead=25, lag=40, seed=1000 + at) for at in range(32)))
    outputs = rig.run(70)[1]
    assert outputs[:25].min() == pytest.approx(20) and outputs[:25].max() == pytest.approx(60)
    assert gain(rig) == pytest.approx(0.6, rel=0.1)


@slow
def test_after_a_long_still_log_it_probes_no_longer_than_from_rest():
    rig = TrackingRig(Heater(dead=0, to=20))
    rig.run(500, other=0.0)
    assert np.count_nonzero(rig.run(50)[1] > 30) <= 12


@slow
@pytest.mark.parametrize(("budget", "steps"), [(1, 200), (UNTIL_CONVERGED, 178)], ids=["late plans", "at once"])
def test_it_follows_a_reversed_plant_though_the_first_check_shows_nothing(budget, steps):
    rig = TrackingRig(Heater(seed=1000 if budget == 1 else 1004))
    rig.run(steps, budget=budget)
    rig.heater.gain, rig.heater.load = -0.6, 50
    assert rig.run(400, budget=budget)[0][-40:] == pytest.approx(45, abs=0.3)


@slow
def test_a_large_smooth_load_does_not_blur_the_model_until_it_gives_up():
    rig = TrackingRig()
    rig.run(100)
    rig.heater.to, readings = 40, []
    for rig.heater.load in 12 * np.sin(np.arange(-100, 1300).clip(0) / 25):
        readings.append(rig.run(1)[0])
    assert np.abs(np.array(readings[-300:]) - 40).mean() < 1  # the load alone would give 7


def test_margins_never_push_a_band_over_a_limit():
    bands = Band(0, 38, None, is_limit=False), Band(0, None, 40, is_limit=True)
    (aim,) = aims_of(replace(TrackingRig().recipe.goal, bands=bands), np.array([5.0]))
    assert 38 < aim[Aim.A_LOW] < aim[Aim.A_HIGH] < 40


@pytest.mark.parametrize("unit", [1.0, 1e-18])
def test_a_reading_that_follows_an_output_is_no_disturbance_in_any_units(unit):
    rng = np.random.default_rng(0)
    output = rng.normal(size=200).repeat(4)
    rows = np.column_stack([np.roll(output, 4) + rng.normal(0, 0.1, 800), unit * output])
    assert not is_disturbance(Data(rows, np.array([[0, 800, 1]]), np.arange(800), np.ones(800, bool)), 0, [1])
