"""Working on the steps of all plants at once, however many there are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtpace.core.arrays import Flags, Floats, Ints, Records, State

Column = NDArray[Any]


class ByPlant:
    """Some rows, sorted so that each plant's are together and in order. It takes and gives columns in that order."""

    def __init__(self, plants: Column) -> None:
        plants = plants.astype(np.int16)
        is_sorted = (plants[1:] >= plants[:-1]).all()
        self.order: slice | Ints = slice(None) if is_sorted else np.argsort(plants, kind="stable")
        plants, begins = plants[self.order], np.ones(len(plants), bool)
        begins[1:] = plants[1:] != plants[:-1]
        self.plants: Ints = plants.astype(np.int64)
        self.firsts: Ints = np.flatnonzero(begins)
        self.lasts: Ints = np.append(self.firsts, len(plants))[1:] - 1
        self.present: Ints = self.plants[self.firsts]

    def before(self, values: Column, carried: Column) -> Column:
        """Each row's value in the same plant's row before. `carried` has each plant's last, and is moved on."""
        earlier = np.roll(values, 1)
        earlier[self.firsts], carried[self.present] = carried[self.present], values[self.lasts]
        return earlier

    def ranks(self) -> Ints:
        """How many rows of the same plant come before each."""
        return np.arange(len(self.plants)) - np.repeat(self.firsts, self.lasts - self.firsts + 1)


class PlantColumns:
    """Named figures, each an array with a place for every plant so far."""

    def __init__(self, **initial: float) -> None:
        self._initial = initial
        self._columns: dict[str, Column] = {name: np.full(0, value) for name, value in initial.items()}

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def make_room(self, plants: Column) -> None:
        for name, column in self._columns.items():
            if (more := int(plants.max(initial=-1)) + 1 - len(column)) <= 0:
                return
            self._columns[name] = np.append(column, np.full(more, self._initial[name]))

    def add(self, name: str, plants: Ints, values: Column) -> None:
        """One by one, so that a sum has the same bits whatever the batches."""
        np.add.at(self[name], plants, values.astype(self[name].dtype))

    def count(self, name: str, plants: Ints, flags: Flags | slice = slice(None)) -> None:
        self._columns[name] += np.bincount(plants[flags], minlength=len(self[name]))

    def total(self, name: str, plant: int | None = None) -> Any:
        """Of one plant, or of all."""
        return self.of(name, plant).sum().item()

    def of(self, name: str, plant: int | None) -> Column:
        return self[name] if plant is None else self[name][plant : plant + 1]

    def state(self) -> State:
        return dict(self._columns)

    def restore(self, state: State) -> None:
        self._columns = {name: np.array(state[name], column.dtype) for name, column in self._columns.items()}
        if len({column.shape for column in self._columns.values()}) > 1:
            raise ValueError("its figures are of different plants")


def summed_on(total: Any, values: Column) -> Any:
    """Adds the rows one by one, so that the sum has the same bits whatever the batches."""
    return np.cumsum(np.concatenate([[total], values]), axis=0)[-1]


def lots_of(steps: Records) -> Floats:
    """A number from 0 to 1 for each step, as if drawn at random, and the same every time."""
    mixed = (steps["sequence"] + (steps["plant"].astype(np.int64) << 48) + (steps["boot"].astype(np.int64) << 32)).view(
        np.uint64
    )
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return np.asarray(mixed / 2.0**64)
