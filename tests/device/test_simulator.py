"""`rtpace device` steps a plant as a run does."""

import pytest
from support.commands import refusal, run, steps_of

from rtpace.config.setup import prepare
from rtpace.core.errors import InputError
from rtpace.device.adapter import Command
from rtpace.device.simulator import SimulatedDevice


def device_of(settings):
    setup = prepare("pendulum", settings)
    return SimulatedDevice(setup.stations[0], setup.header, 1)


def test_the_same_actions_give_a_runs_observations_and_rewards():
    steps = steps_of(run("pendulum", "--virtual", "--no-tce", "--steps", 50, "--seed", 3).folder)
    device = device_of({"run.seed": 3})
    report = device.tick(0)
    for action, angle, reward in zip(map(int, steps["action"]), steps["next_obs_0"], steps["reward"], strict=True):
        device.firmware.receive(Command(report.power_up, report.tick, action, 1000), 0)
        report = device.tick(0)
        assert (report.signals[0], report.reward) == (angle, reward)


def test_a_mistake_in_the_plant_is_named():
    device = device_of({"plant.reward_range": [0.5, 1]})
    device.tick(0)
    with pytest.raises(InputError, match="outside the reward_range"):
        device.tick(0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pendulum --as tasmota", "serves a room"),
        ("room --as tasmota,ikea", "one of tasmota, shelly"),
        ("room --as tasmota --rate 11", "at most 10"),
        ("room --as tasmota --topic a", "takes no"),
    ],
)
def test_a_mistake_in_serving_a_room_is_named(arguments, cause):
    assert cause in refusal("device", *arguments.split())
