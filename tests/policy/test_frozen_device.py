"""A device's frozen policy applies its limits as the live controller does: as a file, when served, and as C."""

import ctypes
import io
import json
import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.c_policies import c_decision
from support.commands import cli
from support.device_rigs import oven, supervisor_of

import rtpace
from rtpace.core.safety import Limit
from rtpace.device.adapter import Command, Report
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.policy.c_export import write_c
from rtpace.policy.serve import answers

OFF, HEAT, COOL = range(3)
LIMITS = {
    "device.ranges.temperature": [-20, 150],
    "device.limits.hot": {"of": "temperature", "above": 80, "action": "cool", "rearm": False, "margin": 5},
    "device.limits.frost": {"of": "temperature", "below": 5, "action": "heat", "rearm": True, "margin": 3},
}
RATE = {
    "device.derived.warming": {"kind": "rate", "of": "temperature", "ticks": 2},
    "device.limits.runaway": {"of": "warming", "above": 350, "rearm": True, "margin": 100},
}
FALLBACK = {"fallback.action": "off", "fallback.limits.temperature": {"high": 75, "margin": 5}}


def learn(settings, folder="run"):
    """A run's folder, from an oven that likes 40 degrees."""
    setup, samples, commands, temperature = oven(settings | {"metric.radius": 3}), [], [], 20.0
    supervisor, rng = supervisor_of(setup, commands.append, samples.append, shadow=True), random.Random(0)
    for tick in range(3000):
        action = rng.randrange(3)
        temperature = min(78, max(8, temperature + (-0.5, 6, -5)[action]))
        supervisor.on_report(Report(1, tick, 1e5, (temperature,), action, 1 - abs(temperature - 40) / 40, lag_us=1))
    Path(folder).mkdir()
    with Journal.create(Path(folder), setup.header) as journal:
        learner = JournalledLearner(journal, 0, writes_steps=True)
        learner.ingest(b"".join(samples))
        learner.publish()
        learner.commit()
    return setup


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, RATE, RATE | FALLBACK], ids=["limits", "rate", "fallback"])
def test_the_live_policy_the_file_and_the_c_give_the_same_actions(more, compiled):
    setup = learn(LIMITS | more)
    rtpace.freeze("run", "oven.npz")
    rtpace.freeze("oven.npz", "oven.c")
    policy, library, commands = rtpace.load_policy("oven.npz"), compiled("oven.c"), []
    live = supervisor_of(setup, commands.append, lambda sample: None, rtpace.load_policy("oven.npz").held)
    rng, recent, activities = random.Random(1), [math.nan] * 2, Counter()
    for tick in range(20_000):
        if rng.random() < 0.2:
            live.on_holds(False, set()), policy.start(), library.oven_start()
        odd = [5, 8, 75, 80, -127, 151, 65535, math.nan, math.inf, -math.inf]
        temperature = rng.choice(odd) if rng.random() < 0.05 else rng.uniform(0, 84)
        recent = [*recent[-2:], temperature if -20 <= temperature <= 150 else math.nan]
        warming = math.fsum([recent[2] - recent[1], recent[1] - recent[0]]) / 0.2
        observation = np.array([temperature, warming][: 1 + bool(more)], float)
        live.on_report(Report(1, tick, 1e5, (temperature,), OFF, 0.0))
        command, action = commands.pop(), policy.decide(observation)
        assert c_decision(library.oven_decide, observation) == action
        assert (command.action if isinstance(command, Command) else OFF) == (OFF if action is None else action)
        activities[live.activity.partition(":")[0], action] += 1
    expected = {("beyond limit hot", COOL), ("beyond limit frost", HEAT), ("safe until `rtpace start`", OFF)}
    expected |= {("safe", OFF), ("running", HEAT), ("running", COOL)}
    expected |= {("beyond limit runaway", OFF)} if more else set()
    expected |= {("running", None)} if "fallback.action" in more else set()
    assert all(activities[one] > 20 for one in expected), activities


def test_each_rig_can_have_its_own_memory_in_c(compiled):
    learn(LIMITS)
    rtpace.freeze("run", "oven.c")
    decide, memories = compiled("oven.c").oven_decide_with, [ctypes.create_string_buffer(3) for _ in range(2)]
    asked = [(0, 95.0), (1, 20.0), (0, 20.0)]
    assert [decide(memories[rig], np.array([x]).tobytes(), None) for rig, x in asked] == [COOL, HEAT, OFF]
    assert [memory.raw[0] for memory in memories] == [1, 0]


def test_serving_applies_the_limits_and_re_arms_on_request():
    learn(LIMITS)
    lines = ["[20]", "[nan]", '["err"]', "broken", "[95]", "[20]", '{"observation": [20], "start": true}']
    served = list(answers(rtpace.freeze("run", "oven.npz"), io.BytesIO("\n".join(lines).encode())))
    assert [answer["name"] for answer in served] == ["heat", "off", "off", "off", "cool", "off", "heat"]
    assert served[4] == {"action": COOL, "name": "cool", "tripped": ["hot"], "latched": ["hot"]}
    assert "not JSON" in served[3]["error"]
    (odd,) = answers(rtpace.load_policy("oven.npz"), io.BytesIO(b'{"observation": [95], "time": 5}'))
    assert odd == served[4]


def test_freezing_says_what_the_limits_do_and_how_to_compute_derived_inputs():
    learn(LIMITS | RATE | {"device.apply": "now", "device.min_on_s.heat": 0.1})
    said = cli("freeze", "run", "oven.c").err
    assert "Limit hot: cool when temperature is above 80, and then the safe action" in said
    assert "warming is temperature less its value 2 tick(s) ago, divided by 0.2 s" in said and "min_on_s" in said
    assert "observation[1] is observation[0] less its value 2 tick(s) ago" in Path("oven.c").read_text()


class Oven(rtpace.Plant):
    """Its thermometer starts beyond the limit."""

    observations, actions, episode_steps = ("temperature",), ("off", "heat", "cool"), 6

    def __init__(self):
        self.taken = []

    def reset(self, rng):
        return [85.0]

    def step(self, observation, action, rng):
        self.taken.append(action)
        return [observation[0] + (-1, 6, -6)[action]], action, False


def test_evaluating_on_a_simulated_plant_applies_the_devices_limits():
    learn(LIMITS)
    rtpace.freeze("run", "oven.npz")
    rtpace.evaluate("oven.npz", plant=(plant := Oven()), episodes=2)
    assert plant.taken == [COOL, COOL, OFF, OFF, OFF, OFF] * 2
    Path("simulated.toml").write_text(f'plant.class = "{__file__}:Oven"')
    from_run, from_file = (rtpace.evaluate(one, plant="simulated.toml", episodes=2) for one in ("run", "oven.npz"))
    assert from_run["episode_returns"] == from_file["episode_returns"] == [2 * COOL] * 2


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"safe_action": 3}, {"safe_action": None}, {"ranges": [[0, 1]] * 2}])
def test_a_file_whose_limits_do_not_fit_is_refused(change):
    learn(LIMITS)
    rtpace.freeze("run", "oven.npz")
    with np.load("oven.npz") as archive:
        description = json.dumps(json.loads(archive["description"].tobytes()) | change).encode()
        np.savez("bad.npz", **dict(archive) | {"description": np.frombuffer(description, np.uint8)})
    with pytest.raises(rtpace.InputError, match="damaged"):
        rtpace.load_policy("bad.npz")


@pytest.mark.slow
def test_the_file_and_the_c_agree_on_limits_of_any_kind_and_order(compiled):
    learn(LIMITS | RATE)
    policy, rng, actions = rtpace.freeze("run", "oven.npz"), random.Random(2), Counter()
    readings = [-127, -1, 3, 20, 20, 20, 20, 77, 90, 200, math.nan, math.inf]
    for trial in range(8):
        sides = [rng.choice([(-math.inf, 80), (5, math.inf)]) for _ in range(3)]
        limits = (
            Limit(rng.randrange(2), *ends, 4, str(n), 1 + n % 2, rng.random() < 0.5) for n, ends in enumerate(sides)
        )
        about = replace(policy.description, limits=tuple(limits), ranges=((-20, 150),) * 2, derivation=None)
        write_c(own := replace(policy, description=about), Path("odd.c"))
        library = compiled("odd.c", name=f"odd{trial}.so")
        for _ in range(1000):
            if rng.random() < 0.3:
                own.start(), library.odd_start()
            observation = np.array(rng.choices(readings, k=2), float)
            actions[action := own.decide(observation)] += 1
            assert c_decision(library.odd_decide, observation) == action
    assert min(actions[action] for action in (OFF, HEAT, COOL)) > 500
