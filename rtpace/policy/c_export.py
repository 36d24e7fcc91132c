"""A frozen policy as one C file: policy.c.in, filled with its tables."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.errors import InputError
from rtpace.core.safety import Limit
from rtpace.host.whole_files import FileKind, opens_with, write_bytes
from rtpace.learners.nearby.units import UnitPolicy
from rtpace.policy.file import SUFFIX
from rtpace.policy.frozen import Description, FrozenPolicy

MAX_UNITS = 2_000_000
LEAF_UNITS = 4
_LONGEST_STRING_BYTES = 4095  # that C99 promises
KIND = FileKind("a frozen policy", opens_with(rb"/\* A frozen rtpace policy"))

_ARGUMENTS = {
    "features": ("const {real} *features", "the {layout.features} numbers that metric.features gives"),
    "context": (
        "const {real} *context",
        "{layout.contexts} numbers: the plant's context, then its group if it has one",
    ),
    "bound": ("{real} bound", "what learner.q_bound gives"),
    "when": ("int when", "what fallback.when gives"),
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


def write_c(policy: FrozenPolicy, path: Path) -> None:
    """Its public names start with the file's."""
    about, units = policy.description, policy.held.policy
    if not isinstance(units, UnitPolicy) or units.reading != units.reading.without_optimism(units.reading.slope):
        raise InputError(f"C is written only for a learned policy of units: save this one as {SUFFIX}")
    metric, count = units.reading.metric, units.size
    points, actions, values = (policy.snapshot.arrays[name] for name in ("points", "actions", "values"))
    if count > MAX_UNITS:
        raise InputError(f"the policy has {count:,} units, and C is written for at most {MAX_UNITS:,}")
    name = re.sub(r"^(?![a-z])", "policy_", re.sub(r"[^a-z0-9]+", "_", path.stem.lower()))
    real = f"{name.upper()}_REAL"
    arguments = ", ".join(
        [f"const {real} *observation, const unsigned char *allowed"]
        + [_ARGUMENTS[need][0].format(real=real) for need in about.needs]
    )
    order = np.argsort(actions, kind="stable")
    first_units = np.searchsorted(actions[order], np.arange(metric.actions + 1)).tolist()
    split_axes = _arrange_trees(points, order, first_units)
    text = Template(resources.files(__package__).joinpath("policy.c.in").read_text("ascii")).substitute(
        name=name,
        NAME=name.upper(),
        arguments=arguments,
        argument_names=", ".join(["observation", "allowed", *about.needs]),
        device_declarations=_device_declarations(about, name, arguments),
        argument_notes="".join(
            f"\n *   {need:<13}{_ARGUMENTS[need][1].format(layout=about.layout)}" for need in about.needs
        ),
        defines=_defines(about, units),
        unit_count=count,
        observation_count=len(about.spec.observations),
        action_count=metric.actions,
        observation_names=", ".join(map(_string, about.spec.observations)),
        action_names=", ".join(map(_string, about.spec.actions)),
        axes=_rows((axis.source, axis.weight, axis.log_floor, axis.period, axis.cell) for axis in metric.axes),
        ranges=_rows(about.ranges),
        trips=_rows(map(_limit_row, about.safety.trips)),
        hand_overs=_rows(map(_limit_row, about.safety.hand_overs)),
        action_points=_rows(metric.action_points or ()),
        first_units=", ".join(map(str, first_units)),
        units=_rows(np.column_stack([points, values])[order].tolist()),
        split_axes=_wrapped(split_axes),
        serial_type="uint16_t" if count <= 2**16 else "uint32_t",
        serials=_wrapped(order),
    )
    write_bytes(path, text.encode("ascii"), KIND)


def _device_declarations(about: Description, name: str, arguments: str) -> str:
    """Observations go by number, since a name could end the comment."""
    text = ""
    if about.derivation:
        sentences = about.derivation.sentences([f"observation[{n}]" for n in range(about.layout.observations)])
        sentences.append(f"A reading that is NaN or outside its range gets the safe action, {about.safe_action}.")
        lines = (line for sentence in sentences for line in textwrap.wrap(sentence, 115))
        text += "\n/* " + "\n * ".join(lines) + "\n */\n"
    if trips := about.safety.trips:
        text += _MEMORY_DECLARATIONS.substitute(name=name, NAME=name.upper(), size=1 + len(trips), arguments=arguments)
    return text


def _limit_row(limit: Limit) -> tuple[float, ...]:
    return limit.source, limit.action or 0, int(limit.latches), limit.low, limit.high, *limit.inner


def _arrange_trees(points: Floats, order: Ints, first_units: list[int]) -> Ints:
    """Reorders each action's part of `order` into a k-d tree, and returns the axis on which each place splits."""
    split_axes = np.zeros(len(order), np.int64)
    ranges = list(itertools.pairwise(first_units))
    while ranges:
        start, stop = ranges.pop()
        if stop - start > LEAF_UNITS:
            part, middle = order[start:stop], start + (stop - start) // 2
            split_axes[middle] = axis = np.ptp(points[part], axis=0).argmax()
            part[:] = part[np.argsort(points[part, axis], kind="stable")]
            ranges += [(start, middle), (middle + 1, stop)]
    return split_axes


def _defines(about: Description, units: UnitPolicy) -> str:
    layout, reading, metric = about.layout, units.reading, units.reading.metric
    sizes = {
        "UNITS": units.size,
        "LEAF_UNITS": LEAF_UNITS,
        "OBSERVATIONS": layout.observations,
        "FEATURES": layout.features,
        "OWN_INPUTS": metric.inputs - layout.contexts,
        "CONTEXTS": layout.contexts,
        "HAS_BOUND": layout.bounds,
        "HAS_WHEN": about.has_when,
        "READINGS": len(about.ranges),
        "TRIPS": len(about.safety.trips),
        "HAND_OVERS": len(about.safety.hand_overs),
        "SAFE_ACTION": -1 if about.safe_action is None else about.safe_action,
        "AXES": len(metric.axes),
        "EUCLIDEAN": metric.euclidean,
        "ACTIONS": metric.actions,
        "ACTION_AXES": len(metric.action_points[0]) if metric.action_points else 0,
        "NEIGHBOURS": reading.neighbours,
    }
    reals = {
        "SLOPE": reading.slope,
        "FREE_RADIUS": reading.free_radius,
        "REACH": reading.reach,
        "LOWEST": reading.lowest,
        "HIGHEST": reading.highest,
        "NEARBY": math.inf if about.nearby is None else about.nearby * units.radius,
    }
    lines = [f"#define {key} {int(size)}" for key, size in sizes.items()]
    return "\n".join(lines + [f"#define {key} {_number(float(value))}" for key, value in reals.items()])


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"R({float(value)!r})".replace("inf", "INFINITY")


def _rows(rows: Iterable[Iterable[float]]) -> str:
    return "\n".join(f"    {{{', '.join(map(_number, row))}}}," for row in rows)


def _wrapped(numbers: Ints) -> str:
    return textwrap.fill(", ".join(map(str, numbers.tolist())), 120, initial_indent="    ", subsequent_indent="    ")


def _string(text: str) -> str:
    """All but plain characters as octal escapes, so that a name can end no string, and start no trigraph."""
    encoded = text.encode(errors="replace")[:_LONGEST_STRING_BYTES]
    escaped = re.sub(rb"[^A-Za-z0-9 _.,=+-]", lambda found: b"\\%03o" % found[0][0], encoded)
    return f'"{escaped.decode()}"'
