"""Where a process is in its life, and whether a controller's policy may act. The values are what a status says.

A controller is STARTING until it has claimed its plants (and, in `rtpace run`, heard its learner), RUNNING for each
boot, and FINISHING while it delivers what is left. A learner is READING while it learns its journal again.

A controller daemon runs with or without a learner, so its policy has a standing too. The fallback acts until the policy
is a learner's. A plant that was exploiting must not explore just because a file or a learner is lost, so then it also
acts until a learner exploits again, or an operator says to go on.
"""

from enum import Enum, StrEnum, auto


class Stage(StrEnum):
    STARTING = "starting"
    READING = "reading the journal"
    RUNNING = "running"
    FINISHING = "finishing"

    def then(self, stage: "Stage") -> "Stage":
        assert stage is self or stage in _NEXT_STAGES[self], f"{self.name} cannot lead to {stage.name}"
        return stage


_NEXT_STAGES = {
    Stage.STARTING: (Stage.READING, Stage.RUNNING, Stage.FINISHING),
    Stage.READING: (Stage.RUNNING,),
    Stage.RUNNING: (Stage.STARTING, Stage.FINISHING),  # a controller starts over if its learner forgets
    Stage.FINISHING: (),
}


class Standing(Enum):
    AWAITED = "waiting for a learner's policy"
    LOST = "waiting for the learned policy"
    IN_FORCE = "running"


class PolicyEvent(Enum):
    HEARD = auto()
    EXPLOITS = auto()
    START_ORDERED = auto()
    DROPPED = auto()
    DROPPED_LEARNED = auto()


STANDINGS = {
    (Standing.AWAITED, PolicyEvent.HEARD): Standing.IN_FORCE,
    (Standing.AWAITED, PolicyEvent.DROPPED_LEARNED): Standing.LOST,
    (Standing.IN_FORCE, PolicyEvent.DROPPED): Standing.AWAITED,
    (Standing.IN_FORCE, PolicyEvent.DROPPED_LEARNED): Standing.LOST,
    (Standing.LOST, PolicyEvent.EXPLOITS): Standing.AWAITED,
    (Standing.LOST, PolicyEvent.START_ORDERED): Standing.AWAITED,
}
"""Any other event changes nothing."""
