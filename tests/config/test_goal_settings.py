"""The `[goal]` section: its messages, its schedules, its reward, and the past that its policy sees."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.commands import steps_of
from support.rooms import Room, SwitchedRoom, room_with

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.controller import Controller
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.goal.set_points import DAY_S, NEVER_STEPS
from rtpace.core.snapshot import HeldPolicy
from rtpace.cython_ext.control import Totals
from rtpace.sim.chain import Chain

QUICK = {"run.virtual": True, "tce.enabled": False}
AT_RANDOM = QUICK | {"learner.algorithm": "random"}
TRACK = "track.temperature = 21\n"
DAILY = {"range": [10, 25], "schedule": {"22:00": 16, "6:30": 21}}
HOUR_S = 3600


def goal_in(text, plant="Room"):
    Path("room.toml").write_text(f'plant.class = "support.rooms:{plant}"\n[goal]\n{text}', "utf-8")
    return prepare("room.toml").header.spec.goal


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (TRACK, "track.temperature = { to = 21.0 }"),
        ('track.temperature = "21"', TRACK),
        ('track.temperature = { to = "21", range = ["5", "25"] }', "track.temperature = { to = 21, range = [5, 25] }"),
        ('track.temperature = "wanted"', 'track.temperature = { to = "wanted" }'),
        ("within.temperature = [15, 25]", "within.temperature = { low = 15, high = 25 }"),
        ('track.temperature.schedule = { "6:30" = "21" }', 'track.temperature.schedule = { "06:30:00" = 21 }'),
    ],
)
def test_what_people_type_means_the_same(typed, meant):
    assert goal_in(typed) == goal_in(meant)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "a goal needs a reading to track"),
        ("track.Temperature = 21", "goal.track names 'Temperature', which is not one of temperature, wanted"),
        ("track.temperature = true", "goal.track.temperature.to: input should be a number"),
        ("track.temperature = nan", "goal.track.temperature.to: input should be a"),
        ('track.temperature = "21,5"', "to is '21,5', which is no number, nor one of temperature, wanted"),
        ('track.temperature = "temperature"', "temperature holds a set point, so it cannot be tracked"),
        ("track.temperature = { target = 21 }", "target is not a setting"),
        ("track.temperature = { weight = 2 }", "goal.track.temperature.to is missing"),
        ("track.temperature.schedule = { 60 = 21 }", "goal.track.temperature.to is missing"),
        ("track.temperature = { to = 21, range = [25, 15] }", "range must be [lowest, highest], not [25, 15]"),
        ("track.temperature = { to = 26, range = [15, 25] }", "26 is no set point for temperature"),
        (TRACK + "within.temperature.high = 20", "allow at most 20. It lies outside goal.within.temperature"),
        (
            TRACK + "[fallback]\naction = 0\nlimits.temperature = { low = 20, margin = 2 }",
            "at least 22. It lies outside fallback.limits.temperature with its margin",
        ),
        (
            "track.temperature = { to = 9, range = [15, 25] }\nwithin.temperature.high = 30",
            "outside goal.track.temperature.range",
        ),
        ("track.temperature.schedule = { 6.30 = 21 }", "schedule: each time needs quotes"),
        ("track.temperature = { to = 21, weight = 0 }", "equal to 1e-30, not 0"),
        ("track.temperature = { to = 21, range = 25 }", "range: input should be a list, not 25"),
        ('track = ["temperature"]', "goal.track: input should be a table"),
        (TRACK + "fallback.action = 0", "goal.fallback is not a setting (did you mean the section [fallback]?)"),
        ("track.temperature = { range = [15, 25], schedule = { 0 = 20, 60 = 30 } }", "30 is no set point"),
        ('track.temperature = { to = "wanted", schedule = { 0 = 20 } }', "so it can have no schedule"),
        ('track.temperature.schedule = { "24:00" = 20 }', "has '24:00', where \"HH:MM\" or the seconds"),
        ('track.temperature.schedule = { "6:30 pm" = 20 }', "has '6:30 pm', where"),
        ('track.temperature = { to = 20, schedule = { "6.30" = 21 } }', 'write a time of day as "HH:MM"'),
        ("track.temperature = { to = 20, schedule = { 0630 = 21 } }", "or seconds as 630"),
        ("track.temperature.schedule = { -1 = 20 }", "has '-1', where"),
        ("track.temperature.schedule = { 0 = true }", "schedule: input should be a number"),
        ('track.temperature.schedule = { "6:30" = 20, "06:30" = 21 }', "has the time '06:30' twice"),
        ('track.temperature.schedule = { "6:30" = 20, 0 = 21 }', "mixes times of day with seconds"),
        ("within.level = [1, 2]", "goal.within names 'level'"),
        ("within.temperature = {}", "goal.within.temperature needs low, high or both"),
        ("within.temperature = [25, 15]", "leaves no room between low and high"),
        ("within.temperature = 25", "goal.within.temperature: input should be [low, high], or a table"),
        (TRACK + "costs.heater.move = 1", "goal.costs names 'heater', which is not one of power"),
        (TRACK + "costs.power.move = -1", "goal.costs.power.move: input should be greater"),
    ],
)
def test_a_wrong_goal_is_named(text, complaint):
    with pytest.raises(rtpace.InputError, match=re.escape(complaint)):
        goal_in(text)


def numbered(count):
    return ("temperature", *(f"x{at}" for at in range(1, count)))


NAMED = {"action_range": None, "actions": ("off", "low", "high")}


@pytest.mark.parametrize(
    ("plant", "settings", "complaint"),
    [
        (Room, {"plant.reward_range": [-1, 0]}, "a goal takes the place of plant.reward_range"),
        (Room, {"metric.features": lambda observation, context: [0]}, "takes the place of metric.features"),
        (Chain, {}, "this plant has only numbered states"),
        (room_with(observations=("temperature", "last_power")), {}, "adds an observation last_power"),
        (room_with(observations=numbered(63)), {}, "at most 64 observations, its own included, and there are 65"),
        (room_with(observations=numbered(17)), {}, "at most 16 readings, and there are 17"),
        (room_with(observations=numbered(9)), {f"goal.within.x{at}": [0, 1] for at in range(1, 9)}, "at most 8 read"),
        (room_with(**NAMED), {}, "how much each of the 3 actions does"),
        (room_with(**NAMED, action_values=[[0, 1], [1, 1], [2, 1]]), {}, "the output action_1 has one value"),
        (room_with(**NAMED, action_values=np.arange(15).reshape(3, 5)), {}, "at most 4 outputs, and there are 5"),
        (room_with(period_s=-1), {}, "period_s must be from 1e-9 to 1e9 seconds, or None, not -1"),
        (room_with(period_s="60"), {}, "period_s must be"),
        (room_with(can_terminate=True), {"learner.algorithm": "concurrent"}, "would learn to end episodes"),
    ],
)
def test_a_plant_that_does_not_fit_a_goal_is_named(plant, settings, complaint):
    with pytest.raises(rtpace.InputError, match=re.escape(complaint)):
        prepare(plant, {"goal.track.temperature": 21} | settings)


def set_points_of(track):
    return prepare(Room, {"goal.track.temperature": track}).stations[0].set_points


def at(set_points, day, hour):
    return set_points.observe(0.0, day * DAY_S + hour * HOUR_S)


def test_a_daily_schedule_goes_on_across_midnight():
    set_points = set_points_of(DAILY)
    seen = [at(set_points, *time) for time in ((0, 0), (0, 6.5), (0, 21.99), (0, 23), (1, 1), (1, 7))]
    assert seen == [[16, 21, 390], [21, 16, 930], [21, 16, 1], [16, 21, 450], [16, 21, 330], [21, 16, 900]]


def test_a_schedule_in_seconds_follows_the_plants_own_time_through_episodes():
    track = {"goal.track.temperature": {"to": 15, "schedule": {300: 20, 120: 18}}, "plant.episode_steps": 3}
    steps = steps_of(rtpace.run_plant(Room, settings=AT_RANDOM | track | {"run.steps": 7}).folder)
    assert steps["obs_2"].tolist() == [15, 15, 18, 18, 18, 20, 20]
    assert steps["obs_3"].tolist() == [18, 18, 20, 20, 20, 20, 20]
    assert steps["obs_4"].tolist() == [2, 1, 3, 2, 1, NEVER_STEPS, NEVER_STEPS]


def test_an_order_stands_until_the_next_entry():
    set_points = set_points_of(DAILY)
    at(set_points, 0, 21)
    set_points.order({"temperature": 19})  # after 22:00, while the rig was silent
    assert [at(set_points, *time)[:2] for time in ((0, 23), (1, 6), (1, 6.5))] == [[19, 21], [19, 21], [21, 16]]
    assert at(set_points, 1, 6)[0] == 16 and not set_points.standing()


@pytest.mark.parametrize(
    ("track", "times", "expected", "reason"),
    [
        (DAILY, [(100, 21)], [23], ""),
        (DAILY | {"weight": 3, "range": [0, 30]}, [(100, 21), (100, 22)], [23, 16], ""),
        pytest.param(DAILY, [(101, 12)], [21], "", id="the schedule has moved on"),
        pytest.param(DAILY, [(0, 0), (100, 13), (100, 22)], [23, 23, 16], "", id="a clock that starts in 1970"),
        (DAILY | {"schedule": {"22:00": 16, "6:30": 20}}, [(100, 13)], [20], "another `to` or schedule"),
        (DAILY | {"range": [10, 22]}, [(100, 13)], [21], "23 is no set point"),
    ],
)
def test_what_a_restart_makes_of_an_order(track, times, expected, reason):
    before, after = set_points_of(DAILY), set_points_of(track)
    before.order({"temperature": 23})
    at(before, 100, 12)
    reasons = after.resume(before.standing())
    assert len(reasons) == bool(reason) and reason in "".join(reasons)
    assert [at(after, *time)[0] for time in times] == expected


def test_a_set_point_that_the_plant_supplies_cannot_be_ordered():
    with pytest.raises(rtpace.InputError, match="comes from the plant itself"):
        set_points_of("wanted").order({"temperature": 20})


def test_the_reward_is_as_computed_by_hand():
    goal = {
        "track": {"temperature": {"weight": 2, "schedule": {0: 17, 600: 19}}},
        "within": {"temperature": [16.5, 19.5]},
        "costs": {"power": {"move": 3, "use": 0.5}},
    }
    settings = AT_RANDOM | {"goal": goal, "run.steps": 60, "plant.episode_steps": 25}
    steps = steps_of(rtpace.run_plant(Room, settings=settings).folder)
    reached, power = steps["next_obs_0"], 50 * steps["action"]
    outside = (reached - 19.5).clip(0) + (16.5 - reached).clip(0)
    error = np.abs(reached - np.where(np.arange(60) < 10, 17, 19))
    cost = 2 * error + 20 * outside + 0.03 * np.abs(np.diff(power, prepend=0)) + 0.005 * power
    assert (reached > 19.5).any() and (reached < 16.5).any()
    np.testing.assert_allclose(steps["reward"], -cost)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("form", [list, tuple, np.array, lambda x: (x, 7.0, False), lambda x: (x, None, False, False)])
def test_a_step_may_return_its_observation_alone(count, form):
    plant = room_with(
        observations=numbered(count),
        reset=lambda self, rng: [0.0] * count,
        step=lambda self, observation, action, rng: form((observation + 1).tolist()),
    )
    result = rtpace.run_plant(plant, settings=AT_RANDOM | {"goal.track.temperature": 5, "run.steps": 3})
    assert rtpace.load_run(result.folder).steps["reward"].tolist() == [-4, -3, -2]


def test_two_named_actions_count_as_off_and_on():
    assert prepare(SwitchedRoom, {"goal.track.temperature": 21}).header.spec.goal.levels == ((0,), (1,))


@pytest.mark.slow
def test_a_gymnasium_environment_is_held_at_a_set_point():
    gymnasium = pytest.importorskip("gymnasium")

    class Tank(gymnasium.Env):
        observation_space, action_space, dt = gymnasium.spaces.Box(-9, 9), gymnasium.spaces.Box(0, 2), 5.0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.level = np.zeros(1)
            return self.level, {}

        def step(self, action):
            self.level = 0.9 * self.level + 0.2 * action + self.np_random.normal(0, 0.002)
            return self.level, 1000.0, False, False, {}

    goal = {"goal.track.obs_0": {"schedule": {0: 1, 500: 2}}, "run.steps": 160}
    steps = steps_of(rtpace.run_plant(Tank, settings=QUICK | goal).folder)
    assert steps["obs_1"][[99, 100]].tolist() == [1, 2]
    assert -0.05 < steps["reward"][-30:].mean() < 0


def test_the_replayed_past_is_the_one_that_the_controller_saw(monkeypatch):
    setup, rng = prepare(Room, {"goal.track.temperature": 21, "plant.episode_steps": 70}), np.random.default_rng(0)
    held, station, seen, samples = HeldPolicy(setup.header.epoch), setup.stations[0], [], []
    monkeypatch.setattr(held.policy, "decide", lambda inputs, *_: seen.append(inputs.copy()) or (0.0,))

    def state(observation):
        return station.reader.read(observation, lambda _: None, False)

    for boot, count in enumerate([700, 40]):
        controller, now = (
            Controller(station, held, 0, boot, Totals(station.reader.layout.dtype, 1, 1, 1)),
            rng.normal(size=4),
        )
        for _ in range(count):
            missed = int(rng.choice([0, 1, 3, 8, 9], p=[0.96, 0.015, 0.015, 0.005, 0.005]))
            if missed or (controller.step == 0 and rng.random() < 0.5):  # a gap, or a reset
                now = rng.normal(size=4)
            elif rng.random() < 0.05:  # an order between two steps
                now = now + np.array([0, 0, 1, 0])
            decision = controller.decide(state(now), controller.arbiter.judge(now.tolist()), True, missed)
            now = rng.normal(size=4)
            samples.append(controller.record(decision, 0.0, state(now), False, False, (0, 0, 0, missed)))
    steps = setup.header.layout.records(b"".join(samples))
    known = np.isfinite(np.reshape(seen, (len(seen), RECALL_STEPS, 4))[:, :, 0]).sum(axis=1)
    assert known.max() == RECALL_STEPS and (known == 1).sum() > 4 and np.diff(known).max() > 3
    for rows in (range(len(steps)), range(5, len(steps), 150), rng.permutation(len(steps))[:40].tolist()):
        replayed = list(held.policy.new_recall().replayed(steps, rows))
        np.testing.assert_array_equal(replayed, [seen[row] for row in rows])
