"""The live page: its figures against the report's, its server, and its sources."""

import itertools
import re
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from support.commands import refusal, run, started, wait_until, write_toml
from support.device_rigs import pendulum_rig
from support.journals import read_run, sql
from support.pages import ALL_CHARTS, Page, live_page, present, report, request, watching
from support.secure_broker import password_of, secure
from support.toy_plants import Sorter
from support.whole_runs import growing, stretches_read

from rtpace.config.setup import prepare
from rtpace.config.terms import digest, terms_of
from rtpace.journal.store.file import alone_in
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import Publisher
from rtpace.report.folders import read_view
from rtpace.report.live import journal_source
from rtpace.report.live.broker_source import BrokerSource
from rtpace.report.live.folder_present import FolderPresent
from rtpace.report.live.journal_source import JournalSource
from rtpace.report.live.present import notices_of
from rtpace.report.page.html import content
from rtpace.runtime.operator.roster import STATUS_FILE
from rtpace.transport import wire
from rtpace.transport.wire import Acknowledgement


def as_if_running(folder):
    copy = Path(shutil.copytree(folder, "running"))
    sql(copy, "DELETE FROM facts WHERE name = 'outcome'")
    return copy


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ("--delay", 9),
        ("--update-every", 40, "--plants", 3),
        ("--delay", 3, "--plants", 2, "--set", "run.learners=2"),
    ],
)
def test_a_journal_read_in_slices_gives_the_reports_figures(options, monkeypatch):
    monkeypatch.setattr("rtpace.journal.store.journal.SLICE_STEPS", 37)
    monkeypatch.setattr(journal_source, "STEPS_PER_REFRESH", 300)
    result = run("chain", "--virtual", "--episodes", 12, *options)
    source, seen = JournalSource(as_if_running(result.folder)), 0
    while (view := source.view()).state:
        assert view.trace.steps - seen <= 300 + 37
        seen = view.trace.steps
    live, whole, summary = view.trace, read_view(result.folder, "run").trace, result.summary
    assert seen and (live.steps, view.units) == (summary["steps"], summary["learner"]["units"])
    assert (live.delay_steps.total, live.count("stale_steps")) == (
        summary["delay"]["steps"],
        summary["delay"]["stale_steps"],
    )
    assert sorted(live.returns.curve.extremes()[1]) == pytest.approx(sorted(summary["episode_returns"]))
    assert live.tce_on_delay_steps.total == pytest.approx(summary["tce"]["on_delay_steps"])
    assert live.tce_on_other_steps.total == pytest.approx(summary["tce"]["on_other_steps"])
    assert (live.lag.total, live.units.total) == (whole.lag.total, whole.units.total)
    assert whole.delays.counts.sum() - live.delays.counts.sum() == summary["delay"]["censored"]
    assert (live.delays.quantile(0.5), live.delays.highest) == (whole.delays.quantile(0.5), whole.delays.highest)
    assert np.array_equal(live.trajectories.last, whole.trajectories.last)


def test_a_refresh_of_a_long_journal_reads_only_what_is_new(monkeypatch):
    record, source = read_run(run("chain", "--virtual", "--episodes", 10).folder), JournalSource(Path("growing"))
    for number, _ in enumerate(growing(record, "growing", 100), 1):
        with stretches_read(monkeypatch) as numbers:
            assert source.view().trace.steps == min(100 * number - 37, 1000)
        assert numbers <= {number - 1, number} and source.view().findings == []


def test_a_folder_that_goes_away_or_gets_another_run_is_followed():
    source = JournalSource(as_if_running(run("chain", "--virtual", "--steps", 300).folder))
    assert source.view().state == ""
    shutil.rmtree("running")
    assert (source.view().state, source.view().trace.steps) == ("cannot be read", 300)
    ended = run("chain", "--virtual", "--steps", 200).folder.rename("running")
    assert Page(content([source.view()])).text == report(ended).text


def test_a_folder_tells_its_ends_apart():
    def notices(folder, **options):
        return [(one.tone, one.title) for one in FolderPresent(folder, **options).present().notices]

    folder = run("chain", "--virtual", "--steps", 5, "--no-tce").folder
    assert notices(folder) == [("ended", "Run ended")]
    assert notices(as_if_running(folder)) == [("alarm", "Run dead")]
    with Journal(folder, writable=True) as journal:
        journal.set_fact("outcome", None)
        assert notices(folder) == [("plain", "No status")]
        assert notices(folder, clock_s=itertools.count(step=60).__next__) == [("alarm", "No progress")]
        journal.set_fact("outcome", {"status": "failed", "error": "the valve has melted"})
    for damage in (b"", b"\xff{", b'{"format": 2}'):
        (folder / STATUS_FILE).write_bytes(damage)
        assert notices(folder) == [("alarm", "Run failed")]


class Melting(Sorter):
    def step(self, observation, action, rng):
        if Path("melt").exists():
            raise OSError("the <b>valve has melted")
        return super().step(observation, action, rng)


@pytest.mark.slow
def test_the_page_beside_a_simulated_run_has_its_present_and_then_its_failure():
    plant = write_toml(Melting, {"metric.radius": 0.1, "metric.lipschitz": 1.0, "run.episodes": 10**6})
    tests = str(Path(__file__).parents[1])
    with started("run", plant, "--rate", 20, "--watch", "--no-tce", "--out", "run", PYTHONPATH=tests) as process:
        url = next(line for line in process.stderr if line.startswith("Live page")).split()[-1]
        wait_until(lambda: "acting the policy" in present(url, "No alarm"))
        left = Path(shutil.copytree("run", "left", ignore=shutil.ignore_patterns("*sqlite", "journal", "checkpoints")))
        Path("melt").touch()
        assert re.search("the <b>valve has melted.* acted last the policy", present(url, "Run failed"))
        assert "Mend what made the run fail" in live_page(url, lambda page: "failed" in page.text).text
    # Only the clock of the host that wrote it could date a status that was left behind.
    assert [age_s for _, age_s in FolderPresent(left).present().heard] == [None]
    with alone_in(left):
        assert FolderPresent(left, itertools.count(step=60).__next__).present().notices[0].title == "Controller frozen"


@pytest.mark.slow
def test_a_watcher_that_joins_a_trained_rig_does_not_say_that_it_did_not_learn():
    plant = write_toml(Sorter, {"metric.radius": 0.1, "metric.lipschitz": 1.0, "tce.enabled": False})
    steps = read_run(run(plant, "--virtual", "--episodes", 24).folder).steps[-1200:]
    source = BrokerSource(setup := prepare(plant, {"run.broker": "mqtt://127.0.0.1"}))
    terms, last = digest(terms_of(setup.header)), int(steps["sequence"][-1])
    message = wire.encode_acknowledgement(Acknowledgement({(0, 0): last}, 0, True, 0, terms=terms))
    source._queue("rtpace/x/learner/0/out/a", message, False)
    for part in np.split(steps, 12):
        source._queue("rtpace/x/samples/a", wire.seal(wire.Kind.SAMPLES, part.tobytes()), False)
    assert "Did it learn? Not known here. It had already learned" in Page(content([source.view()])).text


@pytest.mark.slow
def test_the_server_is_read_only_and_answers_only_to_its_own_names():
    folder = run("chain", "--virtual", "--episodes", 5).folder
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with watching(folder) as url:
        port = urlsplit(url).port
        assert url == f"http://127.0.0.1:{port}/" and "500 steps" in live_page(url).text
        for path in ("", "content.json", "present.json"):
            assert {request(url + path, host=host)[0] for host in (None, f"localhost:{port}", "LOCALHOST:9")} == {200}
            for host in ("rebound.example", f"localhost.example:{port}", "127.0.0.1.example", "192.0.2.1"):
                assert request(url + path, host=host)[0] == 403
            assert {request(url + path, method)[0] for method in ("POST", "PUT", "DELETE", "HEAD", "OPTIONS")} == {405}
        assert request(url + "journal.sqlite")[0] == 404
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == files


@pytest.mark.slow
def test_mistakes_are_named_before_anything_starts(free_port, monkeypatch):
    monkeypatch.delenv("RTPACE_BROKER", raising=False)
    folder = run("chain", "--virtual", "--steps", 5, "--no-tce").folder
    assert "is not a run folder" in refusal("watch", folder.parent)
    assert "runs/typo is not a run folder" in refusal("watch", "runs/typo")
    assert "no broker is named" in refusal("watch", "chain")
    assert "takes no settings" in refusal("watch", folder, "--seed", 1)
    assert "PORT or HOST:PORT" in refusal("watch", folder, "--listen", "localhost")
    assert "needs --watch" in refusal("run", "chain", "--listen", free_port)
    with socket.create_server(("127.0.0.1", free_port)):
        assert "already in use" in refusal("run", "chain", "--watch", "--listen", free_port, "--out", "new")
    assert not Path("new").exists()


def test_a_broker_that_repeats_and_loses_messages_gives_no_false_return():
    plant = write_toml(Sorter, {"metric.radius": 0.1, "metric.lipschitz": 1.0})
    result, setup = run(plant, "--virtual", "--episodes", 6), prepare(plant, {"run.broker": "mqtt://127.0.0.1"})
    steps, source = read_run(result.folder).steps, BrokerSource(setup)  # its link is never entered

    def acknowledge(last, terms):
        message = Acknowledgement({(0, 0): last}, 0, True, 0, lineage=1, terms=terms)
        source._queue("rtpace/x/learner/0/out/a", wire.encode_acknowledgement(message), False)

    acknowledge(-1, 123)
    source.keep_up()
    assert source.present().notices[-1].title == "Another configuration"
    acknowledge(-1, terms := digest(terms_of(setup.header)))
    for start, stop in ((50, 230), (120, 260), (310, 600)):
        source._queue("rtpace/x/samples/a", wire.seal(wire.Kind.SAMPLES, steps[start:stop].tobytes()), False)
        source._queue("rtpace/x/samples/a", b"noise", False)
        acknowledge(stop - 1, terms)
        trace = source.view().trace
    assert trace.steps == 210 + 290
    assert trace.returns.curve.extremes()[1].tolist() == [result.summary["episode_returns"][n] for n in (1, 4, 5)]


@pytest.mark.slow
@pytest.mark.parametrize("timing", [("--delay", 4), ("--update-every", 25)])
def test_delay_from_a_brokers_messages_is_a_close_lower_bound(timing):
    result = run("pendulum", "--virtual", "--steps", 1500, "--no-tce", *timing)
    setup, record = (
        prepare("pendulum", {"run.broker": "mqtt://127.0.0.1", "tce.enabled": False}),
        read_run(result.folder),
    )
    source, learner = BrokerSource(setup), Publisher(record.header.task, record.header.epoch)

    def acknowledge():
        message = Acknowledgement(learner.includes, learner.published, True, 0, terms=digest(terms_of(setup.header)))
        source._queue("rtpace/x/learner/0/out/a", wire.encode_acknowledgement(message), False)

    acknowledge()
    for line in record.schedules[0].publications:
        learner.ingest(steps := record.steps[learner.processed : line.processed])
        source._queue("rtpace/x/samples/a", wire.seal(wire.Kind.SAMPLES, steps.tobytes()), False)
        for chunk in wire.encode_snapshot(learner.publish()[0]):
            source._queue("rtpace/x/learner/0/out/a", chunk, False)
        if line.number % 20 == 0:
            source.keep_up()
            acknowledge()
    acknowledge()
    view, delay = source.view(), result.summary["delay"]
    assert view.units == view.trace.units.highest == result.summary["learner"]["units"]
    assert 0.8 * delay["steps"] < view.trace.delay_steps.total <= delay["steps"]
    assert 0.8 * delay["per_sample"]["max"] < view.trace.delays.highest <= delay["per_sample"]["max"]


@pytest.mark.slow
def test_daemons_are_watched_under_the_shipped_acl_and_their_folders_open(deployment, program):
    login = secure(deployment, program)
    with watching(
        deployment.plant, *login("operator"), "--no-tce", RTPACE_BROKER_PASSWORD=password_of("operator")
    ) as url:
        for role in ("learner", "controller"):
            deployment.start(role, *login(role), environment={"RTPACE_BROKER_PASSWORD": password_of(role)})
        page = live_page(url, lambda page: list(page.charts) == ALL_CHARTS)
        assert "learner running" in present(url, "No alarm")
        assert "At least" in page.text and "s3cret" not in str(page.content)
        assert 0 < JournalSource(Path("controller")).view().trace.steps <= deployment.steps("controller")
        deployment.kill("controller")
        deployment.stop("learner")
        assert "has ended" in present(url, "Learner silent")
        page = live_page(url)

    whole, own = report("learner"), report("controller")
    assert list(whole.charts) == ALL_CHARTS and list(own.charts) == ["learning", "lateness", "episodes"]
    assert f"{deployment.steps('controller'):,} steps" in own.text and "Not known here" in own.text
    heard = int(re.search(r"([\d,]+) steps ·", page.text)[1].replace(",", ""))
    assert 0 < heard <= deployment.steps("learner")
    assert 0 < page.series("units", "units")[1].max() <= whole.series("units", "units")[1].max()


@pytest.mark.slow
def test_a_run_on_a_device_is_watched_on_its_broker_and_reported(mosquitto):
    Path("rig.toml").write_text(pendulum_rig())
    broker, forgiving = (
        ("--broker", mosquitto.url),
        ("--set", "device.period_tolerance=0.5", "--set", "device.max_lag=0.5"),
    )
    rig = ("rig.toml", *broker, "--rate", 25, *forgiving)
    with (
        started("device", "pendulum", "--safe-action", "none", "--rate", 25, "--topic", "rtpace/rig", *broker),
        watching(*rig) as url,
        started("run", *rig, "--out", "run") as controller,
    ):
        live_page(url, lambda page: list(page.charts) == ALL_CHARTS)
        controller.terminate()
        assert controller.wait() == 0
        assert "acted last" in present(url, "Run ended")
    page = report("run")
    assert list(page.charts) == ALL_CHARTS and "reached the device late" in page.text
    assert "against the best policy that this run found" in page.text


def test_a_notice_that_asks_ends_with_its_question_mark():
    assert [notices_of([], why)[0].text for why in ("is it there?", "it is gone")] == ["Is it there?", "It is gone."]
