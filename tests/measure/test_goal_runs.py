"""The summary, diagnosis and TCE of runs with a goal, on loops whose answers are known."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.commands import succeed, write_toml
from support.journals import read_run
from support.loops import QUICK, Drain, Lag, Unwired, run_loop
from support.pages import report
from support.whole_runs import learned_reference, score, stored_costs

from rtpace.cli.run_text import plan_text, summary_text
from rtpace.config.setup import prepare
from rtpace.core.samples import Chooser

pytestmark = pytest.mark.slow

SCORED = {"tce.enabled": True}


def track(**entry):
    return {"track": {"level": entry}}


def causes(result):
    return [finding["cause"] for finding in result.summary["diagnosis"]]


def test_the_figures_of_a_lag_are_the_plants_own():
    shown = []
    result = run_loop(Lag, 400, track(schedule={"0": 30, "300": 20, "600": 35}), progress=shown.append)
    steps, goal = read_run(result.folder).steps, result.summary["goal"]
    (response,) = goal["responses"]
    assert (response["input"], response["reading"], response["integrates"]) == ("valve", "level", False)
    assert (response["gain"], response["lag_s"]) == pytest.approx((0.4, 30), rel=0.05)
    assert response["dead_time_s"] == pytest.approx(6, abs=0.5) and 0.015 < response["prediction_error"] < 0.04
    assert [change["start_s"] for change in goal["changes"]] == [0, 300, 600] and causes(result) == []
    assert goal["changes"][1]["iae"] == pytest.approx(2 * np.abs(steps["next_obs"][150:300, 0] - 20).sum())
    assert goal["travel"]["valve"] == pytest.approx(np.abs(np.diff(steps["action_values"][:, 0], prepend=0)).sum())
    recent, text = np.abs(steps["next_obs"][-50:, 0] - 35).mean(), summary_text(result.summary, result.folder)
    assert f"for 35 (mean error {recent:.2g})" in shown[-1].line() and f"{recent:.3g} in the last 50 steps" in text
    assert "valve to level: gain 0." in text
    assert not any(word in text + shown[-1].line() for word in ("return", "episode"))


def test_an_integrator_has_a_gain_per_second():
    (response,) = run_loop(Drain, 300, track(schedule={"0": 12, "300": 8})).summary["goal"]["responses"]
    assert response["integrates"] and response["lag_s"] is None
    assert response["gain"] == pytest.approx(-0.002, rel=0.1) and response["dead_time_s"] == pytest.approx(6, abs=1)


def test_a_remark_reaches_the_summary_the_report_and_once_the_log(caplog):
    result, said = run_loop(Unwired, 300, track(to=30)), "output spare has no measurable effect on level"
    assert any(said in remark for remark in result.summary["outlook"]["remarks"])
    assert said in summary_text(result.summary, result.folder) and said in report(result.folder).text
    assert caplog.text.count(said) == 1 and "no longer hold" not in caplog.text


def test_a_set_point_out_of_reach_is_named():
    (finding,) = run_loop(Lag, 400, track(schedule={"0": 30, "200": 60, "600": 30})).summary["diagnosis"]
    assert finding["cause"] == "out_of_reach"
    assert "with its set point at 60, while valve stayed at its highest, 100, from step" in finding["finding"]


def test_a_long_way_at_full_output_is_not_out_of_reach():
    result = run_loop(Drain, 400, track(schedule={"0": 10, "300": -80}))
    assert (read_run(result.folder).steps["action_values"][-200:] > 99).all() and causes(result) == []


class Failing(Lag):
    """Its sensor gets noisy after the policy is frozen."""

    steps = 0

    def step(self, observation, action, rng):
        self.steps += 1
        self.noise = Lag.noise * (50 if self.steps > 100 else 1)
        return super().step(observation, action, rng)


@pytest.mark.parametrize("plant", [Failing, Lag])
def test_a_model_that_is_no_longer_trusted_is_named(plant):
    pid = {"fallback.pid.valve": {"of": "level", "gain": 2, "integral_s": 30}, "phases.explore_steps": 80}
    result = run_loop(plant, 300, track(to=30), settings=pid)
    share = np.mean(read_run(result.folder).steps["chooser"][-200:] == Chooser.NO_DATA)
    found = [one["finding"] for one in result.summary["diagnosis"] if one["cause"] == "untrusted_model"]
    assert (share > 0.5) == (plant is Failing) == bool(found)
    assert all(finding.startswith(f"{share:.0%} of the last 200 steps went to the fallback") for finding in found)


def test_a_study_compares_error_and_travel():
    plant = write_toml(Lag, {**QUICK, "run.steps": 80, "goal": track(to=30)})
    said = succeed("study", plant, "--vary", "goal.costs.valve.move=0,300", "--seeds", 1, "--jobs", 1, "--out", "study")
    free, dear = json.loads(Path("study/study.json").read_text())["arms"]
    assert free["travel_of_valve"] > dear["travel_of_valve"] and free["error_of_level"] < dear["error_of_level"]
    assert said.split()[1:8] == ["error", "of", "level", "travel", "of", "valve", "mean"]


def test_the_opening_line_names_no_horizon_since_the_discount_sets_none():
    assert "Horizon" not in plan_text(prepare("thermal"))
    assert "Horizon: 20 steps, 1 s" in plan_text(prepare("thermal", {"learner.algorithm": "concurrent"}))


class Spiking(Lag):
    steps = 0

    def step(self, observation, action, rng):
        self.steps += 1
        reached, *rest = super().step(observation, action, rng)
        return [850.0] if self.steps == 200 else reached, *rest


class Dead(Lag):
    gain = noise = 0.0


@pytest.mark.parametrize(("plant", "words"), [(Spiking, "level was 850 at"), (Dead, "level was 10 in every step")])
def test_a_bad_sensor_is_named_and_nothing_else(plant, words):
    (finding,) = run_loop(plant, 260, track(schedule={"0": 30, "300": 20})).summary["diagnosis"]
    assert words in finding["finding"] and "left out" not in finding["finding"]


def test_tce_is_what_probing_lost_and_a_settled_loop_adds_nothing():
    changes = {str(200 * at): 25 + 10 * (at % 2) for at in range(15)}
    goal = track(schedule=changes) | {"costs": {"valve": {"use": 1.0}}}
    result = run_loop(Lag, 1500, goal, settings=SCORED)
    record = read_run(result.folder)
    costs = stored_costs(record)

    policy = learned_reference(record).values.args[0]
    best, discounts = _rewards_of(policy, record, 500), 0.99 ** np.arange(500)
    assert costs[0] == pytest.approx((best - record.steps["reward"][:500]) @ discounts, rel=0.2) and costs[0] > 10
    assert abs(costs[-500:].sum()) < 0.02 * result.summary["tce"]["total"]

    sliced = score(record.steps, np.zeros(1500, bool), learned_reference(record), 0.99, 0.0, 0, batch=1100)
    assert sliced.per_step == pytest.approx(costs, abs=0.01)


def _rewards_of(policy, record, count):
    """On the plant itself, with the run's set points."""
    plant, rng, recall, rewards = Lag(), np.random.default_rng(0), policy.new_recall(), []
    plant.reset(rng)
    before = record.steps["obs"][0]
    for step in record.steps[:count]:
        action = policy.decide(recall.before(before, 0, np.empty(0)), b"", np.inf, 0, 0)
        after = np.array([*plant.step(None, action, rng)[0], *step["next_obs"][1:-1], *action])
        recall.add(before, 0, after)
        rewards.append(-abs(after[0] - before[1]) - action[0] / 100)
        before = after
    return np.array(rewards)


def test_the_papers_learner_is_scored_on_a_goal_too():
    settings = {**SCORED, "learner.algorithm": "concurrent", "learner.local_model": False, "run.update_every": 50}
    result = run_loop(Lag, 300, track(to=30), settings=settings)
    summary = result.summary
    assert summary["tce"]["total"] != 0 and summary["goal"]["responses"] is None and summary["outlook"] is None
    assert list(report(result.folder).charts) == ["loops", "tce", "delay", "lag", "units"]
    assert "level: mean error" in summary_text(summary, result.folder)
