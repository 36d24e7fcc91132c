"""A controller's copy of the learner's value function."""

from rtpace.core.messages import Snapshot
from rtpace.core.rule import Rule
from rtpace.cython_ext.kernels import Units


def units_of(snapshot: Snapshot) -> Units:
    """Index a whole snapshot. It releases the GIL, so a large one can be built beside the ticks."""
    assert snapshot.rule is not None
    units = Units(snapshot.rule.metric.space(), snapshot.rule)
    units.apply(*snapshot.changes)
    return units


class Policy:
    """Starts as snapshot 0, the empty set, and only ever holds a state that the learner published."""

    def __init__(self, rule: Rule) -> None:
        self.units = Units(rule.metric.space(), rule)
        self.rule = rule
        self.epoch = 0
        self.snapshot = 0
        self.settled = 0
        """The newest converged snapshot adopted so far. Adopting one closes delay intervals."""

    def adopt(self, snapshot: Snapshot, prebuilt: Units | None = None) -> bool:
        """Returns False, and changes nothing, if an earlier snapshot was missed. Old ones are ignored."""
        if snapshot.number <= self.snapshot:
            return True
        if snapshot.rule is not None:
            self.units, self.rule = prebuilt or units_of(snapshot), snapshot.rule
        elif (snapshot.epoch, snapshot.number) == (self.epoch, self.snapshot + 1):
            self.units.apply(*snapshot.changes)
        else:
            return False
        self.epoch, self.snapshot = snapshot.epoch, snapshot.number
        if snapshot.converged:
            self.settled = snapshot.number
        return True
