"""The automatic metric: what it chooses, that it learns, and that a run stays exact while it changes."""

import signal
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, started, wait_until, write_toml
from support.journals import read_run
from support.learners import values_of
from support.streams import Loop
from support.whole_runs import delays_of, learned_policy

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.metric import APART, Coordinate
from rtpace.core.snapshot import Epoch
from rtpace.journal.store.journal import Journal
from rtpace.learners.nearby.axes import measured_axis
from rtpace.learners.publisher import Publisher
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum

PAPERS = {"learner.algorithm": "concurrent"}
PLAIN = {"learner.local_model": False}


class Wrapped(rtpace.Plant):
    """The pendulum in other units, with columns of white noise. The first of them can be a bonus for pushing left."""

    actions, episode_steps = Pendulum.actions, Pendulum.episode_steps

    def __init__(self, scales=(1, 1), reward_scale=1, noise=0, bonus=0, **options):
        self.pendulum, self.scales, self.reward_scale = Pendulum(**options), np.array(scales), reward_scale
        self.noise, self.bonus = noise, bonus
        self.observations = ("angle", 'speed "ω"', *(f"noise {index}" for index in range(noise)))

    def show(self, state, rng):
        return np.concatenate([state * self.scales, rng.normal(size=self.noise)])

    def reset(self, rng):
        return self.show(self.pendulum.reset(rng), rng)

    def step(self, observation, action, rng):
        state, reward, _ = self.pendulum.step(observation[:2] / self.scales, action, rng)
        if self.bonus and action == 0:
            reward += self.bonus * observation[2]
        return self.show(state, rng), reward * self.reward_scale, False


def explore(plant, steps, **settings):
    timing = {} if "run.delay" in settings else {"run.update_every": 50}
    settings = {"run.virtual": True, "run.steps": steps, "tce.enabled": False, **PAPERS, **timing, **settings}
    result = rtpace.run_plant(plant, settings=settings)
    return result, read_run(result.folder)


def revisions(record):
    return [line for line in record.schedules[0].publications if line.epoch]


def axis_of(series):
    return measured_axis(Coordinate(0, 1.0), series[:-1], series[1:])


def test_an_input_is_scaled_by_its_step_on_the_scale_that_suits_it():
    walk = np.cumsum(np.random.default_rng(0).choice([-0.1, 0.1], 3000))
    assert axis_of(walk) == Coordinate(0, pytest.approx(10))
    assert axis_of(300 + walk) == Coordinate(0, pytest.approx(10))
    growth = axis_of(10**walk)
    assert growth.weight == pytest.approx(10) and 0 < growth.log_floor < (10**walk).min()
    turning = axis_of(np.arange(3000) * 7.01 % 360)
    assert (turning.period, turning.weight) == pytest.approx((360, 1 / 7.01), rel=0.01)
    assert axis_of(np.full(100, 3.0)).weight == 0
    assert axis_of(np.arange(100.0) % 2).period == 0  # a switch is no angle


@pytest.mark.slow
def test_the_pendulum_is_learned_through_two_columns_of_noise():
    plant = Wrapped(noise=2)
    result, record = explore(plant, 6000)
    assert [axis.source for axis in record.explored.recipe.metric.axes] == [0, 1]
    assert record.explored.recipe.metric.axes[0].period == pytest.approx(2 * np.pi, rel=0.01)
    assert rtpace.evaluate(result.folder, episodes=5, plant=plant)["mean_return"] > 0.9 * 279
    radii = [line.epoch.recipe.radius for line in revisions(record)]
    assert radii[-1] < radii[0] / 2


def test_white_noise_that_matters_is_kept():
    _, record = explore(Wrapped(noise=2, bonus=1), 3000)
    assert [axis.source for axis in record.explored.recipe.metric.axes] == [0, 1, 2]


def test_with_too_many_inputs_none_is_taken_for_noise():
    assert len(explore(Wrapped(noise=15), 400)[1].explored.recipe.metric.axes) == 17


def test_other_units_give_the_same_actions():
    """Powers of two scale without rounding. A reward must come before the first revision, to give the scale."""
    short = {"plant.episode_steps": 20, **PLAIN}
    _, plain = explore(Wrapped(random_start=True), 2000, **short)
    _, scaled = explore(Wrapped(scales=(1024, 1 / 1024), reward_scale=1 / 1024, random_start=True), 2000, **short)
    assert plain.steps["reward"][:200].any()
    assert np.array_equal(plain.steps["action"], scaled.steps["action"])
    values = [values_of(learned_policy(record)) for record in (plain, scaled)]
    assert values[0] == pytest.approx(1024 * values[1])


def test_a_stationary_state_does_not_stay_attractive():
    """Averaging over far units keeps a state optimistic, unless coming back to it adds units of its own."""
    _, record = explore(Pendulum, 1000)
    publisher = Publisher(record.header.task, record.explored)
    resting = np.repeat(record.steps[:1], 20)
    resting["next_obs"], resting["reward"] = resting["obs"], 0
    publisher.ingest(resting)
    publisher.publish()
    recipe, highest = record.explored.recipe, record.explored.recipe.reading.highest
    value = publisher.learner.policy.values(resting["obs"][:1])[0, resting["action"][0]]
    assert value == pytest.approx(recipe.gamma * highest, abs=recipe.tolerance) and value < highest


@pytest.mark.slow
def test_rewards_that_span_decades_guide_by_their_logarithm_and_are_planned_in_their_own_units():
    _, record = explore(Hiv, 3000)
    assert record.explored.recipe.reward_log_floor > 0 and record.explored.recipe.reading.highest < 1000
    assert learned_policy(record).learner.policy.values(record.steps["obs"]).max() > record.steps["reward"].mean()
    assert explore(Hiv, 3000, **{"learner.q_max": 1e10})[1].explored.recipe.reward_log_floor == 0


def test_what_the_user_gives_is_kept():
    given = {"metric.weights": [3, 0.5], "metric.norm": "max", "learner.samples_per_unit": 8, "learner.q_max": 25}
    recipe = explore(Pendulum, 500, **given)[1].explored.recipe
    assert recipe.metric.axes == (Coordinate(0, 3), Coordinate(1, 0.5)) and not recipe.metric.euclidean
    reading = recipe.reading
    assert (reading.samples_per_unit, reading.neighbours, reading.highest) == (8, 1, 25) and recipe.radius > 0
    assert not prepare(Pendulum, {"learner.pessimism": 1}).header.epoch.recipe.local_model


FAMILY = {"plants": [{"parameters": {"mass": mass}, "group": group} for mass, group in ((1, "a"), (3, "a"), (2, "b"))]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "settings"),
    [(Hiv, {}), (Wrapped, {"plant.parameters.noise": 1}), (Pendulum, FAMILY)],
    ids=["logarithms", "noise and odd names", "contexts and groups"],
)
def test_the_written_settings_pin_the_chosen_recipe(plant, settings):
    result, record = explore(plant, 1000, **settings)
    pinned = tomllib.loads((result.folder / "metric.toml").read_text("utf-8"))
    assert prepare(plant, settings | pinned).header.epoch == Epoch(replace(record.explored.recipe, automatic=()))
    assert (record.explored.recipe.metric.axes[-1].weight == APART) == (settings is FAMILY)


def test_a_file_of_the_users_that_appears_during_the_run_is_kept(caplog):
    class Meddled(Pendulum):
        def reset(self, rng):
            if Path("mine/journal.sqlite").exists() and not Path("mine/metric.toml").exists():
                Path("mine/metric.toml").write_text("# my notes\n")
            return super().reset(rng)

    settings = {"run.virtual": True, "run.steps": 300, "tce.enabled": False, **PAPERS}
    result = rtpace.run_plant(Meddled(), out="mine", settings=settings)
    assert revisions(read_run(result.folder)) and Path("mine/metric.toml").read_text() == "# my notes\n"
    assert "metric.toml exists and is not a metric that rtpace chose" in caplog.text


def test_a_given_metric_is_never_revised():
    result, record = explore("pendulum", 600)
    assert not revisions(record) and not (result.folder / "metric.toml").exists()


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 7])
def test_delay_steps_and_replay_are_exact_through_revisions(delay):
    result, record = explore(Pendulum, 1100, **{"run.delay": delay})
    assert [line.processed for line in revisions(record)] == [200, 300, 450, 675, 1012]
    updating = np.flatnonzero(record.schedules[0].updating)
    expected = np.zeros(1100, bool)
    for step in updating:
        expected[step : step + delay + 1] = True
    assert np.array_equal(delays_of(record)[0].delay_step, expected) and len(updating) < 1100
    assert result.summary["delay"]["steps"] == expected.sum()
    assert rtpace.verify(result.folder).actions == 1100


@pytest.mark.slow
def test_a_real_time_run_replays_through_revisions():
    def steps_on_a_revision():
        record = read_run(Path("live"))
        return np.count_nonzero(
            record.steps["snapshot"] >= min((line.number for line in revisions(record)), default=np.inf)
        )

    plant = write_toml(Pendulum, {"run.rate_hz": 500, **PAPERS})
    with started("run", plant, "--no-tce", "--out", "live") as process:
        wait_until(Path("live/metric.toml").exists)
        wait_until(steps_on_a_revision)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert rtpace.verify("live").actions > steps_on_a_revision() > 0


@pytest.mark.slow
def test_daemons_replay_through_revisions_and_a_crash(deployment):
    plant = 'plant = { class = "plant.py:Tallying", name = "rig" }\nrun.rate_hz = 300\n'
    deployment.plant.write_text(plant + 'learner.algorithm = "concurrent"\n')

    def radius():
        with Journal(deployment.folder / "learner") as journal:
            return journal.epochs(0)[-1].recipe.radius

    deployment.start("learner")
    deployment.start("controller")
    deployment.wait("learner", (deployment.folder / "learner/metric.toml").exists)
    deployment.kill("learner")
    before = radius()
    deployment.start("learner")
    deployment.wait("learner", lambda: radius() != before)
    snapshot = deployment.newest_snapshot("controller")
    deployment.wait("controller", lambda: deployment.newest_snapshot("controller") > snapshot)
    deployment.wait_for_delivery()
    deployment.stop("controller", "learner")
    assert len({line.epoch.recipe.radius for line in revisions(deployment.check_learned_once())}) >= 2


@pytest.mark.slow
@pytest.mark.parametrize(("fine", "coarse", "most"), [(2500, 10**6, 4000), (100, 200, 500)], ids=["fine", "coarse"])
def test_the_units_level_off(fine, coarse, most, monkeypatch):
    """Without these two limits there would be about 7,000."""
    monkeypatch.setattr("rtpace.learners.pac.tuning.FINE_RADIUS_STEPS", 0.6)
    monkeypatch.setattr("rtpace.learners.pac.tuning.FINE_UNITS", fine)
    monkeypatch.setattr("rtpace.learners.pac.tuning.COARSE_UNITS", coarse)
    loop = Loop(Pendulum, PAPERS | PLAIN)
    loop.run(20_000, 100)
    assert 0.8 * fine < max(line.units for line in loop.lines) < most


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--set", "learner.neighbours=4"), "needs samples_per_unit = 1"),
        (("--set", "learner.local_model=true", "--set", "learner.pessimism=1"), "one or the other"),
        (("--set", "metric.log_floor={ angel = 1 }"), "'angel'"),
        (("--set", "metric=none", "--algorithm", "discretised"), "metric.toml"),
    ],
)
def test_settings_that_do_not_fit_are_refused(options, cause):
    assert cause in refusal("run", "pendulum", "--virtual", *options)


def test_the_concurrent_theorem_is_not_claimed_for_averaged_units():
    settings = ("--set", "learner.neighbours=4", "--set", "learner.samples_per_unit=1")
    assert "learner.neighbours" in refusal("bounds", "pendulum", *settings)
