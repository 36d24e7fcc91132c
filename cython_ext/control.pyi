from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

HEAD_BYTES: int

def ask_for_slice(thread: int, slice_ns: int) -> None: ...

class Recorder:
    plant: int
    boot: int
    key: int
    sequence: int
    episode: int
    step: int
    finished: bool
    def __init__(
        self, plant: int, boot: int, key: int, episode_steps: int | None, steps: int | None, episodes: int | None
    ) -> None: ...
    def end_episode(self) -> None: ...
    def next_head(
        self,
        snapshot: int,
        settled: int,
        timing: tuple[int, int, int, int],
        action: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        chooser: int,
    ) -> bytes: ...

class Totals:
    steps: int
    episodes: int
    fallback_steps: int
    violations: int
    returns: deque[float]
    record_bytes: int
    recent_samples: bytes
    final_observation: tuple[float, ...]
    def __init__(self, dtype: np.dtype[np.void], plants: int, kept_returns: int, kept_steps: int) -> None: ...
    def add(self, samples: bytes) -> None: ...
    def last_sample(self, plant: int, boot: int) -> bytes: ...

class Decider:
    def __init__(self, policy: Any) -> None: ...
    def turn_to(self, policy: Any, snapshot: int, settled: int) -> None: ...
    def decide_if_usual(self, size: int, value_count: int, observation: Any) -> int | tuple[float, ...] | None: ...

class Step:
    def __init__(
        self,
        recorder: Recorder,
        decider: Decider,
        layout: Any,
        spec: Any,
        context: NDArray[np.float64],
        stepper: Any,
        dynamics: Any,
        reads_in_python: bool,
    ) -> None: ...
    def ask_arbiter(self) -> None: ...

class TickGrid:
    due_ns: int
    def __init__(self, rate_hz: float, start_ns: int) -> None: ...
    def take(self, now_ns: int) -> tuple[int, int]: ...

def moment_ns(start_s: float, rate_hz: float, sequence: int) -> int: ...

class Rota:
    missed_ticks: int
    next_place: int | None
    may_step: bool
    def __init__(
        self, steps: Sequence[Step], paces: Iterable[tuple[float, float]], totals: Totals, room: int, has_fallback: bool
    ) -> None: ...
    def drain(self) -> bytes: ...
    def run_virtually(self, count: int, pause_every: int, to_episode_end: bool) -> None: ...
    def start_clock(self, origin_ns: int) -> None: ...
    def obey_holds(self, is_stopped: bool, is_paused: bool) -> None: ...
    def obey_standing(self, has_policy: bool) -> None: ...
    def tick_all_due(self) -> int | None: ...
    def keep_pace(self, origin_ns: int, bell: int, bell_gap_ns: int, spin_ns: int) -> None: ...
    def end(self) -> None: ...
