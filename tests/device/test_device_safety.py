"""Limits, minimum times, episodes and the operator's stop: a supervisor and a device on a perfect link."""

import itertools

import numpy as np
import pytest
from support.device_rigs import oven, supervisor_of

from rtpace.core.samples import Chooser
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.adapter import BadReportError, Command, SafeCommand
from rtpace.device.protocol.firmware import Firmware
from rtpace.device.supervision.backlog import MAX_WAITING_TICKS
from rtpace.learners.publisher import Publisher

OFF, HEAT, COOL = range(3)
TOO_COLD = {"of": "temperature", "below": 5, "action": "heat", "rearm": True, "margin": 2}


class Loop:
    def __init__(self, settings=None, policy=None, **duty):
        self.setup = oven(settings)
        self.now_us, self.samples, self.commands = 0, [], []
        self.supervisor = supervisor_of(self.setup, self._send, self.samples.append, policy, **duty)
        self.firmware = Firmware(1, 3, OFF, 0)

    def tick(self, temperature=20.0, reward=0.0, **flags):
        """Returns the action that is in force after the answer."""
        self.now_us += 100_000
        self.firmware.expire(self.now_us)
        self.supervisor.on_report(self.firmware.report(self.now_us, (temperature,), reward, **flags))
        return self.firmware.action

    def _send(self, command):
        self.commands.append(command)
        self.firmware.receive(command, self.now_us + 1000)

    @property
    def steps(self):
        return self.setup.header.layout.records(b"".join(self.samples))


def test_a_limit_applies_its_own_action_until_it_clears_and_teaches_the_worst_return():
    loop = Loop({"device.limits.too_cold": TOO_COLD})
    assert [loop.tick(temperature) for temperature in (6, 4, 3, 5.5, 6.9)][1:] == [HEAT] * 4
    loop.tick(7), loop.tick(8)
    steps = loop.steps
    assert steps["obs"].ravel().tolist() == [6, 7] and steps["episode"].tolist() == [0, 1]
    assert steps["terminated"].tolist() == [True, False]
    assert steps["reward"][0] == pytest.approx(-10) == loop.setup.header.epoch.recipe.reading.lowest


def test_a_limit_that_does_not_rearm_holds_the_safe_action_until_a_start():
    loop = Loop({"device.limits.too_cold": TOO_COLD | {"rearm": False}})
    assert [loop.tick(temperature) for temperature in [4] + [20] * 20] == [HEAT] + [OFF] * 20
    assert not loop.samples and "too_cold" in loop.supervisor.activity
    loop.supervisor.on_holds(False, set())
    assert {loop.tick() for _ in range(30)} == {OFF, HEAT, COOL}


@pytest.mark.parametrize(
    ("changes", "resets_while_beyond", "resets_after"),
    [({"action": "off"}, 1, 0), ({"action": "heat"}, 0, 1), ({"action": "off", "rearm": False}, 0, 0)],
)
def test_a_reset_may_bring_the_rig_back_only_where_the_limit_asks_for_no_more(
    changes, resets_while_beyond, resets_after
):
    loop = Loop({"device.limits.too_cold": TOO_COLD | changes, "device.resets": True})
    loop.tick(), loop.tick(), loop.tick()
    for temperature, resets in ((4, resets_while_beyond), (20, resets_after)):
        episode = loop.firmware.episode
        for _ in range(5):
            loop.tick(temperature)
        assert loop.firmware.episode - episode == resets
    assert (loop.supervisor.activity == "running") == changes.get("rearm", True)


@pytest.mark.parametrize("action", ["off", "heat"])
def test_a_reset_that_passes_through_a_limit_is_not_started_again(action):
    loop = Loop({"device.limits.too_cold": TOO_COLD | {"action": action}, "device.resets": True})
    loop.tick(), loop.tick(20, ready=False), loop.tick(4, ready=False), loop.tick(20, ready=False), loop.tick()
    assert loop.firmware.episode == 1 and loop.supervisor.activity == "running"


def test_a_rig_is_reset_after_its_device_reboots():
    loop = Loop({"device.resets": True})
    loop.tick(), loop.tick(), loop.tick()
    loop.firmware = Firmware(2, 3, OFF, loop.now_us)
    assert loop.tick(33) == OFF and loop.commands[-1].reset
    loop.tick(21), loop.tick(22)
    assert loop.steps["obs"].ravel().tolist() == [20, 21] and loop.steps["episode"].tolist() == [0, 1]


def test_a_limit_on_derived_state_gives_the_safe_action_while_the_history_is_missing_and_stays_tripped():
    limit = {"of": "speed", "above": 10, "action": "cool", "rearm": True, "margin": 8}
    loop = Loop({"device.derived.speed": {"kind": "rate", "of": "temperature"}, "device.limits.runaway": limit})
    loop.tick(20)
    assert loop.tick(30) == COOL
    loop.firmware.tick += 1
    assert [loop.tick(30), loop.tick(30.5)] == [OFF, COOL]


@pytest.mark.parametrize("reward", [-0.9, 0.9])
def test_a_learner_neither_keeps_retrying_a_limit_nor_seeks_it_out(reward):
    """With a reward below 0, ending the episode would be attractive if it cost only one bad step."""
    settings = {"device.limits.too_cold": TOO_COLD | {"margin": 0}, "metric.lipschitz": 100}
    header = oven(settings).header
    learner, policy = Publisher(header.task, header.epoch), HeldPolicy(header.epoch)
    loop, temperature, hits = Loop(settings, policy), 5, []
    for _ in range(400):
        known = len(loop.samples)
        action = loop.tick(temperature, reward)
        temperature = min(8, temperature + (0, 1, -1)[action])
        learner.ingest(loop.steps[known:])
        policy.adopt(learner.publish()[0])
        hits.append(temperature < 5)
    assert (sum(hits), sum(hits[200:])) == (1, 0)


@pytest.mark.parametrize("apply", ["now", "next"])
def test_minimum_on_and_off_times(apply):
    loop = Loop({"device.min_on_s.heat": 0.5, "device.min_off_s.heat": 0.8, "device.apply": apply})
    heating = [loop.tick() == HEAT for _ in range(1000)]
    runs = [(is_on, len(list(ticks))) for is_on, ticks in itertools.groupby(heating)][:-1]
    assert min(length for is_on, length in runs if is_on) == 6
    assert min(length for is_on, length in runs if not is_on) == 9
    assert (loop.steps["mask"].ravel() >> loop.steps["action"] & 1).all()


def test_an_action_that_came_and_went_unseen_still_starts_its_off_time():
    loop = Loop({"device.min_off_s.heat": 2.0})
    while loop.tick() != HEAT:
        pass
    loop.firmware.tick += 9
    loop.now_us += 900_000
    assert HEAT not in [loop.tick() for _ in range(20)]


def test_the_first_interval_of_a_boot_does_not_count_towards_an_off_time():
    loop = Loop({"device.min_off_s.heat": 60.0})
    loop.tick()
    loop.firmware = Firmware(2, 3, OFF, -(10**9))
    assert HEAT not in [loop.tick() for _ in range(50)]


def test_between_episodes_the_safe_action_holds_until_the_rig_is_ready():
    loop = Loop({"device.resets": True, "device.ready.temperature": [15, 25]}, episode_steps=3, episodes=2)
    for _ in range(2):
        assert loop.tick(40) == OFF and loop.commands[-1].reset
        assert [loop.tick(20, ready=False), loop.tick(30), loop.tick(26)] == [OFF] * 3
        loop.tick(21), loop.tick(22), loop.tick(23)
    loop.tick(40)
    assert loop.steps["obs"].ravel().tolist() == [21, 22, 23] * 2 and loop.firmware.episode == 2
    assert loop.steps["truncated"].tolist() == [False, False, True] * 2
    assert loop.supervisor.controller.finished and loop.commands[-1] == SafeCommand()


def test_a_rig_that_never_resets_loses_no_step_between_episodes():
    loop = Loop(episode_steps=2)
    for temperature in range(6):
        loop.tick(temperature)
    assert loop.steps["obs"].ravel().tolist() == [0, 1, 2, 3, 4] and loop.steps["episode"].tolist() == [0, 0, 1, 1, 2]
    assert not any(command.reset for command in loop.commands)


def test_the_device_can_end_an_episode():
    loop = Loop({"device.terminates": True, "device.resets": True})
    loop.tick(), loop.tick(1), loop.tick(2, end="terminated"), loop.tick(3), loop.tick(4)
    assert loop.steps[["terminated", "episode"]].tolist() == [(True, 0), (False, 1)] and loop.firmware.episode == 2


def test_the_operator_outranks_a_limit_and_nothing_is_learned_meanwhile():
    loop = Loop({"device.limits.too_cold": TOO_COLD})
    assert loop.tick(0) == HEAT
    loop.supervisor.on_holds(True, set())
    assert [loop.tick(temperature) for temperature in (0, 20, 20, 20)] == [OFF] * 4 and not loop.samples


def test_a_bad_message_brings_the_safe_action_at_once():
    loop = Loop({"device.ranges.temperature": [0, 100]})
    for spoil in (
        lambda: loop.tick(-127),
        lambda: loop.supervisor.on_bad_message(BadReportError("not JSON", "")),
    ):
        while loop.tick() == OFF:
            pass
        spoil()
        assert loop.firmware.action == OFF
    assert loop.supervisor.statistics.bad_messages == {"out of range": 1, "not JSON": 1}


def test_a_shadow_learns_the_other_controllers_actions_and_sends_nothing():
    loop = Loop({"device.limits.too_cold": TOO_COLD | {"rearm": False}, "device.resets": True}, shadow=True)
    for temperature, action in [(20, OFF), (21, HEAT), (4, COOL), (20, HEAT), (19, COOL)]:
        loop.firmware.receive(Command(1, loop.firmware.tick, action, 1000), loop.now_us + 1000)
        loop.tick(temperature)
    assert loop.steps["action"].tolist() == [HEAT, COOL, COOL] and np.all(loop.steps["chooser"] == Chooser.OTHER)
    loop.supervisor.on_bad_message(BadReportError("not JSON", ""))
    assert loop.commands == []


def test_a_latch_pauses_a_reset_that_is_under_way():
    loop = Loop({"device.limits.too_cold": TOO_COLD | {"action": None, "rearm": False}, "device.resets": True})
    loop.tick(), loop.tick(20, ready=False)
    assert loop.commands[-1] != SafeCommand()
    loop.tick(4, ready=False), loop.tick(20, ready=False)
    assert loop.commands[-2:] == [SafeCommand()] * 2


def test_a_rig_with_a_limit_on_a_rate_is_reset_and_then_controlled():
    limit = {"of": "speed", "above": 1000, "rearm": True}
    rate = {"kind": "rate", "of": "temperature"}
    loop = Loop({"device.derived.speed": rate, "device.limits.runaway": limit, "device.resets": True})
    loop.tick(30), loop.tick(25, ready=False), loop.tick(22, ready=False)
    assert SafeCommand() not in loop.commands
    loop.tick(20), loop.tick(21), loop.tick(22)
    assert loop.firmware.episode == 1 and loop.steps["obs"][:, 0].tolist() == [21]


def test_a_burst_is_learned_whole_and_only_its_newest_report_is_answered():
    loop, calls = Loop({"device.reward": lambda *_: 0.5, "device.expiry_s": 9}), []
    loop.supervisor.backlog._start = calls.append
    for temperature in range(5):
        loop.tick(temperature)
    while calls:
        loop.supervisor.backlog.finish(calls.pop().run())
    assert [command.tick for command in loop.commands] == [0, 4]
    assert loop.steps["obs"].ravel().tolist() == [0, 1, 2, 3]


def test_reports_do_not_pile_up_behind_code_that_hangs():
    loop = Loop({"device.reward": lambda *_: 0.5})
    loop.supervisor.backlog._start = lambda call: None
    for _ in range(MAX_WAITING_TICKS + 2):
        loop.tick()
    assert loop.supervisor.backlog.is_empty and "device.reward is slower" in loop.supervisor.activity
    assert loop.commands[-1][1:3] == (loop.firmware.tick, OFF)


def test_a_dead_thermometer_does_not_heat_past_a_limit_that_cannot_see():
    frost = {"device.limits.too_cold": TOO_COLD, "device.ranges.temperature": [-20, 150]}
    assert Loop(frost).tick(-127) == HEAT
    loop = Loop(frost | {"device.limits.too_hot": {"of": "temperature", "above": 80, "rearm": True}})
    assert [loop.tick(-127), loop.tick(6), loop.tick(-127)] == [OFF, HEAT, OFF]


@pytest.mark.parametrize("limits", [{}, {"runaway": {"of": "speed", "above": 1000, "rearm": True}}])
def test_an_episode_starts_at_its_first_ready_report_while_derived_values_fill(limits):
    rate = {"kind": "rate", "of": "temperature", "ticks": 3}
    settings = {"device.derived.speed": rate, "device.limits": limits, "device.resets": True}
    drifting = Loop(settings | {"device.ready.temperature": [20, 22]})
    for temperature in (30, 21, 23, 25, 27, 29):
        drifting.tick(temperature)
    assert drifting.steps["obs"][:, 0].tolist() == [27]
    ending = Loop(settings | {"device.terminates": True})
    ending.tick(), ending.tick(), ending.tick(end="terminated"), ending.tick(end="terminated")
    assert ending.firmware.episode == 2
