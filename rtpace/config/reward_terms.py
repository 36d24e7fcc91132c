"""The terms that say whether two processes pay the same rewards. Unlike the others, these need the plants."""

import json
import random
import warnings
import zlib
from collections.abc import Callable
from typing import Any

from rtpace.config.plants import changed_parameters
from rtpace.config.rig import Rig
from rtpace.config.setup import Setup
from rtpace.config.terms import Terms

TRIAL_STEPS = 2048


def device_reward_terms(setup: Setup) -> Terms:
    """An edit that changes what a reward function computes is a difference, and any other edit is not."""
    plant = setup.stations[0].plant
    if not isinstance(plant, Rig) or (reward := plant.reward) is None:
        return {}
    with warnings.catch_warnings(action="ignore"):  # the trial steps need not be plausible
        first, second = (_checksum(reward, plant) for _ in range(2))
    return {"what device.reward returns": f"checksum {first:08x}" if first == second else "not repeatable"}


def reward_terms(setup: Setup) -> Terms:
    """Any parameter may set the reward. They are free to differ where a context or a group says how plants relate."""
    if setup.config.device:
        return device_reward_terms(setup)
    header, entries = setup.header, setup.config.entries
    if header.layout.contexts > bool(header.groups):
        return {}
    parameters = zip(changed_parameters(header.config, setup.stations[0].plant), entries, strict=True)
    texts = (json.dumps(own, sort_keys=True) for own, entry in parameters if entry.group is None)
    text = ", ".join(dict.fromkeys(texts))
    if text in ("", "{}"):  # all plants are grouped, or none differs from the defaults
        return {}
    return {"plant.parameters": f"{text:.120} (checksum {zlib.crc32(text.encode()):08x})"}


def _checksum(reward: Callable[..., Any], rig: Rig) -> int:
    """Rounded, since two hosts' maths libraries may differ in the last bits."""
    draw, checksum = random.Random(0).random, 0  # the one method whose sequence is the same in every Python

    def state() -> dict[str, float]:
        return {name: (1 if draw() < 0.7 else -1) * 10 ** (7 * draw() - 2) for name in rig.observations}

    def action(step: int) -> str | dict[str, float]:
        values = tuple(one.low + draw() * (one.high - one.low) for one in rig.stated_outputs.values())
        return rig.for_reward(values or step % len(rig.actions))

    for step in range(TRIAL_STEPS):
        try:
            result = f"{round(float(reward(state(), action(step), state())), 9) + 0.0:.5g}"
        except (Exception, SystemExit):
            result = "error"
        checksum = zlib.crc32(result.encode(), checksum)
    return checksum
