"""What a report says and draws, against the summary, the export and plain NumPy."""

import dataclasses
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, run, started, steps_of, succeed, wait_until, write_toml
from support.journals import read_run, sql
from support.pages import RUN_CHARTS, Page, report
from support.toy_plants import DistractedSorter, Junction, OneWayJunction, Sorter

import rtpace
from rtpace.journal.store.journal import Journal
from rtpace.measure.totals.marked import Marked
from rtpace.report.folders import read_view
from rtpace.report.live.journal_source import JournalSource
from rtpace.report.page.answers import answers, lies_far_below
from rtpace.report.page.facts import comparison
from rtpace.report.page.figures import label
from rtpace.report.page.html import content
from rtpace.report.page.numbers import number, percent
from rtpace.report.page.series import BUCKETS, Curve
from rtpace.report.page.view import Trace

SORTING = {"run.virtual": True, "learner.gamma": 0.0, "metric.radius": 0.05, "metric.lipschitz": 4.0}


class Flat(Sorter):
    def step(self, observation, action, rng):
        return self.reset(rng), 1.0, False


class Endless(Sorter):
    episode_steps = None


class Unfinished(Sorter):
    observations = ("x", "y", "z")


class Fading(Sorter):
    steps = 0

    def step(self, observation, action, rng):
        self.steps += 1
        return self.reset(rng), 1000 / (500 + self.steps), False


class Rising(Fading):
    def step(self, observation, action, rng):
        observation, reward, terminated = super().step(observation, action, rng)
        return observation, 2 - reward, terminated


class Slope(rtpace.Plant):
    """Each `up` pays the height that it reaches. Going up all the time earns 1 + 2 + … + 10."""

    observations, actions, reward_range, episode_steps, can_terminate = ("height",), ("down", "up"), (0, 10), 10, False

    def reset(self, rng):
        return [0.0]

    def step(self, observation, action, rng):
        heights, rewards = self.advance(np.array([observation]), np.array([action]))
        return heights[0], rewards[0], False

    def advance(self, heights, actions):
        reached = (heights + 2 * actions[:, None] - 1).clip(0, 10)
        return reached, reached[:, 0] * actions

    def model(self):
        return rtpace.PlannerModel(2, self.advance, 0.0, [rtpace.core.models.Axis(0, 10, 10)])


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    settings = {"run.virtual": True, "run.delay": 7, "run.plants": 2, "run.episodes": 30}
    return rtpace.run_plant("chain", out=tmp_path_factory.mktemp("chains"), settings=settings)


@pytest.mark.parametrize("length", [1, BUCKETS, BUCKETS + 1, 300_000])
def test_a_thinned_curve_keeps_its_spikes_and_its_sum(length):
    rng, curve = np.random.default_rng(length), Curve()
    values, spikes = rng.random(length), np.arange(length // 3, length, 997)
    values[spikes] = rng.choice([-1, 1], len(spikes)) * rng.uniform(2, 9, len(spikes))
    for batch in np.array_split(np.arange(length), 13):
        curve.add(batch[::-1], values[batch[::-1]])
    positions, kept = curve.extremes()
    assert len(positions) <= 2 * BUCKETS and set(spikes) <= set(positions)
    assert np.array_equal(kept, values[positions])
    edges = np.append(np.arange(0, length, curve.width), length)
    assert curve.sums_before(edges) == pytest.approx(np.append(0, values.cumsum())[edges])
    assert curve.means(1)[1] == pytest.approx([values.mean()])


def test_numbers_do_not_mislead():
    assert [number(value) for value in (0, -2.5, 999.7, 30_230)] == ["0", "−2.5", "1,000", "30,200"]
    assert number(4.27e10).split() == ["4.27", "×", "10¹⁰"]
    assert [percent(share) for share in (0, 1e-6, 0.002, 0.998, 1)] == ["0%", "under 0.01%", "0.20%", "99.80%", "100%"]


@pytest.mark.slow
def test_the_charts_agree_with_the_summary_and_the_export(chains):
    page, summary, steps = report(chains.folder), chains.summary, steps_of(chains.folder)
    assert (chains.folder / "report.html").exists() and list(page.charts) == [*RUN_CHARTS, "episodes", "policy"]
    assert page.series("learning", "each episode")[1] == pytest.approx(summary["episode_returns"])
    assert f"{np.mean(summary['episode_returns'][-12:]):.3g} in the last 12" in page.text
    assert f"{summary['delay']['stale_steps'] / 6000:.0%} of the steps were taken on a stale policy" in page.text
    assert "2 plants · 6,000 steps · 60 episodes · virtual time, delay 7" in page.text
    for name, side in (("on delay steps", 1), ("on other steps", 0)):
        x, y = page.series("tce", name)
        expected = np.append(0, np.cumsum(steps["tce"] * (steps["delay_step"] == side)))
        assert y[x % 8 == 0] == pytest.approx(expected[x[x % 8 == 0]]) and x[-1] == 6000
    shares = page.series("delay", "samples")[1]
    assert shares @ np.arange(len(shares)) / 100 == pytest.approx(summary["delay"]["per_sample"]["mean"])
    assert page.series("units", "units")[1].max() == summary["learner"]["units"]
    own = steps["plant"] == 0
    for name, column in ((page.charts["episodes"]["data"][0]["name"], "obs_0"), ("action", "action")):
        assert page.series("episodes", name)[1].tolist() == [*steps[column][own][:100], *steps[column][own][-100:]]


def test_the_lag_counts_the_updates_that_are_on_their_way():
    folder = run("chain", "--virtual", "--delay", 5, "--steps", 1000, "--no-tce").folder
    updating = steps_of(folder)["updating"]
    page = report(folder)
    assert page.series("lag", "highest")[1].tolist() == [updating[max(t - 5, 0) : t].sum() for t in range(1000)]
    assert "TCE is not scored" in page.text and page.charts["tce"]["title"] == "Delay steps"


@pytest.mark.slow
def test_the_reference_is_what_the_best_policy_earns(chains):
    def reference(folder):
        return report(folder).series("learning", "reference policy")[1][0]

    few = {"run.virtual": True, "run.episodes": 5, "learner.gamma": 0.7}
    assert reference(run(write_toml(Junction, few)).folder) == 0.5
    planned = run(write_toml(Slope, {**few, "metric.radius": 0.1, "metric.lipschitz": 9.0}))
    assert reference(planned.folder) == 55
    assert report(planned.folder).series("tce", "total")[1][-1] == pytest.approx(planned.summary["tce"]["total"])
    learned = rtpace.evaluate(chains.folder, episodes=100)
    assert reference(chains.folder) == pytest.approx(learned["mean_return"], abs=4 * learned["standard_error"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "reward", "reference", "verdict"),
    [
        ((0, 1), 0.98, 100, "It is level with the reference."),
        ((0, 1), 0.9, 100, "Not measurably."),
        ((100, 101), 100.1, 10_100, "Not measurably."),
        ((-101, -100), -100.9, -10_000, "Not measurably."),
    ],
)
def test_a_run_that_starts_near_the_reference_is_level_with_it(chains, limits, reward, reference, verdict):
    """As after a good prior, when no episode is bad."""
    view, steps = read_view(chains.folder, ""), read_run(chains.folder).steps.copy()
    steps["reward"] = reward
    view.header = replace(view.header, spec=replace(view.header.spec, reward_range=limits))
    view.trace, view.reference_return = Trace(view.header), reference
    view.trace.add(Marked.bare(steps))
    assert answers(view)[0].verdict == verdict


@pytest.mark.slow
def test_a_run_that_ended_long_ago_with_no_summary_is_not_shown_as_live(chains):
    folder = Path(shutil.copytree(chains.folder, "died", ignore=shutil.ignore_patterns("summary.json")))
    for file in folder.iterdir():
        os.utime(file, (0, 0))
    assert [one.title for one in JournalSource(folder).now.present().notices] == ["Run ended"]


def test_one_episode_passes_for_far_below_others_of_its_kind_1_time_in_100():
    returns = np.random.default_rng(0).normal(size=(4000, 6))
    assert np.mean([lies_far_below(row[0], row[1:]) for row in returns]) == pytest.approx(0.01, abs=0.005)
    assert all(lies_far_below(row[0] - 15, row[1:]) for row in returns[:100])


def test_the_map_says_where_the_policy_has_no_preference():
    page = report(run(write_toml(Flat, {**SORTING, "run.episodes": 30})).folder)
    assert "of these states it has no preference" in page.charts["policy"]["caption"]


def test_the_map_shows_the_policy_the_right_way_round():
    page = report(run(write_toml(DistractedSorter, {**SORTING, "metric.weights": [1, 0], "run.episodes": 30})).folder)
    policy, value = (page.charts[name]["data"][0] for name in ("policy", "value"))
    x, actions = np.array(policy["x"]), np.array(policy["z"], float)
    assert np.nanmax(actions[:, x < 0.4]) == 0 and np.nanmin(actions[:, x > 0.6]) == 1
    assert np.nanmedian(np.array(value["z"], float)) == pytest.approx(1)


def test_the_map_shows_only_allowed_actions():
    page = report(run(write_toml(OneWayJunction, {"run.virtual": True, "run.episodes": 20})).folder)
    assert [page.series("policy", action)[0].tolist() for action in ("on", "out")] == [[1, 2], [0, 3]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "steps", "said"),
    [
        (Sorter, 250, ["Did it learn? Too early to tell", "The diagnosis needs 5,000 steps"]),
        (DistractedSorter, 6000, ["Did it learn? Yes.", "beat the first two", "Nothing stands out"]),
        (Rising, 2000, ["Did it learn? Yes. The mean return was", "first 4 episodes", "cost? Nothing."]),
        (Fading, 2000, ["Did it learn? No, it got worse"]),
        (Flat, 5000, ["Did it learn? Not measurably", "Every step earned the same reward, 1,", "Check the reward"]),
        (Unfinished, 5000, ["Run for longer", "It is still exploring"]),
        (Endless, 600, ["The mean reward was", "in the last fifth"]),
    ],
)
def test_the_opening_tells_runs_apart(plant, steps, said):
    text = report(run(write_toml(plant, {**SORTING, "run.steps": steps, "tce.enabled": False})).folder).text
    assert [words for words in said if words not in text] == [], text


@pytest.mark.slow
def test_one_late_tick_is_drawn_and_missed_ticks_are_told(chains):
    folder = shutil.copytree(chains.folder, "timed")
    real_time = """json_patch(json, '{"config": {"run": {"virtual": false}}}')"""
    unset = "'$.config.run.delay', null, '$.config.run.update_every', null"
    sql(folder, f"UPDATE facts SET json = json_set({real_time}, {unset}) WHERE name = 'header'")
    sql(folder, "UPDATE steps SET lateness_ns = iif(plant = 1 AND sequence = 1234, 7e6, 2e4)")
    page = report(folder)
    x, late_ms = page.series("lateness", "highest")
    assert len(x) < 6000 and (x[late_ms.argmax()], late_ms.max()) == (2 * 1234 + 1, 7)
    assert "Yes. At 1,000 Hz it missed no tick. Ticks were late by 20 µs (median)" in page.text
    # A controller can tick at another rate than the one in its learner's configuration.
    sql(folder, "UPDATE steps SET missed = sequence % 10 = 5, time_ns = sequence * 5e6")
    text = report(folder).text
    assert "No. At 200 Hz it missed 600 ticks (9%)" in text and "Lower run.rate_hz" in text
    with Journal(Path(folder), writable=True) as journal:
        journal.set_fact("memory", {"counts": {"unrecorded_missed": 7}})
    assert "it missed 607 ticks" in report(folder).text
    (Path(folder) / "summary.json").unlink()  # so that the live page takes it for a run that is still going
    assert JournalSource(Path(folder)).view().missed_ticks == 607


@pytest.mark.slow
def test_returns_that_the_policy_did_not_earn_are_not_called_its_own(chains):
    succeed("replay", chains.folder, "--out", "replayed")
    page = report("replayed")
    assert list(page.charts) == ["units", "agreement", "policy"]
    assert "has not acted" in page.text and "mean return" not in page.text.lower()
    assert page.series("units", "units")[1][-1] == chains.summary["learner"]["units"]
    beside = report(chains.folder, "replayed", "--out", "both.html")
    assert not beside.series("learning", "replayed")[0].size and beside.series("units", "replayed")[0].size

    shadow = shutil.copytree(chains.folder, "shadow")
    sql(shadow, "UPDATE steps SET chooser = 1")
    page = report(shadow)
    assert "Not known. Another controller chose 100%" in page.text and "mean return" not in page.text.lower()
    assert page.series("learning", "mean (another controller's)")[0].size


def test_a_step_past_a_limit_comes_first_among_the_changes():
    settings = {
        **SORTING,
        "run.steps": 300,
        "fallback.action": "low",
        "fallback.limits": {"x": {"high": 0.9, "margin": 0}},
    }
    result = run(write_toml(Sorter, settings))
    text, past = report(result.folder).text, (steps_of(result.folder)["next_obs_0"] > 0.9).sum()
    assert f"limits? No. {past} steps ended past a limit" in text and "change? The plant went past a limit" in text


@pytest.mark.slow
def test_runs_are_compared_by_name_with_what_differs():
    for folder, delay in (("a/run", 0), ("b/run", 30)):
        succeed("run", "chain", "--virtual", "--episodes", 10, "--delay", delay, "--out", folder)
    page = report("a/run", "b/run")
    assert Path("a/run/comparison.html").exists() and not Path("a/run/report.html").exists()
    assert "run.delay 0 30" in page.text and "run.seed" not in page.text and "cannot be compared" not in page.text
    for folder in ("a/run", "b/run"):
        total = json.loads(Path(folder, "summary.json").read_text())["tce"]["total"]
        assert page.series("tce", folder)[1][-1] == pytest.approx(total)
    other = run("chain", "--virtual", "--episodes", 1, "--set", "learner.gamma=0.5").folder
    assert "cannot be compared" in report("a/run", other).text


@pytest.mark.slow
def test_a_comparison_shows_every_difference_however_far_in():
    views = []
    for folder, end in (("a", "north"), ("b", "south")):
        view = read_view(run("chain", "--virtual", "--steps", 5, "--no-tce").folder.rename(folder), folder)
        parameters = {f"p{n}": f"{'x' * 90}{end}{'y' * 90}" for n in range(25)}
        views.append(dataclasses.replace(view, header=view.header.changed("plant", {"parameters": parameters})))
    rows = comparison(views).settings
    assert len(rows) == 25 and all("north" in a and "south" in b and len(a) <= 80 for _, (a, b) in rows)


@pytest.mark.parametrize("most", [11, 15, 32])
def test_long_names_that_differ_get_labels_that_differ(most):
    stem = "temperature_of_the_ground_floor_"
    ends = [f"{stem}{side}_wall_near_the_{place}" for side in ("east", "west") for place in ("door", "window")]
    for names in ([f"{stem}1", f"{stem}2", stem, "t"], ends, [f"{n}{stem}" for n in range(3)]):
        labels = [label(name, names, most) for name in names]
        assert len(set(labels)) == len(names) and max(map(len, labels)) <= most + len(" #4")
    assert label(f"{stem}1", [f"{stem}2"], most).endswith("1")


class WordySorter(Sorter):
    actions = ("send_it_down_the_chute_marked_low", "send_it_down_the_chute_marked_high")


def test_charts_tell_long_names_apart():
    page = report(run(write_toml(WordySorter, {**SORTING, "run.steps": 300, "tce.enabled": False})).folder)
    ticks = [axis["ticktext"] for axis in page.charts["episodes"]["layout"].values() if "ticktext" in str(axis)]
    assert [[name[-4:] for name in names] for names in ticks] == [["_low", "high"]]
    assert len({series["name"] for series in page.charts["policy"]["data"]}) == 2


def test_delay_that_cost_nothing_gets_no_share_of_the_cost(chains):
    text = report(run("chain", "--virtual", "--episodes", 3, "--delay", 0).folder).text
    assert "cost? Nothing." in text and "TCE is" in text and "fell on delay steps" not in text
    assert "fell on delay steps" in report(shutil.copytree(chains.folder, "late")).text


@pytest.mark.parametrize("steps", [0, 300])
def test_a_failed_run_is_advised_to_mend_the_cause(steps, chains):
    Path("failed").mkdir()
    record = read_run(chains.folder)
    with Journal.create(Path("failed"), record.header) as journal:
        journal.add_steps(record.steps[:steps])
        journal.set_fact("outcome", {"status": "failed", "error": "the valve has melted"})
    for text in (report("failed").text, Page(content([JournalSource(Path("failed")).view()])).text):
        assert "change? Mend what made the run fail. The cause: the valve has melted." in text and "longer" not in text


@pytest.mark.slow
def test_a_journal_opens_while_it_is_written_and_after_its_writer_is_killed():
    def journalled():
        return Path("run/journal.sqlite").exists() and sql("run", "SELECT count(*) FROM steps")[0][0]

    with started("run", "chain", "--rate", 200, "--out", "run") as process:
        wait_until(lambda: journalled() > 100)
        assert "unfinished" in report("run").text and process.poll() is None
    assert JournalSource(Path("run")).view().trace.steps == read_run(Path("run")).schedules[0].order.size
    page = report("run")
    assert f"unfinished {journalled():,} steps" in page.text and "lateness" in page.charts


def test_a_journal_with_no_step_opens(chains):
    Path("empty").mkdir()
    with Journal(chains.folder) as journal:
        Journal.create(Path("empty"), journal.header).close()
    page = report("empty")
    assert "There is no step yet" in page.text and not page.charts


def test_code_that_a_strangers_folder_names_is_not_run(chains):
    folder = shutil.copytree(chains.folder, "theirs")
    Path("theirs.py").write_text("open('ran', 'w')")
    named = f"json_set(json, '$.config.plant.class', '{Path('theirs.py').resolve()}:Plant')"
    sql(folder, f"UPDATE facts SET json = {named} WHERE name = 'header'")
    page = report(folder)
    assert "There is no reference policy" in page.text and "tce" in page.charts and not Path("ran").exists()


def test_mistakes_are_named_and_nothing_is_overwritten(chains):
    folder = Path(shutil.copytree(chains.folder, "run"))
    assert "nowhere is not a run folder" in refusal("report", folder, "nowhere")
    assert "1 to 8 runs" in refusal("report", *[folder] * 9)
    assert "cannot write no/page.html" in refusal("report", folder, "--out", "no/page.html")
    assert "written as .html" in refusal("report", folder, "--out", folder / "journal.sqlite")
    report(folder / "journal.sqlite")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "summary.json"}
    (folder / "summary.json").write_text("{")
    assert "summary.json: it is damaged" in refusal("report", folder)
    assert {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "summary.json"
    } == before
