"""Headless Chromium, for the tests and for bench/report/pages.py."""

import contextlib
import json
import os

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

PATIENCE_S = 120
_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
_FLAGS += "disable-sync disable-dev-shm-usage hide-scrollbars window-size=1280,900"


class Browser:
    def __init__(self, driver):
        self.driver = driver
        self.evaluate = lambda expression: driver.execute_script(f"return {expression}")

    def open(self, url):
        """Returns once the charts are drawn. The logs then hold nothing of earlier pages."""
        self.driver.get("about:blank")
        self.errors(), self.requests()
        self.driver.get(url)
        self.wait_for("document.body.dataset.drawn")

    def wait_for(self, expression):
        return WebDriverWait(self.driver, PATIENCE_S, 0.1).until(lambda _: self.evaluate(expression), expression)

    def errors(self):
        """Warnings too."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] in ("SEVERE", "WARNING")]

    def requests(self):
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
        return {url for url in urls if not url.startswith(("data:", "blob:"))}

    def drawn(self):
        """The charts in which a line, a point, a bar or a map takes up room."""
        return self.evaluate(
            """[...document.querySelectorAll("figure")].filter((figure) =>
                [...figure.querySelectorAll(".cartesianlayer :is(.js-line, .point, .hm image)")].some((mark) =>
                    mark.getBoundingClientRect().width > 1)).map((figure) => figure.id)"""
        )

    def drag_in(self, chart):
        area = self.driver.find_element("css selector", f"#{chart} .nsewdrag")
        webdriver.ActionChains(self.driver, 20).drag_and_drop_by_offset(area, 80, 40).perform()

    def text(self):
        return self.evaluate("document.body.innerText")

    def picture(self, width, height):
        """A PNG of the top of the page."""
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_async_script(
            "Promise.all([...document.querySelectorAll('.plot')].map(Plotly.Plots.resize)).then(() => arguments[0]())"
        )
        return self.driver.get_screenshot_as_png()


@contextlib.contextmanager
def chromium(program, driver_program):
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in _FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_program)) as driver:
        yield Browser(driver)
