"""Logs for a goal: what is derived from readings and outputs, and whether a PI loop's log spares the probing."""

from pathlib import Path

import numpy as np
import pytest
from support.commands import succeed, write_toml
from support.journals import read_run
from support.log_files import lines, read, write
from support.pages import report

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.goal.recall import bridge, missed_within_episode
from rtpace.core.policy import questions
from rtpace.learners.stored import restore
from rtpace.logs.tables.block import BLOCK_ROWS


class Bath(rtpace.Plant):
    """A lag of 20 steps behind a dead time of 2, at rest at 40 °C. It is never reset."""

    observations = ("T",)
    actions = ("Q",)
    action_range = ((0.0,), (100.0,))
    reward_range = (0, 1)
    can_terminate = False
    period_s = 10.0

    def __init__(self):
        self.temperature, self.pipe, self.reading = 40.0, [40.0, 40.0], [40.0]

    def reset(self, rng):
        return self.reading

    def step(self, observation, action, rng):
        self.pipe.append(float(action[0]))
        self.temperature += (20 + 0.5 * self.pipe.pop(0) - self.temperature) / 20
        self.reading = [self.temperature + rng.normal(0, 0.03)]
        return self.reading, 0.5, False


RUN = {"run.virtual": True, "tce.enabled": False, "run.rate_hz": 50, "plant.episode_steps": 40}
GOAL = RUN | {"goal.track.T.to": 45, "goal.costs.Q": {"move": 2, "use": 10}}
CHANGES = [40] * 20 + [46] * 70 + [38] * 70 + [50] * 70 + [42] * 70
SERIES = {"time": [0, 10, 20, 30], "T": [40, 41, 43, 44], "Q": [30, 50, 20, 0]}
FIELDS = ("obs", "action_values", "reward", "next_obs", "truncated", "episode", "step")


def pi_loop(set_points):
    """Rows of time, reading, set point and output, with the SIMC tuning."""
    bath, rng, integral, rows = Bath(), np.random.default_rng(0), 40.0, []
    for step, wanted in enumerate(set_points):
        error = wanted - bath.reading[0]
        output = min(max(integral + 8 * error, 0), 100)
        integral += 8 * error / 20 * (0 < output < 100)
        rows.append([10 * step, round(bath.reading[0], 3), wanted, round(output, 2)])
        bath.step(None, [output], rng)
    return rows


def pi_log(set_points):
    return write("pi.csv", lines([["Time (s)", "T", "T set point", "Q"], *pi_loop(set_points)]))


def breaks(samples, settings=GOAL):
    """How often the learner's series is cut."""
    goal = prepare(Bath, settings).header.spec.goal
    pairs = zip(samples["next_obs"], samples["obs"][1:], missed_within_episode(samples)[1:], strict=False)
    return sum(bridge(goal, *pair) is None for pair in pairs)


def events(signals):
    rows = [[name, value, time] for name, changes in signals.items() for time, value in changes]
    return write("events.csv", lines([["signal", "value", "time"], *rows]))


def test_every_shape_of_log_gives_the_goals_observations_and_reward():
    transitions = {"T": [40, 41, 43], "Q": [30, 50, 20], "next_T": [41, 43, 44], "reward": [7, 7, 7]}
    long = events({name: zip(SERIES["time"], SERIES[name], strict=True) for name in ("T", "Q")})
    for source in (SERIES, transitions, long):
        samples, account = read(source, Bath, GOAL)
        assert samples["obs"].tolist() == [[40, 45, 30], [41, 45, 30], [43, 45, 50]]
        assert samples["next_obs"].tolist() == [[41, 45, 30], [43, 45, 50], [44, 45, 20]]
        assert samples["reward"] == pytest.approx([-4 - 3, -2 - 0.4 - 5, -1 - 0.6 - 2])
        assert any("no T_set_point, 45 stands in" in note for note in account["notes"])
        assert any("replace them" in note for note in account["notes"]) == (source is transitions)


def test_a_logged_set_point_is_used():
    settings = RUN | {"goal.track.T.schedule": {"0": 45, "10": 50}, "goal.within.T": {"high": 60}}
    settings |= {"log.columns.T_set_point": "SP"}
    series = SERIES | {"T": [40, 41, 43, 62], "SP": [42, 42, 30, 30]}
    signals = {name: zip(series["time"], series[name], strict=True) for name in ("T", "Q")}
    for source in (series, events(signals | {"SP": [(-90_000, 42), (20, 30)]})):
        samples, _ = read(source, Bath, settings)
        assert samples["obs"][:, 1:3].tolist() == [[42, 42], [42, 42], [30, 30]]
        assert samples["next_obs"][:, 1].tolist() == [42, 30, 30]
        assert samples["reward"].tolist() == [-1, -1, -32 - 10 * 2]


def test_an_event_log_has_a_signal_for_each_output_and_averages_a_fast_one():
    readings = [(time, 30 + time) for time in range(0, 50, 10)]
    slow = [(time, time) for time in range(0, 50, 10)]
    fast = [(time + part, 80 * (part > 0)) for time in range(0, 50, 10) for part in (0, 5)]
    samples, _ = read(events({"T1": readings, "T2": readings, "Q1": slow, "Q2": [(0, 7)]}), "thermal")
    assert samples["action_values"].tolist() == [[0, 7], [10, 7], [20, 7], [30, 7]]
    samples, _ = read(events({"T1": readings, "T2": readings, "Q1": slow, "Q2": fast}), "thermal")
    assert samples["action_values"][:, 1] == pytest.approx([40] * 4)


def test_an_on_off_output_is_logged_by_name():
    class Switched(Bath):
        actions, action_range = ("off", "on"), None

    samples, _ = read({"T": [40, 41, 43, 44], "action": ["on", "off", "on", "on"]}, Switched, {"goal.track.T.to": 45})
    assert (samples["obs"][:, -1].tolist(), samples["next_obs"][:, -1].tolist()) == ([1, 1, 0], [1, 0, 1])


def test_series_stay_unbroken_across_blocks_and_plants():
    rng, count = np.random.default_rng(0), BLOCK_ROWS + 100
    log = {"plant": np.arange(count) % 2, "T": rng.normal(40, 1, count), "Q": rng.uniform(0, 100, count)}
    kept, _ = read(log, Bath, GOAL)
    assert len(kept) == count - 2
    for own in (kept[kept["boot"] == plant] for plant in (0, 1)):
        assert np.array_equal(own["obs"][1:], own["next_obs"][:-1])


@pytest.mark.slow
def test_a_short_gap_is_counted_and_a_long_one_or_a_reset_is_a_break():
    ticks = np.array([0, 1, 2, 4, 6, 7, 8, 30, 31, 32, 34, 35])
    log = {"time": 10 * ticks, "T": 40 + ticks, "Q": ticks, "episode": ticks > 32}
    samples, _ = read(log, Bath, GOAL)
    assert (samples["obs"][:, 0] - 40).tolist() == [0, 1, 6, 7, 30, 31, 34]
    assert samples["missed"].tolist() == [0, 0, 4, 0, 0, 0, 0]
    assert breaks(samples) == 2
    folder = rtpace.replay(log, Bath, settings=GOAL).folder
    for _ in range(2):  # only what is known for an export is replaced
        rtpace.export(folder, "gaps.csv")
    for source in (folder, "gaps.csv"):
        assert read(source, Bath, GOAL)[0]["missed"].tolist() == [0, 0, 4, 0, 0, 0, 0]


@pytest.mark.parametrize("apply", ["now", "next"])
def test_a_devices_steps_keep_their_own_rows_set_points(apply):
    rig = '[run]\nrate_hz = 1\n[goal]\ntrack.T = { to = 45 }\n[device]\nobservations = ["T"]\n'
    rig += f'apply = "{apply}"\noutputs.Q = {{ range = [0, 100], safe = 0 }}'
    rows = np.arange(12)
    log = {"plant": rows % 2, "T": rows, "T_set_point": rows + 30, "Q": rows}
    samples, _ = read(log, file := write("rig.toml", rig))
    place = prepare(file).header.spec.observations.index("T_set_point")
    assert len(samples) >= 8
    for side in ("obs", "next_obs"):
        assert (samples[side][:, place] == samples[side][:, 0] + 30).all()


def test_outputs_outside_their_range_or_in_other_units():
    log = {"T1": [30, 31, 32], "T2": [30, 31, 32], "Q1": [0, 0.5, 1], "Q2": [103, -2, 0]}
    with pytest.raises(rtpace.InputError, match=r"column 'Q2': 103 .*Q2 from 0 to 100.*clip it.*action_ranges\.Q2"):
        read(log, "thermal")
    samples, account = read(log, "thermal", {"log.action_tolerance": 0.5})
    assert samples["action_values"].tolist() == [[0, 100], [0.5, 0]]
    assert any("Q1 never passes 1" in note for note in account["notes"])
    milliamps = {"log.action_ranges": {"Q1": [0, 1], "Q2": [20, 4]}}
    samples, account = read(log | {"Q2": [4, 16, 20]}, "thermal", milliamps)
    assert samples["action_values"].tolist() == [[0, 100], [50, 25]]
    assert not any("never passes" in note for note in account["notes"])


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"Q": [255, 200, 180, 170]}, {}, "other units"),
        ({}, {"log.action_ranges.P": [0, 1]}, "log.action_ranges"),
        ({}, {"log.action_ranges.Q": [1, 1]}, "two different numbers"),
        ({"time": [0, 30, 60, 90]}, {}, "one row for each period"),
        ({"T": [40, 1e300, 43, 44]}, {}, "too large"),
        ({"T_set_point": [40, None, 40, 40]}, {}, "'T_set_point': it is empty"),
    ],
)
def test_refusals(change, settings, message):
    with pytest.raises(rtpace.InputError, match=message):
        read(SERIES | change, Bath, GOAL | settings)


def test_the_fallbacks_limits_are_judged_on_a_log():
    guard = {"fallback.action": "Q=0", "fallback.limits.T": {"high": 44, "margin": 2}, "goal.track.T.to": 41}
    samples, _ = read(SERIES, Bath, GOAL | guard)
    assert (samples["mask"].ravel().tolist(), samples["next_mask"].ravel().tolist()) == ([1, 1, 0], [1, 0, 0])


@pytest.mark.slow
def test_a_goals_run_reads_back_and_serves_another_goal_but_no_plain_reward():
    settings = RUN | {"goal.track.T.schedule": {"0": 45, "300": 50}, "run.steps": 50}
    folder = rtpace.run_plant(Bath, settings=settings).folder
    steps = read_run(folder).steps
    for source in (folder, "run.csv", "run.npz"):
        if source != folder:
            rtpace.export(folder, source)
        samples, account = read(source, Bath, settings)
        assert not account["notes"]
        assert all(np.array_equal(samples[name], steps[name]) for name in FIELDS)

    samples, _ = read(folder, Bath, RUN | {"goal.within.T": {"high": 41}})
    assert samples["reward"] == pytest.approx(-10 * (steps["next_obs"][:, 0] - 41).clip(min=0))
    assert np.array_equal(samples["obs"], steps["obs"][:, [0, -1]])
    with pytest.raises(rtpace.InputError, match="another goal, give the folder"):
        read("run.csv", Bath, GOAL)
    with pytest.raises(rtpace.InputError, match="its rewards came from a goal"):
        read(folder, Bath, RUN)


def test_a_run_with_no_goal_is_paid_anew_and_goes_on_across_its_episodes():
    papers = {"metric.lipschitz": 1, "metric.radius": 1, "learner.local_model": False, "run.steps": 100}
    folder = rtpace.run_plant(Bath, settings=RUN | papers).folder
    rtpace.export(folder, "run.csv")
    settings = RUN | {"goal.track.T.to": 45}
    for source in (folder, "run.csv"):
        samples, _ = read(source, Bath, settings)
        assert samples["reward"] == pytest.approx(-abs(read_run(folder).steps["next_obs"][:, 0] - 45))
        assert (samples["truncated"].sum(), breaks(samples, settings)) == (2, 0)


@pytest.mark.slow
def test_a_pi_loops_log_is_enough_to_control_well_from_the_first_step(caplog):
    settings = RUN | {"goal.track.T.schedule": {"0": 47, "600": 41}, "run.steps": 120}
    log = pi_log(CHANGES)
    log.write_text(log.read_text().replace("\n1000,", "\n1005,"))  # one row off the grid, for a gap
    result = rtpace.run_plant(Bath, settings=settings | {"learner.prior": log})
    assert "this data is enough" in caplog.text
    assert result.summary["outlook"]["settled_at_step"] == 0
    steps = rtpace.load_run(result.folder).steps
    pi = np.array(pi_loop(steps["obs_1"].tolist()))
    assert abs(steps["obs_0"] - steps["obs_1"]).sum() < 1.25 * abs(pi[:, 1] - pi[:, 2]).sum()

    plant = write_toml(Bath, settings)
    assert (
        "not needed: this data is enough" in succeed("replay", log, "--plant", plant, "--out", "log").splitlines()[-1]
    )
    assert "Probing is not needed" in report(Path("log")).text
    assert rtpace.load_run("log").summary["replay"]["what_if"]["states_with_unknown_action"] < 0.1


@pytest.mark.slow
def test_a_still_loops_log_is_not_enough_and_the_run_probes(caplog):
    still = np.column_stack([40 + np.random.default_rng(0).normal(0, 0.03, 300).round(2), np.full(300, 40)])
    log, settings = write("still.csv", lines([["T", "Q"], *still])), RUN | {"goal.track.T.to": 40, "run.steps": 100}
    said = succeed("replay", log, "--plant", write_toml(Bath, settings), "--out", "log")
    readiness, page = rtpace.load_run("log").summary["replay"]["readiness"], report(Path("log")).text
    assert said.count("effect of Q") == page.count("effect of Q") == 1
    assert "Probing is needed" in page and "log a few changes" in page and "every action" not in page
    assert not readiness["enough"]
    assert "effect of Q" in readiness["remarks"][0]
    result = rtpace.run_plant(Bath, settings=settings | {"learner.prior": log})
    assert "probes the plant first" in caplog.text and caplog.text.count("effect of Q not at all") == 1
    assert np.ptp(rtpace.load_run(result.folder).steps["action_0"]) > 10
    assert caplog.text.count("earlier remarks no longer hold") == 1


@pytest.mark.slow
def test_of_a_long_log_the_old_changes_and_the_end_are_kept_unbroken():
    moving, count = np.array(pi_loop([*CHANGES, *[40] * 100])), 60_000
    noise = np.random.default_rng(0).normal(0, 0.03, count)
    log = {"T": np.append(moving[:, 1], 40 + noise), "Q": np.append(moving[:, 3], np.full(count, 40))}
    result = rtpace.replay(log, Bath, settings=GOAL)
    assert result.summary["replay"]["readiness"]["enough"]
    steps = read_run(result.folder).steps
    assert (len(steps) < 3000, breaks(steps)) == (True, 1)
    assert np.array_equal(steps["obs"][:400, 0], log["T"][:400])
    assert np.array_equal(steps["next_obs"][-256:, 0], log["T"][-256:])


@pytest.mark.slow
def test_the_comparison_gives_the_policy_each_plants_past():
    rows = np.array(pi_loop(CHANGES[:130]))
    pair = np.stack([rows, rows[::-1] * [0, 0, 1, 0] + rows * [1, 1, 0, 1]], axis=1).reshape(-1, 4)
    log = {"plant": np.arange(len(pair)) % 2, **dict(zip(("time", "T", "T_set_point", "Q"), pair.T, strict=True))}
    result = rtpace.replay(log, Bath, settings=GOAL | {"run.update_every": 129})
    record, what_if = read_run(result.folder), result.summary["replay"]["what_if"]
    header, steps = record.header, record.steps
    policy = header.epoch.recipe.learned(header.task).policy()
    restore(policy.apply, record.schedules[0].stored)
    picked = np.array([policy.decide(*asked) for asked in questions(policy, header.layout, header.seed, steps)])
    assert 0 < what_if["agreement"] == (abs(picked - steps["action_values"]) <= 10).mean()
    assert 0 < what_if["agreement_while_learning"] < 1
