"""`rtpace study` and its Python API: the figures, resuming, the frozen reference, and refusals."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats
from support.journals import read_run
from support.pages import Page
from support.whole_runs import learned_reference

import rtpace
from rtpace import InputError
from rtpace.cli.main import group
from rtpace.learners.publisher import built_on
from rtpace.study.charts import study_page
from rtpace.study.driver import run_study
from rtpace.study.plan import make_plan, public_settings
from rtpace.study.table import CURVE_POINTS, steps_to_reach, tabulate

SHORT = {"run.episodes": 6}
DELAYS = {"run.delay": [0, 200]}


def study(out, plant="chain", settings=(), **options):
    return run_study(plant, out=out, settings=SHORT | dict(settings), **{"seeds": 3, "jobs": 1, **options})


def alone(out, settings):
    return rtpace.run_plant("chain", out=out, settings={"run.virtual": True, **SHORT, **settings})


def command(*arguments):
    return CliRunner().invoke(group, ["study", *map(str, arguments)], catch_exceptions=False)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    vary = DELAYS | {"learner.algorithm": ["concurrent", "random"]}
    return study(tmp_path_factory.mktemp("sweep"), vary=vary, jobs=2, target_return=30)


@pytest.mark.slow
def test_each_run_is_what_the_run_command_gives(sweep, tmp_path):
    assert len(sweep.table["runs"]) == 12
    for index, row in enumerate(sweep.table["runs"]):
        settings = {path: row[path] for path in sweep.table["varied"]} | {"run.seed": row["seed"]}
        summary = alone(tmp_path / str(index), settings).summary
        assert row["tce"] == summary["tce"]["total"]
        assert row["tce_on_delay_steps"] == summary["tce"]["on_delay_steps"]
        assert row["delay_bound"] == summary["tce"]["delay_bound"]
        assert row["mean_return"] == pytest.approx(np.mean(summary["episode_returns"]))
        assert row["final_return"] == pytest.approx(np.mean(summary["episode_returns"][-2:]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "measure", "sign"), [("tce_increase", "tce", 1), ("return_shortfall", "mean_return", -1)]
)
def test_differences_are_paired_within_a_series(sweep, name, measure, sign):
    def values(delay):
        arm = (delay, "concurrent")
        return [
            sign * run[measure] for run in sweep.table["runs"] if (run["run.delay"], run["learner.algorithm"]) == arm
        ]

    _, _, late, late_random = sweep.table["arms"]
    expected = stats.ttest_rel(values(200), values(0)).confidence_interval(0.95)
    assert (late[f"{name}_low"], late[f"{name}_high"]) == pytest.approx(tuple(expected))
    assert late[name] > 0
    assert late_random[name] == 0  # random actions do not depend on what was learned


@pytest.mark.slow
def test_the_files_hold_the_table(sweep):
    assert json.loads((sweep.folder / "study.json").read_text()) == sweep.table
    for file, part in (("study.csv", "arms"), ("runs.csv", "runs"), ("plants.csv", "plants")):
        assert [float(row["tce"]) for row in rows(sweep.folder / file)] == [row["tce"] for row in sweep.table[part]]
    assert {row["delay_model"] for row in rows(sweep.folder / "study.csv")} == {"latency"}
    page, (_, _, late, _) = Page.of_file(sweep.folder / "study.html"), sweep.table["arms"]
    assert page.series("tce_increase", "algorithm=concurrent")[1] == pytest.approx([0, late["tce_increase"]])
    assert page.charts["tce"]["data"][0]["error_y"]["array"][1] == pytest.approx(late["tce_high"] - late["tce"])


@pytest.mark.slow
def test_an_arm_that_misses_the_target_has_no_mean(sweep):
    learns, random = sweep.table["arms"][:2]
    assert (learns["seeds_on_target"], random["seeds_on_target"]) == (3, 0)
    assert learns["steps_to_target"] >= 100 and random["steps_to_target"] is None


def test_steps_to_reach_averages_each_plants_first_episode_on_target():
    plants = [{"ends": [10, 30, 35], "returns": [1, 5, 9]}, {"ends": [4, 20], "returns": [7, 0]}]
    assert [steps_to_reach(plants, target) for target in (5, 7, 8)] == [17, 19.5, None]


def test_a_long_curve_is_averaged_in_blocks():
    returns = list(range(3 * CURVE_POINTS - 1))
    plant = {"returns": returns, "discounted_returns": returns, "measures": {}}
    run = {"name": "", "seed": 0, "delay_model": "", "measures": {"tce": 0, "mean_return": 0}, "plants": [plant]}
    (curve,) = tabulate([{}], [[run]], None)["curves"]
    assert (curve["episode"][:2], curve["returns"][:2], curve["returns_low"]) == ([3, 6], [1, 4], None)


@pytest.mark.slow
def test_resuming_runs_only_what_is_missing_or_damaged(tmp_path):
    first = study(tmp_path, vary=DELAYS, seeds=2)
    files = sorted((tmp_path / "results").iterdir())
    files[0].write_text('{"format"')
    stamps = [path.stat().st_mtime_ns for path in files[1:]]
    seen = []
    wider = study(tmp_path, vary={"run.delay": [0, 50, 200]}, progress=lambda *count: seen.append(count))
    assert (seen[0], seen[-1]) == (("runs", 3, 9), ("runs", 9, 9))
    assert [path.stat().st_mtime_ns for path in files[1:]] == stamps
    assert all(row in wider.table["runs"] for row in first.table["runs"])


@pytest.mark.slow
def test_a_folder_is_never_mixed_or_overwritten(sweep, tmp_path):
    with pytest.raises(InputError, match="different set of fixed settings"):
        study(sweep.folder, vary=DELAYS, settings={"run.episodes": 7})
    with pytest.raises(InputError, match="different plant"):
        study(sweep.folder, "pendulum", vary=DELAYS)
    (tmp_path / "study.csv").write_text("mine")
    with pytest.raises(InputError, match="holds no study"):
        study(tmp_path)
    assert (tmp_path / "study.csv").read_text() == "mine"


@pytest.mark.slow
def test_a_study_that_another_version_began_resumes_and_says_so(tmp_path, monkeypatch, caplog):
    first = study(tmp_path, seeds=1).table["runs"]
    assert "another version" not in caplog.text
    result = next((tmp_path / "results").iterdir())
    written_ns = result.stat().st_mtime_ns
    monkeypatch.setattr("rtpace.study.plan.version", lambda _: "99.0")
    runs = study(tmp_path, seeds=2).table["runs"]
    assert (len(runs), runs[:1], result.stat().st_mtime_ns) == (2, first, written_ns)
    assert "another version" in caplog.text


@pytest.mark.slow
def test_all_runs_are_scored_against_one_learned_reference(tmp_path):
    hidden, vary = {"tce.reference": "learned"}, {"learner.algorithm": ["random", "concurrent"]}
    table = study(tmp_path, settings=hidden, vary=vary, keep_runs=True).table
    assert table["reference_run"]["settings"] == {"learner.algorithm": "concurrent"}
    assert table["reference_run"]["seed"] not in table["seeds"]
    reference = learned_reference(read_run(tmp_path / "runs" / table["reference_run"]["name"]))
    for row in table["runs"]:
        steps = read_run(tmp_path / "runs" / row["name"]).steps
        before, after = (values.reshape(-1, 100) for values in reference.values(steps))
        rewards, discounts = steps["reward"].reshape(-1, 100), 0.95 ** np.arange(101)
        losses = [
            before[:, t] - rewards[:, t:] @ discounts[: 100 - t] - discounts[100 - t] * after[:, -1] for t in range(100)
        ]
        assert row["tce"] == pytest.approx(np.sum(losses))
    assert table["arms"][1]["tce_increase_high"] < 0

    wider = study(tmp_path, settings=hidden, vary={"learner.algorithm": ["random", "concurrent", "discretised"]}).table
    assert (wider["reference_run"], wider["arms"][:2]) == (table["reference_run"], table["arms"])


@pytest.mark.slow
def test_a_varied_discount_is_scored_with_the_first(tmp_path):
    random = {"learner.algorithm": "random"}
    first, second = study(tmp_path, settings=random, vary={"learner.gamma": [0.9, 0.5]}, seeds=1).table["arms"]
    assert (
        first["tce"]
        == second["tce"]
        == alone(tmp_path / "run", random | {"learner.gamma": 0.9}).summary["tce"]["total"]
    )


@pytest.mark.slow
def test_a_shared_budget_keeps_the_total_of_steps(tmp_path):
    table = study(tmp_path, vary={"run.plants": [1, 3]}, share_budget=True, seeds=2).table
    assert [row["steps"] for row in table["arms"]] == [600, 600]
    assert sum(row["tce"] for row in table["plants"][1:]) == pytest.approx(table["arms"][1]["tce"])


def test_the_command_sweeps_lists_and_fixes_single_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["pendulum", "--update-every", 20, "--vary", "metric.weights=[1, 0.25],{angle=1,angular_speed=2},none"]
    arguments += ["--steps", 50, "--seeds", 1, "--seed", 7, "--no-tce", "--jobs", 1]
    table = json.loads(command(*arguments, "--json").stdout)
    assert [row["metric.weights"] for row in table["arms"]] == [[1, 0.25], {"angle": 1, "angular_speed": 2}, None]
    assert (table["seeds"], table["arms"][0]["delay_model"], table["arms"][0]["tce"]) == ([7], "batch", None)
    again = command(*arguments)
    assert again.stderr.startswith("3 of 3 runs done") and "batched updates" in again.stdout


@pytest.mark.slow
def test_a_rate_sweep_runs_in_real_time(tmp_path):
    table = study(tmp_path, vary={"run.rate_hz": [500, 1000]}, settings={"run.episodes": 1}, seeds=1).table
    assert [(row["delay_model"], row["steps"]) for row in table["arms"]] == [("measured", 100)] * 2
    assert all(row["missed_ticks"] is not None for row in table["arms"])


@pytest.mark.slow
def test_a_plant_that_ends_no_episode_still_has_a_shortfall(tmp_path):
    endless = {"plant.episode_steps": 10**6, "run.episodes": None, "run.steps": 600}
    prompt, late = study(tmp_path, vary=DELAYS, settings=endless, seeds=2).table["arms"]
    rewards = [
        read_run(alone(tmp_path / str(seed), endless | {"run.seed": seed}).folder).steps["reward"] for seed in (0, 1)
    ]
    assert prompt["mean_return"] == pytest.approx(np.sum(rewards) / 2)
    assert late["return_shortfall"] == pytest.approx(prompt["mean_return"] - late["mean_return"])
    assert late["return_shortfall"] > 0


def test_a_file_that_names_its_broker_can_be_studied_in_virtual_time(tmp_path, free_port):
    file = tmp_path / "rig.toml"
    file.write_text(f'[plant]\nclass = "rtpace.sim.chain:Chain"\n[run]\nbroker = "mqtt://127.0.0.1:{free_port}"\n')
    assert make_plan(file, DELAYS, SHORT, 1, False).virtual
    assert make_plan(file, {}, SHORT | {"run.virtual": False}, 1, False).source.setup({}).config.run.broker


def test_settings_given_as_tables_choose_the_clock_and_keep_the_broker_private(free_port):
    settings = {"run": {"episodes": 1, "broker": f"mqtt://me:secret@127.0.0.1:{free_port}"}}
    plan = make_plan("chain", {}, settings, 1, False)
    assert public_settings(plan.source) == {"run.virtual": False, "run.episodes": 1}


def test_a_device_is_studied_only_on_request_in_real_time_and_by_one_run_at_a_time(tmp_path):
    assert not make_plan("device", {"learner.gamma": [0.9, 0.99]}, {"tce.enabled": False}, 1, False).virtual
    with pytest.raises(InputError, match="give --on-device"):
        command("device", "--out", tmp_path)
    with pytest.raises(InputError, match="the same device"):
        command("device", "--out", tmp_path, "--on-device", "--jobs", 2)
    with pytest.raises(InputError, match="keeps its own time"):
        study(tmp_path, "device", vary=DELAYS)


@pytest.mark.parametrize(("family", "count"), [("pendulums", 8), ("patients", 4)])
def test_the_plants_of_a_shipped_family_differ_and_share(tmp_path, family, count):
    settings = {"run.virtual": True, "run.update_every": 50, "run.steps": 200, "tce.enabled": False}
    result = rtpace.run_plant(family, out=tmp_path / "run", settings=settings)
    header, steps = (record := read_run(result.folder)).header, record.steps
    assert len(np.unique(steps["context"], axis=0)) == count
    apart = [built_on(header.task, header.epoch, steps[steps["plant"] == plant]) for plant in range(count)]
    assert result.summary["learner"]["units"] < sum(one.units for one in apart)


@pytest.mark.slow
def test_users_text_stays_text(tmp_path, browser):
    names = ["=1+1", "<a href='/x'>[red]</a>"]
    result = command(
        "chain", "--vary", f"plant.name={','.join(names)}", "--episodes", 2, "--jobs", 1, "--out", tmp_path
    )
    assert all(name in result.stdout for name in names)
    assert [row["plant.name"] for row in rows(tmp_path / "study.csv")] == ["'=1+1", names[1]]
    browser.open((tmp_path / "study.html").as_uri())
    assert browser.drawn() == ["tce", "split", "tce_increase", "return_shortfall", "mean_return", "curves"]
    assert names[1] in browser.text() and not browser.evaluate("document.querySelector('svg a')")
    assert browser.errors() == []


@pytest.mark.slow
def test_signed_and_missing_costs_can_be_drawn(sweep):
    table = json.loads(json.dumps(sweep.table))
    table["arms"][0] |= {"tce_on_other_steps": -3.0, "tce_on_other_steps_high": None}
    Path("signed.html").write_text(study_page(table))
    page = Page.of_file("signed.html")
    assert (
        page.series("split", "on other steps")[1][0] == -3 and page.charts["split"]["layout"]["yaxis"]["type"] != "log"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--delay 0,-1", "with run.delay=-1: run.delay"),
        ("--delay 0,,1", "empty value"),
        ("--delay 1,1", "all differ"),
        ("--delay 0,1 --update-every 1,2", "two different delay models"),
        ("--delay 0,1 --set run.delay=3", "given twice"),
        ("--rate 10,20 --virtual", "tick rate changes nothing"),
        ("--algorithm cpace,best", "learner.algorithm=best"),
        ("--vary metric.radios=1,2", "did you mean metric.radius"),
        ("--vary metric.weights=[1,2", "bracket"),
        ("--vary radius", "--vary takes"),
        ("--vary run.seed=1,2", "cannot be varied"),
        ("--vary tce.epsilon=0,1", "cannot be varied"),
        ("--vary plant.parameters.states=4,5 --set tce.reference=learned", "one learned reference"),
        ("--vary learner.gamma=0.5,0.9 --set tce.reference=learned", "one discount"),
        ("--plants 1,3 --share-budget", "evenly among 3"),
        ("--set run.episodes=none", "runs that end"),
        ("--seeds 0", "1 or more seeds"),
        ("--seeds 100001", "limits"),
        (f"--seed {2**63 - 1}", "run.seed"),
        ("--jobs 0", "--jobs"),
        ("--target-return nan", "finite"),
    ],
)
def test_an_impossible_study_is_refused_before_it_starts(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        command("chain", *arguments.split(), "--out", tmp_path / "study")
    assert not (tmp_path / "study").exists()
