import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.plant_runs import CURE, run_policy

from rtpace.core.errors import InputError
from rtpace.sim.chain import Chain
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum
from rtpace.sim.room import Room
from rtpace.sim.thermal import Thermal

# End state and return of 200 steps under each action, from RLPy's HIV simulator.
RLPY = [
    (163572.8, 4.995424, 11944.94, 45.59901, 63918.60, 23.54398, 3432351.27),
    (543557.9, 11.95047, 6517.832, 45.49732, 34987.46, 27.16975, 3192408.27),
    (234611.0, 7.822957, 10930.39, 45.55839, 40779.68, 23.91416, 3978357.28),
    (774592.7, 34.24535, 3218.041, 45.17132, 12123.99, 38.90230, 7021980.81),
]
RANDOM = list(np.random.default_rng(0).integers(4, size=200))


def follow(plant, schedule):
    return run_policy(plant, lambda _, step: schedule[step], 1, np.random.default_rng(0))


def hiv_equations(_, state, action, k1=8e-7, k2=1e-4, f=0.34):
    t1, t2, sick1, sick2, v, e = state
    e1, e2, i = 0.7 * (action % 2), 0.3 * (action // 2), sick1 + sick2
    p, q = (1 - e1) * k1 * v * t1, (1 - f * e1) * k2 * v * t2
    return [
        1e4 - 0.01 * t1 - p,
        31.98 - 0.01 * t2 - q,
        p - 0.7 * sick1 - 1e-5 * e * sick1,
        q - 0.7 * sick2 - 1e-5 * e * sick2,
        (1 - e2) * 100 * 0.7 * i - 13 * v - p - q,
        1 + 0.3 * e * i / (i + 100) - 0.25 * e * i / (i + 500) - 0.1 * e,
    ]


@pytest.mark.parametrize("action", range(4))
def test_hiv_matches_rlpy(action):
    steps = follow(Hiv(), [action] * 200)
    np.testing.assert_allclose([*steps["next_obs"][-1], steps["reward"].sum()], RLPY[action], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schedule", "patient"),
    [
        pytest.param(CURE, {}, id="cure"),
        pytest.param(RANDOM, {}, id="random"),
        pytest.param(CURE[:74] + RANDOM, {}, id="relapse"),
        pytest.param(CURE[:90] + [3] * 60 + [0] * 50, {}, id="virus almost gone, then a rebound"),
        pytest.param(([3] * 15 + [0] * 5) * 10, {"k1": 5e-7, "k2": 1e-5, "f": 0.29}, id="another patient"),
    ],
)
def test_hiv_matches_solve_ivp_along_a_whole_episode(schedule, patient):
    steps = follow(Hiv(**patient), schedule)
    state = steps["obs"][0]
    for step in steps:
        arguments = (int(step["action"]), *patient.values())
        state = solve_ivp(hiv_equations, (0, 5), state, "LSODA", args=arguments, rtol=1e-10, atol=1e-100).y[:, -1]
        np.testing.assert_allclose(step["next_obs"], state, rtol=1e-3)


@pytest.mark.slow
def test_hiv_single_steps_match_solve_ivp_from_states_of_every_kind():
    rng = np.random.default_rng(0)
    for state in 10 ** rng.uniform((4, -1, -6, -6, -6, 1), (6, 3.3, 5.5, 3, 6.1, 5.6), (100, 6)):
        action = int(rng.integers(4))
        expected = solve_ivp(hiv_equations, (0, 5), state, "LSODA", args=(action,), rtol=1e-10, atol=1e-100).y[:, -1]
        np.testing.assert_allclose(Hiv().step(state, action, rng)[0], expected, rtol=2e-4)


@pytest.mark.parametrize("rows", [0, 1, 7, 200])
def test_hiv_model_gives_the_same_bits_as_step(rows):
    steps = follow(Hiv(), CURE[:74] + RANDOM)[:rows]
    following, rewards = Hiv().model().advance(steps["obs"], steps["action"].astype(np.int64))
    np.testing.assert_array_equal(following, steps["next_obs"])
    np.testing.assert_array_equal(rewards, steps["reward"])


def test_hiv_step_leaves_its_input_alone_and_survives_bad_input():
    plant, rng = Hiv(), np.random.default_rng(0)
    state = plant.reset(rng)
    plant.step(state, 1, rng)
    np.testing.assert_array_equal(state, plant.reset(rng))
    assert np.isnan(plant.step(np.full(6, np.nan), 0, rng)[1])
    for bad in ((state, 4), (state, -1), (state[:5], 0)):
        with pytest.raises(ValueError, match="a step takes"):
            plant.step(*bad, rng)


def test_hiv_context_spans_the_family():
    assert Hiv().context == pytest.approx((1, 1, 1))
    assert Hiv(k1=5e-7, k2=1e-5, f=0.29).context == pytest.approx((0, 0, 0))


@pytest.mark.parametrize("mass", [2.0, 4.0])
def test_pendulum_is_one_runge_kutta_step_of_its_equation(mass):
    def slope(state, force):
        angle, speed, alpha = *state, 1 / (mass + 8)
        top = (
            9.8 * np.sin(angle) - alpha * mass * 0.5 * speed**2 * np.sin(2 * angle) / 2 - alpha * np.cos(angle) * force
        )
        return np.array([speed, top / (4 * 0.5 / 3 - alpha * mass * 0.5 * np.cos(angle) ** 2)])

    plant, rng, twin = Pendulum(mass=mass), np.random.default_rng(0), np.random.default_rng(0)
    states = np.random.default_rng(1).uniform(-np.pi, np.pi, (200, 2)) * (1, 3)
    for state, action in itertools.product(states, range(3)):
        force = 50 * (action - 1) + twin.uniform(-10, 10)
        a = slope(state, force)
        b = slope(state + 0.05 * a, force)
        c = slope(state + 0.05 * b, force)
        angle, speed = state + 0.1 / 6 * (a + 2 * b + 2 * c + slope(state + 0.1 * c, force))
        expected = np.angle(np.exp(1j * angle)), np.clip(speed, -3 * np.pi, 3 * np.pi)
        following, reward, _ = plant.step(state, action, rng)
        np.testing.assert_allclose(following, expected, atol=1e-10)
        assert reward == (abs(expected[0]) < np.pi / 6)


def test_pendulum_goals_and_starts():
    rng, hanging = np.random.default_rng(0), np.array([np.pi, 0.0])
    assert [Pendulum(goal=goal).step(hanging, 1, rng)[1] for goal in ("up", "down")] == [0, 1]
    np.testing.assert_array_equal(Pendulum().reset(rng), hanging)
    assert np.ptp([Pendulum(random_start=True).reset(rng)[0] for _ in range(100)]) > 5


@pytest.mark.parametrize(
    ("state", "action", "chances", "reward"),
    [(0, 0, [1, 0, 0], 0.05), (2, 0, [0, 1, 0], 0), (1, 1, [0.1, 0.3, 0.6], 0), (2, 1, [0, 0.1, 0.9], 1)],
)
def test_chain_steps_and_model_have_the_stated_chances(state, action, chances, reward):
    plant, rng = Chain(states=3), np.random.default_rng(0)
    outcomes = [plant.step(np.array([float(state)]), action, rng) for _ in range(4000)]
    np.testing.assert_allclose(np.bincount([int(o[0][0]) for o in outcomes], minlength=3) / 4000, chances, atol=0.03)
    model = plant.model()
    rows = (model.state == state) & (model.action == action)
    np.testing.assert_allclose(np.bincount(model.next_state[rows], model.probability[rows], 3), chances)
    assert {outcome[1] for outcome in outcomes} == set(model.reward[rows]) == {reward}


@pytest.mark.parametrize(
    ("plant", "name", "value"),
    [
        (Hiv, "k1", 1.0),
        (Hiv, "f", "high"),
        (Pendulum, "mass", float("nan")),
        (Pendulum, "goal", "left"),
        (Pendulum, "random_start", "no"),
        (Chain, "states", 1),
        (Chain, "states", 2.5),
    ],
)
def test_a_bad_parameter_is_named(plant, name, value):
    with pytest.raises(InputError, match=rf"parameters\.{name} "):
        plant(**{name: value})


def test_plants_do_not_import_scipy():
    code = "import sys, rtpace.sim.hiv, rtpace.sim.pendulum, rtpace.sim.chain; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(("ambient", "power_1", "power_2"), [(21, 200, 100), (5, 255, 30)])
def test_thermal_matches_solve_ivp(ambient, power_1, power_2):
    def equations(_, state, q1, q2):
        h1, h2, t1, t2 = state
        return [
            power_1 * q1 / 5720 + (ambient - h1) / 20 - (h1 - h2) / 100,
            power_2 * q2 / 5720 + (ambient - h2) / 20 + (h1 - h2) / 100,
            (h1 - t1) / 140,
            (h2 - t2) / 140,
        ]

    plant, rng, state, misses = Thermal(ambient, power_1, power_2), np.random.default_rng(0), [ambient] * 4, []
    readings = plant.reset(rng)
    for heating in rng.uniform(0, 100, (10, 2)).repeat(15, axis=0):
        readings = plant.step(readings, heating, rng)[0]
        state = solve_ivp(equations, (0, 10), state, args=tuple(heating), rtol=1e-8).y[:, -1]
        misses.append(readings + 0.3223 / 2 - state[2:])  # a reading is rounded down
    assert np.abs(misses).max() < 0.3223 / 2 + 4 * 0.043 and np.abs(np.mean(misses, axis=0)).max() < 0.03
    assert (plant.reset(rng) == readings).all()


def test_room_matches_solve_ivp():
    def equations(hour, state, heater, spell_k):
        warmth, air, walls = state
        outside = -3 - 4 * np.cos(2 * np.pi * (hour - 4) / 24) + spell_k
        return [(heater - warmth) / 0.5, (outside + 50 * warmth - air) / 10 + (walls - air) / 5, (air - walls) / 10]

    plant, rng, state, misses = Room(-3, 50, 1800), np.random.default_rng(0), [0, 16, 16], []
    for step, heater in enumerate(rng.integers(2, size=24).repeat(12)):
        spell_k, (reading,) = plant.spell_k, plant.step(None, heater, rng)[0]
        hours = (step / 12, (step + 1) / 12)
        state = solve_ivp(equations, hours, state, args=(heater, (spell_k + plant.spell_k) / 2), rtol=1e-8).y[:, -1]
        misses.append((plant.air_c - state[1], reading - state[1], reading - round(reading, 1)))
    assert (np.abs(misses).max(axis=0) <= (0.02, 0.05 + 4 * 0.02, 0)).all()
