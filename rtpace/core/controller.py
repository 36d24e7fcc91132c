"""Algorithm 1: act greedily on the latest snapshot, and turn each step into a sample."""

from typing import NamedTuple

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


class Controller:
    """One for each plant. Controllers in one process can share a policy."""

    def __init__(self, policy: Policy, seed: int, plant: int, boot: int, packed_context: bytes) -> None:
        self.policy = policy
        self.plant = plant
        self.boot = boot
        self.sequence = 0
        self.episode = 0
        self.step = 0
        self._key = stream_key(seed, plant, boot)
        self._packed_context = packed_context

    def decide(self, state: State) -> Decision:
        """Ties are broken by a hash of the step's identity, so any step can be replayed by itself."""
        policy = self.policy
        action = policy.units.decide(state.inputs, state.mask, state.bound, self._key, self.sequence)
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
            self.episode += 1
            self.step = 0
        return head + self._packed_context + decision.state.packed + reached.packed
