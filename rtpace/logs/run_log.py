"""An earlier run as a log. Only what the plant did is taken, so its features and bounds make no difference."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rtpace.config.header import Header
from rtpace.config.rig import Rig
from rtpace.config.safety import safety_of
from rtpace.config.setup import Setup
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.core.spec import PlantSpec
from rtpace.host.progress import Meter
from rtpace.journal.store.journal import Journal
from rtpace.logs.export import sample_arrays
from rtpace.logs.likeness import check_same_device, contexts_of, other_plant
from rtpace.logs.tables.block import BLOCK_ROWS, Block, Ledger, array_block
from rtpace.measure.summary import deletion_text

_BELOW_ANY_RANGE = -1e200


def run_blocks(run: Path, setup: Setup, ledger: Ledger) -> Iterator[Block]:
    """All its samples in the order that they were learned from, its own prior included."""
    with Journal(run) as journal, journal.still():
        yield from _blocks(journal, setup, ledger)


def _stored_steps(journal: Journal, ledger: Ledger) -> Iterator[tuple[int, Records]]:
    """Each block with the number of its first row."""
    dropped, start = journal.tally.dropped, 0
    if gone := deletion_text(dropped.expired, dropped.discarded):
        ledger.note(f"Some of its steps are no longer stored: {gone}.")
    meter = Meter("reading the run", sum(journal.step_counts().values()) - dropped.steps)
    for part in journal.slices():
        for first in range(0, len(part.steps), BLOCK_ROWS):
            yield start + first, part.steps[first : first + BLOCK_ROWS]
        start += len(part.steps)
        meter.add(len(part.steps))


def _blocks(journal: Journal, setup: Setup, ledger: Ledger) -> Iterator[Block]:
    header, theirs, ours, plant = journal.header, journal.header.spec, setup.header.spec, setup.stations[0].plant
    if not set(ours.own_observations) <= set(theirs.observations) or ours.states != theirs.states:
        raise InputError(f"it has other observations than this plant: {', '.join(theirs.observations)}")
    if not _has_our_actions(theirs, ours, plant):
        raise InputError(f"it has other actions than this plant: {', '.join(theirs.actions[:12])}")
    _compare_rewards(header, setup, ledger)
    observations = [theirs.observations.index(name) for name in ours.own_observations]
    by_value = bool(ours.box or theirs.box)
    actions = np.array(theirs.action_values if by_value else [ours.actions.index(name) for name in theirs.actions])
    stated = _stated(theirs, ours)
    contexts = contexts_of(header) if setup.header.layout.contexts else None
    for start, steps in _stored_steps(journal, ledger):
        arrays = sample_arrays(header, steps)
        if not theirs.box:
            arrays["action"] = actions[arrays["action"]]
        if header.config.device and isinstance(plant, Rig):  # so that they are known for a limit's doing
            arrays["reward"] = np.where(_hit_limits(header, arrays), _BELOW_ANY_RANGE, arrays["reward"])
        for prefix in ("", "next_"):
            arrays |= {prefix + name: arrays[f"{prefix}obs"][:, place] for name, place in stated.items()}
            arrays[f"{prefix}obs"] = arrays[f"{prefix}obs"][:, observations]
            if header.config.device and isinstance(plant, Rig) and not plant.outputs:
                _renumber_actions(arrays[f"{prefix}obs"], plant, actions)
            if (masks := arrays.pop(f"{prefix}mask", None)) is not None and not by_value:
                arrays[f"{prefix}mask"] = np.zeros((len(masks), len(ours.actions)), np.uint8)
                arrays[f"{prefix}mask"][:, actions] = masks
        if "context" not in arrays and contexts is not None:
            arrays["context"] = np.tile(contexts[0], (len(arrays["action"]), 1))
        yield array_block(arrays, start)


def _stated(theirs: PlantSpec, ours: PlantSpec) -> dict[str, int]:
    """Where it has those observations of our goal that its own had too."""
    if not (theirs.goal and ours.goal):
        return {}
    places = list(ours.goal.wishes)
    if (theirs.actions, theirs.goal.levels) == (ours.actions, ours.goal.levels):
        places += [output.last for output in ours.goal.outputs]
    names = (ours.observations[place] for place in places if place >= ours.goal.given)
    return {name: theirs.observations.index(name) for name in names if name in theirs.observations}


def _has_our_actions(theirs: PlantSpec, ours: PlantSpec, plant: Plant) -> bool:
    """Between a box and a grid it is enough that the dimensions agree. Each value is then checked as any log's is."""
    if theirs.box:
        return plant.action_range is not None and theirs.actions == tuple(plant.actions)
    if ours.box:
        return bool(theirs.action_values) and not np.isnan(list(map(ours.box.values_in, theirs.actions))).any()
    return set(theirs.actions) <= set(ours.actions)


def _compare_rewards(header: Header, setup: Setup, ledger: Ledger) -> None:
    then, now = header.config.device, setup.header.config.device
    if then and now:
        check_same_device(then, now, setup.header.spec.goal is not None)
    if now and now.reward:
        return
    if setup.header.spec.goal:
        if difference := other_plant(header, setup):
            ledger.note(f"It ran with {difference}, so it misleads if this plant responds differently.")
        return
    if header.spec.goal:
        raise InputError("its rewards came from a goal, and the plant's own cannot be known for its steps: give a goal")
    theirs, ours = header.spec.reward_range, setup.header.spec.reward_range
    difference = other_plant(header, setup)
    if theirs and ours and theirs != ours:
        difference = difference or f"the reward range {list(theirs)}, not {list(ours)}"
    if difference:
        ledger.note(f"It ran with {difference}. Its rewards stay, so it misleads if this plant is paid differently.")


def _hit_limits(header: Header, arrays: dict[str, Records]) -> Flags:
    hit = np.zeros(len(arrays["reward"]), bool)
    for limit in safety_of(header.config, header.spec.observations).trips:
        values = arrays["next_obs"][:, limit.source]
        hit |= (values < limit.low) | (values > limit.high)
    hit &= arrays["terminated"] != 0
    return hit


def _renumber_actions(observations: Records, rig: Rig, actions: Ints) -> None:
    """A past or pending action is observed as its index, which another order of the actions changes."""
    columns = [len(rig.signals) + place for place, one in enumerate(rig.derived) if one.signal is None]
    for column in columns + [-1] * rig.at_next_tick:
        observations[:, column] = actions.take(observations[:, column].astype(np.int64), mode="clip")
