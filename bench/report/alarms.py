"""The seconds from each fault to its alarm on the live page, in Chromium at a phone's width.

python -m bench.report.alarms [--only daemons|run] [--pictures DIR]

The front tab is scrolled to its end, and its alarm must be on the screen. For the tabs behind it, the title counts.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
from support.browser import Browser, chromium
from support.commands import succeed, wait_until
from support.device_rigs import Relay
from support.mosquitto import Mosquitto
from support.pages import present
from support.watched_rig import PERIOD_S, WatchedRig

GIVE_UP_S = 15


class Tabs:
    def __init__(self, browser: Browser, pictures: Path | None, front: str, behind: dict[str, str]) -> None:
        self.browser, self.pictures = browser, pictures
        present(front, "No alarm")
        browser.open(front)
        self.behind = {name: browser.open_behind(url) for name, url in behind.items()}
        print(f"{'':28}{'front':>20}", *(f"{name:>20}" for name in behind))
        self.wait_for_calm()

    def _shown(self) -> list[str]:
        self.browser.evaluate("scrollTo(0, 1e6)")
        front = self.browser.in_view("alarm") + self.browser.in_view("ended")
        return [front, *map(self.browser.title_of, self.behind.values())]

    def wait_for_calm(self) -> None:
        def is_calm() -> bool:
            front, *titles = self._shown()
            return not front and all(title == "oven · rtpace" for title in titles)

        wait_until(is_calm, "the end of all alarms")

    def time(self, fault: str, cause: Callable[[], object], *titles: str | None) -> None:
        """`titles` has one for each tab, or one for all. None is for a tab that the fault does not concern."""
        titles = titles * (1 + len(self.behind)) if len(titles) == 1 else titles
        waiting = {place: title for place, title in enumerate(titles) if title}
        cells, started_s = ["MISSED" if title else "" for title in titles], time.monotonic()
        cause()
        while waiting and time.monotonic() - started_s < GIVE_UP_S:
            shown = self._shown()
            for place in [place for place, title in waiting.items() if title in shown[place]]:
                cells[place] = f"{time.monotonic() - started_s:.1f}"
                del waiting[place]
            time.sleep(0.1)
        print(f"{fault:28}", *(f"{cell:>20}" for cell in cells), f" {shown if waiting else shown[0]}", flush=True)
        if self.pictures:
            self.browser.evaluate("scrollTo(0, 0)")
            self.browser.driver.save_screenshot(self.pictures / f"{fault}.png")

    def time_freeze(self, name: str, pid: int, *titles: str | None) -> None:
        try:
            self.time(f"{name} frozen", lambda: os.kill(pid, signal.SIGSTOP), *titles)
        finally:
            os.kill(pid, signal.SIGCONT)
        self.wait_for_calm()

    def time_holds(self, rig: WatchedRig) -> None:
        where = rig.file, "--broker", rig.broker.url
        self.time("limit tripped", rig.fire.touch, "Limit tripped")
        rig.fire.unlink()
        time.sleep(3 * PERIOD_S)
        succeed("start", *where)
        self.wait_for_calm()
        self.time("stop", lambda: rig.order("stop"), "Stopped")
        rig.processes["stop"].wait()
        succeed("start", *where)
        self.wait_for_calm()

    def close(self) -> None:
        for tab in self.behind.values():
            self.browser.close(tab)


def of_daemons(browser: Browser, rig: WatchedRig, pictures: Path | None) -> None:
    print("\nDaemons. In front: the broker's page")
    relays = {name: rig.enter_context(Relay(rig.broker.port)) for name in ("device", "controller", "learner")}
    for name, relay in relays.items():
        rig.start(name, url=f"mqtt://127.0.0.1:{relay.port}")
    url = rig.watch("page")
    wait_until(lambda: all((rig.folder / name / "journal.sqlite").exists() for name in ("controller", "learner")))
    folders = {f"{name}'s folder": rig.watch(f"{name}-page", rig.folder / name) for name in ("controller", "learner")}
    tabs = Tabs(browser, pictures, url, {"broker": url, **folders})
    tabs.time_holds(rig)
    for name, relay in relays.items():

        def titles(in_own_folder: str, name: str = name) -> tuple[str, ...]:
            silent = f"{name.capitalize()} silent"
            return silent, silent, *(in_own_folder if own.startswith(name) else silent for own in folders)

        tabs.time(f"{name} cut off", lambda relay=relay: setattr(relay, "is_cut", True), *titles("Broker lost"))
        relay.is_cut = False
        tabs.wait_for_calm()
        tabs.time_freeze(name, rig.processes[name].pid, *titles(f"{name.capitalize()} frozen"))
        tabs.time(f"{name} killed", rig.processes[name].kill, *titles(f"{name.capitalize()} dead"))
        rig.start(name)
        tabs.wait_for_calm()
    tabs.time_freeze("broker", rig.broker.process.pid, "Broker lost")
    tabs.time("broker killed", rig.broker.stop, "Broker lost")
    rig.broker.start()
    tabs.wait_for_calm()
    tabs.time_freeze("page server", rig.processes["page"].pid, *["Page server not answering"] * 2, None, None)
    tabs.time("controller shut down", rig.processes["controller"].terminate, "Run ended")
    tabs.time("page server killed", rig.processes["page"].kill, *["Page server gone"] * 2, None, None)
    tabs.close()


def of_runs(browser: Browser, rig: WatchedRig, pictures: Path | None) -> None:
    rig.start("device")
    on_broker = rig.watch("page")
    for end in ("good end", "failure", "kill"):
        print("\nrtpace run --watch. In front: its own page")
        shutil.rmtree(rig.folder / "run", ignore_errors=True)
        url, run = rig.watch("run"), rig.processes["run"]
        tabs = Tabs(browser, pictures, url, {"its own": url, "broker": on_broker})
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        (learner,) = (int(pid) for pid in children if b"learner_service" in Path(f"/proc/{pid}/cmdline").read_bytes())
        if end == "good end":
            tabs.time_holds(rig)
            tabs.time_freeze("run's device", rig.processes["device"].pid, "Device silent")
            tabs.time_freeze("run's learner", learner, "Learner silent")
            tabs.time_freeze("run", run.pid, *["Controller frozen"] * 2, "Controller silent")
            tabs.time_freeze("run's broker", rig.broker.process.pid, "Broker lost")
            tabs.time("run shut down", run.terminate, "Run ended")
        elif end == "failure":
            tabs.time("run's learner killed", lambda pid=learner: os.kill(pid, signal.SIGKILL), "Run failed")
        else:
            tabs.time("run killed", run.kill, *["Page server gone"] * 2, "Controller silent")
        run.wait()
        tabs.close()


@click.command()
@click.option("--only", type=click.Choice(["daemons", "run"]))
@click.option("--pictures", type=Path, help="A folder for a picture of each alarm.")
def main(only: str | None, pictures: Path | None) -> None:
    sys.stdout = os.fdopen(os.dup(1), "w")  # so that only the table is printed, and not what the processes say
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    print(f"The device's period is {PERIOD_S} s.")
    with chromium(*map(shutil.which, ("chromium", "chromedriver"))) as browser:
        browser.as_phone()
        for name, trials in (("daemons", of_daemons), ("run", of_runs)):
            if only in (None, name):
                with contextlib.ExitStack() as stack:
                    os.environ["RTPACE_CACHE_DIR"] = folder = stack.enter_context(tempfile.TemporaryDirectory())
                    broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(folder))
                    broker.start()
                    stack.callback(broker.stop)
                    trials(browser, stack.enter_context(WatchedRig(folder, broker)), pictures)


if __name__ == "__main__":
    main()
