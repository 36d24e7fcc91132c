"""Algorithm 1: act greedily on the latest snapshot, and turn each step into a sample."""

import struct
from dataclasses import dataclass, replace
from typing import Any

from rtpace.core.actions import Action
from rtpace.core.goal.set_points import SetPoints
from rtpace.core.plant import Plant
from rtpace.core.safety import POLICY, Arbiter, Ground, Judgement
from rtpace.core.samples import BY_FALLBACK, Chooser
from rtpace.core.snapshot import HeldPolicy
from rtpace.core.states import State, StateReader
from rtpace.cython_ext.control import Recorder, Totals
from rtpace.cython_ext.kernels import stream_key


@dataclass(slots=True)  # quicker to make than a named tuple
class Decision:
    state: State
    action: Action
    snapshot: int
    settled: int
    chooser: Chooser = Chooser.POLICY


RECENT_STEPS = 50

Timing = tuple[int, int, int, int]
"""time_ns, lateness_ns, decide_ns and missed ticks, as the driver measured them."""


@dataclass(frozen=True)
class Station:
    """One plant, with its own pace and budget. None is no limit."""

    index: int
    plant: Plant
    reader: StateReader
    rate_hz: float
    start_s: float
    episode_steps: int | None
    steps: int | None
    episodes: int | None
    set_points: SetPoints | None = None

    @property
    def most_steps(self) -> int | None:
        by_episodes = self.episodes and self.episode_steps and self.episodes * self.episode_steps
        return min(filter(None, (self.steps, by_episodes)), default=None)


class Controller(Recorder):
    """One for each plant. Controllers in one process can share a policy."""

    def __init__(self, station: Station, held: HeldPolicy, seed: int, boot: int, totals: Totals) -> None:
        key = stream_key(seed, station.index, boot)
        super().__init__(station.index, boot, key, station.episode_steps, station.steps, station.episodes)
        self.station = station
        self.held = held
        self.reader = reader = station.reader
        self.totals = totals
        self.arbiter = Arbiter(reader.safety)
        self.ground: Ground | None = None
        """Of the action in force, for the operator."""
        self.policy_lacked = Ground.NO_DATA
        """Where the ground is NO_DATA: whether it came of that, of a PAUSE, or of NO_POLICY."""
        self.hand_overs = reader.safety.hand_overs
        self._packed_context = reader.recorded_context.tobytes()
        dimensions = reader.layout.action_values
        self._values = struct.Struct(f"<{dimensions}d") if dimensions else None
        self._fallback = fallback = reader.fallback
        self._recall = held.policy.new_recall()
        self._awaits_frozen = fallback is not None and fallback.awaits_frozen

    def decide(self, state: State, judged: Judgement, has_policy: bool, missed: int = 0) -> Decision:
        """It runs none of the user's code, so a decision with the chooser NO_DATA still needs `ask_fallback`.

        Ties are broken by a hash of the step's identity, so any step can be replayed by itself.
        `missed` is for a plant that went on during the ticks that the step will record as missed.
        """
        held, fallback, recall, inputs, has_data = self.held, self._fallback, self._recall, state.inputs, True
        if recall is not None:
            inputs = recall.before(state.observation, missed if self.step else 0, self.reader.recorded_context)
        action = held.policy.decide(inputs, state.mask, state.bound, self.key, self.sequence)
        if fallback is not None and (held.epoch.exploits or held.policy.doubts_while_learning):
            self._awaits_frozen = self._awaits_frozen and not held.epoch.exploits
            has_data = held.has_data(inputs, action, fallback.nearby)
        has_policy = has_policy and not self._awaits_frozen
        ground = self.ground = self.arbiter.rule(judged, has_policy=has_policy, when=state.when, has_data=has_data)
        if ground is POLICY:
            if fallback is not None:
                fallback.release()
            return Decision(state, action, held.snapshot, held.settled)
        if ground is Ground.NEAR_LIMIT:
            assert state.forced is not None
            return Decision(state, state.forced, held.snapshot, held.settled, Chooser.LIMIT)
        if ground is Ground.NO_DATA:
            self.policy_lacked = Ground.PAUSE if self.arbiter.paused else ground if has_policy else Ground.NO_POLICY
            return Decision(state, action, held.snapshot, held.settled, Chooser.NO_DATA)
        return Decision(state, self.arbiter.action(judged, ground), held.snapshot, held.settled, Chooser.OTHER)

    def ask_fallback(self, decision: Decision) -> Decision:
        assert self._fallback is not None
        return replace(decision, action=self._fallback.action(decision.state.observation, decision.state.mask))

    def release_fallback(self) -> None:
        """Its answer was not used, so a PID must not wind up."""
        if self._fallback is not None:
            self._fallback.release()

    def record(
        self, decision: Decision, reward: float, reached: State, terminated: bool, truncated: bool, timing: Timing
    ) -> bytes:
        """Finish a device's step, and return its sample record."""
        action: Any = decision.action
        after_head = self._packed_context
        if self._values is not None:
            action, after_head = 0, self._values.pack(*action) + after_head
        self.note(decision, reached, timing[3])
        chosen = decision.snapshot, decision.settled
        head = self.next_head(*chosen, timing, action, reward, terminated, truncated, decision.chooser)
        if not self.step:
            self.release_fallback()
        self.totals.add(sample := head + after_head + decision.state.packed + reached.packed)
        return sample

    def note(self, decision: Decision, reached: State, missed: int) -> None:
        """Of a step that is about to be recorded."""
        if self._recall is not None:
            self._recall.add(decision.state.observation, missed if self.step else 0, reached.observation)
        if self._fallback is not None:
            self.totals.fallback_steps += decision.chooser in BY_FALLBACK
            self.totals.violations += any(limit.is_hit(reached.observation.tolist()) for limit in self.hand_overs)

    def end_episode(self) -> None:
        """For a driver to call only if an episode is cut short with no last step. It then has no return."""
        super().end_episode()
        self.release_fallback()
