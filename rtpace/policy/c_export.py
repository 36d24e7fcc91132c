"""A frozen policy as one C file: policy.c.in has the arbiter, and each kind of policy brings its own part."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

from rtpace.core.actions import Action
from rtpace.core.errors import InputError
from rtpace.core.policy import Policy
from rtpace.core.safety import Limit
from rtpace.host.whole_files import FileKind, opens_with, write_bytes
from rtpace.learners.model.policy import NetworkPolicy
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.nearby.units import UnitPolicy
from rtpace.policy.c_goal import goal_declarations, goal_defines, goal_entries, goal_memory
from rtpace.policy.c_network import network_part
from rtpace.policy.c_part import Part, filled, number, rows
from rtpace.policy.c_tracker import tracker_part
from rtpace.policy.c_units import units_part
from rtpace.policy.file import SUFFIX
from rtpace.policy.frozen import Description, FrozenPolicy

_LONGEST_STRING_BYTES = 4095  # that C99 promises
KIND = FileKind("a frozen policy", opens_with(rb"/\* A frozen rtpace policy"))

_PARTS: dict[type[Policy], Callable[[Any, float | None], Part | None]] = {
    UnitPolicy: units_part,
    NetworkPolicy: network_part,
    TrackingPolicy: tracker_part,
}
"""Each takes a policy and `nearby`, and gives None if the policy still explores."""

_ARGUMENTS = {
    "observation": ("const {real} *observation", "in the order of the names"),
    "allowed": ("const unsigned char *allowed", "a flag for each action, or NULL to allow all"),
    "action": ("{real} *action", "gets a value for each of the action's names, and is left as it is on a hand-over"),
    "features": ("const {real} *features", "the {layout.features} numbers that metric.features gives"),
    "context": (
        "const {real} *context",
        "{layout.contexts} numbers: the plant's context, then its group if it has one",
    ),
    "bound": ("{real} bound", "what learner.q_bound gives"),
    "when": ("int when", "what fallback.when gives"),
    "outputs": (
        "const {real} *outputs",
        "the values in force, from which slew limits count. It may be `action` itself",
    ),
}
_GOAL_ARGUMENTS = _ARGUMENTS | {
    "memory": ("struct {name}_memory *memory", "the rig's own"),
    "outputs": (
        "const {real} *outputs",
        "the values that acted since the last call, or NULL if its answer did. Needed after a hand-over",
    ),
}
_MEMORY_DECLARATIONS = Template("""
/* ${name}_decide applies the device's limits, and remembers which have tripped. One that latches holds the safe action
 * until ${name}_start.
 */
void ${name}_start(void);

/* The same with a memory of yours, all 0 at first: one for each rig, or one that outlasts a reset of the board.
 * memory[0] is 1 while a limit is latched, and setting it to 0 re-arms.
 */
#define ${NAME}_MEMORY_BYTES $size
int ${name}_decide_with(unsigned char *memory, $arguments);
""")
_PLAIN_ENTRY = Template("int ${name}_decide($arguments) { return decide($names); }\n")
_MEMORY_ENTRIES = Template("""static unsigned char own_memory[${NAME}_MEMORY_BYTES];

void ${name}_start(void) { own_memory[0] = 0; }

int ${name}_decide_with(unsigned char *memory, $arguments) { return decide_within_limits(memory, $names); }

int ${name}_decide($arguments) { return decide_within_limits(own_memory, $names); }
""")


def write_c(policy: FrozenPolicy, path: Path) -> None:
    """Its public names start with the file's."""
    about, part, outputs = policy.description, _part_of(policy), policy.description.outputs
    name, goal = re.sub(r"^(?![a-z])", "policy_", re.sub(r"[^a-z0-9]+", "_", path.stem.lower())), about.spec.goal
    if name == part.taken_name:
        raise InputError(f"this policy's own C has names that start with {name}_, so give the file another name")
    own = ["observation", "action" if about.gives_values else "allowed", *(n for n in about.needs if n != "outputs")]
    asked = [*own, *["outputs"] * about.has_slew]
    passed, table = (["memory", *own, "outputs"], _GOAL_ARGUMENTS) if goal else (asked, _ARGUMENTS)
    arguments, public = (
        ", ".join(table[one][0].format(name=name, real=f"{name.upper()}_REAL") for one in names)
        for names in (asked, passed)
    )
    defines = _sizes(about) | part.defines
    if goal:
        defines |= goal_defines(goal, part.recall_steps)
        declarations, entries = goal_declarations(about, goal, name), goal_entries(goal, name, public, asked)
    else:
        declarations, entries = _plain_interface(about, name, arguments, asked)
    text = filled(
        "policy.c.in",
        name=name,
        NAME=name.upper(),
        contents=part.contents,
        memory=goal_memory(about, goal, name, part.recall_steps) if goal else "",
        result="0" if about.gives_values else "The index of an action",
        public_arguments=public,
        arguments=arguments,
        argument_names=", ".join(asked),
        argument_notes="".join(f"\n *   {one:<13}{table[one][1].format(layout=about.layout)}" for one in passed),
        declarations=_device_notes(about) + declarations,
        entries=entries,
        defines="\n".join(f"#define {key} {number(value)}" for key, value in defines.items()),
        observation_count=len(about.spec.own_observations),
        action_count=len(about.action_names),
        observation_names=", ".join(map(_string, about.spec.own_observations)),
        action_names=", ".join(map(_string, about.action_names)),
        ranges=rows(about.ranges),
        trips=rows(_limit_row(about, limit) for limit in about.safety.trips),
        hand_overs=rows(_limit_row(about, limit) for limit in about.safety.hand_overs),
        output_values=rows(_output_values(about)),
        slews=rows(zip(outputs.box.low, outputs.box.high, outputs.slew_per_step, strict=True)) if outputs else "",
        part=part.code,
    )
    write_bytes(path, text.encode("ascii"), KIND)


def _part_of(frozen: FrozenPolicy) -> Part:
    policy = frozen.held.policy
    for kind, part_of in _PARTS.items():
        if isinstance(policy, kind) and (part := part_of(policy, frozen.description.nearby)):
            return part
    raise InputError(f"C is written only for a learned policy of units, a network or a goal: save this one as {SUFFIX}")


def _plain_interface(about: Description, name: str, arguments: str, asked: list[str]) -> tuple[str, str]:
    """With no goal: the further declarations, and the public functions."""
    trips = about.safety.trips
    values = {"name": name, "NAME": name.upper(), "arguments": arguments, "names": ", ".join(asked)}
    if not trips:
        return "", _PLAIN_ENTRY.substitute(values)
    return _MEMORY_DECLARATIONS.substitute(values, size=1 + len(trips)), _MEMORY_ENTRIES.substitute(values)


def _device_notes(about: Description) -> str:
    """Observations go by number, since a name could end the comment."""
    if not about.derivation:
        return ""
    names = [f"observation[{n}]" for n in range(len(about.spec.own_observations))]
    outputs = [f"action[{n}]" for n in range(len(about.action_names)) if about.outputs]
    sentences = about.derivation.sentences(names, outputs)
    safe = list(about.safe_action) if isinstance(about.safe_action, tuple) else about.safe_action
    sentences.append(f"A reading that is NaN or outside its range gets the safe action, {safe}.")
    lines = (line for sentence in sentences for line in textwrap.wrap(sentence, 115))
    return "\n/* " + "\n * ".join(lines) + "\n */\n"


def _output_values(about: Description) -> list[tuple[float, ...]]:
    """Those of a grid's actions, by their index, and then the safe ones and the limits'."""
    grid = about.outputs.grid if about.outputs else None
    protective = about.safe_action, *(limit.action for limit in about.safety.trips)
    return [*(grid or ()), *(action for action in protective if isinstance(action, tuple))]


def _index(about: Description, action: Action | None) -> int:
    return _output_values(about).index(action) if isinstance(action, tuple) else -1 if action is None else action


def _limit_row(about: Description, limit: Limit) -> tuple[float, ...]:
    return limit.source, _index(about, limit.action), int(limit.latches), limit.low, limit.high, *limit.inner


def _sizes(about: Description) -> dict[str, float]:
    layout = about.layout
    return {
        "OBSERVATIONS": layout.observations,
        "FEATURES": layout.features,
        "OWN_INPUTS": layout.input_count - layout.contexts,
        "CONTEXTS": layout.contexts,
        "HAS_BOUND": layout.bounds,
        "HAS_WHEN": about.has_when,
        "READINGS": len(about.ranges),
        "TRIPS": len(about.safety.trips),
        "HAND_OVERS": len(about.safety.hand_overs),
        "SAFE_ACTION": _index(about, about.safe_action),
        "OUTPUTS": len(about.action_names) if about.outputs else 0,
        "HAS_SLEW": about.has_slew,
        "HAS_GOAL": about.spec.goal is not None,
        "ACTIONS": len(about.spec.actions),
        "IS_BOX": about.spec.box is not None,
    }


def _string(text: str) -> str:
    """All but plain characters as octal escapes, so that a name can end no string, and start no trigraph."""
    encoded = text.encode(errors="replace")[:_LONGEST_STRING_BYTES]
    escaped = re.sub(rb"[^A-Za-z0-9 _.,=+-]", lambda found: b"\\%03o" % found[0][0], encoded)
    return f'"{escaped.decode()}"'
