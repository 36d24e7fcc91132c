"""The networks' kernels against plain NumPy, and the model learner's policy on damaged arrays."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from support.networks import BOX, RADIUS, drawn_layers, drawn_policy, drawn_strategy, feature_table

import rtpace
from rtpace.core.actions import Box
from rtpace.cython_ext import networks
from rtpace.cython_ext.networks import Actors, Perceptron
from rtpace.learners.model import network
from rtpace.learners.model.policy import DITHER, Figures, NetworkPolicy, arrays_of
from rtpace.policy.file import write_policy

TABLE = feature_table(3)
STEPS = 10_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def singles(rng, *shape):
    return rng.normal(0, 2, shape).astype(np.float32)


def features_of(table, inputs):
    sources, floors, centres, scales, waves = table.T
    x = inputs[:, sources.astype(int)]
    x = (np.where(floors > 0, np.log10(np.maximum(x, floors + (floors == 0))), x) - centres) * scales
    return np.where(waves, np.sin(2 * np.pi * x), x).clip(-12, 12)


def ramp(x):
    return np.where(x > 1, x, (np.maximum(x, -1) + 1) ** 2 / 4)


def outputs_of(layers, features):
    for layer in layers[:-1]:
        features = ramp(features @ layer[:-1] + layer[-1])
    return features @ layers[-1][:-1] + layers[-1][-1]


def constant(outputs):
    return Perceptron(
        3,
        TABLE,
        *drawn_layers(np.random.default_rng(0), 4, 1, 1),
        np.float32([outputs, outputs]) * np.float32([[0], [1]]),
    )


def deciding(perceptron, box=None, dither=0):
    return Actors({}, (perceptron, dither), False, box).decide


def cube(dimensions, low, high):
    return Box(tuple("abcdefghi"[:dimensions]), (low,) * dimensions, (high,) * dimensions)


def test_features_are_those_of_libm(rng):
    inputs = rng.normal(size=(2000, 3)) * 10.0 ** rng.integers(-3, 6, (2000, 3))
    perceptron = constant([0])
    np.testing.assert_allclose(perceptron.features(inputs), features_of(TABLE, inputs), rtol=2e-7, atol=2e-7)
    odd = np.array(list(itertools.product([math.nan, math.inf, -math.inf, 1e308, 5e-324], repeat=3)))
    assert (np.abs(perceptron.features(odd)) <= 12).all()


@pytest.mark.parametrize("widths", [(63, 63, 3), (1, 1, 1), (256, 256, 256), (17, 5, 33)])
def test_results_are_those_of_matrix_products_summed_row_by_row(rng, widths):
    layers, inputs = drawn_layers(rng, 4, *widths), rng.normal(0, 3, (100, 3))
    perceptron = Perceptron(3, TABLE, *layers)
    results, values = perceptron.results(inputs), perceptron.features(inputs)
    assert (perceptron.inputs, perceptron.outputs) == (3, widths[-1])
    np.testing.assert_allclose(results, outputs_of(layers, features_of(TABLE, inputs)), atol=2e-5)
    for layer in layers:  # in single precision, as every instruction set must
        total = sum((values[:, [row]] * layer[row] for row in range(len(layer) - 1)), layer[-1])
        values = (total * np.float32(0.5) + np.float32(0.5)).clip(0, 1) ** 2 + np.maximum(total - 1, 0)
    assert results.tobytes() == total.tobytes()
    assert perceptron.results(inputs[:0]).shape == (0, widths[-1])


def test_it_chooses_the_first_best_action_that_is_allowed(rng):
    perceptron, inputs = Perceptron(3, TABLE, *drawn_layers(rng, 4, 8, 8, 11)), rng.normal(0, 3, (500, 3))
    flags = rng.random((500, 11)) < 0.3
    flags[np.arange(500), rng.integers(11, size=500)] = True
    for state, scores, allowed in zip(inputs, perceptron.results(inputs), flags, strict=True):
        mask = np.packbits(allowed, bitorder="little").tobytes()
        assert deciding(perceptron)(state, mask, 0, 1, 2) == np.where(allowed, scores, -np.inf).argmax()
        assert deciding(perceptron)(state, b"", 0, 1, 2) == scores.argmax()
    assert [deciding(constant([0, 1, 1]))(inputs[0], mask, 0, 0, 0) for mask in (b"", b"\5")] == [1, 2]


def test_it_steers_within_the_box(rng):
    perceptron, inputs = Perceptron(3, TABLE, *drawn_strategy(rng, 3, 3).actor), rng.normal(0, 3, (500, 3))
    shares = (perceptron.results(inputs).astype(float).clip(-1, 1) + 1) / 2
    values = np.array([deciding(perceptron, BOX)(state, b"", 0, 1, 2) for state in inputs])
    np.testing.assert_allclose((values - BOX.low) / np.subtract(BOX.high, BOX.low), shares, atol=1e-12)
    assert BOX.holds(values, 0).all() and (values == BOX.low).any() and (values == BOX.high).any()
    assert deciding(constant([math.nan]), cube(1, 2, 3))(inputs[0], b"\0", 0, 0, 0) == (2.0,)


@pytest.mark.parametrize("dither", [0.3, 1])
def test_a_dithered_choice_is_random_at_its_rate_and_replays(dither):
    decide, state = deciding(constant([0, 9, 5, 0, 0]), dither=dither), np.zeros(3)
    chosen, again, other = (
        np.array([decide(state, bytes([0b11101]), 0, key, step) for step in range(STEPS)])
        for key in (1 << 40, 1 << 40, 1 << 41)
    )
    expected = dither / 4 * np.array([1, 0, 1, 1, 1]) + [0, 0, 1 - dither, 0, 0]
    np.testing.assert_allclose(np.bincount(chosen) / STEPS, expected, atol=0.015)
    assert 1 not in chosen and (chosen == again).all()
    for later in (other[1:], chosen[1:]):
        assert np.mean(chosen[:-1] == later) == pytest.approx(expected @ expected, abs=0.02)


def test_dithered_values_are_uniform_independent_and_clipped():
    decide = deciding(constant([0.2, -0.5, 7]), cube(3, -1, 1), 0.3)
    values = np.array([decide(np.zeros(3), b"", 0, 5, step) for step in range(STEPS)])
    uniform = np.linspace(-0.3, 0.3, STEPS)[:, None]
    np.testing.assert_allclose(np.sort(values, axis=0), np.add(uniform, [0.2, -0.5, 1]).clip(max=1), atol=0.012)
    np.testing.assert_allclose(np.corrcoef(np.hstack([values[1:], values[:-1]]).T), np.eye(6), atol=0.04)


def test_nearness_is_that_of_brute_force(rng):
    perceptron, inputs, centres = constant([0]), rng.normal(size=(1000, 3)), singles(rng, 30, 4)
    gaps = np.linalg.norm(features_of(TABLE, inputs)[:, None] - centres, axis=2).min(axis=1)
    near = perceptron.is_near(inputs, centres, 1.5)
    assert (near == (gaps <= 1.5)).all() and 100 < near.sum() < 900
    assert perceptron.is_near(inputs, perceptron.features(inputs), 0).all()
    assert not perceptron.is_near(inputs, centres[:0], math.inf).any()


def test_networks_that_do_not_fit_are_refused(rng):
    good = [TABLE, *drawn_layers(rng, 4, 5, 6, 2)]
    bad = [[TABLE, *drawn_layers(rng, 4, 5, 6, 0)], [TABLE, *drawn_layers(rng, 4, 5, 6, 257)]]
    bad += [[TABLE, *drawn_layers(rng, 4, 257, 6, 2)], [TABLE[[0] * 257], *drawn_layers(rng, 257, 5, 6, 2)]]
    bad += [[np.vstack([TABLE[1:], [source, 0, 0, 1, 0]]), *good[1:]] for source in (-1, 3, math.nan, 1e300)]
    bad += [[TABLE[:, :4].copy(), *good[1:]]]
    for at, part in enumerate(good):
        changes = None, part[1:], part[:0], part[0], part.astype(np.float16), np.asfortranarray(part)
        bad += [[*good[:at], change, *good[at + 1 :]] for change in changes]
    for parts in bad:
        with pytest.raises((ValueError, TypeError)):
            Perceptron(3, *parts)


def test_questions_that_do_not_fit_are_refused():
    perceptron, state = constant([0] * 9), np.zeros(3)
    choose, steer = deciding(perceptron), deciding(perceptron, cube(9, 0, 1))
    states = None, [0.0] * 3, np.zeros(2), np.zeros(4), np.zeros(6)[::2], np.zeros(6, "f4"), np.zeros(3, int)
    tables = None, state, np.zeros((1, 2)), np.zeros((1, 4)), np.zeros((1, 3), "f4")
    calls = [(decide, one, b"", 0, 0, 0) for decide in (choose, steer) for one in (*states, np.zeros(3, ">f8"))]
    calls += [(choose, state, mask, 0, 0, 0) for mask in (None, b"\1", b"\0\0", b"\0\2")]
    calls += [(deciding, perceptron, box) for box in (cube(1, 0, 1), cube(9, "x", 1))]
    calls += [(Actors, {1: (other, 0)}, (perceptron, 0), True, None) for other in (None, constant([0]))]
    calls += [(method, one) for method in (perceptron.features, perceptron.results) for one in tables]
    calls += [(perceptron.is_near, one, np.zeros((1, 4), "f4"), 1) for one in tables]
    calls += [(perceptron.is_near, state[None], one, 1) for one in tables]
    for method, *arguments in calls:
        with pytest.raises((ValueError, TypeError)):
            method(*arguments)


def test_the_steps_of_training_are_those_of_numpy(rng):
    given, other, step = (singles(rng, 7, 37) for _ in range(3))
    values, slopes = given.copy(), np.empty_like(given)
    networks.activate(values, slopes)
    exact = given.astype(float)
    np.testing.assert_allclose([values, slopes], [ramp(exact), (ramp(exact + 1e-6) - ramp(exact)) * 1e6], atol=1e-5)
    gradient, squares, mean = given.copy(), other**2, 0.9 * other**2 + 0.1 * given**2
    networks.normalise(gradient, squares, 0.1)
    np.testing.assert_allclose([gradient, squares], [given / mean**0.5, mean], rtol=1e-4)
    weights, momentum, mean = given.copy(), other.copy(), 0.8 * other + 0.2 * step
    networks.descend(weights, momentum, step, 0.2, 0.5)
    np.testing.assert_allclose([weights, momentum], [given - 0.5 * mean, mean], atol=1e-5)
    tied = given.round()
    np.testing.assert_array_equal(networks.least_in_columns(tied), [tied.min(axis=0), tied.argmin(axis=0)])
    for method, *arguments in [
        (networks.activate, given, other[1:]),
        (networks.normalise, given, other[1:], 0.1),
        (networks.descend, given, other[1:], step, 0.1, 0.1),
        (networks.descend, given, other, step[1:], 0.1, 0.1),
    ]:
        with pytest.raises(ValueError, match="differ in shape"):
            method(*arguments)


def test_a_trainers_gradients_are_those_of_finite_differences(rng, monkeypatch):
    """Without the scaling, a step turns the gradient into its axes and back."""
    layers, inputs, targets, gradients = drawn_layers(rng, 3, 5, 4, 2), singles(rng, 3, 20), singles(rng, 2, 20), []
    monkeypatch.setattr(network, "normalise", lambda *_: None)
    monkeypatch.setattr(network, "descend", lambda weights, momentum, step, *_: gradients.append(step))
    trained, exact = network.Network(layers), [layer.astype(float) for layer in layers]
    network.Trainer(trained).step(trained(inputs, True) - targets, 0.01, decay=0.1)

    def loss(layer, at, change):
        layer[at] += change
        total = ((outputs_of(exact, inputs.T) - targets.T) ** 2).sum() + 0.1 * (layer**2).sum()
        layer[at] -= change
        return total / 2

    for layer, gradient in zip(exact, gradients, strict=True):
        differences = [(loss(layer, at, 1e-6) - loss(layer, at, -1e-6)) / 2e-6 for at in np.ndindex(layer.shape)]
        np.testing.assert_allclose(gradient.ravel(), differences, atol=1e-3)


def test_each_group_follows_its_own_strategy_and_explores_by_its_optimism(rng):
    strategies = {0: drawn_strategy(rng, 3, 4), 2: drawn_strategy(rng, 3, 4, optimism=0.5)}
    policy = NetworkPolicy(3, 4, None, True, explores=True)
    policy.apply(arrays_of(strategies))
    for group, layers, random_share in [(0, strategies[0].actor, 0), (2, strategies[2].explorer, DITHER / 2)]:
        inputs = np.column_stack([rng.normal(size=(3000, 2)), np.full(3000, group)])
        features, own = features_of(TABLE, inputs), strategies[group]
        best, q = outputs_of(layers, features).argmax(axis=1), policy.values(inputs)
        chosen = [policy.decide(state, b"", math.inf, 1, step) for step, state in enumerate(inputs)]
        assert np.mean(chosen != best) == pytest.approx(0.75 * random_share, rel=0.15)
        assert (q.argmax(axis=1) == best).all()
        np.testing.assert_allclose(q.max(axis=1), 5 + 2 * outputs_of(own.critic, features)[:, 0], atol=1e-4)
        gaps = np.linalg.norm(features[:, None] - own.centres, axis=2).min(axis=1)
        assert (policy.has_data(inputs, best, 4) == (gaps <= 4 * RADIUS)).all()
    stranger = np.ones(3)
    assert {policy.decide(stranger, b"\x0e", math.inf, 1, step) for step in range(50)} == {1, 2, 3}
    assert not policy.has_data(stranger[None], np.zeros(1, np.int32), 1e9).any()


def damaged_versions(good):
    """Of the arrays of group 0, each with what was done to it."""
    for name, array in good.items():
        yield f"no {name}", {other: one for other, one in good.items() if other != name}
        changes = {
            "of integers": np.zeros(array.shape, np.int32),
            "big-endian": array.astype(array.dtype.newbyteorder()),
            "with another dimension": array[None],
            "empty": array[:0],
            "cut": array[1:] if name[-1].isdigit() else array[..., 1:],
            "NaN": array * np.nan,
            "infinite": array + np.inf,
        }
        yield from ((f"{name} {what}", good | {name: change}) for what, change in changes.items())
    for name in ("actor2", "critic2", "explorer2"):
        yield f"more outputs in {name}", good | {f"0.{name}": np.tile(good[f"0.{name}"], 2)}
    for group in ("", "x", "-1", "+0", "00", " 0", "0.0", "\u0660", "9" * 12):
        yield f"group {group!r}", {group + name[1:]: array for name, array in good.items()}
    for name in ("0.more", "00.actor0", "1.actor0", "points"):
        yield f"also {name}", good | {name: good["0.actor0"]}
    figures = Figures(*good["0.figures"])
    odd = [(name, x) for name in Figures._fields if name != "predicted_return" for x in (math.nan, math.inf)]
    for name, value in [*odd, ("radius", -1), ("optimism", 2), ("optimism", -1), ("forgotten", -1)]:
        yield f"{name} of {value}", good | {"0.figures": np.array(figures._replace(**{name: value}))}
    no_features = {f"0.{name}0": good[f"0.{name}0"][:1] for name in ("actor", "critic", "explorer")}
    yield "endless centres", good | no_features | {"0.features": TABLE[:0], "0.centres": np.zeros((10**12, 0), "f4")}


@pytest.mark.parametrize("explores", [False, True])
def test_damaged_arrays_are_refused_and_change_nothing(rng, explores):
    good, accepted = drawn_strategy(rng, 3, 4, (5, 6), optimism=0.5).arrays(0), []
    policy = NetworkPolicy(3, 4, None, True, explores)
    policy.apply(good)
    for what, arrays in damaged_versions(good):
        try:
            policy.apply(arrays)
            accepted.append(what)
        except ValueError as error:
            assert "a snapshot" in str(error) or "layers" in str(error)
    assert not accepted
    np.testing.assert_equal(policy.arrays(), good)


def test_the_groups_are_bounded(rng):
    strategy, grouped = drawn_strategy(rng, 3, 4, (1, 1)), NetworkPolicy(3, 4, None, True, False)
    grouped.apply(arrays_of(dict.fromkeys(range(1024), strategy)))
    assert len(grouped.strategies) == 1024
    with pytest.raises(ValueError, match="group"):
        grouped.apply({f"{group}.actor0": strategy.actor[0] for group in range(100_000)})
    with pytest.raises(ValueError, match="group"):
        NetworkPolicy(3, 4, None, False, False).apply(strategy.arrays(1))


@pytest.mark.slow
def test_a_damaged_file_is_refused(rng):
    write_policy(policy := drawn_policy(rng, BOX, hidden=(2, 2)), Path("good.npz"))
    assert rtpace.load_policy("good.npz").decide([0, 1, 2]) == policy.decide([0, 1, 2])
    with np.load("good.npz") as archive:
        own = {name: archive[name] for name in ("rtpace_policy", "description")}
    good = policy.snapshot.arrays
    versions = [(what, own | arrays) for what, arrays in damaged_versions(good)]
    box = {"names": BOX.names, "low": BOX.low, "high": BOX.high}
    boxes = [box | {"low": low} for low in ([0, 0], [0, 0, 9], [math.nan] * 3, [-math.inf] * 3)]
    edits = [{"box": one} for one in (None, *boxes)] + [{"inputs": n} for n in (-1, 0, 2, 4, 10**30)]
    for edit, arrays in itertools.product([*edits, *({"outputs": n} for n in (-1, 0, 1, 10**12))], (good, {})):
        stored = json.loads(own["description"].tobytes())
        stored["rule"]["recipe"] |= edit
        versions.append((edit, own | arrays | {"description": np.frombuffer(json.dumps(stored).encode(), np.uint8)}))
    accepted = []
    for what, arrays in versions:
        np.savez("bad.npz", **arrays)
        try:
            accepted.append((what, rtpace.load_policy("bad.npz").snapshot.number))
        except rtpace.InputError as error:
            assert "damaged" in str(error)
    assert not accepted
