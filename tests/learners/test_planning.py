"""The learned policy that is planned on a local model, against least squares and values worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from support.learners import learned_from, recipe_of, task_of, units_of

from rtpace.core.errors import InputError
from rtpace.core.metric import APART, Coordinate, Metric
from rtpace.core.samples import Layout
from rtpace.learners.nearby import local_fit
from rtpace.learners.pac import planning

GAMMA = 0.9
MOVES = np.array([-0.05, 0.0, 0.05])


def test_a_fit_is_weighted_ridge_regression():
    rng = np.random.default_rng(0)
    offsets, outcomes = rng.normal(size=(20, 12, 3)), rng.normal(size=(20, 12, 2))
    distances = np.linalg.norm(offsets, axis=2)
    distances[:, 10:] = np.inf
    for fit, fitted in enumerate(local_fit.fit_at_origin(offsets, distances, outcomes)):
        width = distances[fit, :10].max()
        weights = (0.1 + (distances[fit, :10] / width) ** 2) ** -2
        roots = np.sqrt(weights / weights.sum())[:, None]
        design = np.vstack(
            [roots * np.c_[np.ones(10), offsets[fit, :10] / width], np.sqrt(local_fit.FIT_RIDGE) * np.eye(4)[1:]]
        )
        wanted = np.vstack([roots * outcomes[fit, :10], np.zeros((3, 2))])
        assert fitted == pytest.approx(np.linalg.lstsq(design, wanted)[0][0])


def test_a_mixture_does_not_lean_to_the_crowded_side():
    offsets = np.array([-1.0, 0.3, 0.4, 0.5, 0.6, 0.7])
    shares = local_fit.mixture_at_origin(offsets[None, :, None], np.abs(offsets)[None])[:, 0]
    assert shares.min() >= 0 and shares.sum() == pytest.approx(1)
    assert abs(shares @ offsets) < 0.02


def line_samples(count=3000, layout=Layout(1)):  # noqa: B008
    """A point on a line that moves left, stays or moves right, and pays its distance from 0."""
    rng, records = np.random.default_rng(0), np.zeros(count, layout.dtype)
    records["obs"][:, 0], records["action"] = rng.uniform(-1, 1, count), rng.integers(3, size=count)
    records["next_obs"][:, 0] = records["obs"][:, 0] + MOVES[records["action"]]
    records["reward"] = -np.abs(records["next_obs"][:, 0])
    return records


def learn(records, layout=Layout(1), axes=(Coordinate(0, 1.0),), **options):  # noqa: B008
    radius = {"radius": 0.01, "free_radius": 0.01}
    metric = Metric(len(axes), axes, True, 3)
    recipe = recipe_of(metric, gamma=GAMMA, tolerance=0.01, slope=1.0, lowest=-10.0, local_model=True, **radius)
    return learned_from(task_of(layout, **options), recipe, records)


def q_at(publisher, *states):
    return publisher.learner.policy.values(np.array(states, float).reshape(len(states), -1))


def test_values_are_those_of_walking_straight_to_the_goal():
    starts = np.array([-0.8, -0.3, 0.2, 0.9])
    exact = [-sum(GAMMA**step * max(0, abs(start) - 0.05 * (step + 1)) for step in range(30)) for start in starts]
    q = q_at(learn(line_samples()), *starts)
    assert q.max(axis=1) == pytest.approx(exact, abs=0.1)  # the fit rounds off the reward's corner at 0
    assert q.argmax(axis=1).tolist() == [2, 2, 0, 0]


def test_a_prize_at_the_end_is_earned_once():
    records = line_samples()
    records["terminated"] = records["next_obs"][:, 0] > 0.9
    records["reward"] = 100 * records["terminated"]
    assert q_at(learn(records), 0.875, 0.675).max(axis=1) == pytest.approx([100, 100 * GAMMA**4], rel=0.02)


def test_an_action_that_was_never_taken_or_is_not_allowed_is_not_planned_with():
    records = line_samples()
    assert (q_at(learn(records[records["action"] != 0]), 0.5, -0.5).argmax(axis=1) == [1, 2]).all()
    layout = Layout(1, mask_bytes=1)
    masked = line_samples(layout=layout)
    masked["mask"][:, 0] = np.where(np.abs(masked["obs"][:, 0] - 0.4) < 0.1, 0b110, 0b111)
    # From 0.8 it cannot pass 0.5, so the best that is left is to stay near there.
    assert -6 < q_at(learn(masked, layout), 0.8).max() < -4.5


def test_leaving_the_data_is_not_taken_for_a_gain():
    """Moving right pays, but nothing is known past 1, where a plain average would let it go on for ever."""
    records = line_samples()
    records["reward"] = records["action"] == 2
    assert q_at(learn(records), 0.99).max() < 0.8 / (1 - GAMMA)


def test_discrete_states_share_nothing_and_may_lead_where_there_is_no_data():
    layout = Layout(2)
    records = line_samples(layout=layout)
    mode = records["obs"][:, 1] = records["next_obs"][:, 1] = np.arange(len(records)) % 2
    records["reward"] = np.where(mode, -np.abs(records["next_obs"][:, 0] - 0.8), records["reward"])
    records["next_obs"][(mode == 1) & (records["action"] == 1), 1] = 7
    q = q_at(learn(records, layout, (Coordinate(0, 1.0), Coordinate(1, APART))), (0.4, 0), (0.4, 1))
    assert q.argmax(axis=1).tolist() == [0, 2] and q[1].argmin() == 1


def test_planning_again_from_the_planned_recipe_gives_the_same_bits():
    records = line_samples(500)
    first = learn(records)
    again = learned_from(task_of(Layout(1)), first.epoch.recipe, records)
    assert again.epoch == first.epoch
    assert all(map(np.array_equal, units_of(first).contents(), units_of(again).contents()))


def test_the_plan_keeps_to_its_limits(monkeypatch):
    monkeypatch.setattr(planning, "MAX_STATES", 50)
    planned = learn(line_samples())
    assert 100 < planned.units <= 150 and planned.epoch.recipe.radius > 0
    assert q_at(planned, -0.5, 0.5).argmax(axis=1).tolist() == [2, 0]
    few = learned_from(task_of(Layout(1)), replace(planned.epoch.recipe, max_units=30), line_samples())
    assert 0 < few.units <= 30 and few.learner.refused == 0


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_a_handful_of_samples_gives_a_policy(count):
    assert np.isfinite(q_at(learn(line_samples(count)), 0.0)).all()


def test_pessimism_is_not_silently_ignored():
    with pytest.raises(InputError, match="pessimism"):
        learn(line_samples(100), pessimism=1.0)


@pytest.mark.parametrize("offset", [100.0, 1e6, -1e6])
def test_a_constant_added_to_the_reward_only_moves_the_values(offset):
    records, states = line_samples(), np.linspace(-0.95, 0.95, 40)
    plain = q_at(learn(records), *states)
    records["reward"] += offset
    assert q_at(learn(records), *states) - offset / (1 - GAMMA) == pytest.approx(plain, abs=0.05)
