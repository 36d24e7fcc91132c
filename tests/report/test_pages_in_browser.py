"""The report and the live page in headless Chromium."""

import re
import signal
from pathlib import Path

import pytest
from support.commands import PATIENCE_S, started, succeed, wait_until, write_toml
from support.deployment import HASTE
from support.pages import ALL_CHARTS, RUN_CHARTS, Page, live_page, watching
from support.toy_plants import Sorter
from support.watched_rig import WatchedRig

from rtpace.report.folders import read_view
from rtpace.report.page.html import content

pytestmark = pytest.mark.slow

RUN_FOLDER = ["checkpoints", "journal", "journal.sqlite", "scores", "summary.json"]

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
    assert sorted(path.name for path in Path("run").iterdir()) == RUN_FOLDER

    last_words, file = browser.evaluate("document.querySelector('#overview').innerText"), Path("run/report.html")
    succeed("report", "run")
    browser.open(file.resolve().as_uri())
    assert (browser.drawn(), browser.errors(), browser.requests()) == (ALL_CHARTS, [], {file.resolve().as_uri()})
    assert browser.evaluate("document.querySelector('#overview').innerText") == last_words
    # The policy that solves the pendulum's grid earns 279 on the plant itself: see docs/results.md.
    assert Page.of_file(file).series("learning", "reference policy")[1][0] == pytest.approx(279, abs=1.5)


def test_a_phone_shows_the_present_and_each_alarm(browser, phone, mosquitto, timeouts):
    timeouts(**HASTE)
    with WatchedRig(Path.cwd(), mosquitto) as rig:
        for name in ("device", "controller", "learner"):
            rig.start(name)
        browser.open(url := rig.watch("page"))
        browser.wait_for("document.querySelector('#loops .js-line') && document.title == 'oven · rtpace'")
        opening = " ".join(browser.text().split())
        assert re.match(r"No alarm temperature [\d.]+ \d+ s ago set point 21.5 .* heater .* acting the policy", opening)
        assert browser.evaluate("document.querySelector('#present section').getBoundingClientRect().bottom") < 640
        assert browser.evaluate("document.documentElement.scrollWidth") == 360
        assert browser.swipe_up_in("loops") > 30

        behind = browser.open_behind(rig.watch("folder", "controller"))
        rig.fire.touch()
        wait_until(lambda: "⚠ Limit tripped" in browser.in_view("alarm"))
        assert browser.evaluate("scrollY") > 640
        for text in (lambda: live_page(url).text, lambda: Page(content([read_view(Path("learner"), "")])).text):
            wait_until(lambda text=text: "limits? No. The device hit a limit 1 time." in text())
        rig.processes["controller"].kill()
        wait_until(lambda: browser.title_of(behind) == "⚠ Controller dead · oven · rtpace")
        browser.close(behind)
        rig.processes["page"].kill()
        wait_until(lambda: "⚠ Page server gone" in browser.in_view("alarm"))
    age = "parseInt(document.querySelector('#present [data-age]').innerText)"
    browser.wait_for(f"{age} > {browser.evaluate(age)}")

    def brightness(selector, part):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765

    grounds = [("body", "backgroundColor"), ("figure", "backgroundColor"), ("#loops .main-svg", "backgroundColor")]
    inks = [("h1", "color"), ("#loops .xtick text", "fill"), ("#loops .js-line", "stroke")]
    assert min(brightness(*one) for one in grounds) > 0.9 and max(brightness(*one) for one in inks) < 0.4
    browser.prefer("dark")
    wait_until(lambda: max(brightness(*one) for one in grounds) < 0.2 and min(brightness(*one) for one in inks) > 0.6)


def test_names_stay_text(browser):
    settings = {"run.virtual": True, "run.episodes": 6, "metric.radius": 0.2, "metric.lipschitz": 1.0}
    for folder, name in ((IMAGE, NAME), ("=1+1", "=1+1")):
        succeed("run", write_toml(Named, {**settings, "plant.name": name, "run.delay": len(name)}), "--out", folder)
    succeed("replay", IMAGE, "--out", "replayed")

    def check(url, charts, requests=()):
        browser.open(url)
        assert (browser.drawn(), browser.errors(), browser.requests()) == (charts, [], {url, *requests})
        assert NAME in browser.driver.title and NAME in browser.text()
        assert browser.evaluate("document.querySelectorAll('main :is(img, script, svg a)').length") == 0
        labels = browser.evaluate("[...document.querySelectorAll('svg text')].map((text) => text.textContent)")
        assert {LINK, "=1+1", IMAGE, "%{x}&amp;"} <= set(labels)

    compared = Path(succeed("report", IMAGE, "=1+1", "replayed").strip()).resolve().as_uri()
    own = [f"{chart}-{run}" for run in (0, 1) for chart in ("episodes", "policy", "value")]
    check(compared, [*RUN_CHARTS, *own, "agreement-2", "policy-2", "value-2"])
    with watching(IMAGE) as url:
        check(url, [*RUN_CHARTS, "episodes", "policy", "value"], [url + "content.json"])
    browser.wait_for("document.title.startsWith('⚠ Page server gone')")
