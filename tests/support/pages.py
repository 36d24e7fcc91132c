"""Reading a report or a live page without a browser."""

import contextlib
import html
import http.client
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from support.commands import PATIENCE_S, started, succeed, wait_until

RUN_CHARTS = ["learning", "tce", "delay", "lag", "units"]
ALL_CHARTS = [*RUN_CHARTS, "lateness", "episodes", "policy", "value"]


class Page:
    def __init__(self, content):
        self.content = content
        self.text = " ".join(html.unescape(re.sub("<[^>]*>", " ", content["overview"])).split())
        self.charts = {chart["id"]: chart for section in content["sections"] for chart in section["charts"]}

    @classmethod
    def of_file(cls, path):
        carried = re.search('<script id="content"[^>]*>(.*?)</script>', Path(path).read_text("utf-8"))
        return cls(json.loads(carried[1]))

    def series(self, chart, name):
        """The x and y of each series of that name, one after another."""
        found = [series for series in self.charts[chart]["data"] if series["name"] == name]
        return [np.array([value for series in found for value in series.get(axis, ())]) for axis in "xy"]


def report(*arguments):
    return Page.of_file(succeed("report", *arguments).strip())


def request(url, method="GET", host=None):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.hostname, parts.port, PATIENCE_S)) as connection:
        connection.request(method, parts.path, headers={"Host": host} if host else {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def live_page(url, condition=lambda page: True):
    """The first that meets the condition."""

    def met():
        text = request(url + "content.json")[1]
        return text and condition(page := Page(json.loads(text))) and page

    return wait_until(met, "the live page")


def present(url, title):
    """The first that has a notice with this title, and the words of its notices and cards."""

    def met():
        news = json.loads(request(url + "present.json")[1])
        notices = [f"{one['title']} {one['text']}" for one in news["notices"]]
        words = " ".join([*notices, *html.unescape(re.sub("<[^>]*>", " ", news["html"])).split()])
        return any(one["title"] == title for one in news["notices"]) and words

    return wait_until(met, f"the notice {title!r}")


@contextlib.contextmanager
def watching(*arguments, **environment):
    """Yields the URL of `rtpace watch`, which must then end cleanly."""
    with started("watch", *arguments, **environment) as process:
        url = process.stdout.readline().strip()
        assert url, process.stderr.read()
        yield url
        process.terminate()
        assert (process.communicate(timeout=PATIENCE_S)[1], process.returncode) == ("", 0)
