"""Exports and reports of a range of time, and of a run that has lost steps."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from support.commands import cli, refusal, succeed
from support.journals import read_run
from support.loops import Lag, run_loop
from support.pages import report
from support.whole_runs import delete_stretches, growing, rewritten, stretches_read

import rtpace
from rtpace.journal.scoring import score_run
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.totals import KeptTotals
from rtpace.report.page.numbers import number

pytestmark = pytest.mark.slow

DAEMONS_BOOT = 40_000_000
DAEMONS_START_S = datetime(2026, 1, 1, tzinfo=UTC).timestamp() + DAEMONS_BOOT
FIRST_START_S = DAEMONS_START_S - 3600


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Two plants at 10 Hz, in two boots of 100 s. The second is a daemon's."""
    settings = {"run.virtual": True, "run.steps": 2000, "run.plants": 2, "run.rate_hz": 10, "run.delay": 30}
    record = read_run(rtpace.run_plant("chain", out=tmp_path_factory.mktemp("two"), settings=settings).folder)
    steps, later = record.steps, record.steps["sequence"] >= 1000
    steps["boot"][later], steps["sequence"] = DAEMONS_BOOT, steps["sequence"] % 1000
    steps["time_ns"] = (steps["sequence"] + 1) * 10**8
    return replace(record, header=record.header.changed("run", {"virtual": False, "delay": None}))


@pytest.fixture(scope="module")
def scored(record, tmp_path_factory):
    score_run(folder := rewritten(record, tmp_path_factory.mktemp("scored") / "run", 250))
    with Journal(folder, writable=True) as journal:
        journal.set_fact("boots", {"0": FIRST_START_S})
    return folder, rtpace.load_run(folder).steps


def date(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@pytest.mark.parametrize(
    ("since", "until", "rows"),
    [
        ("90s", "2m", slice(1798, 2398)),
        (None, 5.05, slice(0, 100)),
        ("-0.25min", None, slice(3698, None)),
        ("0.04h", "-50s", slice(2878, 2998)),
        (date(FIRST_START_S + 95.05), date(DAEMONS_START_S + 10.05).isoformat(), slice(1900, 2200)),
        (date(DAEMONS_START_S - 60).astimezone().replace(tzinfo=None).isoformat(), "101s", slice(2000, 2018)),
    ],
)
def test_a_range_has_just_its_rows_of_the_whole_and_reads_little_else(scored, since, until, rows, monkeypatch):
    folder, whole = scored
    with stretches_read(monkeypatch) as numbers:
        steps = rtpace.load_run(folder, since=since, until=until).steps
    assert 0 < len(numbers) <= len(steps["step"]) / 250 + 5
    for name, column in whole.items():
        assert np.array_equal(steps[name], column[rows]), name


def test_a_controllers_journal_takes_a_range_too(record, scored):
    Path("spool").mkdir()
    with Journal.create(Path("spool"), record.header) as journal:
        journal.set_fact("role", "controller")
        for part in np.split(record.steps[record.full_order()], 16):
            journal.add_steps(part)
            journal.close_stretch()
    assert np.array_equal(
        rtpace.load_run("spool", since="90s", until="2m").steps["obs_0"], scored[1]["obs_0"][1798:2398]
    )
    assert "600 steps" in report("spool", "--from", "90s", "--to", "2m").text


@pytest.mark.parametrize("kind", ["csv", "npz", "parquet"])
def test_an_export_of_many_stretches_is_one_table(scored, kind):
    folder, whole = scored
    assert "Wrote 2,002 steps" in cli("export", folder, f"steps.{kind}", "--from", "-100s").err
    if kind == "npz":
        with np.load("steps.npz") as arrays:
            found = {"tce": arrays["tce"], "obs_0": arrays["observations"][:, 0], "truncated": arrays["timeouts"]}
    elif kind == "csv":
        found = np.genfromtxt("steps.csv", delimiter=",", names=True)
    else:
        found = pytest.importorskip("pyarrow.parquet").read_table("steps.parquet")
    for name in ("tce", "obs_0", "truncated"):
        assert np.array_equal(found[name], whole[name][1998:]), name


def test_a_range_that_gives_nothing_says_why(record, caplog):
    delete_stretches(rewritten(record, "run", 250), [1, 2, 3, 8])
    for options, words in {
        ("--from", "1h"): "no step from 1h: the run's time is 0:03:20",
        ("--from", "2m", "--to", "1m"): "no step from 2m to 1m",
        ("--from", "150.01s", "--to", "150.02s"): "no step from 150.01s",
        ("--to", "20s"): "the steps to 20s were deleted",
        ("--from", "90s", "--to", "95s"): "were deleted",
        ("--from", "90"): "'90' is no time",
        ("--to", "yesterday"): "is no time",
        ("--from", "2027-01-01"): "does not say when boot 0 began",
    }.items():
        assert words in refusal("export", "run", "steps.csv", *options), options
    assert "were deleted" in refusal("report", "run", "--to", "20s") and not list(Path().glob("**/*.[ch][st][vm]*"))
    for since, until, is_cut in ((40, 80, False), (30, 50, True), (80, 110, True), (80, 90, True), (110, None, False)):
        caplog.clear()
        rtpace.load_run("run", since=since, until=until)
        assert ("no longer stored" in caplog.text) == is_cut, since
    assert len(rtpace.load_run("run").steps["step"]) == 3000 and "1,000 gave way to the retention" in caplog.text
    succeed("run", "chain", "--virtual", "--steps", 5, "--no-tce", "--out", "virtual")
    assert "in virtual time" in refusal("report", "virtual", "--to", "2027-01-01T12:00")


def test_a_report_of_a_range_has_its_figures_at_their_places(scored):
    folder, whole = scored
    page, rows = report(folder, "--from", "20.05s", "--to", "70.05s", "--out", "part.html"), slice(400, 1400)
    assert "from 20.05s to 70.05s 2 plants · 1,000 steps · 10 episodes" in page.text
    assert f"{whole['delay_step'][rows].mean():.0%} were delay steps" in page.text
    x, y = page.series("tce", "total")
    assert (x[0], x[-1]) == (400, 1400) and y == pytest.approx(np.append(0, whole["tce"][rows].cumsum())[x - 400])


def test_a_range_of_a_loop_is_drawn_in_the_whole_runs_time():
    folder = run_loop(Lag, 200, {"track": {"level": {"schedule": {"0": 30, "200": 20}}}}).folder
    seconds = rtpace.load_run(folder).steps["time_s"]
    page = report(folder, "--from", f"{seconds[60] - 1e-4}s")
    assert page.series("loops", "reading")[0] == pytest.approx(np.arange(60, 200) / 30)
    assert "<td>3.333</td><td>30 → 20</td>" in page.charts["loops"]["table"]


def test_a_report_goes_on_from_the_last_one_and_gives_the_same_page(record, monkeypatch):
    monkeypatch.setattr(KeptTotals, "findings", lambda *_: [])  # which looks at a window of the newest steps
    for stretch, journal in enumerate(growing(record, "run", 250), 1):
        if stretch in (5, 14):
            report(journal.path)
    monkeypatch.setattr("rtpace.report.reading.is_mappable", lambda header: False)
    with stretches_read(monkeypatch) as numbers:
        again = report("run")
    assert min(numbers) >= 14
    Path("other").mkdir()
    assert again.content == report(rewritten(record, "other/run", 10**6)).content
    score_run("run")
    scored = report("run")
    with stretches_read(monkeypatch) as numbers:
        assert report("run").content == scored.content and "TCE is not" not in scored.text and not numbers


def test_a_report_of_a_run_with_holes_has_the_whole_runs_totals(record):
    summary = score_run(rewritten(record, "run", 250))
    delete_stretches("run", [1, 2])
    delete_stretches("run", [8, 9, 10], "discarded")
    page = report("run")
    assert "4,000 steps · 40 episodes" in page.text and f"TCE is {number(summary['tce']['total'])} " in page.text
    assert f"{np.mean(summary['episode_returns'][:8]):.3g} in the first 8 episodes" in page.text
    assert "500 gave way to the retention and 750 came while the journal was full" in page.text
    assert "The totals are of the whole run, but the charts leave out 1,250" in page.text
    (band,) = page.charts["lag"]["layout"]["shapes"]
    assert band["x1"] - band["x0"] == 750 and page.series("lag", "highest")[0].min() >= 500


def test_work_that_cannot_be_saved_is_still_done(record):
    for name in ("checkpoints", "scores"):
        Path(rewritten(record, name, 10**6), name).touch()  # in place of the folder
        assert "4,000 steps · 40 episodes" in report(name).text
    assert score_run("checkpoints")["steps"] == 4000
