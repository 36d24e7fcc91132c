"""What `rtpace check` can say of stock devices by listening, which may be for less than a period."""

import math
from collections.abc import Iterator

from rtpace.config.rig import Rig
from rtpace.device.inspection import NOT_KNOWN, Verdict
from rtpace.device.stock.adapter import StockDevices
from rtpace.device.stock.hearing import BRIDGE_STATE, quoted
from rtpace.device.stock.output import StockOutput
from rtpace.device.stock.sensor import NO_READING, Sensor


def findings(devices: StockDevices, rig: Rig, now_ns: int, listened_s: float) -> dict[str, list[Verdict]]:
    signals = [sensor.value(now_ns) for sensor in devices.sensors]
    found = {
        f"{sensor.name} ({sensor.entry.topic})": [_of_sensor(sensor, now_ns, listened_s), *_beyond(rig, signals, at)]
        for at, sensor in enumerate(devices.sensors)
    }
    return found | {f"{one.name} ({one.entry.kind} {one.entry.topic})": [_of_output(one)] for one in devices.outputs}


def _of_sensor(sensor: Sensor, now_ns: int, listened_s: float) -> Verdict:
    if not (problem := sensor.problem(now_ns)):
        return Verdict(False, f"it read {sensor.value(now_ns):g}, {sensor.age_s(now_ns):.0f} s ago")
    if problem.kind == NO_READING and listened_s < sensor.max_age_s:
        advice = f"It may be silent for {sensor.max_age_s:g} s: make it report, or give more --seconds"
        return Verdict(False, f"{NOT_KNOWN}: {problem.detail}. {advice}")
    return Verdict(True, f"{problem.kind}: {problem.detail}")


def _beyond(rig: Rig, signals: list[float], at: int) -> Iterator[Verdict]:
    lowest, highest = rig.safety.ranges[at]
    if not (math.isnan(signals[at]) or lowest <= signals[at] <= highest):
        yield Verdict(True, f"that is outside device.ranges [{lowest:g}, {highest:g}]")
    for limit in rig.limits:
        if limit.source == at and limit.is_hit(signals):
            yield Verdict(True, f"that is beyond limit {limit.name}")


def _of_output(output: StockOutput) -> Verdict:
    if offline := output.availability.problem:
        return Verdict(True, f"{offline.kind}: {offline.detail}")
    if output.value is not None:
        return Verdict(False, f"it reports {output.value:g}")
    heard, wills = output.last_heard, output.availability.topics
    if heard is None and wills:  # the broker would have kept that it is online
        return Verdict(True, f"nothing was heard on {', '.join(output.topics)}: compare the device's broker and topic")
    said = f"heard {quoted(heard)}" if heard else f"nothing was heard on {output.topics[0]}"
    if heard and heard.topic in wills and not heard.topic.endswith(BRIDGE_STATE):
        return Verdict(False, f"it is online: {said}")
    return Verdict(False, f"{NOT_KNOWN}: {said}. To hear its state, switch it by hand")
