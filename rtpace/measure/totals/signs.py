"""What the diagnosis needs to know of a whole run. For the rest it looks at a window of steps."""

from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records, State
from rtpace.learners.screen.suspects import Suspects
from rtpace.measure.totals.marked import Marked

GLITCHES_NAMED = 3


@dataclass
class Signs:
    """Prior samples count too."""

    lowest_reward: float = 0.0
    highest_reward: float = 0.0
    """The range of these two includes 0."""
    first_observation: list[float] | None = None
    observation_varies: bool = False
    has_terminated: bool = False
    has_gone_on: bool = False
    """Some step did not end its episode."""
    explored_until: int = 0
    """The position after the last step that was not taken on a frozen policy."""
    is_frozen: bool = False
    explored_units: list[int] | None = None
    """Those held and those refused, in the last snapshot that explored."""
    has_updated: bool = False
    first_plan: int | None = None
    """The first snapshot with a stored policy."""
    steps_before_plan: int = 0
    """That were taken without it, since it came due."""

    def add(self, header: Header, marked: Marked, is_produced: Flags) -> None:
        for line in marked.lines:
            self.is_frozen = line.epoch.exploits if line.epoch else self.is_frozen
            if not self.is_frozen:
                self.explored_units = [line.units, line.refused]
            if line.stored and self.first_plan is None:
                self.first_plan = line.number
        if not len(steps := marked.steps):
            return
        self.lowest_reward = float(steps["reward"].min(initial=self.lowest_reward))
        self.highest_reward = float(steps["reward"].max(initial=self.highest_reward))
        self.first_observation = self.first_observation or steps["obs"][0].tolist()
        self.observation_varies = self.observation_varies or bool((steps["obs"] != self.first_observation).any())
        self.has_terminated = self.has_terminated or bool(steps["terminated"].any())
        self.has_gone_on = self.has_gone_on or not (steps["terminated"] | steps["truncated"]).all()
        explored = marked.positions[is_produced & ~marked.exploiting]
        self.explored_until = int(explored.max(initial=self.explored_until - 1)) + 1
        is_due = np.logical_or.accumulate(marked.updating) | self.has_updated
        self.has_updated = bool(is_due[-1])
        if (is_waiting := is_due & (steps["snapshot"] < (self.first_plan or 2**62))).any():
            self.steps_before_plan += int((is_waiting & marked.is_known & header.serves(0, steps)).sum())


class NamedGlitch(NamedTuple):
    value: float
    plant: int
    episode: int
    step: int


@dataclass
class BadReadings:
    """What the screen has found."""

    until: int = 0
    """The position up to which it has looked."""
    samples: int = 0
    suspects: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    named: dict[str, list[NamedGlitch]] = field(default_factory=dict)
    """These two are by the input's number, or "reward"."""
    sound_rewards: list[float] = field(default_factory=list)
    """The lowest and the highest of those that are not suspect."""

    def add(self, steps: Records, found: Suspects, is_new: Flags) -> None:
        """The other steps only show what is usual."""
        self.samples += int(is_new.sum())
        self.suspects += int((found.flags & is_new).sum())
        if len(rewards := np.append(self.sound_rewards, steps["reward"][is_new & ~found.flags])):
            self.sound_rewards = [float(rewards.min()), float(rewards.max())]
        for glitch in (one for one in found.glitches if is_new[one.row]):
            source = "reward" if glitch.source is None else str(glitch.source)
            self.counts[source] = self.counts.get(source, 0) + 1
            if len(named := self.named.setdefault(source, [])) < GLITCHES_NAMED:
                named.append(NamedGlitch(glitch.value, *steps[["plant", "episode", "step"]][glitch.row].tolist()))

    @classmethod
    def restored(cls, state: State) -> "BadReadings":
        named = {source: [NamedGlitch(*one) for one in listed] for source, listed in state["named"].items()}
        return replace(cls(**state), named=named)

    def state(self) -> State:
        return asdict(self)
