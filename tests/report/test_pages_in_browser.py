"""The report and the live page in headless Chromium."""

import re
import signal
from pathlib import Path

import pytest
from support.commands import PATIENCE_S, run, started, succeed, write_toml
from support.pages import ALL_CHARTS, RUN_CHARTS, Page, watching
from support.toy_plants import Sorter

from rtpace.report.folders import write_report

pytestmark = pytest.mark.slow

NAME = "</script><script>document.title = 'obeyed'</script>"
LINK, IMAGE = '<a href="/x">x</a>', "<img src=x>"


class Named(Sorter):
    observations = (LINK, "=1+1")
    actions = (IMAGE, "%{x}&amp;")


@pytest.fixture
def phone(browser):
    browser.as_phone()
    yield
    browser.as_phone(False)
    browser.prefer("light")


def test_a_run_is_watched_to_its_end_and_then_reported(browser):
    with started("run", "pendulum", "--watch", "--rate", 500, "--episodes", 9999, "--out", "run") as process:
        url = next(line for line in process.stderr if line.startswith("Live page")).split()[-1]
        browser.open(url)
        browser.wait_for("document.querySelector('#learning')?.innerText.includes('reference policy')")
        browser.wait_for("document.querySelector('#value .hm')")
        browser.drag_in("learning")
        zoom = "((axis) => !axis.autorange && axis.range)(document.querySelector('#learning .plot')._fullLayout.xaxis)"
        zoomed = browser.wait_for(zoom)
        draws = browser.evaluate("document.body.dataset.drawn")
        browser.wait_for(f"document.body.dataset.drawn > {draws}")
        assert browser.evaluate(zoom) == zoomed
        assert browser.drawn() == ALL_CHARTS and "acting" in browser.text()
        process.send_signal(signal.SIGINT)
        assert "Folder" in process.communicate(timeout=PATIENCE_S)[0] and process.returncode == 0
    browser.wait_for("document.querySelector('.state')?.innerText == 'interrupted'")
    assert (browser.in_view("ended"), browser.in_view("alarm")) == ("✓ Run ended", "")
    assert (browser.errors(), browser.requests()) == ([], {url, url + "content.json"})
    assert sorted(path.name for path in Path("run").iterdir()) == ["journal.sqlite", "summary.json"]

    last_words, file = browser.evaluate("document.querySelector('#overview').innerText"), Path("run/report.html")
    succeed("report", "run")
    browser.open(file.resolve().as_uri())
    assert (browser.drawn(), browser.errors(), browser.requests()) == (ALL_CHARTS, [], {file.resolve().as_uri()})
    assert browser.evaluate("document.querySelector('#overview').innerText") == last_words
    # The policy that solves the pendulum's grid earns 279 on the plant itself: see docs/results.md.
    assert Page.of_file(file).series("learning", "reference policy")[1][0] == pytest.approx(279, abs=1.5)


def test_a_phone_scrolls_by_a_swipe_on_a_chart_and_follows_dark_mode(browser, phone):
    browser.open(write_report(run("chain", "--virtual", "--episodes", 6).folder).as_uri())
    assert browser.evaluate("document.documentElement.scrollWidth") == 360
    assert browser.swipe_up_in("tce") > 30
    assert browser.evaluate("document.querySelector('#tce .plot')._fullLayout.yaxis.autorange")

    def brightness(selector, part):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765

    grounds = [("body", "backgroundColor"), ("figure", "backgroundColor"), ("#tce .main-svg", "backgroundColor")]
    inks = [("h1", "color"), ("#tce .xtick text", "fill"), ("#tce .trace:has(.js-line) .js-line", "stroke")]
    assert min(brightness(*one) for one in grounds) > 0.9 and max(brightness(*one) for one in inks) < 0.4
    browser.prefer("dark")
    browser.wait_for("document.body.dataset.drawn > 1")
    assert max(brightness(*one) for one in grounds) < 0.2 and min(brightness(*one) for one in inks) > 0.6


def test_names_stay_text(browser):
    settings = {"run.virtual": True, "run.episodes": 6, "metric.radius": 0.2, "metric.lipschitz": 1.0}
    for folder, name in ((IMAGE, NAME), ("=1+1", "=1+1")):
        succeed("run", write_toml(Named, {**settings, "plant.name": name, "run.delay": len(name)}), "--out", folder)
    succeed("replay", IMAGE, "--out", "replayed")

    def check(url, charts, requests=()):
        browser.open(url)
        assert (browser.drawn(), browser.errors(), browser.requests()) == (charts, [], {url, *requests})
        assert f"{NAME} · rtpace" in browser.driver.title and NAME in browser.text()
        assert browser.evaluate("document.querySelectorAll('main :is(img, script, svg a)').length") == 0
        labels = browser.evaluate("[...document.querySelectorAll('svg text')].map((text) => text.textContent)")
        assert {LINK, "=1+1", IMAGE, "%{x}&amp;"} <= set(labels)

    compared = Path(succeed("report", IMAGE, "=1+1", "replayed").strip()).resolve().as_uri()
    own = [f"{chart}-{run}" for run in (0, 1) for chart in ("episodes", "policy", "value")]
    check(compared, [*RUN_CHARTS, *own, "agreement-2", "policy-2", "value-2"])
    with watching(IMAGE) as url:
        check(url, [*RUN_CHARTS, "episodes", "policy", "value"], [url + "content.json"])
    browser.wait_for("document.title.startsWith('⚠ Page server gone')")
