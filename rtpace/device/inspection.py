"""What is wrong with a device, judged from its messages alone."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtpace.config.rig import Rig
from rtpace.config.safety import action_text
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.goal.set_points import check_set_point
from rtpace.device.adapter import BadReportError, Report
from rtpace.device.protocol.declarations import contradictions
from rtpace.device.supervision.pairing import Drop, Paired, Pairing

MAX_REPORTS = 100_000
TOLERATED_SHARE = 0.05
LEAST_REPORTS_FOR_JITTER = 8
WIDEST_PERIOD_TOLERANCE = 0.5
NOT_KNOWN = "not known yet"

_ADVICE = {
    Drop.OLD: '"n" must rise by 1 each tick',
    Drop.REBOOT: '"boot" must stay the same until the device restarts, and only one device may use the topic',
    Drop.LOST: '"n" must rise by 1 each tick, and each observation must be published',
    Drop.MIXED: 'commands come late in the period: lower the rate, or set device.apply = "next"',
    Drop.UNDATED: 'publish first, then change the action, and say in the next "lag" when that was',
    Drop.NO_ACTION: '"u" must lie within device.outputs, and only a learner that takes a box learns from any value',
    Drop.BETWEEN_EPISODES: 'the device is seldom ready, keeps saying "end", or keeps changing "ep"',
}


class Verdict(NamedTuple):
    is_problem: bool
    text: str


class Inspection:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._pairing = Pairing(rig)
        self._heard: list[Paired] = []
        self._arrivals_us: list[float] = []
        self._outcomes = Counter[Drop | None]()
        self._bad = Counter[str]()
        self._first_details: dict[str, str] = {}

    def on_report(self, report: Report, arrived_us: float) -> None:
        if len(self._heard) == MAX_REPORTS:
            return
        try:
            paired = self._pairing.push(report)
        except BadReportError as error:
            return self.on_bad_message(error)
        self._outcomes[paired.dropped] += 1
        if paired.dropped is not Drop.OLD:
            self._heard.append(paired)
            self._arrivals_us.append(arrived_us)

    def on_bad_message(self, error: BadReportError) -> None:
        self._bad[error.kind] += 1
        self._first_details.setdefault(error.kind, str(error))

    def findings(self, listened_s: float = math.inf) -> list[Verdict]:
        period_s = self._rig.period_s
        if not (self._bad or self._outcomes):
            if listened_s < period_s:
                text = f"nothing was published in {listened_s:.3g} s, and a period is {period_s:g} s"
                return [Verdict(False, f"{NOT_KNOWN}: {text}: give more --seconds")]
            return [Verdict(True, "nothing was published here: compare the device's broker and topic with these")]
        found = [Verdict(True, f"{kind} × {count:,}: {self._first_details[kind]}") for kind, count in self._bad.items()]
        total, usable = self._outcomes.total(), self._outcomes[None]
        has_had_time = listened_s >= (3 + self._rig.history_ticks) * period_s
        found.append(Verdict(usable == 0 and has_had_time, f"{total:,} valid observations gave {usable:,} transitions"))
        if self._heard:
            found += [*self._timing(), *self._drops(), *self._ranges(), *self._set_points(), *self._safety()]
        return found

    def _timing(self) -> Iterator[Verdict]:
        rig, period_us = self._rig, self._rig.period_s * 1e6
        pairs = [
            (after.report.interval_us, gap_us)
            for (before, after), gap_us in zip(itertools.pairwise(self._heard), np.diff(self._arrivals_us), strict=True)
            if (after.report.power_up, after.report.tick) == (before.report.power_up, before.report.tick + 1)
        ]
        if not pairs:
            text = "no two consecutive observations to judge the timing by"
            yield Verdict(False, f"{text}: if the device is slower than run.rate_hz says, give more --seconds")
            return
        said_us, seen_us = np.array(pairs).T
        is_enough = len(pairs) >= LEAST_REPORTS_FOR_JITTER
        leeway = 2 if is_enough else 100  # a few may have arrived in a bunch
        if not 1 / leeway < said_us.sum() / max(seen_us.sum(), 1) < leeway:
            text = f'"dt" averages {said_us.mean():.6g}, but observations come {seen_us.mean():.0f} µs apart'
            yield Verdict(True, f"{text}: it must be in microseconds")
            return
        yield from self._rate(said_us)
        if not is_enough:
            yield Verdict(False, "too few consecutive observations to judge the link's jitter")
            return
        jitter_us = float(np.percentile(np.abs(seen_us - said_us), 90))
        budget_us = period_us * (1 if rig.at_next_tick else rig.max_lag)
        text = f"the link's jitter is {jitter_us / 1e3:.3g} ms (p90), and an answer has {budget_us / 1e3:.3g} ms"
        advice = ": turn off Wi-Fi power saving and Nagle's algorithm, or lower the rate"
        yield Verdict(True, text + advice) if jitter_us > budget_us else Verdict(False, text)

    def _rate(self, intervals_us: Floats) -> Iterator[Verdict]:
        """Evenness is judged at the device's own rate, so that a wrong rate is not taken for uneven ticks."""
        rig, typical_us = self._rig, max(float(np.median(intervals_us)), 1)

        def errors(period_us: float) -> Floats:
            return np.abs(intervals_us / period_us - 1)

        mistimed, uneven = (np.mean(errors(one) > rig.period_tolerance) for one in (rig.period_s * 1e6, typical_us))
        is_off = abs(typical_us / (rig.period_s * 1e6) - 1) > rig.period_tolerance
        is_off |= bool(uneven <= TOLERATED_SHARE < mistimed)
        text = f"the device ticks at {1e6 / typical_us:.4g} Hz, and run.rate_hz is {1 / rig.period_s:.4g}"
        advice = f": set run.rate_hz = {1e6 / typical_us:.4g}, or change the device's period"
        yield Verdict(is_off, text + advice if is_off else text)
        if uneven > TOLERATED_SHARE:
            would_help = np.mean(errors(typical_us) > WIDEST_PERIOD_TOLERANCE) <= TOLERATED_SHARE
            advice = "tick more evenly" + (", or raise device.period_tolerance" if would_help else "")
            yield Verdict(True, f"{uneven:.0%} of its periods are unlike the others: {advice}")
        elif not is_off and (count := self._outcomes[Drop.MISTIMED]):
            yield Verdict(False, f"{Drop.MISTIMED.value} × {count:,}")

    def _drops(self) -> Iterator[Verdict]:
        for drop, advice in _ADVICE.items():
            if count := self._outcomes[drop]:
                is_problem = drop is Drop.UNDATED or count > TOLERATED_SHARE * self._outcomes.total()
                yield Verdict(is_problem, f"{drop.value} × {count:,}" + (f": {advice}" if is_problem else ""))

    def _ranges(self) -> Iterator[Verdict]:
        rig = self._rig
        for index, column in enumerate(np.array([heard.values for heard in self._heard]).T):
            name, known = rig.observations[index], column[~np.isnan(column)]
            if not len(known):
                yield Verdict(False, f"{name} never had enough history")
                continue
            lowest, highest = known.min(), known.max()
            extent = f"stays at {lowest:.6g}" if lowest == highest else f"goes from {lowest:.6g} to {highest:.6g}"
            yield Verdict(False, f"{name} {extent}")
            if (window := rig.ready.get(index)) and not ((window[0] <= known) & (known <= window[1])).any():
                yield Verdict(True, f"{name} is never within device.ready, so no episode would start")

    def _set_points(self) -> Iterator[Verdict]:
        """Those that the device itself sends."""
        for track in self._rig.goal.tracks if self._rig.goal else ():
            try:
                for heard in self._heard if track.to is None else ():
                    if not math.isnan(value := heard.values[track.set_point]):
                        check_set_point(track, value)
            except InputError as error:
                yield Verdict(True, f"{self._rig.observations[track.set_point]}: {error}")

    def _safety(self) -> Iterator[Verdict]:
        rig = self._rig
        for limit in rig.limits:
            if count := sum(limit.is_hit(heard.values) for heard in self._heard):
                yield Verdict(True, f"{count:,} observations are beyond limit {limit.name}")
        reports = [heard.report for heard in self._heard]
        if any(report.command is not None for report in reports):
            yield Verdict(False, "a controller is commanding this device")
        for text in contradictions(rig, reports[-1]):
            yield Verdict(True, text)
        uncommanded = (one.action for one in reports if one.command is None and one.ready)
        unsafe = [action for action in uncommanded if not rig.is_same_action(action, rig.safe_action)]
        if unsafe and not rig.shadow:
            applied, safe = (action_text(rig.actions, action) for action in (unsafe[0], rig.safe_action))
            text = f"with no command the device applies {applied}, not {safe}"
            setting = "the safe values of device.outputs" if rig.outputs else "device.safe_action"
            yield Verdict(True, f"{text}: it must fall back to {setting} (or check with --shadow)")
