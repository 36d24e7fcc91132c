"""The report and the live page of a run with a goal."""

from pathlib import Path

import numpy as np
import pytest
from support.commands import run, succeed, write_toml
from support.journals import read_run
from support.loops import QUICK, Lag, run_loop
from support.pages import Page, report

from rtpace.config.setup import prepare
from rtpace.config.terms import digest, terms_of
from rtpace.learners.publisher import built_on
from rtpace.measure.totals.marked import Marked
from rtpace.report.live.broker_source import BrokerSource
from rtpace.report.live.journal_source import JournalSource
from rtpace.report.page.html import content, content_json
from rtpace.report.page.view import RunView, Trace
from rtpace.transport import wire

pytestmark = pytest.mark.slow

GOAL = {"track": {"level": {"schedule": {"0": 30, "200": 20}}}, "within": {"level": {"high": 40}}}
IMAGE = "<img src=x>"


def test_the_report_and_both_live_pages_open_with_the_loop(monkeypatch):
    result = run_loop(Lag, 200, GOAL)
    record, page = read_run(result.folder), report(result.folder)
    steps, goal = record.steps, result.summary["goal"]
    assert list(page.charts) == ["loops", "responses", "tce", "delay", "lag"] and "return" not in page.text
    minutes, readings = page.series("loops", "reading")
    assert minutes == pytest.approx(np.arange(200) / 30) and readings == pytest.approx(steps["obs"][:, 0])
    assert page.series("loops", "set point")[1].tolist() == [30] * 100 + [20] * 100
    assert page.series("loops", "output")[1] == pytest.approx(steps["action_values"][:, 0])
    assert page.series("loops", "band")[1].tolist() == [40, 40]
    assert f"<td>30 → 20</td><td>{goal['changes'][1]['iae']:.3g}</td>" in page.charts["loops"]["table"]
    seconds, changes = page.series("responses", "valve")
    assert changes == pytest.approx(-0.4 * np.expm1(-(seconds - 6).clip(min=0) / 30), abs=0.02)

    monkeypatch.setattr("rtpace.journal.store.journal.SLICE_STEPS", 37)
    (result.folder / "summary.json").unlink()  # as while it runs
    from_journal = JournalSource(result.folder).view()

    setup = prepare(Lag, {"goal": GOAL, "run.broker": "mqtt://127.0.0.1"})
    source = BrokerSource(setup)  # its link is never entered
    learner = built_on(record.header.task, record.header.epoch, steps, stored=record.schedules[0].stored)
    learner.published = 1
    heard = wire.Acknowledgement({(0, 0): 199}, 1, True, 0, terms=digest(terms_of(setup.header)))
    for message in (wire.encode_acknowledgement(heard), *wire.encode_snapshot(learner.whole_snapshot())):
        source._queue("rtpace/x/learner/0/out/a", message, False)
    source._queue("rtpace/x/samples/a", wire.seal(wire.Kind.SAMPLES, steps.tobytes()), False)
    for view in (from_journal, source.view()):
        live = Page(content([view]))
        assert [live.charts[name] == page.charts[name] for name in ("loops", "responses")] == [True, True]


def test_a_long_run_stays_light_and_keeps_its_spikes():
    header, count = prepare(Lag, {"goal": {"track": {"level": {"to": 30}}}}).header, 300_000
    steps = np.zeros(count, header.layout.dtype)
    rows = np.random.default_rng(0).normal([30, 30, 50], [0.1, 0, 1], (count + 1, 3))
    rows[123_456, 0], rows[200_001, 2] = 77, 0
    steps["obs"], steps["next_obs"], steps["sequence"], steps["step"] = rows[:-1], rows[1:], *[np.arange(count)] * 2
    view = RunView("long", header, header.epoch, "controller", "done", Trace(header))
    view.trace.add(Marked.bare(steps))
    shown = content([view])
    days, readings = Page(shown).series("loops", "reading")
    assert (readings.max(), days[readings.argmax()]) == pytest.approx((77, 123_456 * 2 / 86_400))
    assert Page(shown).series("loops", "output")[1].min() == 0 and len(content_json(shown)) < 400_000
    assert Page(shown).series("close-up", "reading")[1] == pytest.approx(rows[-501:-1, 0])


class Named(Lag):
    observations, actions = (IMAGE,), ("<a href=x>x</a>",)


def test_the_browser_draws_it_and_names_stay_text(browser):
    goal = {"track": {f'"{IMAGE}"': {"to": 30}}}
    folder = run(write_toml(Named, {**QUICK, "run.steps": 80, "goal": goal})).folder
    browser.open(Path(succeed("report", folder).strip()).resolve().as_uri())
    assert (browser.drawn()[:2], browser.errors()) == (["loops", "responses"], [])
    assert browser.evaluate("document.querySelectorAll('main :is(img, svg a, table a)').length") == 0
    assert f"<a href=x>x</a> → {IMAGE}" in browser.text() and "start at 10 → 30" in browser.text()
