"""Small loops whose gain, lag and dead time are known."""

import math

import rtpace

QUICK = {"run.virtual": True, "tce.enabled": False}


class Lag(rtpace.Plant):
    """A gain of 0.4, a lag of 30 s and a dead time of 6 s. It reaches 50 at most, and has one endless episode."""

    observations, actions, action_range, can_terminate, period_s = ("level",), ("valve",), ((0.0,), (100.0,)), False, 2
    gain, noise = 0.4, 0.02

    def reset(self, rng):
        self.level, self.on_the_way = 10.0, [0.0] * 3
        return [self.level]

    def step(self, observation, action, rng):
        self.on_the_way.append(action[0])
        self.level += self.rise(self.on_the_way.pop(0))
        return [self.level + rng.normal(0, self.noise)], 0.0, False

    def rise(self, valve):
        return -math.expm1(-2 / 30) * (10 + self.gain * valve - self.level)


class Drain(Lag):
    """It integrates, in reverse: -0.002 a second for each unit of the valve."""

    def rise(self, valve):
        return -0.004 * (valve - 40)


class Unwired(Lag):
    actions, action_range = ("valve", "spare"), ((0.0, 0.0), (100.0, 100.0))


def run_loop(plant, steps, goal, out="run", **more):
    return rtpace.run_plant(
        plant, out=out, settings={**QUICK, "run.steps": steps, "goal": goal, **more.pop("settings", {})}, **more
    )
