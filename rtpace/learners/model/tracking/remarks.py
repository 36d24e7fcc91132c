"""What a user should know about a strategy."""

from collections.abc import Iterator, Sequence

from rtpace.core.goal.definition import Goal
from rtpace.learners.model.tracking.strategy import LoopStrategy, aimed_readings

TELLING_STEPS = 100
"""Of probing, after which no effect is worth saying."""
SETTLED_DOUBT = 0.2


def remarks_on(strategy: LoopStrategy, goal: Goal, names: Sequence[str]) -> Iterator[str]:
    figures, has_effect = strategy.figures, strategy.has_effect
    readings = [names[reading] for reading in aimed_readings(goal)]
    for output, doubt, acts in zip(goal.outputs, strategy.doubts.tolist(), map(any, has_effect.T), strict=True):
        if not acts and figures.tried >= TELLING_STEPS:
            yield (
                f"the output {output.name} has no measurable effect on {' or '.join(readings)}: check its wiring "
                "and its range, or choose a longer period if the plant is slow"
            )
        elif doubt > SETTLED_DOUBT and not figures.tried:
            known = f"only to within {doubt:.0%}" if doubt < 1 else "not at all"
            yield f"the data is not enough to do without probing: it shows the effect of {output.name} {known}"
        elif doubt > SETTLED_DOUBT and not figures.is_exploring:
            yield f"the effect of {output.name} is uncertain by {doubt:.0%}, so it is driven with care"
    if has_effect.any() and not figures.is_exploring:
        for track, is_moved in zip(goal.tracks, map(any, has_effect), strict=False):
            if not is_moved:
                yield f"no output has a measurable effect on {track.name}, so its set point cannot be held"
