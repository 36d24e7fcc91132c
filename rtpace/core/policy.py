"""A controller's copy of the learner's value function."""

import copy

from rtpace.core.messages import Snapshot
from rtpace.cython_ext.kernels import Units
from rtpace.learners.pac.rule import Rule


class Policy:
    """Starts as snapshot 0, the empty set, and only ever holds a state that the learner published."""

    def __init__(self, rule: Rule) -> None:
        self.units = Units(rule.metric.space(), rule)
        self.rule = rule
        self.epoch = 0
        self.snapshot = 0
        self.settled = 0
        """The newest converged snapshot adopted so far. Adopting one closes delay intervals."""

    def adopt(self, snapshot: Snapshot) -> bool:
        """Returns False, and changes nothing, if an earlier snapshot was missed. Old ones are ignored."""
        if snapshot.number <= self.snapshot:
            return True
        if snapshot.rule is not None:
            units = Units(snapshot.rule.metric.space(), snapshot.rule)
            units.apply(*snapshot.changes)
            self.units, self.rule = units, snapshot.rule
        elif (snapshot.epoch, snapshot.number) == (self.epoch, self.snapshot + 1):
            self.units.apply(*snapshot.changes)
        else:
            return False
        self.epoch, self.snapshot = snapshot.epoch, snapshot.number
        if snapshot.converged:
            self.settled = snapshot.number
        return True

    def twin(self) -> "Policy":
        """A copy that can adopt snapshots on another thread while this one goes on deciding."""
        twin = copy.copy(self)
        twin.units = self.units.copy()
        return twin

    def swap(self, twin: "Policy") -> None:
        """Trade states, at once. Controllers keep their reference to this object."""
        self.__dict__, twin.__dict__ = twin.__dict__, self.__dict__
