"""The `learned` reference of a policy that plans on its model of the loops.

The value of its plan knows no noise, no cost of an output and nothing past the horizon, so V(s) − r − γ·V(s') would
charge even its own actions. Instead it controls a twin of the plant: the model, disturbed at each step by just what the
model failed to predict of the real step. A step's gap is what the twin earned more.
"""

from functools import partial

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.policy import questions
from rtpace.core.samples import Layout
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.responses import offsets_after
from rtpace.measure.references import LearnedReference

JOINING_STEPS = 8 * RECALL_STEPS
"""A twin that starts in the middle of a run has so long to go its own way."""


def tracking_reference(policy: TrackingPolicy, layout: Layout) -> LearnedReference:
    """With the twin's reward for V(s) and 0 for V(s'), the usual gap is the difference of the rewards."""
    return LearnedReference(partial(_twin_rewards, policy, layout), past_steps=JOINING_STEPS)


def _twin_rewards(policy: TrackingPolicy, layout: Layout, steps: Records) -> tuple[Floats, Floats]:
    goal, strategies, size = policy.goal, policy.strategies, RECALL_STEPS * layout.observations
    lasts, afters, rewards = [one.last for one in goal.outputs], steps["next_obs"], steps["reward"].copy()
    offsets = np.zeros((RECALL_STEPS + 1, layout.observations))  # of the twin from the plant, up to a step's end
    for row, question in enumerate(questions(policy, layout, 0, steps)):  # no seed matters: it does not explore
        inputs = question[0]
        if (strategy := strategies.get(tuple(inputs[size:].tolist()))) is None:
            continue
        real = np.append(inputs[:size], afters[row]).reshape(offsets.shape)
        if np.isnan(real[-3, 0]):  # after a break, both start from the same state
            offsets[:] = 0
        offsets[:-1], offsets[-1] = offsets[1:], 0
        action = policy.decide(np.append(real[:-1] + offsets[:-1], inputs[size:]), *question[1:])
        offsets[-1, lasts] = goal.values_of(action) - real[-1, lasts]
        if offsets.any():
            offsets[-1] = offsets_after(strategy, real, offsets)
            rewards[row] += goal.reward(*(real[-2:] + offsets[-2:]).tolist()) - goal.reward(*real[-2:].tolist())
    return rewards, np.zeros(len(steps))
