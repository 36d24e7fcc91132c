import numpy as np
import pytest
from support.plant_runs import MemoryStore, run_policy
from support.whole_runs import score

from rtpace.core.errors import InputError
from rtpace.core.models import Axis, GridModel, PlannerModel
from rtpace.core.plant import Plant
from rtpace.core.samples import Layout
from rtpace.measure.references import LearnedReference, reference_for
from rtpace.measure.tce.cost import add_costs
from rtpace.sim.chain import Chain

GAMMA = 0.95
EXACT = reference_for(Chain().model(), GAMMA, MemoryStore())
LEARNED = LearnedReference(
    lambda steps: tuple(EXACT.values[steps[name][:, 0].astype(int)] for name in ("obs", "next_obs"))
)


def chain_run(chance_of_right, episodes, seed=0, episode_steps=None):
    rng = np.random.default_rng(seed)
    return run_policy(Chain(), lambda *_: rng.random() < chance_of_right, episodes, rng, episode_steps)


def cost_of(steps, reference=EXACT, gamma=GAMMA, epsilon=0.0, seed=0, **options):
    return score(steps, steps["sequence"] % 3 == 0, reference, gamma, epsilon, seed, **options)


def test_the_optimal_policy_costs_nothing():
    cost = cost_of(chain_run(1.0, 20))
    assert (cost.total, cost.suboptimal_steps, cost.standard_error, cost.reference_error) == (0, 0, 0, None)


@pytest.mark.slow
def test_total_agrees_with_a_monte_carlo_estimate_of_the_definition():
    """V*(s_t) - G - γ^(T-t)·V*(s_T), from raw rewards of runs simulated here."""
    rng, length, runs = np.random.default_rng(1), 30, 100_000
    states, rewards = [np.zeros(runs, dtype=int)], []
    for _ in range(length):
        state, right = states[-1], rng.random(runs) < 0.8
        rewards.append(np.where(right, state == 7, 0.05 * (state == 0)))
        states.append(np.clip(state + np.where(right, rng.choice([1, 0, -1], runs, p=[0.6, 0.3, 0.1]), -1), 0, 7))
    ahead, totals = EXACT.values[states[-1]], np.zeros(runs)
    for step in reversed(range(length)):
        ahead = rewards[step] + GAMMA * ahead
        totals += EXACT.values[states[step]] - ahead

    cost = cost_of(chain_run(0.8, 2000, episode_steps=length))
    error = np.hypot(cost.standard_error / 2000, totals.std() / runs**0.5)
    assert abs(cost.total / 2000 - totals.mean()) < 3 * error < 0.05 * totals.mean()


def test_standard_error_matches_the_spread_over_seeds():
    costs = [cost_of(chain_run(0.8, 20, seed, 30)) for seed in range(100)]
    spread = np.std([cost.total for cost in costs])
    assert np.mean([cost.standard_error for cost in costs]) == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize("cut", ["terminated", "truncated", "boot", "episode", "sequence"])
def test_an_episode_is_cut_by(cut):
    steps = np.zeros(4, Layout(1).dtype)
    steps["sequence"], steps["reward"] = np.arange(4), [1, 2, 4, 8]
    if cut in ("terminated", "truncated"):
        steps[cut][1] = True
    else:
        steps[cut][2:] += 1
    ten = LearnedReference(lambda steps: (np.full(len(steps), 10.0),) * 2)
    first_episode = [8, 8] if cut == "terminated" else [5.5, 3]
    assert cost_of(steps, ten, gamma=0.5).per_step.tolist() == [*first_episode, -0.5, -3]


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.0, 1.5])
def test_every_field_agrees_with_a_plain_loop(epsilon):
    steps, model = chain_run(0.95, 2, episode_steps=17_000), Chain().model()
    q = np.zeros((8, 2))
    np.add.at(
        q, (model.state, model.action), model.probability * (model.reward + GAMMA * EXACT.values[model.next_state])
    )
    expected, loss = np.zeros(len(steps)), 0.0
    for index, step in reversed(list(enumerate(steps))):
        state = int(step["obs"][0])
        loss = q[state].max() - q[state, step["action"]] + (0 if step["truncated"] else GAMMA * loss)
        expected[index] = max(0, loss - epsilon)

    cost = cost_of(steps, epsilon=epsilon, batch=3001)
    np.testing.assert_allclose(cost.per_step, expected, atol=1e-9)
    assert (cost.total, cost.on_delay_steps) == pytest.approx((expected.sum(), expected[::3].sum()))
    assert cost.suboptimal_steps == np.count_nonzero(expected)
    assert cost.standard_error == pytest.approx(abs(expected[:17_000].sum() - expected[17_000:].sum()))


def test_learned_is_signed_so_noise_does_not_charge_the_optimal_policy():
    cost = cost_of(chain_run(1.0, 200), LEARNED)
    assert abs(cost.total) < 3 * cost.standard_error < cost.per_step.clip(min=0).sum()


def test_short_runs():
    steps = chain_run(0.0, 1)
    assert cost_of(steps[:1]).total == pytest.approx((1 - GAMMA) * EXACT.values[0] - 0.05)
    assert cost_of(steps).standard_error is None


def test_a_step_outside_the_model_is_named():
    steps = chain_run(0.5, 1)
    steps["obs"][5] = 8
    with pytest.raises(InputError, match="state 8"):
        cost_of(steps)


def test_costs_of_plants_add_up():
    one, two = cost_of(chain_run(0.5, 3)), cost_of(chain_run(0.9, 4))
    both = add_costs([one, two])
    assert both.total == pytest.approx(one.per_step.sum() + two.per_step.sum())
    assert both.on_delay_steps == pytest.approx(one.on_delay_steps + two.on_delay_steps)
    assert both.standard_error**2 == pytest.approx(one.standard_error**2 + two.standard_error**2)
    assert both.suboptimal_steps == one.suboptimal_steps + two.suboptimal_steps
    assert add_costs([one, cost_of(chain_run(0.5, 1))]).standard_error is None


class Slider(Plant):
    """Move by -1 or 1 within [0, 8], and earn the square of the new position. Going right is optimal."""

    observations, actions, reward_range, episode_steps = ("position",), ("left", "right"), (0, 64), 20

    def reset(self, rng):
        return [rng.integers(9)]

    def step(self, observation, action, rng):
        following, rewards = self.advance(observation[None], np.array([action]))
        return following[0], rewards[0], False

    @staticmethod
    def advance(states, actions):
        following = np.clip(states + 2 * actions[:, None] - 1, 0, 8)
        return following, following[:, 0] ** 2

    @staticmethod
    def losses(steps):
        def best(state):
            return np.minimum(state + np.arange(1, 200), 8) ** 2 @ 0.8 ** np.arange(199)

        losses = np.zeros(len(steps))
        for index, step in reversed(list(enumerate(steps))):
            if step["truncated"]:
                ahead = best(step["next_obs"][0])
            ahead = step["reward"] + 0.8 * ahead
            losses[index] = best(step["obs"][0]) - ahead
        return losses


def slider_run(chance_of_right, episodes):
    rng = np.random.default_rng(0)
    return run_policy(Slider(), lambda *_: rng.random() < chance_of_right, episodes, rng)


def slider_grid(cells):
    def outcomes(states, action):
        return [(1.0, *Slider.advance(states, np.full(len(states), action)), np.zeros(len(states), bool))]

    return reference_for(GridModel(2, [Axis(0, 8, cells)], outcomes), 0.8, MemoryStore())


def test_grid_scores_a_known_plant_and_shows_the_halved_grid():
    steps = slider_run(0.6, 20)
    cost, halved = (cost_of(steps, slider_grid(cells), 0.8) for cells in (8, 4))
    np.testing.assert_allclose(cost.per_step, Slider.losses(steps), atol=1e-3)
    assert cost.reference_error == pytest.approx(abs(cost.total - halved.total))
    assert cost.reference_error > 1


@pytest.fixture(scope="module")
def planner():
    return reference_for(PlannerModel(2, Slider.advance, 0.0, [Axis(0, 8, 2)]), 0.8, MemoryStore())


@pytest.mark.slow
def test_planner_samples_are_unbiased_and_their_standard_error_is_honest(planner):
    steps = slider_run(0.6, 100)
    losses = (Slider.losses(steps) - 20).clip(min=0)
    costs = [cost_of(steps, planner, 0.8, 20.0, seed) for seed in range(100)]
    totals = [cost.total for cost in costs]
    assert np.mean(totals) == pytest.approx(losses.sum(), rel=0.005)
    assert np.mean([cost.on_delay_steps for cost in costs]) == pytest.approx(losses[::3].sum(), rel=0.01)
    assert np.mean([cost.suboptimal_steps for cost in costs]) == pytest.approx(np.count_nonzero(losses), rel=0.01)
    assert np.mean([cost.standard_error for cost in costs]) == pytest.approx(np.std(totals), rel=0.25)
    sampled = ~np.isnan(costs[0].per_step)
    assert 0 < sampled.sum() < 200
    np.testing.assert_allclose(costs[0].per_step[sampled], losses[sampled], atol=0.05)
    np.testing.assert_array_equal(cost_of(steps, planner, 0.8, 20.0, 0).per_step, costs[0].per_step)


def test_planner_scores_a_tiny_run_in_full_and_the_optimal_policy_as_free(planner):
    steps = slider_run(0.6, 1)
    cost = cost_of(steps, planner, 0.8)
    np.testing.assert_allclose(cost.per_step, Slider.losses(steps), atol=0.05)
    assert cost.standard_error == 0
    optimal = cost_of(slider_run(1.0, 50), planner, 0.8)
    assert (optimal.total, optimal.suboptimal_steps) == (0, 0)


@pytest.mark.slow
def test_the_error_stays_honest_if_only_a_share_of_the_steps_are_candidates(planner, monkeypatch):
    monkeypatch.setattr("rtpace.measure.tce.sampled.CANDIDATE_BYTES", 30_000)
    steps, errors = slider_run(0.6, 100), []
    total = (Slider.losses(steps) - 20).clip(min=0).sum()
    for seed in range(40):
        steps["boot"] = seed  # so that other steps are drawn
        cost = cost_of(steps, planner, 0.8, 20.0, seed, batch=300)
        errors.append((cost.total - total) / cost.standard_error)
    assert abs(np.mean(errors)) < 0.5 and 0.7 < np.std(errors) < 1.3 and cost.steps == len(steps)
