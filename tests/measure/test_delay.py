"""Delay steps against a literal count from Definition 7.5, and the timing of both delay models."""

import math
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from support.commands import run, steps_of
from support.journals import read_run, sql
from support.whole_runs import delays_of

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.samples import Layout
from rtpace.core.snapshot import HeldPolicy
from rtpace.measure.delay import DelayCounter, DelayTotal
from rtpace.report.folders import read_view


class Count(NamedTuple):
    delay_steps: set
    stale_steps: set
    delays: list
    censored: int


def brute_force(actions, intervals):
    """`actions` holds the times of one plant's actions, and `intervals` a (start, end) for each updating sample."""
    count, censored = Count(set(), set(), [], 0), 0
    for start, end in intervals:
        inside = [time for time in actions if start <= time < end]
        count.delay_steps.update(inside)
        count.stale_steps.update(time for time in inside if time != start)
        if inside or actions[0] <= start <= actions[-1]:
            count.delays.append(len(inside))
            censored += end > actions[-1]
    return count._replace(censored=censored)


def measured(steps, needs, cuts=()):
    """Each step's delays and each plant's count, by rows. The counter is saved and restored at every cut."""
    counter, marks, groups = DelayCounter(), [], []
    for rows in np.split(np.arange(len(steps)), cuts):
        own, closed, _ = counter.add(steps[rows], np.ones(len(rows), bool), np.array(needs)[rows])
        marks, groups, state = [*marks, own], [*groups, closed], counter.state()
        (counter := DelayCounter()).restore(state)
    delays, censored, counts = own._make(map(np.concatenate, zip(*marks, strict=True))), counter.censored(), {}
    plants, lengths, sizes = map(np.concatenate, zip(*groups, censored, strict=True))
    for plant in set(steps["plant"].tolist()):
        flags = (set(np.flatnonzero(one & (steps["plant"] == plant)).tolist()) for one in delays[:2])
        own = sorted(np.repeat(lengths, sizes * (plants == plant)).tolist())
        counts[plant] = Count(*flags, own, censored.counts[censored.plants == plant].sum())
        assert delays.intervals[steps["plant"] == plant].sum() == sum(own)
    return delays, counts


def by_hand(plants, included, updating):
    """As if snapshot n held the first n samples. `included` is the newest converged one that each step had."""
    steps = np.zeros(len(included), Layout(1).dtype)
    steps["plant"], steps["snapshot"], steps["settled"] = plants, included, included
    return measured(steps, [(row + 1) * (row in updating) for row in range(len(steps))])


def test_a_schedule_worked_out_by_hand():
    # Samples 0, 1 and 6 are updating. The snapshot with 0 arrives before step 2, the one with 1 before step 4, and
    # the one with 6 never.
    delays, counts = by_hand(0, [0, 0, 1, 1, 3, 3, 3, 3], [0, 1, 6])
    assert counts[0] == Count({0, 1, 2, 3, 6, 7}, {1, 2, 3, 7}, [2, 2, 3], 1)
    assert delays.lag.tolist() == [0, 1, 1, 1, 0, 0, 0, 1]


def test_another_plants_sample_delays_only_the_actions_in_its_interval():
    # Plant 0 acts at 0, 3, 4 and 6. The other's sample 1 reaches it before 3, and its sample 2 before 6.
    _, counts = by_hand([0, 1, 1, 0, 0, 1, 0], [0, 0, 0, 2, 2, 0, 6], [1, 2])
    assert counts[0] == Count({3, 4}, {3, 4}, [0, 2], 0)


def test_a_learner_that_never_converges_takes_bounded_room_and_its_sums_stay_exact(monkeypatch):
    monkeypatch.setattr("rtpace.measure.delay.MAX_REMEMBERED", 100)
    counter, steps, total = DelayCounter(), np.zeros(50, Layout(1).dtype), 0
    for start in range(0, 5000, 50):
        total += counter.add(steps, np.ones(50, bool), start + np.arange(1, 51))[0].intervals.sum()
    assert total == 5000 * 5001 // 2 and counter.censored().counts.sum() == 5000
    assert max(len(part) for part in counter.state().values()) <= 100


@pytest.fixture(scope="module")
def header():
    return prepare("chain").header


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_random_schedules(seed, header):
    """Plants join and leave, the learner lags and may not converge, and snapshots reach each plant when they like."""
    rng = np.random.default_rng(seed)
    plants = int(rng.integers(1, 5))
    present = np.sort(rng.integers(-100, 400, (plants, 2))) + np.array([0, 50])
    steps, updating, batches, snapshots = [], [], [], [(0, True)]
    adopted, settled, adoptions = [0] * plants, [0] * plants, [[] for _ in range(plants)]
    for time in range(300):
        event, plant = rng.random(), int(rng.integers(plants))
        if event < 0.55 and present[plant, 0] <= time < present[plant, 1]:
            steps.append((time, plant, settled[plant]))
        elif event > 0.8 and adopted[plant] + 1 < len(snapshots):
            adopted[plant] = int(rng.integers(adopted[plant] + 1, len(snapshots)))
            includes, converged = snapshots[adopted[plant]]
            if converged:
                settled[plant] = adopted[plant]
                adoptions[plant].append((time, includes))
        elif 0.55 < event < 0.7:
            start = len(updating)
            updating += (rng.random(rng.integers(len(steps) - start + 1)) < 0.25).tolist()
            batches.append((slice(start, len(updating)), len(snapshots)))
            if any(updating[start:]) or not snapshots[-1][1]:
                snapshots.append((len(updating), rng.random() < 0.6))

    records = np.zeros(len(steps), header.layout.dtype)
    records["plant"], records["settled"] = [step[1] for step in steps], [step[2] for step in steps]
    updates, live_expected = np.flatnonzero(updating), 0
    needs = np.zeros(len(steps), int)
    needs[updates] = [next(number for rows, number in batches if update < rows.stop) for update in updates]
    for plant, count in measured(records, needs, np.sort(rng.integers(len(steps) + 1, size=seed % 7)))[1].items():
        actions = [time for time, own, _ in steps if own == plant]
        intervals = [
            (steps[update][0], next((time for time, includes in adoptions[plant] if includes > update), math.inf))
            for update in updates
        ]
        expected, times = brute_force(actions, intervals), ({steps[row][0] for row in rows} for rows in count[:2])
        assert Count(*times, *count[2:]) == expected._replace(delays=sorted(expected.delays))
        live_expected += sum(step[0] in expected.delay_steps for step in steps[: len(updating)])

    often, once = DelayTotal(header, 0), DelayTotal(header, 0)
    for rows, next_snapshot in batches:
        for counter in (often, once):
            counter.add(records[rows].tobytes(), np.array(updating[rows], bool), next_snapshot)
        often.total()
    assert often.total() == once.total() == live_expected


def assert_agrees(result, end_of_interval):
    """`end_of_interval(row, actions)` is the row at which a plant with these rows has the sample of `row`."""
    steps = steps_of(result.folder)
    for part in result.summary["plants"]:
        actions = np.flatnonzero(steps["plant"] == part["plant"]).tolist()
        expected = brute_force(
            actions, [(row, end_of_interval(row, actions)) for row in np.flatnonzero(steps["updating"])]
        )
        assert {row for row in actions if steps["delay_step"][row]} == expected.delay_steps
        quantiles = np.quantile(expected.delays, [0.5, 0.99, 1], method="inverted_cdf")
        assert part["delay"] == {
            "steps": len(expected.delay_steps),
            "stale_steps": len(expected.stale_steps),
            "per_sample": {
                **dict(zip(("p50", "p99", "max"), quantiles, strict=True)),
                "mean": pytest.approx(np.mean(expected.delays)),
            },
            "censored": expected.censored,
            "unknown_steps": 0,
        }
        assert part["tce"]["delay_bound"] == pytest.approx(sum(expected.delays) / (1 - 0.95))
    for key in ("steps", "stale_steps", "censored"):
        assert result.summary["delay"][key] == sum(part["delay"][key] for part in result.summary["plants"])


FLEETS = {
    "one plant": [{}],
    "three in step": [{}, {}, {}],
    "three out of step": [{"rate_hz": 1000}, {"rate_hz": 370, "steps": 90}, {"rate_hz": 2300, "start_s": 0.1}],
}


@pytest.mark.slow
@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize("delay", [0, 1, 7, 1000])
def test_a_fixed_latency_counts_the_receiving_plants_actions(delay, fleet):
    shown = []
    settings = {"run.virtual": True, "run.steps": 300, "run.delay": delay, "plants": FLEETS[fleet]}
    result = rtpace.run_plant("chain", settings=settings, progress=shown.append)
    times = steps_of(result.folder)["time_s"]

    def end_of_interval(row, actions):
        later = [action for action in actions if action > row]
        # A plant that has yet to join waits the same time as if it had been ticking.
        early = 0 if row >= actions[0] else (times[actions[0]] - times[row]) / (times[actions[1]] - times[actions[0]])
        waits = max(0, delay - int(early + 1e-4))
        return later[waits] if waits < len(later) else math.inf

    assert_agrees(result, end_of_interval)
    assert shown[-1].delay_steps == result.summary["delay"]["steps"]


@pytest.mark.slow
@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize("batch", [1, 25])
def test_a_batch_is_adopted_at_once(batch, fleet):
    settings = {"run.virtual": True, "run.steps": 300, "run.update_every": batch, "plants": FLEETS[fleet]}
    result = rtpace.run_plant("chain", settings=settings)
    times = steps_of(result.folder)["time_s"]
    assert_agrees(
        result, lambda row, actions: next((at for at in actions[::batch] if times[at] > times[row]), math.inf)
    )


@pytest.mark.parametrize("timing", [{"run.delay": 3}, {"run.update_every": 5}], ids=["latency", "batches"])
def test_plants_that_step_together_adopt_each_snapshot_once(timing):
    settings = {"run.virtual": True, "run.steps": 20, "run.plants": 30, "tce.enabled": False} | timing
    with mock.patch.object(HeldPolicy, "adopt", autospec=True, side_effect=HeldPolicy.adopt) as adopt:
        steps = steps_of(rtpace.run_plant("pendulum", settings=settings).folder)
    assert adopt.call_count == steps["snapshot"].max() >= 3


@pytest.mark.parametrize("delay", [0, 1, 13])
def test_the_sample_of_step_t_is_first_used_at_t_plus_1_plus_the_delay(delay):
    result = run("chain", "--virtual", "--steps", 400, "--delay", delay)
    steps = steps_of(result.folder)
    assert steps["snapshot"].tolist() == [steps["updating"][: max(0, t - delay)].sum() for t in range(400)]
    assert result.summary["delay"]["per_sample"]["max"] == delay + 1
    if delay == 0:
        assert result.summary["delay"]["stale_steps"] == 0
        assert result.summary["delay"]["steps"] == result.summary["samples"]["updating"] > 0


@pytest.mark.parametrize("timing", [{"run.delay": 7}, {"run.update_every": 25}], ids=["latency", "batches"])
@pytest.mark.parametrize("learners", [1, 2])
def test_counting_as_the_samples_come_agrees_with_counting_afterwards(timing, learners):
    quick = {"run.virtual": True, "run.steps": 300, "tce.enabled": False}
    prior = str(rtpace.run_plant("chain", settings=quick | {"run.steps": 20}).folder)
    fleet = {"plants": FLEETS["three out of step"], "run.learners": learners, "learner.prior": prior}
    record = read_run(rtpace.run_plant("chain", settings=quick | fleet | timing).folder)
    delays, trace = delays_of(record), read_view(record.folder, "").trace
    for learner, schedule in enumerate(record.schedules):
        total, start, samples = DelayTotal(record.header, learner), 0, record.steps[schedule.order]
        for number, stop in enumerate([*(line.processed for line in schedule.publications), len(samples)], 1):
            total.add(samples[start:stop].tobytes(), schedule.updating[start:stop], number)
            start = stop
        own = [delay for plant, delay in delays.items() if plant % learners == learner]
        assert total.total() == sum(delay.delay_step.sum() for delay in own) > 0
    whole = delays.values()
    assert trace.delay_steps.total == sum(delay.delay_step.sum() for delay in whole)
    assert trace.count("stale_steps") == sum(delay.stale_step.sum() for delay in whole)
    assert trace.lag.total == sum(delay.lag.sum() for delay in whole)
    assert trace.delays.counts.sum() == sum(len(delay.lengths) for delay in whole)


def test_the_policy_changes_only_between_batches():
    steps = steps_of(run("chain", "--virtual", "--steps", 1000, "--update-every", 20).folder)
    updated = steps["updating"].reshape(-1, 20).any(axis=1)
    assert not updated.all()
    assert steps["snapshot"].tolist() == [updated[: t // 20].sum() for t in range(1000)]


@pytest.mark.slow
def test_a_real_time_run_against_what_its_journal_says_was_adopted():
    shown = []
    settings = {"run.steps": 300, "plants": [{"rate_hz": 1000}, {"rate_hz": 600}]}
    result = rtpace.run_plant("chain", settings=settings, progress=shown.append)
    includes = {0: 0} | dict(sql(result.folder, "SELECT number, processed FROM snapshots WHERE converged"))
    used = steps_of(result.folder)["snapshot"]
    settled = [max(count for number, count in includes.items() if number <= snapshot) for snapshot in used]
    assert_agrees(result, lambda row, actions: next((action for action in actions if settled[action] > row), math.inf))
    assert shown[-1].delay_steps == result.summary["delay"]["steps"]
