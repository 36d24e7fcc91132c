"""The user's own controller, which takes over from the policy where the arbiter says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.spec import PlantSpec


@dataclass
class Fallback:
    """One for each plant."""

    controller: Callable[..., Any]
    """A function of the observation and the context, or a class of such callables, made anew at each hand-over."""
    spec: PlantSpec
    when: Callable[[Floats, Floats], Any] | None
    """Says where else to take over, such as where momentum would carry the plant past a limit."""
    nearby: float
    """In radii: how far from its data a frozen policy still acts."""
    awaits_frozen: bool = False
    """Until a frozen policy has come, the fallback takes every step."""
    is_constant: bool = False
    """The controller is ours, and only names an action."""
    context: Floats = field(default_factory=lambda: np.empty(0))
    _acting: Callable[..., Any] | None = field(default=None, init=False)

    def wants(self, observation: Floats) -> bool:
        if self.when is None:
            return False
        answer = self.when(observation.copy(), self.context.copy())
        if not isinstance(answer, bool | np.bool_):  # a forgotten `return` must not switch the guard off
            raise InputError(f"fallback.when must return True or False, not {answer!r:.80}")
        return bool(answer)

    def action(self, observation: Floats, mask: bytes) -> int:
        if (acting := self._acting) is None:
            acting = self._acting = self.controller() if isinstance(self.controller, type) else self.controller
        return action_for(acting(observation.copy(), self.context.copy()), self.spec, mask)

    def release(self) -> None:
        """The hand-over has ended."""
        self._acting = None


def action_for(answer: Any, spec: PlantSpec, mask: bytes = b"") -> int:
    """The allowed action nearest to a name, to physical values if the plant's actions have them, or to an index."""
    count = len(spec.actions)
    points = np.arange(count)[:, None] if spec.action_values is None else np.array(spec.action_values)
    wanted = points[spec.actions.index(answer)] if isinstance(answer, str) and answer in spec.actions else None
    if wanted is None:
        wanted = _numbers(answer, spec, points.shape[1])
    gaps = ((points - np.clip(wanted, points.min(axis=0), points.max(axis=0))) ** 2).sum(axis=1, dtype=float)
    if isinstance(answer, str):
        gaps[spec.actions.index(answer)] = -1  # another action may have the same values
    if mask:
        gaps[np.unpackbits(np.frombuffer(mask, np.uint8), count=count, bitorder="little") == 0] = np.inf
    return int(gaps.argmin())


def _numbers(answer: Any, spec: PlantSpec, size: int) -> Floats:
    by_index = spec.action_values is None
    try:
        numbers = np.array(answer, np.float64).reshape(size)
        # A float is a quantity, such as a PID's output in per cent, even when it happens to be whole.
        is_index = np.asarray(answer).dtype.kind in "iub" and numbers[0] in range(len(spec.actions))
        is_usable = is_index if by_index else not np.isnan(numbers).any()
        if is_usable and not isinstance(answer, str):
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    other = "its index as an int" if by_index else "its value" if size == 1 else f"its {size} values"
    names = f"{', '.join(spec.actions):.200}"
    raise InputError(f"the fallback gave {answer!r:.80}, where an action's name ({names}) or {other} is expected")
