"""Plants as a user would write them, so small that the right answer is plain. TOML files name them by path."""

import math
import pathlib
import time

import numpy as np

import rtpace


class Sorter(rtpace.Plant):
    """Shows a random x, and pays 1 for saying whether it is above a half. Past `swap_above` the answers swap."""

    observations = ("x",)
    actions = ("low", "high")
    reward_range = (0.0, 2.0)  # above what can be earned, so an untried action always looks best
    episode_steps = 100
    can_terminate = False

    def __init__(self, swap_above=1.0):
        self.swap_above = swap_above

    def reset(self, rng):
        return rng.random(len(self.observations))

    def step(self, observation, action, rng):
        x = observation[0]
        return self.reset(rng), float(action == ((x > 0.5) != (x > self.swap_above))), False


class DistractedSorter(Sorter):
    observations = ("x", "noise")


def only_x(observation, context):
    return observation[:1]


def x_and_context_at_the_top(observation, context):
    return [observation[0], context[0] * (observation[0] > 0.75)]


class Junction(rtpace.Plant):
    """From state 0, `out` ends the episode with 0.5. `on` leads down a dead end, where `out` pays nothing."""

    observations = ("place",)
    actions = ("on", "out")
    reward_range = (0.0, 1.0)
    states = 4
    episode_steps = 10

    def reset(self, rng):
        return [0]

    def step(self, observation, action, rng):
        place, reward, terminated = self.move(int(observation[0]), action)
        return [place], reward, terminated

    def move(self, place, action):
        if action == 1 or place == 3:
            return place, 0.5 * (place == 0), True
        return place + 1, 0.0, False

    def model(self):
        rows = [(place, action, 1.0, *self.move(place, action)) for place in range(4) for action in self.choices(place)]
        return rtpace.FiniteModel.from_rows(4, 2, rows)

    def choices(self, place):
        return (0, 1)


class OneWayJunction(Junction):
    """The dead end can be left only at its far end."""

    def choices(self, place):
        return ((0, 1), (0,), (0,), (1,))[place]

    def allowed_actions(self, observation):
        return [action in self.choices(int(observation[0])) for action in (0, 1)]


def dead_end_is_worthless(observation, context):
    return 0.0 if observation[0] > 0 else 1.0


class Aim(rtpace.Plant):
    """One shot with a continuous action in two dimensions. The target is (1, 0.25)."""

    observations = ("nothing",)
    actions = ("across", "up")
    action_range = ((-1.0, 0.0), (1.0, 1.0))
    reward_range = (-3.0, 1.0)

    def reset(self, rng):
        return [0.0]

    def step(self, observation, action, rng):
        return [0.0], -math.dist(action, (1.0, 0.25)), True


class Faulty(Sorter):
    """Behaves for `after` steps."""

    def __init__(self, fault, after=5):
        super().__init__()
        self.fault, self.steps_left = fault, after

    def step(self, observation, action, rng):
        self.steps_left -= 1
        if self.steps_left >= 0:
            return super().step(observation, action, rng)
        if self.fault == "raises":
            raise OSError("the sensor is unplugged")
        if self.fault == "exits":
            raise SystemExit(0)
        if self.fault == "hangs":
            pathlib.Path("hanging").touch()
            time.sleep(3600)
        return {
            "nan state": ([math.nan], 0.0, False),
            "infinite state": ([math.inf], 0.0, False),
            "long state": ([0.0, 0.0], 0.0, False),
            "nested state": ([[0.0]], 0.0, False),
            "text state": ("hot", 0.0, False),
            "nan reward": ([0.0], math.nan, False),
            "no reward": ([0.0], None, False),
            "high reward": ([0.0], 2.5, False),
            "low reward": ([0.0], -1.0, False),
            "terminates": ([0.0], 0.0, True),
            "returns nothing": None,
            "reward and flag swapped": ([0.0], False, 0.5),
            "info as the fourth": ([0.0], 0.0, False, {"power": 1}),
            "several flags": ([0.0], 0.0, np.array([False, False])),
        }[self.fault]


class Tank(rtpace.Plant):
    """A valve fills it, and it leaks. If it `says_so`, the wanted level is its context."""

    observations, actions, episode_steps, reward_range = ("level",), ("closed", "open"), 25, (-1.0, 0.0)

    def __init__(self, wanted=0.75, says_so=False):
        self.wanted, self.context = wanted, (wanted,) * says_so

    def reset(self, rng):
        return [rng.uniform(0.2, 0.8)]

    def step(self, observation, action, rng):
        level = 0.85 * observation[0] + 0.15 * action * rng.uniform(0.9, 1)
        return [level], -abs(level - self.wanted), False
