"""Small plants for goals."""

import rtpace


class Room(rtpace.Plant):
    """It is never reset, and settles at 10 + 0.2 times the power. From step `reverses_at`, more power cools it."""

    observations = ("temperature", "wanted")
    actions = ("power",)
    action_range = ([0.0], [100.0])
    can_terminate = False
    period_s = 60.0

    def __init__(self, reverses_at=None, noise=0.02):
        self.reverses_at, self.noise, self.steps, self.temperature = reverses_at, noise, 0, 15.0

    def reset(self, rng):
        return [self.temperature, 19.0]

    def step(self, observation, action, rng):
        self.steps += 1
        heat = action[0] if self.reverses_at is None or self.steps <= self.reverses_at else 100 - action[0]
        self.temperature += 0.1 * (10 + 0.2 * heat - self.temperature) + rng.normal(0, self.noise)
        return [self.temperature, 19.0]


class SwitchedRoom(Room):
    actions = ("off", "on")
    action_range = None

    def step(self, observation, action, rng):
        return super().step(observation, [100.0 * action], rng)


def room_with(**attributes):
    return type("Changed", (Room,), attributes)
