"""Saving and restoring what is made of parts that can each be saved."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from rtpace.core.arrays import State


class Restorable(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


NamedParts = Mapping[str, Restorable | dict[str, NDArray[Any]]]


class InParts(ABC):
    @abstractmethod
    def _parts(self) -> NamedParts:
        """Named arrays are a part too."""

    def state(self) -> State:
        return {name: dict(part) if isinstance(part, dict) else part.state() for name, part in self._parts().items()}

    def restore(self, state: State) -> None:
        for name, part in self._parts().items():
            if isinstance(part, dict):
                part.clear()
                part.update(state[name])
            else:
                part.restore(state[name])
