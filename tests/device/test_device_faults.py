"""A supervisor and a device on a link that loses, repeats, delays and reorders, checked against what the rig did."""

import heapq
import itertools
import random
from collections import Counter

import pytest
from support.device_rigs import oven, supervisor_of

from rtpace.core.samples import Chooser
from rtpace.device.adapter import Command, Report
from rtpace.device.protocol.firmware import Firmware

PERIOD_US, EXPIRY_US, TICKS, SAFE = 100_000, 300_000, 60, 0


class World:
    """Each reading is its tick's place in `ticks`, so a sample says which ticks it claims to join."""

    def __init__(self, seed, setup):
        self.rng = rng = random.Random(seed)
        self.ticks, self.outputs, self.samples, self.asked = [], [(0, SAFE)], [], {}
        self._answers = []
        episode_steps = rng.choice([7, None])
        self.supervisor = supervisor_of(setup, self._answers.append, self.samples.append, episode_steps=episode_steps)
        self._loss, self._repeat, self._delay = (rng.choice([0, 0.05, 0.3]) for _ in range(3))
        self._events, self._order, self._power_ups = [], itertools.count(), itertools.count()
        self._firmware = Firmware(next(self._power_ups), 3, SAFE, 0)
        self._at(PERIOD_US, "tick")

    def run(self):
        while len(self.ticks) < TICKS:
            now_us, _, event = heapq.heappop(self._events)
            if isinstance(event, Report):
                self.supervisor.on_report(event)
                command = self._answers.pop() if self._answers else None
                if isinstance(command, Command):
                    self.asked[int(event.signals[0])] = command.action
                self._send(now_us, command)
                continue
            self._firmware.expire(now_us)
            self._watch_outputs(now_us)
            if event == "tick":
                self._tick(now_us)
            elif event != "timer":
                self._firmware.receive(event, now_us)
            self._watch_outputs(now_us)
        return self

    def _tick(self, now_us):
        rng = self.rng
        if rng.random() < 0.02:
            self._firmware = Firmware(next(self._power_ups), 3, SAFE, now_us - PERIOD_US)
        self._firmware.episode += rng.random() < 0.02  # the rig resets by itself
        report = self._firmware.report(now_us, (float(len(self.ticks)),), 0.0)
        self.ticks.append((now_us, report.power_up, self._firmware.episode))
        self._send(now_us, report)
        self._at(now_us + EXPIRY_US, "timer")
        stretch = rng.uniform(0.5, 4) if rng.random() < 0.1 else rng.uniform(0.95, 1.05)
        self._at(now_us + round(PERIOD_US * stretch), "tick")

    def _send(self, now_us, message):
        rng = self.rng
        for _ in range((message is not None) * ((rng.random() >= self._loss) + (rng.random() < self._repeat))):
            longest_us = rng.choice([1, 6]) * PERIOD_US if rng.random() < self._delay else 5000
            self._at(now_us + rng.randrange(1, longest_us), message)

    def _at(self, time_us, event):
        heapq.heappush(self._events, (time_us, next(self._order), event))

    def _watch_outputs(self, now_us):
        if self._firmware.action != self.outputs[-1][1]:
            self.outputs.append((now_us, self._firmware.action))

    def actions_during(self, start_us, end_us):
        first = [action for time_us, action in self.outputs if time_us <= start_us][-1]
        return {first, *(action for time_us, action in self.outputs if start_us < time_us < end_us)}


def check(world, steps, at_next_tick):
    assert len(set(steps["obs"][:, 0])) == len(steps), "a transition was counted twice"
    for step in steps:
        before, after = int(step["obs"][0]), int(step["next_obs"][0])
        (start_us, *identity), (end_us, *next_identity) = world.ticks[before], world.ticks[after]
        assert after == before + 1 and identity == next_identity
        assert abs(end_us - start_us - PERIOD_US) <= 0.1 * PERIOD_US
        if at_next_tick:
            assert world.actions_during(start_us, end_us) == {step["obs"][1]}
            assert world.actions_during(end_us, end_us) == {step["action"]} == {step["next_obs"][1]}
        else:
            assert world.actions_during(start_us + PERIOD_US // 4, end_us) == {step["action"]}
        assert (step["chooser"] == Chooser.POLICY) == (world.asked[before] == step["action"])
    for (start_us, action), (end_us, _) in itertools.pairwise(world.outputs):
        wanted = (world.ticks[tick][0] for tick, asked in world.asked.items() if asked == action)
        assert action == SAFE or any(0 < end_us - tick_us <= EXPIRY_US for tick_us in wanted), start_us


@pytest.mark.slow
def test_no_false_transition_and_no_expired_action_in_1000_seeds():
    setups = [oven({"device.apply": apply, "device.resets": resets}) for apply in ("now", "next") for resets in (0, 1)]
    dropped, choosers = Counter(), Counter()
    for seed in range(1000):
        setup = setups[seed % 4]
        world = World(seed, setup).run()
        steps = setup.header.layout.records(b"".join(world.samples))
        check(world, steps, setup.config.device.apply == "next")
        dropped += world.supervisor.statistics.dropped
        choosers.update(steps["chooser"].tolist())
    assert len(dropped) == 7 and min(dropped.values()) > 100, dropped
    assert choosers[Chooser.POLICY] > 10_000 and choosers[Chooser.OTHER] > 1000
