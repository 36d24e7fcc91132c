"""The terms that a process can state once it has loaded the user's code."""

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


def reward_terms(setup: Setup) -> Terms:
    return device_reward_terms(setup) if setup.config.device else _parameter_terms(setup)


def device_reward_terms(setup: Setup) -> Terms:
    """An edit that changes what a reward function computes is a difference, and any other edit is not."""
    plant = setup.stations[0].plant
    if not isinstance(plant, Rig) or (reward := plant.reward) is None:
        return {}
    with warnings.catch_warnings(action="ignore"):  # the trial steps need not be plausible
        first, second = (_checksum(reward, plant) for _ in range(2))
    return {"what device.reward returns": f"checksum {first:08x}" if first == second else "not repeatable"}


def _parameter_terms(setup: Setup) -> Terms:
    """Any parameter may set the reward. They are free to differ where a context or a group says how plants relate."""
    header, entries = setup.header, setup.config.entries
    if header.layout.contexts > bool(header.groups):
        return {}
    parameters = zip(changed_parameters(header.config, setup.stations[0].plant), entries, strict=True)
    texts = (json.dumps(own, sort_keys=True) for own, entry in parameters if entry.group is None)
    text = ", ".join(dict.fromkeys(texts))
    if text in ("", "{}"):  # no term, so that it agrees with a process of 0.1.0
        return {}
    return {"plant.parameters": f"{text:.120} (checksum {zlib.crc32(text.encode()):08x})"}


def _checksum(reward: Callable[..., Any], rig: Rig) -> int:
    """Rounded, since two hosts' maths libraries may differ in the last bits."""
    draw, checksum = random.Random(0).random, 0  # the one method whose sequence is the same in every Python

    def state() -> dict[str, float]:
        return {name: (1 if draw() < 0.7 else -1) * 10 ** (7 * draw() - 2) for name in rig.observations}

    for step in range(TRIAL_STEPS):
        try:
            result = f"{round(float(reward(state(), rig.actions[step % len(rig.actions)], state())), 9) + 0.0:.5g}"
        except (Exception, SystemExit):
            result = "error"
        checksum = zlib.crc32(result.encode(), checksum)
    return checksum
