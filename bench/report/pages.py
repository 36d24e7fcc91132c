"""The report and the live page: the ticks beside a page, and the picture.

python -m bench.report.pages ticks [--seconds 30] [--rounds 3]
python -m bench.report.pages picture RUN
"""

import contextlib
import io
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from PIL import Image
from support.browser import chromium
from support.pages import request

from rtpace.report.folders import write_report

ROOT = Path(__file__).parents[2]
RTPACE = (sys.executable, "-m", "rtpace")
PICTURE_WIDTH = 1200
PICTURED = ("learning", "tce", "delay", "lateness", "units")


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--seconds", default=30)
@click.option("--rounds", default=3)
def ticks(seconds: int, rounds: int) -> None:
    """The pendulum at 1 kHz, in turn alone and with a page that is fetched as often as a browser does."""
    results: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    for watched in [False, True] * rounds:
        with tempfile.TemporaryDirectory() as folder:
            options = f"run pendulum --rate 1000 --steps {1000 * seconds} --json".split() + ["--watch"] * watched
            with subprocess.Popen(
                [*RTPACE, *options, "--out", folder], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            ) as run:
                url = next(line for line in run.stderr if line.startswith("Live page")).split()[-1] if watched else ""
                while run.poll() is None:
                    if watched:
                        with contextlib.suppress(ConnectionError):
                            for name in ("content", *["present"] * 4):
                                request(f"{url}{name}.json")
                    time.sleep(2)
            timing = json.loads(Path(folder, "summary.json").read_text())["ticks"]
            results[watched].append((timing["lateness_us"]["p99"], timing["missed"]))
    for watched, runs in results.items():
        late_us, missed = (statistics.median(column) for column in zip(*runs, strict=True))
        print(
            f"{'watched' if watched else 'alone'}: p99 lateness {late_us:,.0f} µs, {missed:,.0f} missed ticks (medians)"
        )


@main.command()
@click.argument("run", type=Path)
def picture(run: Path) -> None:
    """docs/images/report.png: the opening of RUN's report, and four of its charts."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        chromium(*map(shutil.which, ("chromium", "chromedriver"))) as browser,
    ):
        browser.open(write_report(run, Path(scratch, "report.html")).as_uri())
        shown = ", ".join([f"#{chart}" for chart in PICTURED if chart in browser.drawn()][:4])
        style = f"figure:not({shown}), #charts .note, footer, h1 small, .modebar {{ display: none !important }}"
        style += "figure.wide { grid-column: auto }"
        browser.evaluate(f"document.querySelector('style').append({style!r})")
        browser.picture(PICTURE_WIDTH, 900)
        image = browser.picture(PICTURE_WIDTH, browser.evaluate("document.querySelector('main').offsetHeight"))
    path = ROOT / "docs/images/report.png"
    path.parent.mkdir(exist_ok=True)
    Image.open(io.BytesIO(image)).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"{path}: {path.stat().st_size / 1e3:.0f} KB")


if __name__ == "__main__":
    main()
