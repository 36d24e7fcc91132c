from dataclasses import replace

import numpy as np
import pytest
from support.plant_runs import CURE, MemoryStore, run_policy

from rtpace.core.errors import InputError
from rtpace.core.models import Axis, FiniteModel, GridModel
from rtpace.measure.references import ExactReference, check_solvable, reference_for
from rtpace.sim.chain import Chain
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum


def random_mdp(rng, states=500, actions=6):
    """With termination, repeated outcomes, actions that are not allowed and a last state that allows none."""
    allowed = rng.random((states, actions)) < 0.6
    allowed[-1] = False
    rows = [
        (state, action, chance, rng.integers(states), rng.normal() - 1, rng.random() < 0.05)
        for state, action in np.argwhere(allowed)
        for chance in rng.dirichlet(np.ones(3))
    ]
    return FiniteModel.from_rows(states, actions, rows), allowed


def iterate_values(model, gamma, choose):
    values = np.zeros(model.states)
    for _ in range(300):
        q = np.zeros((model.states, model.actions))
        ahead = model.reward + gamma * values[model.next_state] * ~model.terminated
        np.add.at(q, (model.state, model.action), model.probability * ahead)
        values = choose(q)
    return values


def test_exact_agrees_with_value_iteration():
    model, allowed = random_mdp(np.random.default_rng(0))
    reference = reference_for(model, 0.9, MemoryStore())
    best = iterate_values(model, 0.9, lambda q: np.where(allowed.any(1), np.where(allowed, q, -np.inf).max(1), 0))
    assert isinstance(reference, ExactReference)
    np.testing.assert_allclose(reference.values, best, atol=1e-9)
    np.testing.assert_allclose(reference.evaluate(reference.policy), best, atol=1e-9)
    uniform = allowed / allowed.sum(1, keepdims=True).clip(min=1)
    expected = iterate_values(model, 0.9, lambda q: (q * uniform).sum(1))
    np.testing.assert_allclose(reference.evaluate(uniform), expected, atol=1e-9)
    with pytest.raises(InputError, match="allowed actions"):
        reference.evaluate(allowed.argmin(1))


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("probability", lambda column: column / 2, "sum to 0.5"),
        ("next_state", lambda column: column + 1, "next_state"),
        ("reward", lambda column: column * np.nan, "finite"),
        ("action", lambda column: column[1:], "one length"),
    ],
)
def test_a_wrong_table_is_named(field, change, message):
    model = Chain().model()
    with pytest.raises(InputError, match=message):
        reference_for(replace(model, **{field: change(getattr(model, field))}), 0.95, MemoryStore())


def corridor(prize=1.0, cells=10):
    """Stay, or walk right by 1 and end with a prize on passing 10. The second axis is a wheel that only turns."""

    def outcomes(states, action):
        following = states + np.array([action, 0.3])
        ended = following[:, 0] > 10
        return [(1.0, following, prize * ended, ended)]

    return GridModel(2, [Axis(0, 10, cells), Axis(0, 1, 4, periodic=True)], outcomes)


def test_grid_solves_a_corridor_with_a_known_value():
    reference = reference_for(corridor(), 0.9, MemoryStore())
    states = np.array([[0, 0], [10, 0.9], [4, -3.1], [4.5, 0.5], [-7, 0]])
    expected = [0.9**10, 1, 0.9**6, (0.9**6 + 0.9**5) / 2, 0.9**10]
    np.testing.assert_allclose(reference.values(states), expected, rtol=1e-6)
    assert reference.policy(states[:4]).tolist() == [1] * 4


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (corridor(prize=np.nan), "not finite"),
        (corridor(cells=10**9), "limit"),
        (corridor(cells=0), "one cell"),
        (3, "int"),
    ],
)
def test_a_wrong_model_is_named(model, message):
    with pytest.raises(InputError, match=message):
        reference_for(model, 0.9, MemoryStore())


@pytest.mark.slow
def test_grid_policy_earns_its_value_on_the_pendulum():
    reference = reference_for(Pendulum().model(), 0.95, MemoryStore())
    steps = run_policy(Pendulum(), lambda state, _: reference.policy(state[None])[0], 6, np.random.default_rng(0))
    rewards = steps["reward"].reshape(6, 300)
    value = reference.values(steps["obs"][:1])[0]
    assert value == pytest.approx(6.72, abs=0.1)
    assert (rewards @ 0.95 ** np.arange(300)).mean() == pytest.approx(value, abs=0.7)
    assert rewards.sum(axis=1).mean() > 276


def test_a_solution_is_reused_until_the_model_or_discount_changes():
    store, start = MemoryStore(), np.zeros((1, 2))
    value = reference_for(corridor(), 0.9, store).values(start)
    for arrays in store.values():
        arrays["values"] += 100
    assert reference_for(corridor(), 0.9, store).values(start) == pytest.approx(value + 100)
    assert reference_for(corridor(prize=2.0), 0.9, store).values(start) == pytest.approx(2 * value)
    assert reference_for(corridor(), 0.8, store).values(start) == pytest.approx(0.8**10)

    model = Chain().model()
    values = reference_for(model, 0.9, store).values
    np.testing.assert_allclose(reference_for(replace(model, reward=2 * model.reward), 0.9, store).values, 2 * values)


@pytest.fixture(scope="module")
def planner():
    return reference_for(Hiv().model(), 0.98, MemoryStore())


def follow(plant, state, schedule):
    """The discounted return, and the last state."""
    earned = 0.0
    for step, action in enumerate(schedule):
        state, reward, _ = plant.step(np.asarray(state), action, None)
        assert plant.reward_range[0] <= reward <= plant.reward_range[1]
        earned += 0.98**step * reward
    return earned, np.asarray(state)


@pytest.mark.slow
def test_planner_values_are_earned_on_the_plant_and_match_a_known_cure(planner):
    plant, starts = Hiv(), [0, 20, 40, 60, 80, 150]
    states = np.array([follow(plant, plant.reset(None), CURE[:start])[1] for start in starts])
    values, plans = planner.plan(states)
    assert values[0] >= 3.9e9
    for start, state, value, plan in zip(starts, states, values, plans, strict=True):
        earned = follow(plant, state, plan)[0]
        assert earned * (1 - 1e-5) <= value <= earned
        assert value >= 0.999 * follow(plant, state, CURE[start:] + [0] * 400)[0]
    assert planner.plan(states[2:3])[0] == values[2]  # whatever else is planned beside it


@pytest.mark.slow
def test_planner_cures_from_wherever_exploration_goes(planner):
    plant, rng = Hiv(), np.random.default_rng(0)
    schedules = [CURE[:start] + list(rng.integers(4, size=40)) for start in (0, 30, 50, 90)]
    schedules += [CURE[:start] + [action] * 60 for start in (0, 50, 90) for action in range(4)]
    states = np.array([follow(plant, plant.reset(None), schedule)[1] for schedule in schedules])
    for state, plan in zip(states, planner.plan(states)[1], strict=True):
        assert follow(plant, state, plan[:150])[1][5] > 3e5


@pytest.mark.slow
def test_planner_cures_another_patient():
    plant = Hiv(k1=6.5e-7, k2=5e-5, f=0.3)
    _, (plan,) = reference_for(plant.model(), 0.98, MemoryStore()).plan(plant.reset(None)[None])
    assert follow(plant, plant.reset(None), plan[:150])[1][5] > 1.8e5


def test_planner_refuses_an_endless_horizon():
    with pytest.raises(InputError, match="limit"):
        reference_for(Hiv().model(), 0.99999, MemoryStore())


def test_what_would_fail_a_score_is_found_without_solving():
    chain, pendulum, hiv = Chain().model(), Pendulum().model(), Hiv().model()
    for model, observations in ((chain, 1), (pendulum, 2), (hiv, 6)):
        check_solvable(model, 0.999, observations)
    with pytest.raises(InputError, match="one axis for each"):
        check_solvable(pendulum, 0.9, 3)
    for model, gamma, words in [
        (hiv, 0.9999, "plans of 92,099 steps.*--no-tce"),
        (replace(hiv, advance=lambda states, actions: (states, actions * np.nan)), 0.9, "not finite"),
        (replace(pendulum, axes=[Axis(0, 1, 9999)] * 2), 0.9, "the limit is"),
        (replace(pendulum, outcomes=lambda *step: pendulum.outcomes(*step) * 2), 0.9, "sum to 1"),
        (replace(chain, probability=chain.probability / 2), 0.9, "sum to 0.5"),
    ]:
        with pytest.raises(InputError, match=words):
            check_solvable(model, gamma, 2)
        with pytest.raises(InputError, match=words):
            reference_for(model, gamma, MemoryStore())
