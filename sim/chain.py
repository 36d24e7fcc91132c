"""A small noisy finite MDP, whose TCE is exact."""

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel
from rtpace.core.plant import Outcome, Plant
from rtpace.sim.parameters import check_range

MOVES = (((1.0, -1),), ((0.6, 1), (0.3, 0), (0.1, -1)))
"""For each action, the probability and length of each move."""


class Chain(Plant):
    """States in a row. Going left is sure and pays 0.05 at its end; going right is noisy and pays 1 at its end."""

    observations = ("state",)
    actions = ("left", "right")
    reward_range = (0.0, 1.0)
    episode_steps = 100
    can_terminate = False
    states: int

    def __init__(self, *, states: int = 8) -> None:
        check_range("states", states, 2, 10_000)
        if states != int(states):
            raise InputError(f"plant.parameters.states must be a whole number, not {states!r}")
        self.states = int(states)

    def reset(self, rng: np.random.Generator) -> Floats:
        return np.zeros(1)

    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        state = int(observation[0])
        draw = rng.random()
        for probability, move in MOVES[action]:  # noqa: B007 (the loop picks the move)
            draw -= probability
            if draw < 0:
                break
        return (float(self._moved(state, move)),), self._reward(state, action), False

    def model(self) -> FiniteModel:
        return FiniteModel.from_rows(
            self.states,
            len(self.actions),
            (
                (state, action, probability, self._moved(state, move), self._reward(state, action), False)
                for state in range(self.states)
                for action, moves in enumerate(MOVES)
                for probability, move in moves
            ),
        )

    def _moved(self, state: int, move: int) -> int:
        return state + move if 0 <= state + move < self.states else state

    def _reward(self, state: int, action: int) -> float:
        if action == 0:
            return 0.05 if state == 0 else 0.0
        return 1.0 if state == self.states - 1 else 0.0
