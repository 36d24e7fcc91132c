"""The `learned` reference of a policy that plans on its model of the loops.

Its value is that of a plan with no noise and a short horizon, so V(s) − r − γ·V(s') would charge even its own actions,
for the noise and for every change of a set point. In place of V(s) this takes the same step again with the reference's
action. Both outcomes then share their noise, set points and horizon, and only what the action did is left.
"""

from functools import partial

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.policy import questions
from rtpace.core.samples import Layout
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.responses import reached_instead
from rtpace.measure.references import LearnedReference


def tracking_reference(policy: TrackingPolicy, layout: Layout) -> LearnedReference:
    return LearnedReference(partial(_values, policy, layout), past_steps=RECALL_STEPS)


def _values(policy: TrackingPolicy, layout: Layout, steps: Records) -> tuple[Floats, Floats]:
    """Only their difference counts, so a step that took the reference's action gets its reward and 0."""
    goal, strategies, width = policy.goal, policy.strategies, layout.observations
    lasts, befores, afters = [one.last for one in goal.outputs], steps["obs"], steps["next_obs"]
    values, next_values = steps["reward"].copy(), np.zeros(len(steps))
    taken, goes_on = afters[:, lasts].tolist(), ~steps["terminated"]
    for row, question in enumerate(questions(policy, layout, 0, steps)):  # it does not explore, so no seed matters
        past, context = question[0][width : RECALL_STEPS * width], question[0][RECALL_STEPS * width :]
        strategy = strategies.get(tuple(context.tolist()))
        if strategy is None or (outputs := list(goal.values_of(policy.decide(*question)))) == taken[row]:
            continue
        before, after = befores[row], afters[row]
        instead = reached_instead(strategy, before, after, outputs)
        values[row] += goal.reward(before.tolist(), instead.tolist()) - goal.reward(before.tolist(), after.tolist())
        if goes_on[row]:
            windows = np.array([np.concatenate([past, reached, context]) for reached in (instead, after)])
            value_instead, next_values[row] = policy.values(windows)[:, 0]
            values[row] += policy.gamma * value_instead
    return values, next_values
