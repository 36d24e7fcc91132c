"""What `rtpace check` concludes from a device's messages."""

import pytest
from support.device_rigs import oven

from rtpace.device.adapter import Report
from rtpace.device.check import Check
from rtpace.device.inspection import Inspection

HOT = {"of": "temperature", "above": 25, "action": "off", "rearm": True}


def problems(settings=None, changes=lambda tick: {}, arrival_us=lambda tick: tick * 1e5, shadow=False, count=50):
    inspection = Inspection(oven({"device.shadow": shadow, **(settings or {})}).stations[0].plant)
    for tick in range(count):
        inspection.on_report(Report(1, tick, 1e5, (20 + tick / 5,), 0, 0)._replace(**changes(tick)), arrival_us(tick))
    return [finding.text for finding in inspection.findings() if finding.is_problem]


def test_a_sound_device_has_no_problem():
    assert problems() == problems(changes=lambda tick: {"action": tick % 3, "lag_us": 9}, shadow=True) == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"settings": {"run.rate_hz": 20}}, "ticks at 10 Hz, and run.rate_hz is 20"),
        ({"changes": lambda tick: {"interval_us": 100}}, "must be in microseconds"),
        ({"arrival_us": lambda tick: tick // 3 * 3e5}, "power saving and Nagle"),
        ({"changes": lambda tick: {"interval_us": 8e4 + tick % 3 * 2e4}}, "evenly, or raise device.period_tolerance"),
        ({"changes": lambda tick: {"tick": 0}}, "must rise by 1"),
        ({"changes": lambda tick: {"power_up": tick % 2}}, "only one device"),
        ({"changes": lambda tick: {"lag_us": 5e4}}, 'device.apply = "next"'),
        ({"changes": lambda tick: {"action": tick // 40}, "shadow": True}, "publish first"),
        ({"changes": lambda tick: {"reward": None}}, 'no "r"'),
        ({"changes": lambda tick: {"action": 1}}, "applies heat, not off"),
        ({"settings": {"device.ranges.temperature": [0, 25]}}, "temperature is 25.2, outside"),
        ({"settings": {"device.ready.temperature": [0, 10]}}, "no episode would start"),
        ({"settings": {"device.limits.hot": HOT}}, "24 observations are beyond limit hot"),
    ],
)
def test_each_fault_is_named(fault, words):
    assert words in "\n".join(problems(**fault))


@pytest.mark.parametrize(
    ("intervals_us", "count", "rate"),
    [([6.6e5], 50, "1.515"), ([6.6e5], 3, "1.515"), ([1.07e5, 1.09e5, 1.11e5], 50, "9.174")],
)
def test_an_even_device_at_another_rate_is_told_its_rate(intervals_us, count, rate):
    found = problems(
        changes=lambda tick: {"interval_us": intervals_us[tick % len(intervals_us)]},
        arrival_us=lambda tick: tick * intervals_us[len(intervals_us) // 2],
        count=count,
    )
    assert f"set run.rate_hz = {rate}" in found[-1] and "evenly" not in "".join(found)


def test_a_file_with_no_limit_is_a_problem(mosquitto):
    def of_the_file(settings):
        findings = Check(oven({"run.broker": mosquitto.url, "device.no_limits": False, **settings})).listen(0.01)
        return findings.get("the configuration", [])

    ((is_problem, text),) = of_the_file({})
    assert is_problem and "device.no_limits" in text
    handing_over = {"fallback.action": "off", "fallback.limits": {"temperature": {"high": 30, "margin": 1}}}
    for settings in ({"device.limits.hot": HOT}, handing_over, {"device.no_limits": True}, {"device.shadow": True}):
        assert of_the_file(settings) == []
