"""Headless Chromium, for the tests and for bench/report/."""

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
        self.driver.execute_script("arguments[0].scrollIntoView({ block: 'center' })", area)
        webdriver.ActionChains(self.driver, 20).drag_and_drop_by_offset(area, 80, 40).perform()

    def as_phone(self, is_phone=True):
        metrics = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True} if is_phone else {}
        self.driver.execute_cdp_cmd(f"Emulation.{'set' if is_phone else 'clear'}DeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def swipe_up_in(self, chart):
        """Returns how far the page has scrolled."""
        area = f"document.querySelector('#{chart} .nsewdrag')"
        self.evaluate(f"{area}.scrollIntoView({{ block: 'center' }})")
        box, before = self.evaluate(f"{area}.getBoundingClientRect()"), self.evaluate("scrollY")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind, rise in (("Start", 0), ("Move", 30), ("Move", 60), ("Move", 90), ("End", None)):
            points = [] if rise is None else [{"x": x, "y": y - rise}]
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        return self.evaluate("scrollY") - before

    def in_view(self, tone):
        """The headlines of a live page's notices that are on the screen, with nothing over them."""
        return self.evaluate(
            f"""[...document.querySelectorAll("#notices .{tone} b")].filter((one) => {{
                const box = one.getClientRects()[0];
                return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === one;
            }}).map((one) => one.textContent).join(" ")"""
        )

    def open_behind(self, url):
        """In a tab that stays in the background. Returns its id."""
        return self.driver.execute_cdp_cmd("Target.createTarget", {"url": url, "background": True})["targetId"]

    def title_of(self, tab):
        return self.driver.execute_cdp_cmd("Target.getTargetInfo", {"targetId": tab})["targetInfo"]["title"]

    def close(self, tab):
        self.driver.execute_cdp_cmd("Target.closeTarget", {"targetId": tab})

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
    # The driver would spare a background tab the throttling that a user's gets.
    spared = ["disable-background-timer-throttling", "disable-backgrounding-occluded-windows"]
    options.add_experimental_option("excludeSwitches", spared)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_program)) as driver:
        yield Browser(driver)
