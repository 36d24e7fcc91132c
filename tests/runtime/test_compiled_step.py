"""The compiled step, against a loop written out in plain Python, and its thread beside the loop that owns it."""

import copy
import ctypes
import itertools
import math
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from support.box_learner import Best, Follow, Search
from support.commands import wait_until

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.errors import InputError
from rtpace.core.policy import Policy, questions
from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.cython_ext.kernels import stream_key
from rtpace.runtime.daemon import controller as daemon
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations, is_compiled
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum
from rtpace.transport import wire
from rtpace.transport.replica import Replica

PACES = [{"rate_hz": 300}, {"rate_hz": 100}, {"rate_hz": 300, "start_s": 0.02}]
UNITS = {"learner.algorithm": "concurrent", "metric.radius": 0.1, "metric.lipschitz": 1}


class Wrapped(Pendulum):
    """Its outcomes come in whatever form it is told."""

    def __init__(self, form=lambda *outcome: outcome):
        super().__init__(random_start=True)
        self.form = form

    def step(self, observation, action, rng):
        return self.form(*super().step(observation, action, rng))


def snapshots(setup, count):
    """Each adds units, and changes every value."""
    rng, epoch, none = np.random.default_rng(0), setup.header.epoch, np.empty(0, np.int32)
    space, reading = epoch.recipe.metric.space(), epoch.recipe.reading
    for number in range(1, count + 1):
        arrays = {
            "points": space.points(rng.uniform(-3, 3, (40, space.inputs))),
            "actions": rng.integers(3, size=40, dtype=np.int32),
            "value_ids": np.arange(40 * number, dtype=np.int32),
            "values": rng.uniform(reading.lowest, reading.highest / 2, 40 * number),
            **{"active_ids": none, "active": none},
        }
        yield Snapshot(number, 1, number % 2 == 0, {}, 40 * number, arrays, epoch if number == 1 else None)


def plants_of(setup, held, room=64):
    board = Scoreboard(setup)
    return Simulations([Simulation(station, setup.header, held, board) for station in setup.stations], room), board


def written_out(setup, policy):
    rows, header = [], setup.header
    for station in setup.stations:
        plant, rng = copy.deepcopy(station.plant), np.random.default_rng([header.seed, station.index, 0])
        for sequence in range(station.steps):
            episode, step = divmod(sequence, station.episode_steps)
            if step == 0:
                state = plant.reset(rng)
            action = policy.decide(state, b"", math.inf, stream_key(header.seed, station.index, 0), sequence)
            reached, reward, _ = plant.step(state, action, rng)
            time_ns, is_last = round((station.start_s + sequence / station.rate_hz) * 1e9), step == 6
            rows.append((time_ns, station.index, sequence, episode, step, action, reward, is_last, *state, *reached))
            state = np.array(reached)
    return sorted(rows)


@pytest.mark.parametrize(
    ("plant", "compiled"), [(Pendulum(random_start=True), True), (Hiv(), True), (Wrapped(), False)]
)
def test_steps_come_in_order_of_time_and_equal_a_plain_loops(plant, compiled):
    setup = prepare(plant, UNITS | {"plants": PACES, "run.steps": 50, "run.seed": 3, "plant.episode_steps": 7})
    assert is_compiled(setup.stations[0], setup.header) == compiled
    held = HeldPolicy(setup.header.epoch)
    held.adopt(next(snapshots(setup, 1)))
    plants, board = plants_of(setup, held)
    steps = setup.header.layout.records(plants.take(1000))
    names = ("time_ns", "plant", "sequence", "episode", "step", "action", "reward", "truncated")
    rows = [(*(one[name] for name in names), *one["obs"], *one["next_obs"]) for one in steps]
    assert rows == written_out(setup, held.policy)
    assert (board.steps, board.episodes, set(steps["snapshot"])) == (150, 21, {1})
    last = steps[steps["truncated"]][-1]
    own = steps[(steps["plant"] == last["plant"]) & (steps["episode"] == last["episode"])]
    assert board.returns[-1] == pytest.approx(own["reward"].sum())
    assert board.final_observation == tuple(last["next_obs"])


@pytest.mark.parametrize(
    "form",
    [
        lambda state, reward, _: [list(state), int(reward), 0],
        lambda state, reward, _: (np.array(state), np.float64(reward), np.False_, False),
        lambda state, reward, _: (np.array(state[::-1])[::-1], reward, False),
        lambda state, reward, _: (np.array(state, ">f8"), reward, False),
    ],
)
def test_an_outcome_in_any_form_gives_the_same_records(form):
    setups = [prepare(plant, UNITS) for plant in (Wrapped(form), Pendulum(random_start=True))]
    first, second = (plants_of(setup, HeldPolicy(setup.header.epoch))[0].take(20) for setup in setups)
    assert first == second


def test_a_compiled_plants_reward_is_checked_and_the_steps_before_are_kept(tmp_path):
    settings = UNITS | {"run.virtual": True, "run.update_every": 1000, "run.steps": 3000, "tce.enabled": False}
    rewards = rtpace.load_run(rtpace.run_plant(Pendulum, settings=settings).folder).steps["reward"]
    with pytest.raises(InputError, match=rf"the reward 1.0 is outside.* keeps {rewards.argmax():,} steps"):
        rtpace.run_plant(Pendulum, out=tmp_path / "run", settings=settings | {"plant.reward_range": [0, 0.5]})


@contextmanager
def ticking(plants):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs, ThreadPoolExecutor(1) as thread:
        job = thread.submit(plants.keep_pace, 0, theirs.fileno(), 10**6, 0)
        try:
            ours.recv(1)
            yield
        finally:
            plants.end()
            ours.send(b"\0")
        job.result()


def ticked(rate_hz, settings=(), room=2**16):
    setup = prepare("pendulum", {"run.rate_hz": rate_hz, "run.episodes": 10**6, **dict(settings)})
    held = HeldPolicy(setup.header.epoch)
    return setup, held, plants_of(setup, held, room)[0]


@pytest.mark.parametrize("algorithm", ["concurrent", "model"])
def test_ticks_go_on_while_another_thread_holds_the_gil(algorithm):
    setup, _, plants = ticked(5000, {"learner.algorithm": algorithm})
    with ticking(plants):
        from_ns = time.monotonic_ns()
        ctypes.PyDLL(None).usleep(300_000)
    times_ns = setup.header.layout.records(plants.drain())["time_ns"] - from_ns
    assert ((times_ns > 50e6) & (times_ns < 290e6)).any()


def test_a_full_ring_misses_ticks_and_loses_no_step():
    setup, _, plants = ticked(10_000, room=8)
    parts = []
    with ticking(plants):
        wait_until(lambda: parts.append(plants.drain()) or plants.missed_ticks > 100)
    steps = setup.header.layout.records(b"".join([*parts, plants.drain()]))
    assert steps["sequence"].tolist() == list(range(len(steps))) and steps["missed"].sum() == plants.missed_ticks
    slots, elapsed_ns = np.cumsum(steps["missed"] + 1), steps["time_ns"] - (steps["time_ns"] - steps["lateness_ns"])[0]
    assert np.array_equal(slots - 1, elapsed_ns // 100_000)


def test_a_stop_holds_the_thread_and_counts_no_missed_tick():
    setup, _, plants = ticked(100)
    with ticking(plants):
        plants.obey_holds(True, False)
        stopped_ns = time.monotonic_ns()
        time.sleep(0.2)
        started_ns, before = time.monotonic_ns(), setup.header.layout.records(plants.drain())
        plants.obey_holds(False, False)
        after = setup.header.layout.records(wait_until(plants.drain))
    assert before["time_ns"].max() < stopped_ns and after["missed"][0] < (started_ns - stopped_ns) / 1e7


@pytest.mark.parametrize("settings", [{}, {"fallback.action": "none"}])
def test_only_a_fallback_steps_a_plant_that_is_paused_or_has_no_policy(settings):
    plants = ticked(100, settings)[2]
    for is_stopped, is_paused, has_policy in itertools.product([False, True], repeat=3):
        plants.obey_holds(is_stopped, is_paused)
        plants.obey_standing(has_policy)
        assert plants.may_step == (not is_stopped and (bool(settings) or (has_policy and not is_paused)))


@pytest.mark.slow
async def test_every_action_is_that_of_the_snapshot_that_its_step_names():
    setup, held, plants = ticked(50_000, room=2**19)
    replica, published = Replica(held, lambda: None), list(snapshots(setup, 60))
    with ticking(plants):
        for snapshot in published:
            for chunk in wire.encode_snapshot(snapshot):
                replica.on_chunk(wire.unseal(chunk)[1])
            await replica._adopting
            time.sleep(0.001)
    steps, oracle = setup.header.layout.records(plants.drain()), HeldPolicy(setup.header.epoch)
    assert len(set(steps["snapshot"])) > 5 and (steps["settled"] == steps["snapshot"] // 2 * 2).all()
    for snapshot in published:
        oracle.adopt(snapshot)
        own = steps[steps["snapshot"] == snapshot.number]
        asked = questions(oracle.policy, setup.header.layout, setup.header.seed, own)
        assert [oracle.policy.decide(*question) for question in asked] == own["action"].tolist()


class BySign(Policy):
    size, has_data, apply, arrays = 0, None, None, None

    def values(self, inputs):
        return np.column_stack([-inputs[:, 1], np.zeros(len(inputs)), inputs[:, 1]])


def test_a_policy_in_python_decides_on_the_thread_too():
    setup, held, plants = ticked(2000)
    held.decider.turn_to(BySign(), 1, 0)
    with ticking(plants):
        wait_until(lambda: plants.controllers[0].sequence > 50)
    steps = setup.header.layout.records(plants.drain())
    assert steps["action"].tolist() == [2 * (speed > 0) for speed in steps["obs"][:, 1]]


@pytest.mark.parametrize("in_python", [False, True])
def test_a_boxs_values_reach_the_plant_and_the_record(in_python):
    setup = prepare(Follow(), {"learner.algorithm": "model", "run.steps": 30})
    header, held = setup.header, HeldPolicy(setup.header.epoch)
    policy = Best(Search(16, *Follow.action_range)) if in_python else held.policy
    held.decider.turn_to(policy, 1, 0)
    steps = header.layout.records(plants_of(setup, held)[0].take(30))
    expected = [list(policy.decide(*question)) for question in questions(policy, header.layout, header.seed, steps)]
    assert steps["action_values"].tolist() == expected == setup.stations[0].plant.given[-30:]
    assert len(set(map(tuple, expected))) > 20 and not steps["action"].any()
    alone = policy.decide(np.zeros(2), b"", math.inf, 0, 0)
    assert [held.decider.decide_if_usual(2, count, [0.0, 0.0]) for count in (1, 2, 3)] == [None, alone, None]


@pytest.mark.slow
def test_a_daemon_ends_if_its_budget_runs_out_as_a_boot_ends_for_another_cause(monkeypatch, mosquitto, tmp_path):
    monkeypatch.setattr(daemon._Controller, "_is_over", lambda _, source, now_ns: source.poll(now_ns))
    settings = {"run.broker": mosquitto.url, "run.steps": 3, "fallback.action": "none"}
    daemon.run_controller(prepare("pendulum", UNITS | settings), tmp_path / "controller")
    assert len(rtpace.load_run(tmp_path / "controller").steps["action"]) == 3
