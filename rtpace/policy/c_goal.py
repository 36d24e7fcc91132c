"""A goal in C, for any kind of policy: the tables of goal.c.in, and the declarations that go with it."""

from string import Template

from rtpace.core.goal.definition import Goal, Track
from rtpace.core.goal.recall import MAX_BRIDGED_STEPS
from rtpace.core.goal.set_points import NEVER_STEPS
from rtpace.policy.c_part import filled, rows
from rtpace.policy.frozen import Description

_LARGEST_SET_POINT = 1e30

_MEMORY = Template("""
/* All that it remembers of one rig. It must be all 0 at first, as a static one is. */
struct ${name}_memory {
    ${NAME}_REAL rows[$numbers], set_points[$set_points], outputs[$outputs];
    unsigned char is_ordered[$set_points], has_outputs, awaits_outputs, has_past, gap;
    unsigned char limits[$limits]; /* the first is 1 while a limit is latched */
};
""")
_FORGET = Template("""
/* Call ${name}_decide once every $period s, whoever acts. After a pause, call this first. */
void ${name}_forget(struct ${name}_memory *memory);
""")
_SET = Template("""
/* Orders a set point for observation[reading]. It gives 0, or -1 and changes nothing. No schedule is followed.$tracks
 */
int ${name}_set(struct ${name}_memory *memory, int reading, ${NAME}_REAL value);
""")
_START = Template("""
/* A limit that latches holds the safe action until this. */
void ${name}_start(struct ${name}_memory *memory);
""")


def goal_defines(goal: Goal, recall_steps: int) -> dict[str, float]:
    return {
        "GIVEN": goal.given,
        "SET_POINTS": len(_tracks(goal)),
        "DRIVEN": len(goal.outputs),
        "ROWS": _row_count(recall_steps),
        "MAX_BRIDGED_STEPS": MAX_BRIDGED_STEPS,
        "NEVER_STEPS": NEVER_STEPS,
    }


def goal_memory(about: Description, goal: Goal, name: str, recall_steps: int) -> str:
    return _MEMORY.substitute(
        name=name,
        NAME=name.upper(),
        numbers=_row_count(recall_steps) * about.layout.observations,
        set_points=len(_tracks(goal)) or 1,
        outputs=len(goal.outputs),
        limits=1 + len(about.safety.trips),
    )


def goal_declarations(about: Description, goal: Goal, name: str) -> str:
    tracks = "".join(
        f"\n *   observation[{reading}] is held at {first:g} at first, and may be from {lowest:g} to {highest:g}"
        for reading, _, first, lowest, highest in _tracks(goal)
    )
    templates = [_FORGET, *[_SET] * bool(tracks), *[_START] * bool(about.safety.trips)]
    values = {"name": name, "NAME": name.upper(), "period": f"{goal.period_s:.9g}", "tracks": tracks}
    return "".join(template.substitute(values) for template in templates)


def goal_entries(goal: Goal, name: str, arguments: str, asked: list[str]) -> str:
    """`asked` names the arbiter's arguments, of which two now lie in the newest row."""
    completed = {"observation": "row", "outputs": "row + OBSERVATIONS - DRIVEN"}
    return filled(
        "goal.c.in",
        name=name,
        arguments=arguments,
        completed=", ".join(completed.get(one, one) for one in asked),
        tracks=rows(_tracks(goal)),
        driven=rows((one.low, one.high, one.rest) for one in goal.outputs),
        levels=rows(goal.levels),
    )


def _row_count(recall_steps: int) -> int:
    """A policy with a past also needs room for a gap, and the rows on each side of it."""
    return max(recall_steps, MAX_BRIDGED_STEPS + 1) if recall_steps else 1


def _tracks(goal: Goal) -> list[tuple[float, ...]]:
    """Those whose set point can be ordered."""
    return [(one.reading, bool(one.schedule), one.to, *_allowed(one)) for one in goal.tracks if one.to is not None]


def _allowed(track: Track) -> tuple[float, float]:
    low, high = track.allowed
    return -_LARGEST_SET_POINT if low is None else low, _LARGEST_SET_POINT if high is None else high
