"""The user's own controller, which takes over from the policy where the arbiter says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtpace.core.actions import Choices
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError


@dataclass
class Fallback:
    """One for each plant."""

    controller: Callable[..., Any]
    """A function of the observation and the context, or a class of such callables, made anew at each hand-over."""
    choices: Choices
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
        return self.choices.nearest(acting(observation.copy(), self.context.copy()), mask)

    def release(self) -> None:
        """The hand-over has ended."""
        self._acting = None
