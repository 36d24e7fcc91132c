"""Algorithm 1: act greedily on the latest snapshot, and turn each step into a sample."""

from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.fallback import Fallback
from rtpace.core.policy import Policy
from rtpace.core.samples import HEAD, Chooser
from rtpace.core.states import State
from rtpace.cython_ext.kernels import stream_key


class Decision(NamedTuple):
    state: State
    action: int
    snapshot: int
    settled: int
    chooser: Chooser = Chooser.POLICY


Timing = tuple[int, int, int, int]
"""time_ns, lateness_ns, decide_ns and missed ticks, as the driver measured them."""


def has_data_nearby(policy: Policy, inputs: Floats, action: int, radii: float) -> bool:
    _, distances = policy.units.nearest(inputs[None], np.array([action], np.int32))
    return bool(distances[0] <= radii * policy.rule.radius)


class Controller:
    """One for each plant. Controllers in one process can share a policy."""

    def __init__(
        self, policy: Policy, seed: int, plant: int, boot: int, packed_context: bytes, fallback: Fallback | None = None
    ) -> None:
        self.policy = policy
        self.plant = plant
        self.boot = boot
        self.sequence = 0
        self.episode = 0
        self.step = 0
        self._key = stream_key(seed, plant, boot)
        self._packed_context = packed_context
        self._fallback = fallback
        self._awaits_frozen = fallback is not None and fallback.awaits_frozen

    def decide(self, state: State) -> Decision:
        """Ties are broken by a hash of the step's identity, so any step can be replayed by itself."""
        policy, fallback = self.policy, self._fallback
        if state.forced is not None:
            return Decision(state, state.forced, policy.snapshot, policy.settled, Chooser.LIMIT)
        action = policy.units.decide(state.inputs, state.mask, state.bound, self._key, self.sequence)
        if fallback is not None:
            self._awaits_frozen &= not policy.rule.frozen
            if self._awaits_frozen or (
                policy.rule.frozen and not has_data_nearby(policy, state.inputs, action, fallback.nearby)
            ):
                action = fallback.action(state.observation, state.mask)
                return Decision(state, action, policy.snapshot, policy.settled, Chooser.NO_DATA)
            fallback.release()
        return Decision(state, action, policy.snapshot, policy.settled)

    def record(
        self, decision: Decision, reward: float, reached: State, terminated: bool, truncated: bool, timing: Timing
    ) -> bytes:
        """Finish the step, and return its sample record."""
        head = HEAD.pack(
            self.plant,
            self.boot,
            self.sequence,
            self.episode,
            self.step,
            decision.snapshot,
            decision.settled,
            *timing,
            decision.action,
            reward,
            terminated,
            truncated,
            decision.chooser,
        )
        self.sequence += 1
        self.step += 1
        if terminated or truncated:
            self.end_episode()
        return head + self._packed_context + decision.state.packed + reached.packed

    def end_episode(self) -> None:
        """For a driver to call only if an episode is cut short with no last step."""
        self.episode += 1
        self.step = 0
        if self._fallback is not None:
            self._fallback.release()
