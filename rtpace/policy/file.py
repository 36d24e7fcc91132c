"""A policy as a file: a NumPy archive of plain arrays, one of them JSON. docs/policies.md has the layout."""

import dataclasses
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt, TypeAdapter

from rtpace.core.actions import Action
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.set_points import check_set_point
from rtpace.core.snapshot import Snapshot
from rtpace.host.faults import log
from rtpace.host.whole_files import FileKind, has_array, replacing
from rtpace.learners.model.tracking.recipe import TrackingRecipe
from rtpace.learners.stored import EPOCH
from rtpace.policy.frozen import Description, FrozenPolicy
from rtpace.policy.goal_memory import unscheduled_set_points

FORMAT = 3
"""Version 2 has no goal or device's outputs. Version 1 has no device's limits, and only the papers' learners."""
SUFFIX = ".npz"
KIND = FileKind("a frozen policy", has_array("rtpace_policy"))
MAX_BYTES = 2**31
"""Unpacked."""

_NUMBERS = TypeAdapter(tuple[PositiveInt, int, bool])


def write_policy(policy: FrozenPolicy, path: Path, is_saved: bool = False) -> None:
    """A controller's saved one is written often, so it is not compressed, and it replaces even a torn file."""
    snapshot = policy.snapshot
    assert snapshot.epoch is not None
    stored = dataclasses.asdict(policy.description) | {
        "rule": EPOCH.dump_python(snapshot.epoch),
        "snapshot": [snapshot.number, snapshot.first, snapshot.converged],
    }
    own: dict[str, Any] = {"rtpace_policy": FORMAT, "description": np.frombuffer(json.dumps(stored).encode(), np.uint8)}
    with replacing(path, None if is_saved else KIND) as scratch, scratch.open("wb") as file:
        (np.savez if is_saved else np.savez_compressed)(file, **own, **snapshot.arrays)  # type: ignore[arg-type]


def load_policy(path: str | Path) -> FrozenPolicy:
    """Read what `rtpace freeze` wrote. It runs no code, so the file may come from anyone."""
    policy = read_policy(path)
    if not policy.held.epoch.exploits:
        raise InputError(f"{path} holds a policy that is still exploring: freeze its learner's run")
    return policy


def read_policy(path: str | Path) -> FrozenPolicy:
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder: `rtpace freeze RUN policy{SUFFIX}` makes a policy file from a run")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB, the limit for a policy")
        with np.load(path, allow_pickle=False) as file:
            if not 1 <= (version := int(file["rtpace_policy"])) <= FORMAT:
                raise InputError(f"{path} has format {version}, and this rtpace reads {FORMAT}: upgrade rtpace")
            stored = json.loads(file["description"].tobytes())
            arrays = {name: file[name] for name in file if name not in ("rtpace_policy", "description")}
        description, epoch = TypeAdapter(Description).validate_python(stored), EPOCH.validate_python(stored["rule"])
        number, first, converged = _NUMBERS.validate_python(stored.get("snapshot", (1, 1, True)))
        policy = FrozenPolicy(description, Snapshot(number, first, converged, {}, 0, arrays, epoch))
        if not _fits_together(policy):
            raise ValueError
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception:  # zipfile and NumPy meet a damaged file with a dozen unrelated exceptions
        raise InputError(f"{path} is not an rtpace policy, or it is damaged") from None
    if version == 1 and description.spec.can_terminate:  # as every device with a limit can
        log.warning("%s is of format 1, which holds no device.limits: if its run had any, freeze the run again", path)
    return policy


def _fits_together(frozen: FrozenPolicy) -> bool:
    """Whether its sizes agree, and its limits and derived values name observations and actions that exist."""
    about, spec, layout = frozen.description, frozen.description.spec, frozen.description.layout
    derived = about.derivation.derived if about.derivation else ()
    sources = [*(limit.source for limit in about.limits), *(one.signal or 0 for one in derived)]
    actions = [about.safe_action, *(limit.action for limit in about.safety.trips)]
    is_device = bool(about.ranges or about.safety.trips or about.safe_action is not None)
    sides = set(map(len, (spec.actions, spec.box.names, spec.box.low, spec.box.high))) if spec.box else {0}
    outputs = len(about.action_names) if about.outputs else 0
    policy, inputs = frozen.held.policy, np.zeros(layout.input_count)
    if (recall := policy.new_recall()) is not None:
        recall.reach(inputs[: layout.observations])
        inputs = recall.inputs(inputs[layout.observations :])
    recipe, given = frozen.held.epoch.recipe, len(spec.own_observations)
    return (
        (spec.goal is None or _goal_fits(about, spec.goal))
        and (not isinstance(recipe, TrackingRecipe) or _recipe_fits(about, recipe))
        and policy.values(inputs[None]).shape == (1, spec.choice_count)
        and np.shape(policy.decide(inputs, b"", math.inf, 0, 0)) == ((layout.action_values,) if spec.box else ())
        and len(spec.action_values or spec.actions) == len(spec.actions)
        and sides == {layout.action_values}
        and (_outputs_fit(about) and is_device if about.outputs else not (spec.box and is_device))
        and len(spec.observations) == layout.observations
        and all(source in range(given) for source in sources)
        and all(one.output is None or one.output in range(outputs) for one in derived)
        and len(about.ranges) + len(derived) <= given
        and (not is_device or (bool(about.ranges) and all(_is_action(about, one) for one in actions)))
    )


def _goal_fits(about: Description, goal: Goal) -> bool:
    """Whether its additions make up the observation, and its outputs are those of the actions."""
    spec, outputs = about.spec, goal.outputs
    try:
        for track in goal.tracks:
            if track.to is not None:
                check_set_point(track, track.to)
    except InputError:
        return False
    first = goal.given + len(unscheduled_set_points(goal).observe(0, 0))
    sides = tuple(one.low for one in outputs), tuple(one.high for one in outputs)
    numbers = [*sides[0], *sides[1], *np.ravel(goal.levels), *(end or 0 for one in goal.tracks for end in one.allowed)]
    return (
        [one.last for one in outputs] == list(range(first, len(spec.observations)))
        and all(map(math.isfinite, numbers))
        and all(one.low <= one.rest <= one.high for one in outputs)
        and all(track.reading in range(goal.given) for track in goal.tracks)
        and np.shape(goal.levels) == ((0,) if spec.box else (len(spec.actions), len(outputs)))
        and (not spec.box or (spec.box.low, spec.box.high) == sides)
        and (not about.outputs or len(about.action_names) == len(outputs))
        and min(goal.given, len(outputs), goal.period_s) > 0
        and not about.layout.features
    )


def _recipe_fits(about: Description, recipe: TrackingRecipe) -> bool:
    """The C takes the planner's sizes from the recipe, and its callers' from the description."""
    ours, theirs = (
        goal and (goal.levels, [(one.last, one.low, one.high) for one in goal.outputs])
        for goal in (about.spec.goal, recipe.goal)
    )
    return (ours, about.spec.observations, about.layout.contexts) == (theirs, recipe.observations, recipe.contexts)


def _outputs_fit(about: Description) -> bool:
    outputs, spec = about.outputs, about.spec
    assert outputs is not None
    rows = outputs.box.names, outputs.box.low, outputs.box.high, outputs.slew_per_step, *(outputs.grid or ())
    return (
        len(set(map(len, rows))) == 1
        and all(step > 0 for step in outputs.slew_per_step)
        and (spec.box, spec.action_values) == (None if outputs.grid else outputs.box, outputs.grid)
    )


def _is_action(about: Description, action: Action | None) -> bool:
    if about.outputs:
        return np.shape(action or 0) == (len(about.action_names),) and bool(about.outputs.box.holds(np.array(action)))
    return action in range(len(about.action_names))
