"""Switching a learner between exploring and exploiting, and ridding it of bad samples. Each is a revision."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.samples import PRIOR_PLANT
from rtpace.learners.pac.learned import learned_rule
from rtpace.learners.pac.learner import Learner, fed_in_slices
from rtpace.learners.pac.tuner import Tuner
from rtpace.learners.screen.lookout import Lookout

Phase = Literal["explore", "exploit"]
Job = Callable[[], Learner]
Slices = Callable[[int, int], Records]


class Phases:
    """Driven like the `Tuner`, which it runs while the learner explores, so only one revision is ever under way.

    `history` gives a reader, for any thread, of slices of the samples that the learner has ingested so far.
    """

    def __init__(
        self, header: Header, learner: Learner, history: Callable[[], Slices], explore_steps: int | None
    ) -> None:
        self.ordered: Phase | None = None
        """The operator's word, which overrides the budget."""
        self.exploring_rule = header.rule
        """What to go back to. Set it when resuming a learner that exploits."""
        self._header = header
        self._learner = learner
        self._history = history
        self._steps_left = explore_steps
        self._tuner = Tuner(header.rule, header.layout)
        self._lookout = Lookout(header.rule, header.layout)
        self._tuning = False
        self._switch: _Switch | None = None

    def resume(self, processed: int) -> None:
        """Call this first for a learner that restarts with so many samples."""
        self._tuner.resume(processed)

    def add(self, records: Records) -> None:
        if self._steps_left:
            self._steps_left = max(0, self._steps_left - int(np.count_nonzero(records["plant"] != PRIOR_PLANT)))
        self._lookout.add(records)
        if self._switch is not None:
            self._switch.meanwhile += records.tobytes()
        elif not self._learner.rule.frozen:
            self._tuner.add(records)

    @property
    def due(self) -> bool:
        if self._switch is not None or self._tuning:
            return False
        return self._exploit_wanted != self._learner.rule.frozen or self._tuner.due or self._holds_suspects

    @property
    def _holds_suspects(self) -> bool:
        rule = self._learner.rule
        return not rule.frozen and self._lookout.calls_for_rebuild(rule.tuned_on)

    @property
    def _exploit_wanted(self) -> bool:
        return self._steps_left == 0 if self.ordered is None else self.ordered == "exploit"

    def start(self) -> Job:
        exploit = self._exploit_wanted
        # Samples that came all at once, such as a prior, left no time to choose a metric before the switch.
        lacks_metric = self._tuner.due and not self._learner.rule.tuned_on
        stays = exploit == self._learner.rule.frozen
        if lacks_metric or (stays and self._tuner.due):
            self._tuning = True
            return self._tuner.start()
        if stays:
            return self._rebuild()
        if exploit:
            self.exploring_rule = self._learner.rule
        header, exploring, count, history = self._header, self.exploring_rule, self._learner.processed, self._history()
        self._switch = switch = _Switch(Tuner(header.rule, header.layout))

        def read_and_show_tuner(start: int, stop: int) -> Records:
            switch.tuner.add(records := history(start, stop))
            return records

        def job() -> Learner:
            if exploit:
                rule = learned_rule(exploring, count, header.config["learner"]["pessimism"])
                return fed_in_slices(rule, header.layout, count, history)
            switch.tuner.resume(count)
            return fed_in_slices(replace(exploring, tuned_on=count), header.layout, count, read_and_show_tuner)

        return job

    def _rebuild(self) -> Job:
        """The same rule, on all the samples but the suspects."""
        count, history, layout = self._learner.processed, self._history(), self._header.layout
        rule = replace(self._learner.rule, tuned_on=count)
        self._switch = _Switch(self._tuner)
        return lambda: fed_in_slices(rule, layout, count, history)

    def finish(self, rebuilt: Learner, learner: Learner) -> None:
        """Start the learner's new epoch. Publish next, before it ingests anything else."""
        if self._switch is None:
            self._tuner.finish(rebuilt, learner)
            self._tuning = False
            return
        meanwhile = self._header.layout.records(bytes(self._switch.meanwhile))
        self._tuner, self._switch = self._switch.tuner, None
        rebuilt.ingest(meanwhile)
        learner.revise(rebuilt)
        if not learner.rule.frozen:
            self._tuner.add(meanwhile)

    def revise_if_due(self, learner: Learner) -> None:
        """All of a revision at once, for a driver with no clock."""
        if self.due:
            self.finish(self.start()(), learner)


class _Switch:
    """A switch or a rebuild that is under way: the tuner to go on with, and the samples that came since it began."""

    def __init__(self, tuner: Tuner) -> None:
        self.tuner = tuner
        self.meanwhile = bytearray()
