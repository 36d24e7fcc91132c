"""A learner's state is saved and restored, and later learners are built from the samples that it remembers."""

import functools
import operator
from dataclasses import replace

import numpy as np
import pytest
from support import toy_learner
from support.commands import install
from support.streams import Case, Loop
from support.tracking_rig import TrackingRig

from rtpace.config.setup import prepare
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.snapshot import Phase
from rtpace.learners import experience
from rtpace.learners.model.tracking.learner import TrackingLearner
from rtpace.learners.publisher import Publisher, built, built_on, learned_epoch
from rtpace.learners.revisions import Revisions
from rtpace.learners.stored import EPOCH
from rtpace.sim.pendulum import Pendulum

AUTOMATIC = {"metric.radius": None, "metric.lipschitz": None, "learner.samples_per_unit": 1}
PLAIN = AUTOMATIC | {"learner.local_model": False}
RECENT, OLDER = 128, 200


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(experience, "RECENT_SAMPLES", RECENT)
    monkeypatch.setattr(experience, "OLDER_SAMPLES", OLDER)


def leaves(tree, path=()):
    if isinstance(tree, dict | list):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(part, (*path, key))
    else:
        assert type(tree) in (type(None), bool, int, float, str, bytes, np.ndarray), path
        yield path, tree


def flat(state):
    return {path: leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf) for path, leaf in leaves(state)}


def published(publisher, budget=UNTIL_CONVERGED):
    snapshot, line = publisher.publish(budget)
    return line, snapshot.includes, snapshot.first, flat(dict(snapshot.arrays))


@pytest.mark.parametrize("algorithm", ["concurrent", "cpace", "epsilon-greedy", "random", "discretised"])
@pytest.mark.parametrize("seed", range(8))
def test_a_restored_learner_goes_on_bit_for_bit(seed, algorithm, small_memory):
    case = Case(seed, algorithm, 600, **({"max_units": 40} if seed == 7 else {}))
    rng, original = case.rng, Publisher(case.task, case.epoch)
    case.records["next_obs"][[30, 200]] = 1e6
    restored, unconverged = Publisher.restored(case.task, original.state()), 0
    for turn, batch in enumerate(np.split(case.records, np.sort(rng.integers(0, 600, 15)))):
        if turn == 8 and seed % 2:
            count = original.processed
            for one in (original, restored):
                one.revise(one.rebuilt(replace(case.epoch, samples=count, changes=(count - 20,))))
        assert original.ingest(batch).tolist() == restored.ingest(batch).tolist()
        budget = int(rng.integers(0, 400))
        assert published(original, budget) == published(restored, budget)
        unconverged += original.update
        restored = Publisher.restored(case.task, restored.state())
    assert published(original) == published(restored) and flat(original.state()) == flat(restored.state())
    assert restored.is_exact and (unconverged or original.units < 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "settings"),
    [
        ("pendulum", PLAIN),
        ("pendulum", {"learner.samples_per_unit": 2}),
        ("chain", {"learner.samples_per_unit": None, "learner.exploration_bonus": None}),
    ],
    ids=["automatic", "pinned", "fading bonus"],
)
def test_revisions_in_the_background_are_followed_from_any_state_however_samples_are_batched(
    plant, settings, small_memory
):
    loop, rng = Loop(plant, settings), np.random.default_rng(0)
    publisher, revisions, states = loop.publisher, loop.revisions, []
    job, outrun = None, 0
    for turn in range(100):
        loop.step(int(rng.integers(1, 60)))
        if turn in (30, 50, 70):
            revisions.ordered = Phase.EXPLOITING if turn == 30 else Phase.EXPLORING
            revisions.changed_at = publisher.processed if turn == 70 else 0
        if job is None:
            job = revisions.start()
        elif rng.random() < 0.3:
            outrun += not publisher.can_take(rebuilt := job())
            job = revisions.finish(rebuilt)
        loop.publish(int(rng.integers(0, 3000)))
        if turn % 20 == 0:
            states.append(publisher.state())
    assert outrun and publisher.epoch.changes and any(line.epoch and line.epoch.exploits for line in loop.lines)
    for state in states:
        follower = Publisher.restored(loop.task, state)
        for line in loop.lines[follower.published :]:
            for part in np.array_split(loop.samples[follower.processed : line.processed], 3):
                follower.ingest(part)
            assert follower.follow(line, None)[1] == line
        follower.ingest(loop.samples[follower.processed :])
        assert flat(follower.state()) == flat(publisher.state())


def test_what_is_remembered_is_bounded_and_gives_the_learned_policy_of_all_samples(small_memory):
    loop = Loop("chain", {"learner.samples_per_unit": 16})
    loop.run(4000)
    epoch, publisher = learned_epoch(loop.task, loop.publisher.epoch, 4000), loop.publisher
    assert len(publisher.memory) < 16 * 16 + 2 * RECENT
    ours, from_all = publisher.rebuilt(epoch), built_on(loop.task, epoch, loop.samples)
    assert published(ours)[3] == published(from_all)[3] and ours.includes == from_all.includes == {(0, 0): 3999}
    assert [EPOCH.validate_json(EPOCH.dump_json(one.epoch)).is_remembered for one in (ours, from_all)] == [True, False]


def test_an_old_glitch_is_left_out_of_later_learners_and_calls_for_one(small_memory):
    loop = Loop("pendulum", {})
    loop.run(2100)
    samples, publisher = loop.samples.copy(), Publisher(loop.task, loop.header.epoch)
    samples["next_obs"][100, 1] = samples["obs"][101, 1] = 65535
    publisher.ingest(samples)
    assert publisher.learner.policy.arrays()["points"].max() > 1000
    Revisions(publisher, publisher.epoch, None).revise_if_due()
    assert publisher.learner.policy.arrays()["points"].max() < 100 and publisher.units > 0.9 * loop.publisher.units


def test_samples_that_came_while_exploiting_are_learned_afterwards(small_memory):
    loop = Loop("chain", {})
    loop.run(3000)
    publisher = Publisher(loop.task, learned_epoch(loop.task, loop.header.epoch, 0))
    publisher.ingest(loop.samples)
    pairs = set(zip(loop.samples["obs"][:, 0].tolist(), loop.samples["action"].tolist(), strict=True))
    assert publisher.units == 0 and len(publisher.memory) <= OLDER + 2 * RECENT
    assert publisher.rebuilt(replace(loop.header.epoch, samples=3000)).units == len(pairs) == 16


def test_the_last_sample_of_each_source_is_found_in_a_large_batch():
    case, rng = Case(0, "concurrent", 500), np.random.default_rng(0)
    case.records["plant"], case.records["boot"] = rng.integers(-1, 3, 500), rng.integers(2, size=500)
    publisher = Publisher(case.task, case.epoch)
    publisher.ingest(case.records)
    assert publisher.includes == {(one["plant"], one["boot"]): one["sequence"] for one in case.records}


def test_a_build_keeps_its_count_where_samples_were_lost():
    case = Case(1, "concurrent")
    publisher = built(case.task, replace(case.epoch, samples=900), 1000, lambda start, _: case.records[start:])
    assert (publisher.processed, publisher.units) == (1000, built_on(case.task, case.epoch, case.records).units)


def test_a_restart_does_not_tune_again():
    loop = Loop("pendulum", PLAIN)
    loop.run(250)
    saved = loop.revisions.state()
    loop.run(150)
    publisher = Publisher.restored(loop.task, loop.publisher.state())
    revisions = Revisions(publisher, loop.header.epoch, None)
    revisions.restore(saved)
    assert revisions.explored.samples == 200
    revisions.follow(publisher.epoch)
    assert revisions.start() is None and revisions.explored == loop.revisions.explored


def test_a_restart_tunes_again_only_what_was_tuned_with_no_screen():
    loop = Loop("pendulum", PLAIN)
    loop.run(250)
    for arithmetic, tunes in ((1, True), (2, False)):
        revisions = Revisions(loop.publisher, loop.header.epoch, None)
        revisions.follow(replace(loop.publisher.epoch, arithmetic=arithmetic))
        assert (revisions.start() is not None) == tunes


def test_suspects_are_looked_for_only_in_enough_steps_of_each_plant():
    loop = Loop("pendulum", {})
    loop.run(2100)
    samples, publisher = loop.samples.copy(), Publisher(loop.task, loop.header.epoch)
    samples["next_obs"][100, 1] = samples["obs"][101, 1] = 65535
    publisher.ingest(samples)
    assert Revisions(publisher, publisher.epoch, None, plants=1000).start() is None
    assert Revisions(publisher, publisher.epoch, None, plants=100).start() is not None


def test_a_learner_without_a_state_or_with_other_arithmetic_is_built_again(tmp_path, monkeypatch):
    install(toy_learner.Toy, tmp_path, monkeypatch)
    for algorithm, changes in (("toy", {}), ("concurrent", {"arithmetic": 1})):
        loop = Loop("chain", {"learner.algorithm": algorithm})
        loop.run(300)
        restored = Publisher.restored(loop.task, loop.publisher.state() | changes)
        snapshot, line = restored.publish()
        assert not restored.is_exact and snapshot.epoch and (line.number, line.processed) == (len(loop.lines) + 1, 300)
        states = np.arange(8.0)[:, None]
        assert restored.learner.policy.values(states) == pytest.approx(loop.held.policy.values(states), abs=0.01)


def spoiled(state, rng):
    """Each leaf in turn is missing, of another kind, of another size, or other bytes."""
    for (*path, key), leaf in leaves(state):
        others = [None, "x", -7, 2**70, 1e300, 10**6, b"\xff" * 99, np.zeros(3)]
        if isinstance(leaf, np.ndarray):
            noise = np.frombuffer(rng.bytes(leaf.nbytes), leaf.dtype).reshape(leaf.shape)
            others = [None, leaf[1:], leaf[None], leaf[::-1], np.zeros_like(leaf), noise]
        branch = functools.reduce(operator.getitem, path, state)
        for branch[key] in others:
            yield state
        branch[key] = leaf


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", [1, 2])
def test_a_spoiled_state_is_refused_or_harmless(seed):
    case = Case(seed, "concurrent", 120)
    publisher, refused = Publisher(case.task, case.epoch), 0
    publisher.ingest(case.records[:100])
    publisher.publish(150)
    for state in spoiled(publisher.state(), case.rng):
        try:
            restored = Publisher.restored(case.task, state)
        except ValueError:
            refused += 1
        else:
            restored.ingest(case.records[100:])
            assert restored.publish(10**6)[1].converged
    assert refused > 150


@pytest.fixture(scope="module")
def settled():
    """A model learner that has settled after its one plan."""
    loop = Loop(Pendulum, {})
    loop.step(100)
    loop.publish()
    course = loop.publisher.learner._courses[0]
    strategy, loop.solutions = course.strategy, course._solutions
    figures = strategy.figures._replace(optimism=0.0, due=400)
    loop.publisher.learner.take_up(replace(strategy, figures=figures).arrays(0))
    loop.step(30)
    return loop


@pytest.mark.slow
def test_the_model_learner_keeps_its_samples_once_and_a_plan_under_way_is_due_again(settled):
    state = settled.publisher.state()
    assert [len(leaf) for path, leaf in leaves(state) if path[-1] == "records" and len(leaf)] == [130]
    restored = Publisher.restored(settled.task, state)
    assert flat(restored.state()) == flat(state) and restored.is_exact and not restored.update
    restored.learner.relearn()
    restored.ingest(settled.samples[:100])
    before = restored.state()
    assert restored.publish_news(1) is None
    assert flat(restored.state()["learner"]) == flat(before["learner"])
    again = Publisher.restored(settled.task, restored.state() | {"update": False})
    assert again.update and again.publish()[1].stored and again.learner.policy.strategies[0].figures.forgotten == 130


@pytest.mark.slow
def test_the_model_learner_follows_its_lines_and_switches_phase_without_planning(settled, monkeypatch):
    monkeypatch.setattr("rtpace.learners.model.course.fitted", None)
    follower, (line,) = Publisher(settled.task, settled.header.epoch), settled.lines
    follower.ingest(settled.samples[:100])
    assert follower.follow(line, None)[1] == line and not follower.update and not follower.learner.is_due
    follower.revise(follower.rebuilt(learned_epoch(settled.task, follower.epoch, 100), replans=True))
    follower.ingest(settled.samples[100:])
    assert follower.publish()[1].digest == line.digest
    state = follower.rebuilt(replace(settled.header.epoch, samples=130)).state()
    assert (
        b"".join(leaf.tobytes() for path, leaf in leaves(state) if path[-1] == "records") == settled.samples.tobytes()
    )


@pytest.mark.slow
def test_a_strategy_that_counts_lost_samples_does_not_wait_for_them(settled):
    epoch, stored = settled.header.epoch, settled.lines[0].stored
    publisher = built(settled.task, epoch, 100, lambda start, stop: settled.samples[90:100], stored)
    publisher.publish(0)
    assert not publisher.ingest(settled.samples[:59]).any() and publisher.ingest(settled.samples[59:60]).all()


@pytest.mark.slow
def test_the_learner_of_a_goal_goes_on_as_it_would_have():
    rigs = TrackingRig(), TrackingRig()
    for steps, set_point in ((25, 45), (60, 45), (70, 40), (60, 50)):
        outputs = []
        for rig in rigs:
            rig.heater.to = set_point
            outputs.append(rig.run(steps)[1].tolist())
        assert outputs[0] == outputs[1]
        state, rig.learner = rig.learner.state(), TrackingLearner(rig.recipe, rig.recipe.policy())
        rig.learner.restore(state)
        assert flat(rig.learner.state()) == flat(state)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_spoiled_states_of_the_planning_learners_raise_no_other_error(settled):
    rig, rng = TrackingRig(), np.random.default_rng(0)
    rig.run(12)
    model = Publisher.restored(settled.task, settled.publisher.state()).learner
    course = model._courses[0]
    course._solutions = settled.solutions
    course._probation._proven, course._probation._proven_returns = course.strategy, np.ones(3)
    for learner in (rig.learner, model):
        refused = 0
        for state in spoiled(learner.state(), rng):
            try:
                learner.recipe.learner(settled.task).restore(state)
            except ValueError:
                refused += 1
        assert refused > 100


def test_the_header_of_a_new_run_is_as_earlier_versions_wrote_it():
    assert set(EPOCH.dump_python(prepare("chain").header.epoch)) == {"kind", "phase", "samples", "arithmetic", "recipe"}
