"""Where the outputs that a device declares contradict the file's."""

import math
from collections.abc import Iterator

from rtpace.config.rig import Rig
from rtpace.device.adapter import Report

PRINTING = 1e-5
"""A share of a number's size: what single precision and six digits may lose."""


def contradictions(rig: Rig, report: Report) -> Iterator[str]:
    """The file may ask for less than the device allows. It does not matter for a device that is only watched."""
    if rig.shadow or not report.outputs:
        return
    for (name, ours), theirs in zip(rig.stated_outputs.items(), report.outputs, strict=True):
        setting, slack = f"device.outputs.{name}", PRINTING * max(abs(ours.low), abs(ours.high))
        if ours.low < theirs.low - slack or ours.high > theirs.high + slack:
            stated, declared = (f"[{one.low:g}, {one.high:g}]" for one in (ours, theirs))
            yield f"{setting}.range is {stated}, beyond the device's {declared}"
        if abs(ours.safe - theirs.safe) > slack:
            yield f"{setting}.safe is {ours.safe:g}, and the device's is {theirs.safe:g}"
        if ours.slew_per_s > theirs.slew_per_s * (1 + PRINTING):
            stated = f"{ours.slew_per_s:g}" if math.isfinite(ours.slew_per_s) else "not given"
            yield f"{setting}.slew_per_s is {stated}, and the device allows at most {theirs.slew_per_s:g}"
