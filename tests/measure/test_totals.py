"""The summary against whole arrays, however the journal is sliced, saved and trimmed."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.commands import succeed
from support.damage import flip
from support.journals import read_run
from support.totalled_runs import fleet_in, loop_in, summary_of
from support.whole_runs import (
    assert_keeps,
    delays_of,
    delete_stretches,
    exploiting,
    growing,
    rewritten,
    stored_costs,
    stretches_read,
)

import rtpace
from rtpace.core.samples import Chooser, by_fallback
from rtpace.journal.scoring import score_run
from rtpace.journal.store import journal as store
from rtpace.journal.streaming import totals
from rtpace.journal.streaming.totals import keep_totals
from rtpace.measure.totals import returns
from rtpace.measure.totals.distribution import Distribution

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return fleet_in(tmp_path_factory.mktemp("fleet"))


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return loop_in(tmp_path_factory.mktemp("loop"))


def test_the_summary_is_that_of_the_whole_arrays(fleet):
    summary, delays, exploited = summary_of(rewritten(fleet, "run", 150)), delays_of(fleet), exploiting(fleet)
    assert (summary["steps"], summary["samples"]["prior"], summary["samples"]["lost"]) == (1690, 20, 0)
    assert 0 < summary["phases"]["exploit_steps"] == exploited.sum() and summary["fallback"]["violations"]
    for part, (plant, rows) in zip(summary["plants"], fleet.plant_rows.items(), strict=True):
        steps, delay = fleet.steps[rows], delays[plant]
        whole = steps["reward"][: len(steps) // 100 * 100].reshape(-1, 100).sum(axis=1)
        assert (part["episode_returns"], part["total_return"]) == (pytest.approx(whole), pytest.approx(whole.sum()))
        quantiles = np.quantile(delay.lengths, [0.5, 0.99, 1], method="inverted_cdf")
        assert part["delay"] == {
            "steps": delay.delay_step.sum(),
            "stale_steps": delay.stale_step.sum(),
            "per_sample": {**dict(zip(("p50", "p99", "max"), quantiles, strict=True)), "mean": delay.lengths.mean()},
            "censored": delay.censored,
            "unknown_steps": 0,
        }
        lateness_us = np.percentile(steps["lateness_ns"], [50, 99, 100]) / 1000
        assert list(part["ticks"]["lateness_us"].values()) == pytest.approx(lateness_us, abs=0.006)
        assert (part["ticks"]["rate_hz"], part["ticks"]["missed"]) == ((1000, 370, 2300)[plant], steps["missed"].sum())
        taken, reached = by_fallback(steps), steps["next_obs"][:, 0]
        assert part["fallback"] == {
            "interventions": (taken & ~(np.roll(taken, 1) & (steps["step"] > 0))).sum(),
            "steps": taken.sum(),
            "near_limit_steps": (steps["chooser"] == Chooser.LIMIT).sum(),
            "no_data_steps": (steps["chooser"] == Chooser.NO_DATA).sum(),
            "violations": (reached > 5).sum(),
            "limits": {"state": {"lowest": reached.min(), "highest": reached.max(), "violations": (reached > 5).sum()}},
        }
        assert part["phases"]["exploit_steps"] == exploited[rows].sum()
    order = fleet.full_order()
    flags = np.concatenate([np.zeros(20), *(delay.delay_step for delay in delays.values())])[order][20:]
    assert np.array_equal(rtpace.load_run("run").steps["delay_step"], flags)


@pytest.mark.parametrize("name", ["fleet", "loop"])
def test_every_bit_is_the_same_for_any_slices_through_saves_and_after_deleting(name, request, monkeypatch):
    record = request.getfixturevalue(name)
    whole = summary_of(rewritten(record, "whole", 10**6))
    monkeypatch.setattr(store, "SLICE_STEPS", 29)
    for journal in growing(record, "run", len(record.steps) // 6):
        keep_totals(journal.path)
    older, newer = sorted(Path("run/checkpoints").iterdir())
    with stretches_read(monkeypatch) as numbers:
        keep_totals(Path("run"))
    assert not numbers and summary_of("run") == whole and newer.stat().st_size < 30_000
    flip(newer, -50)
    assert summary_of("run") == whole and older.exists()

    gone = {"expired": delete_stretches("run", [1, 2]), "discarded": delete_stretches("run", [4], "discarded")}
    assert all(gone.values()) and summary_of("run") == whole | {"samples": whole["samples"] | gone}
    shutil.rmtree("run/checkpoints")
    rest, count = summary_of("run"), sum(gone.values())
    assert (rest["steps"], rest["samples"]["uncounted"], rest["samples"]["lost"]) == (whole["steps"] - count, count, 0)


def test_steps_that_wait_for_the_learner_are_in_the_summary_and_not_in_the_save(fleet):
    whole = summary_of(rewritten(fleet, "whole", 10**6))
    for number, journal in enumerate(growing(fleet, "run", 400), 1):
        summary = summary_of(journal.path)
        if number < 4:
            assert (summary["steps"], summary["samples"]["lost"]) == (400 * number - 20, 74)
            assert 37 <= summary["delay"]["unknown_steps"] <= 74
    assert summary_of("run") == whole


@pytest.mark.parametrize("name", ["fleet", "loop"])
def test_totals_of_version_1_stay_readable(name):
    """tests/data/make_totals.py saved them, and deleted all steps."""
    with tarfile.open(Path(__file__).parents[1] / "data/totals-1.tar.xz") as archive:
        archive.extractall(filter="data")
    saved, summary = json.loads(Path(name, "summary.json").rename("saved.json").read_text()), summary_of(name)
    assert_keeps(summary, saved)
    assert saved["steps"] == saved["samples"]["expired"] > 0


def test_a_long_list_of_returns_keeps_its_ends_and_its_total(fleet, monkeypatch):
    whole = summary_of(rewritten(fleet, "whole", 10**6))
    monkeypatch.setattr(returns, "LISTED_EPISODES", 3)
    short, listed = summary_of(rewritten(fleet, "run", 150)), whole["episode_returns"]
    assert (short["episode_returns"], short["episodes"]) == (listed[:3] + listed[-3:], len(listed))
    assert short["total_return"] == pytest.approx(sum(listed))


def test_a_distribution_gives_quantiles_to_a_percent_in_little_room():
    rng, distribution, at_once = np.random.default_rng(0), Distribution(300), Distribution(300)
    plants, values = rng.integers(300, size=200_000), rng.lognormal(10, 3, 200_000).astype(np.int64)
    for rows in np.array_split(np.arange(len(values)), 9):
        distribution.add(plants[rows], values[rows])
    at_once.add(plants, values)
    np.testing.assert_equal(distribution.state(), at_once.state())
    assert len(distribution.of().values) <= 4096
    for plant, own, error in ((None, values, 0.008), (7, values[plants == 7], 0.07)):
        assert distribution.of(plant).highest == own.max()
        for share in (0.01, 0.5, 0.99):
            expected = np.quantile(own, share, method="inverted_cdf")
            assert distribution.of(plant).quantile(share) == pytest.approx(expected, rel=error)


@pytest.mark.parametrize("keep_days", [None, 1.0])
def test_a_bad_reading_is_named_long_after_it_has_left_the_window(keep_days, monkeypatch):
    settings = {"run.virtual": True, "run.steps": 3000, "run.update_every": 500, "tce.enabled": False}
    record = read_run(rtpace.run_plant("pendulum", settings=settings).folder)
    record.steps["next_obs"][450, 1] = record.steps["obs"][451, 1] = 65535
    if not keep_days:  # with a retention, it is screened before it may be deleted
        monkeypatch.setattr(totals, "SLICE_ROWS", 1000)
    record = replace(record, header=record.header.changed("journal", {"keep_days": keep_days}))
    for journal in growing(record, "run", 400):
        keep_totals(journal.path)
    delete_stretches("run", [1, 2, 3])
    (finding,) = summary_of("run")["diagnosis"]
    assert (
        "2 of 3,000 samples are suspect" in finding["finding"] and "65535 at episode 1, step 150" in finding["finding"]
    )


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    settings = {"run.virtual": True, "run.steps": 1200, "run.plants": 2, "run.delay": 3, "plant.episode_steps": 10**6}
    result = rtpace.run_plant("chain", out=tmp_path_factory.mktemp("endless"), settings=settings)
    return read_run(result.folder), result.summary["tce"]


def test_a_second_score_goes_on_from_the_first(endless, monkeypatch):
    record, tce = endless
    for number, journal in enumerate(growing(record, "run", 300), 1):
        if number == 6:
            assert score_run(journal.path)["tce"]["unscored_steps"] == 0
            keep_totals(journal.path)
    monkeypatch.setattr(totals.KeptTotals, "findings", lambda *_: [])  # which looks at a window of the newest steps
    with stretches_read(monkeypatch) as numbers:
        assert score_run("run")["tce"] == pytest.approx(tce)
    assert min(numbers) >= 6
    assert stored_costs(replace(record, folder=Path("run"))) == pytest.approx(stored_costs(record))
    for reference in ("learned", "exact"):
        first = score_run("run", settings={"tce.reference": reference})
        with stretches_read(monkeypatch) as numbers:
            assert score_run("run", settings={"tce.reference": reference}) == first and not numbers
        assert rtpace.load_run("run").steps["tce"].sum() == pytest.approx(first["tce"]["total"])
    next(Path("run/scores").glob("costs-*")).unlink()
    assert score_run("run")["tce"] == pytest.approx(tce) and not np.isnan(rtpace.load_run("run").steps["tce"]).any()


def test_deleted_steps_stay_in_a_score_or_are_counted_as_left_out(endless):
    record, tce = endless
    score_run(rewritten(record, "run", 300))
    gone = delete_stretches("run", [1, 2])
    assert score_run("run")["tce"] == pytest.approx(tce)
    shutil.rmtree("run/scores")
    said = " ".join(succeed("score", "run").split())
    assert f"leaves out {gone} steps, deleted before they were scored" in said and f"{gone} gave way to the" in said
    rest = json.loads(Path("run/summary.json").read_text())["tce"]
    assert rest["total"] == pytest.approx(stored_costs(record)[record.full_order()][gone:].sum())
