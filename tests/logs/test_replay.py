"""Replay into a run folder, what-if, priors and exports."""

import json
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, run, started, steps_of, succeed, wait_until
from support.damage import stored_steps, values
from support.journals import prior_of, read_run
from support.learners import units_of
from support.log_files import HEADER, ROWS, lines, read, steps, write

import rtpace
from rtpace.config.setup import prepare
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import Publisher
from rtpace.logs.what_if import compare

QUICK = ("--virtual", "--no-tce")


def solution(folder):
    """The points, actions, sample counts and values of the units that a run last published."""
    record = read_run(Path(folder))
    learner, schedule = Publisher(record.header.task, record.header.epoch), record.schedules[0]
    for line in schedule.publications:
        learner.ingest(record.steps[schedule.order[learner.processed : line.processed]])
        assert learner.publish()[1].digest == line.digest
    points, actions, _, values, _, active = units_of(learner).contents()
    return points.tolist(), actions.tolist(), active.tolist(), values.tolist()


def replayed(source, *options, out="replayed"):
    return json.loads(succeed("replay", source, *options, "--out", out, "--json"))


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["csv", "parquet", "npz"])
@pytest.mark.parametrize("plant", ["pendulum", "chain", "hiv"])
def test_export_then_replay_gives_the_same_learner(plant, extension):
    if extension == "parquet":
        pytest.importorskip("pyarrow")
    source = run(plant, *QUICK, "--steps", 400, "--plants", 2, "--update-every", 200)
    succeed("export", source.folder, f"steps.{extension}")
    summary = replayed(f"steps.{extension}", "--plant", plant)
    assert summary["learner"]["units"] == source.summary["learner"]["units"] and summary["learner"]["converged"]
    (*units, values), (*original_units, original_values) = solution("replayed"), solution(source.folder)
    recipe = read_run(source.folder).explored.recipe
    assert units == original_units
    assert values == pytest.approx(original_values, rel=0, abs=2 * recipe.tolerance / (1 - recipe.gamma))


def test_a_replayed_run_shows_nothing_of_the_logs_as_its_own():
    source = run("chain", *QUICK, "--steps", 600, "--update-every", 50)
    assert source.summary["episode_returns"] and source.summary["delay"]["steps"]
    written = replayed(source.folder)
    succeed("score", "replayed")
    for summary in (written, rtpace.load_run("replayed").summary):
        assert (summary["steps"], summary["episode_returns"], summary["delay"]["steps"]) == (0, [], 0)
        assert not (summary["tce"] and summary["tce"]["total"])
        assert summary["replay"]["logs"][0]["used"] == summary["samples"]["prior"] == 600
    exported = steps_of("replayed")
    assert (exported["chooser"] == 1).all() and np.isnan(exported["delay_step"]).all()
    assert exported["reward"].tolist() == steps_of(source.folder)["reward"].tolist()
    assert rtpace.evaluate("replayed", episodes=3) == rtpace.evaluate(source.folder, episodes=3)
    assert "Reproduced all 0 actions" in succeed("replay", "replayed", "--verify")


@pytest.mark.slow
@pytest.mark.parametrize(("option", "steps_late"), [("--delay", 7), ("--update-every", 60)])
def test_the_shadow_policy_agrees_with_a_log_only_under_the_logs_own_delay(option, steps_late):
    source = run("pendulum", *QUICK, "--steps", 400, "--seed", 3, option, steps_late)

    def agreement(out, *options):
        return replayed(source.folder, *options, out=out)["replay"]["what_if"]["agreement_while_learning"]

    assert agreement("same", option, steps_late) == 1
    assert agreement("later", option, 300) < 0.95
    assert agreement("other", option, steps_late, "--algorithm", "random") < 0.5
    assert agreement("no-delay-model") is None
    succeed("replay", "same", "--verify")


@pytest.mark.slow
def test_what_if_counts_agreement_and_finds_where_an_action_was_never_tried():
    """Going right earns 1 and stays put. It is logged at negative angles only."""
    angles = np.linspace(-3, 3, 100)
    rows = [[angle, 0, action, action == 2, angle, 0, 0, 0] for angle in angles for action in range(2 + (angle < 0))]
    what_if = replayed(write("log.csv", lines([HEADER, *rows])), "--plant", "pendulum", "--set", "metric.radius=0.01")
    what_if = what_if["replay"]["what_if"]
    assert what_if["agreement"] == pytest.approx(50 / 250)
    assert what_if["states_with_unknown_action"] == pytest.approx(100 / 250)
    assert [action["unknown"] for action in what_if["actions"]] == pytest.approx([0, 0, 100 / 250])
    (region,) = what_if["least_known"]
    assert region["observation"] == "angle" and region["from"] >= 0 and region["unknown"] == 1

    record = read_run(Path("replayed"))
    header, samples = record.header, record.steps
    modelled = replace(header.epoch, recipe=replace(header.epoch.recipe, local_model=True))
    learner = modelled.recipe.learner(header.task)
    learner.ingest(samples)
    compared = compare(header, learner.policy, learner.policy, samples)
    assert compared["states_with_unknown_action"] == pytest.approx(100 / 250)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--algorithm", "cpace"), ("--set", "learner.max_units=30")])
def test_a_sifted_journal_gives_the_same_learner(options, monkeypatch):
    rng = np.random.default_rng(0)
    for name in ("first", "second", "third"):
        log = {"obs": rng.random((1000, 2)) / 2, "next_obs": rng.random((1000, 2)) / 2, "reward": rng.random(1000)}
        np.savez(name, **log, action=rng.integers(3, size=1000), plant=rng.integers(2, size=1000))
    options = ("--plant", "pendulum", "--set", "learner.samples_per_unit=4", "--set", "metric.radius=0.1", *options)
    whole = replayed("first.npz", "second.npz", "third.npz", *options, out="whole")
    monkeypatch.setattr(sys.modules["rtpace.logs.replay"], "WHOLE_BYTES", 10_000)
    thin = replayed("first.npz", "second.npz", "third.npz", *options, out="thin")
    assert thin["samples"]["prior"] == thin["replay"]["journalled"]
    assert (thin["samples"]["prior"] < 1200) == (not thin["learner"]["refused_units"])
    assert solution("thin") == solution("whole") and thin["replay"]["what_if"] == whole["replay"]["what_if"]
    succeed("replay", "thin", "--verify")


@pytest.mark.slow
def test_a_prior_whose_loading_was_killed_is_completed():
    rng = np.random.default_rng(0)
    log = {"obs": rng.random((300, 2)), "next_obs": rng.random((300, 2)), "reward": rng.random(300)}
    log |= {"action": rng.integers(3, size=300), "plant": rng.integers(2, size=300)}
    setup = prepare("pendulum", {"learner.prior": log})
    with resumed_journal(setup, Path("run"), "learner") as journal:
        journal.add_steps(prior_of(setup)[:111])
    settings = {"learner.prior": log, "run.steps": 5, "tce.enabled": False}
    assert rtpace.run_plant("pendulum", out="run", settings=settings, resume=True).summary["samples"]["prior"] == 300
    assert stored_steps("run")[:300] == sorted(values(prior_of(setup)))


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), [("concurrent", "cpace"), ("cpace", "concurrent")])
def test_another_algorithm_gets_its_own_settings(first, second):
    source = run("pendulum", *QUICK, "--steps", 50, "--algorithm", first)
    replayed(source.folder, "--algorithm", second, out="there")
    replayed("there", "--algorithm", first, out="back")
    for folder, algorithm in (("there", second), ("back", first)):
        assert read_run(Path(folder)).header.epoch == prepare("pendulum", {"learner.algorithm": algorithm}).header.epoch


def test_a_prior_may_be_a_minari_id():
    pytest.importorskip("minari")
    assert "cannot read minari:none/such-v0" in refusal("run", "chain", *QUICK, "--prior", "minari:none/such-v0")


def test_a_metric_is_chosen_from_the_log_when_none_is_given():
    source = run("pendulum", *QUICK, "--steps", 900, "--algorithm", "random", "--update-every", 900)
    plant = write("bare.toml", '[plant]\nclass = "rtpace.sim.pendulum:Pendulum"\n')
    assert replayed(source.folder, "--plant", plant, "--set", "learner.local_model=false")["learner"]["units"] > 50
    assert read_run(Path("replayed")).explored.samples == 900
    succeed("replay", "replayed", "--verify")


def test_a_dry_run_or_a_refused_log_leaves_no_folder():
    succeed("replay", write("log.csv", lines([HEADER, *ROWS])), "--plant", "pendulum", "--dry-run", "--out", "a")
    refusal("replay", write("bad.csv", lines([HEADER, *ROWS, [1]])), "--plant", "pendulum", "--out", "a")
    assert "--plant" in refusal("replay", "log.csv", "--out", "a")
    assert "cannot read nothing.csv" in refusal("replay", "nothing.csv", "--plant", "pendulum", "--out", "a")
    assert not Path("a").exists()


def doubled(observation, context):
    return [2 * observation[0], context[0]]


def test_a_prior_gets_this_runs_features_and_bounds_whatever_its_source_had():
    settings = {"run.virtual": True, "run.steps": 30, "tce.enabled": False}
    featured = {"metric.features": doubled, "metric.weights": None, "metric.periods": None}
    featured["learner.q_bound"] = lambda observation, context: 5 + abs(observation[1])
    rtpace.run_plant("pendulum", out="plain", settings={**settings, "plant.parameters.mass": 3})
    prior = prior_of(prepare("pendulum", {**featured, "learner.prior": "plain"}))
    assert prior["next_features"].tolist() == [[2 * angle, 3] for angle in prior["next_obs"][:, 0]]
    assert prior["bound"][:, 0].tolist() == (5 + abs(prior["obs"][:, 1])).tolist()
    rtpace.run_plant("pendulum", out="featured", settings={**settings, **featured, "learner.prior": "plain"})
    assert steps("featured")[:30] == steps("plain") and len(steps("featured")) == 60


def test_contexts_are_the_logs_and_groups_are_the_configurations():
    def family(*masses, **more):
        return {"plants": [{"parameters": {"mass": mass}} for mass in masses], **more}

    settings = {"run.virtual": True, "run.steps": 2, "tce.enabled": False, "metric.unrelated": True}
    rtpace.run_plant("pendulum", out="source", settings=family(1, 4, **settings))
    rtpace.export("source", "source.csv")
    for source in ("source", "source.csv"):
        assert read(source, settings=family(2, 3))[0]["context"].tolist() == [[1], [4]] * 2
        apart = read(source, settings=family(2, 3, **{"metric.unrelated": True}))[0]
        assert apart["context"].tolist() == [[1, 0], [4, 1]] * 2
        assert "ignored" in read(source)[1]["notes"][0]
    numbered = write("numbered.csv", lines([[*HEADER, "plant"], [*ROWS[0], 1], [*ROWS[1], 0]]))
    assert read(numbered, settings=family(2, 3))[0]["context"].tolist() == [[3], [2]]
    with pytest.raises(rtpace.InputError, match="needs a column `plant`"):
        read(write("log.csv", lines([HEADER, *ROWS])), settings=family(2, 3))


class Corridor(rtpace.Plant):
    observations, actions, reward_range, states = ("place",), ("back", "on"), (0, 1), 3

    def reset(self, rng):
        return [0]

    def step(self, observation, action, rng):
        return observation + 2 * action - 1, float(observation[0] == 1), False

    def allowed_actions(self, observation):
        return [observation[0] > 0, observation[0] < 2]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_masks_are_the_logs_or_else_the_plants():
    log = {"place": [0, 1], "action": ["on", "on"], "reward": [0, 1], "next_place": [1, 2]}
    assert read(log, Corridor)[0]["next_mask"].tolist() == [[0b11], [0b01]]
    masked = {**log, "mask": [[0, 1], [0, 1]], "next_mask": [[0, 1], [1, 0]]}
    assert read(masked, Corridor)[0]["next_mask"].tolist() == [[0b10], [0b01]]
    with pytest.raises(rtpace.InputError, match="no action is allowed"):
        read({**masked, "next_mask": [[0, 1], [0, 0]]}, Corridor)
    pytest.importorskip("gymnasium")
    with pytest.raises(rtpace.InputError, match="needs the columns mask_0"):
        read({"obs": [0], "action": [0], "reward": [-1], "next_obs": [100]}, "gym:Taxi")


@pytest.mark.slow
def test_a_log_or_arrays_as_a_prior_lower_the_cost_of_exploring(caplog):
    options = ("--virtual", "--steps", 1000, "--update-every", 20)
    cold, source = run("chain", *options), run("chain", *QUICK, "--steps", 20_000, "--update-every", 500, "--seed", 1)
    rtpace.export(source.folder, "log.csv")
    warm = run("chain", *options, "--prior", "log.csv")
    assert (warm.summary["steps"], warm.summary["samples"]["prior"]) == (1000, 20_000)
    assert warm.summary["tce"]["total"] < cold.summary["tce"]["total"] / 2
    settings = {"run.virtual": True, "run.steps": 1000, "run.update_every": 20}
    arrays = rtpace.load_run(source.folder).steps
    assert rtpace.run_plant("chain", settings={**settings, "learner.prior": arrays}).summary == warm.summary
    assert not caplog.text
    write("log.csv", Path("log.csv").read_text() + "0,1")
    prior_of(prepare("chain", {"learner.prior": "log.csv", "log.skip_bad_rows": True}))
    assert "1: bad, and skipped" in caplog.text


def test_mcap_holds_every_step_under_the_plants_names():
    reader = pytest.importorskip("mcap.reader")
    source = run("pendulum", *QUICK, "--steps", 20, "--plants", 2, "--rate", 10)
    succeed("export", source.folder, "steps.mcap")
    expected = rtpace.load_run(source.folder).steps
    with open("steps.mcap", "rb") as file:
        found = list(reader.make_reader(file).iter_messages(topics=["/plant_1"]))
    schema, channel, _ = found[0]
    messages = [json.loads(message.data) for _, _, message in found]
    assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
    assert {*messages[0], "tce"} == set(json.loads(schema.data)["properties"])  # which is not scored
    assert [m["obs"]["angular_speed"] for m in messages] == expected["obs_1"][expected["plant"] == 1].tolist()
    assert [message.log_time for _, _, message in found] == [step * 10**8 for step in range(20)]


@pytest.mark.parametrize("name", ["=1+1", "<script>"])
def test_the_names_of_a_plant_and_its_columns_stay_text_in_exports(name):
    parquet, mcap = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("mcap.reader")

    class Named(Corridor):
        observations, actions = (name,), ("back", name)

    log = write("log.csv", lines([["plant", name, "action", "reward", f"next_{name}"], [name, 0, name, 0, 1]]))
    rtpace.replay(log, Named, out="run", settings={"plant.name": name})
    for extension in ("csv", "npz", "parquet", "mcap"):
        rtpace.export("run", f"steps.{extension}")
    assert name not in Path("steps.csv").read_text()
    for text in (np.load("steps.npz")["rtpace"].item(), parquet.read_schema("steps.parquet").metadata[b"rtpace"]):
        assert json.loads(text) == {"format": 1, "plant": name, "observations": [name], "actions": ["back", name]}
    with open("steps.mcap", "rb") as file:
        (step,) = (json.loads(message.data) for _, _, message in mcap.make_reader(file).iter_messages())
    assert (step["next_obs"], step["action_name"]) == ({name: 1}, name)
    assert ".parquet" in refusal("export", "run", "steps.xlsx")


@pytest.mark.parametrize("extension", ["csv", "npz", "parquet", "mcap"])
def test_a_run_that_died_before_its_first_step_exports_no_rows(extension, tmp_path):
    pytest.importorskip({"parquet": "pyarrow", "mcap": "mcap"}.get(extension, "numpy"))
    with Journal.create(tmp_path, prepare("pendulum").header):
        assert rtpace.export(tmp_path, f"steps.{extension}") == 0
    assert Path(f"steps.{extension}").stat().st_size


@pytest.mark.slow
def test_a_journal_opens_while_it_is_written_and_after_its_writer_is_killed():
    def has_steps():
        try:
            return len(rtpace.load_run("live").steps["step"]) > 0
        except rtpace.InputError:
            return False

    with started("run", "chain", "--out", "live", "--rate", 200, "--steps", 10**6) as process:
        wait_until(has_steps)
        for moment in ("writing", "killed"):
            assert rtpace.load_run("live").summary is None
            assert rtpace.export("live", f"{moment}.npz") > 0 and rtpace.export("live", f"{moment}.csv") > 0
            assert len(prior_of(prepare("chain", {"learner.prior": "live"}))) > 0
            assert "Reproduced all" in succeed("replay", "live", "--verify")
            assert replayed("live", out=moment)["samples"]["prior"] > 0
            process.send_signal(signal.SIGKILL)
            process.wait()
