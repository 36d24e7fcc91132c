"""A goal's frozen policy stands alone, and decides as the live controller does: as a file, when served, and as C."""

import ctypes
import io
import json
import math
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.c_policies import STRICT
from support.commands import cli, refusal, write_toml
from support.journals import read_run

import rtpace
from rtpace.config.outputs import Outputs
from rtpace.core.safety import Limit
from rtpace.core.samples import Chooser, by_fallback
from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.learners.publisher import built_on
from rtpace.policy.file import write_policy
from rtpace.policy.freeze import setup_for
from rtpace.policy.saved import restore_policy, save_policy
from rtpace.policy.serve import answers
from rtpace.runtime.evaluate import _actuator
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations

pytestmark = pytest.mark.slow

GOAL = {"goal.track.degrees": {"to": 35, "range": [22, 50]}}


class Heater(rtpace.Plant):
    observations, actions, action_range = ("degrees", "outside"), ("power",), ((0,), (100,))
    can_terminate, period_s = False, 10

    def __init__(self):
        self.element, self.degrees, self.noise, self.rng = 0.0, 20.0, 0.02, np.random.default_rng(0)

    def reset(self, rng=None):
        return [self.degrees + self.rng.normal(0, self.noise), 20 + self.rng.normal(0, 0.1)]

    def step(self, observation, action, rng=None):
        self.element += 0.4 * (40 * self.share(action) - self.element)
        self.degrees += 0.08 * (20 + self.element - self.degrees)
        return self.reset()

    def share(self, action):
        return action[0] / 100


class Switch(Heater):
    actions, action_range = ("off", "on"), None

    def share(self, action):
        return action


def learn(plant, folder, steps=100, **settings):
    run = {"run": {"virtual": True, "steps": steps}, "tce.enabled": False}
    return rtpace.run_plant(plant, out=folder, settings=GOAL | run | settings).folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {plant: learn(plant, tmp_path_factory.mktemp("run")) for plant in (Heater, Switch)}


class Exported:
    """rig.c, behind the interface of a frozen policy."""

    def __init__(self, compiled, real=np.float64):
        name = "double" if real is np.float64 else "float"
        self.library = compiled("rig.c", f"-DRIG_REAL={name}", "-Wdouble-promotion", "-march=native")
        self.real, self.memory = real, ctypes.create_string_buffer(2**16)
        self.gives_values = "RIG_REAL *action" in Path("rig.c").read_text()

    def decide(self, observation, allowed=None, context=None, outputs=None):
        def packed(values, kind=self.real):
            return None if values is None else np.array(values, kind).tobytes()

        action = np.zeros(1, self.real)
        second = action.ctypes if self.gives_values else packed(allowed, bool)
        rest = [packed(outputs)] if context is None else [packed(context), packed(outputs)]
        result = self.library.rig_decide(self.memory, packed(observation), second, *rest)
        return None if result == -1 else tuple(action.tolist()) if self.gives_values else result

    def set(self, degrees):
        if self.library.rig_set(self.memory, 0, np.ctypeslib.as_ctypes_type(self.real)(degrees)):
            raise rtpace.InputError("no set point")

    def forget(self):
        self.library.rig_forget(self.memory)

    def start(self):
        self.library.rig_start(self.memory)


def frozen(run, **changes):
    """Writes rig.npz and rig.c, and loads the first."""
    policy = rtpace.freeze(run, "rig.npz")
    write_policy(replace(policy, description=replace(policy.description, **changes)), Path("rig.npz"))
    rtpace.freeze("rig.npz", "rig.c")
    return rtpace.load_policy("rig.npz")


def frozen_for_a_device(run, latches=False):
    """It has a fallback, a limit at 56 degrees, and a slew limit if its output is continuous."""
    header = read_run(run).header
    box, layout = header.spec.box, replace(header.layout, mask_bytes=1)
    safe = (0.0,) if box else 0
    limits = Limit(0, -math.inf, 56, 2, "hot", safe, latches), Limit(0, -math.inf, 52, 1)
    device = {"ranges": ((-20, 150),) * 2, "safe_action": safe, "outputs": box and Outputs(box, (15.0,))}
    return frozen(run, layout=layout, limits=limits, nearby=3.0, **device)


def live_steps(plant):
    """The controller runs on rig.npz, through orders, a burst of heat, and a sensor that is noisy for a while."""
    policy = rtpace.load_policy("rig.npz")
    about, setup = policy.description, setup_for(policy, plant, GOAL | {"fallback.action": 0})
    (station,), samples = setup.stations, b""
    simulation = Simulation(station, setup.header, policy.held, Scoreboard(setup))
    simulation.guard(about.safety, about.outputs and _actuator(about.outputs, about.safe_action))
    plants = Simulations([simulation])
    for step in range(600):
        if step % 75 == 74:
            station.set_points.order({"degrees": (45, 28, 40)[step // 75 % 3]})
        plant.degrees += 8 * (250 <= step < 256)
        plant.noise = 4 if 400 <= step < 430 else 0.02
        samples += plants.take(1)
    return setup.header.layout.records(samples)


@pytest.mark.parametrize("kind", [Heater, Switch])
def test_the_live_controller_the_file_and_the_c_agree(kind, runs, compiled):
    policy, steps = frozen_for_a_device(runs[kind]), live_steps(kind())
    acted = [tuple(row) for row in steps["next_obs"][:, 3:].tolist()] if kind is Heater else steps["action"].tolist()
    expected = [None if by else action for by, action in zip(by_fallback(steps), acted, strict=True)]
    assert min(Counter(steps["chooser"].tolist())[one] for one in Chooser if one is not Chooser.SLEWED) > 0
    assert np.abs(steps["obs"][-20:, 0] - 45).max() < 3

    def replayed(one):
        for step, (degrees, outside, set_point, last) in enumerate(steps["obs"].tolist()):
            one.set(degrees=set_point)
            yield one.decide([degrees, outside], outputs=[last] if step and expected[step - 1] is None else None)

    assert list(replayed(policy)) == expected
    assert list(replayed(Exported(compiled))) == expected


def test_float_c_nearly_agrees(runs, compiled):
    policy, exported, plant = frozen(runs[Heater]), Exported(compiled, np.float32), Heater()
    observation, action, gaps = plant.reset(), None, []
    for _ in range(200):
        theirs, action = exported.decide(observation, outputs=action), policy.decide(observation)
        observation = plant.step(observation, action)
        gaps.append(abs(theirs[0] - action[0]))
    assert max(gaps) < 0.1


@pytest.mark.parametrize("kind", [Heater, Switch])
def test_the_file_and_the_c_agree_through_faults_pauses_and_latches(kind, runs, compiled):
    policy = frozen_for_a_device(runs[kind], latches=True)
    exported, plant, rng, seen = Exported(compiled), kind(), np.random.default_rng(0), Counter()
    observation, acted, faults, safe = plant.reset(), policy.description.safe_action, 0, policy.description.safe_action
    for _ in range(1500):
        for order, chance in (("forget", 0.005), ("start", 0.2)):
            if rng.random() < chance:
                getattr(policy, order)(), getattr(exported, order)()
        if faults := max(faults - 1, 0) or (rng.random() < 0.02) * rng.choice([1, 2, 7, 8, 9, 20]):
            observation[rng.integers(2)] = rng.choice([math.nan, math.inf, -127, 200])
        request = {"outputs": rng.choice([np.ravel(acted), [math.nan], [1e9]], p=[0.96, 0.02, 0.02])}
        request = request if rng.random() < 0.5 else {}
        if kind is Switch:
            request["allowed"] = rng.random(2) < 0.9
        try:
            action = policy.decide(observation, **request)
            seen["hand-over" if action is None else "safe" if faults else "sound"] += 1
        except rtpace.InputError as error:
            action, seen["`outputs`" in str(error)] = safe, seen["`outputs`" in str(error)] + 1
        assert exported.decide(observation, **request) == action
        observation = plant.step(observation, acted := safe if action is None else action)
    assert seen.keys() == {"hand-over", "safe", "sound", True} and min(seen.values()) > 20, seen


def test_a_lost_reading_and_another_controller_leave_the_observer_sound(runs):
    troubled, told, plant = frozen(runs[Heater]), rtpace.load_policy("rig.npz"), Heater()
    plant.noise = 0
    observation, acted = plant.reset(), (0,)
    for step in range(70):
        expected = told.decide(observation, outputs=acted)
        if step == 66:
            with pytest.raises(rtpace.InputError, match="NaN"):
                troubled.decide([math.nan, 20], outputs=acted)
        else:
            assert troubled.decide(observation, outputs=acted) == pytest.approx(expected, abs=1)
        observation = plant.step(observation, acted := (60,) if 60 <= step < 66 else expected)
    told.forget()
    assert told.decide(observation) == rtpace.load_policy("rig.npz").decide(observation)


def test_set_points_are_checked_as_orders_are(runs, compiled):
    policy, exported = frozen(runs[Heater]), Exported(compiled)
    for one in (policy, exported):
        one.set(degrees=22)
        for value in (21.9, 50.1, math.nan, math.inf):
            with pytest.raises(rtpace.InputError, match="set point"):
                one.set(degrees=value)
    for wanted, words in (({"degrees": 50, "outside": 5}, "tracks degrees"), ({"degrees": "warm"}, "numbers")):
        with pytest.raises(rtpace.InputError, match=words):
            policy.set(**wanted)
    assert exported.library.rig_set(exported.memory, 1, ctypes.c_double(30)) == -1
    assert policy.decide([30, 20]) == exported.decide([30, 20]) == (0,)
    assert rtpace.load_policy("rig.npz").decide([30, 20])[0] > 0


def test_serving_takes_orders_and_counts_a_bad_line_as_a_period(runs):
    policy = frozen_for_a_device(runs[Heater])
    asked = {"observation": [30, 20]}
    lines = [asked, asked | {"set": {"degrees": 48}}, "broken", asked | {"set": {"degrees": 99}}, asked | {"set": [1]}]
    lines += [[51.5, 20], asked, asked | {"outputs": [40]}, asked | {"forget": True, "set": {"degrees": 35}}]
    text = "\n".join(line if line == "broken" else json.dumps(line) for line in lines)
    served = list(answers(policy, io.BytesIO(text.encode())))
    assert [one["action"] and one["action"][0] for one in served[:7]] == [15, 30, 0, 15, 30, None, 0]
    assert [at for at, one in enumerate(served) if "error" in one] == [2, 3, 4, 6]
    assert "at most 50" in served[3]["error"] and "handed over" in served[6]["error"]
    assert 25 <= served[7]["action"][0] <= 55 and served[8] == served[0]


def test_a_schedule_is_left_out_and_each_context_has_its_own_model(compiled):
    scheduled = {"goal.track.degrees": {"schedule": {"0": 33, "300": 40}}}
    run = learn(Heater, "run", 50, plants=[{"context": [1]}, {"context": [2]}], **scheduled)
    assert "holds degrees at 33 until it is set otherwise: it has no clock" in cli("freeze", run, "said.npz").err
    policy, exported = frozen(run), Exported(compiled)
    for context, settled in (((1, 0), 33), ((2, 1), 33), ((3, 0), 20)):
        context, plant = context[: policy.description.layout.contexts], Heater()
        observation = plant.reset()
        policy.forget(), exported.forget()
        for _ in range(80):
            action = policy.decide(observation, context=context)
            assert exported.decide(observation, context=context) == action
            observation = plant.step(observation, action)
        assert plant.degrees == pytest.approx(settled, abs=0.3)


def test_the_papers_learner_freezes_with_a_goal(compiled):
    run = learn(Switch, "run", 400, learner={"algorithm": "concurrent", "local_model": False})
    policy, exported, steps = frozen(run), Exported(compiled), read_run(run).steps["obs"]
    expected = [policy.held.policy.decide(np.array(whole), b"", math.inf, 0, 0) for whole in steps]
    for one in (policy, exported):
        assert [one.decide(whole[:2], outputs=whole[3:]) for whole in steps] == expected
    assert set(expected) == {0, 1}
    assert rtpace.evaluate("rig.npz", plant=Switch, settings=GOAL | {"plant.episode_steps": 5}, episodes=1)["units"]


def test_evaluating_a_run_or_its_file(runs):
    rtpace.freeze(runs[Heater], "rig.npz")
    short = {"plant.episode_steps": 100}
    result = rtpace.evaluate("rig.npz", plant=Heater, settings=GOAL | short, episodes=2)
    assert result == rtpace.evaluate(runs[Heater], plant=Heater, settings=short, episodes=2)
    assert result["episode_returns"][0] < -50 and result["episode_returns"][1] > -10
    with pytest.raises(rtpace.InputError, match=r"give the plant a \[goal\]"):
        rtpace.evaluate("rig.npz", plant=Heater)
    with pytest.raises(rtpace.InputError, match=r"without a schedule for degrees.*'goal.track.degrees=30'"):
        rtpace.evaluate("rig.npz", plant=Heater, settings={"goal.track.degrees.schedule": {0: 30}})


def test_an_endless_plant_is_evaluated_once_by_its_error_and_travel(runs, monkeypatch):
    monkeypatch.setattr("rtpace.runtime.evaluate.ENDLESS_EPISODE_STEPS", 100)
    rtpace.freeze(runs[Heater], "rig.npz")
    result = rtpace.evaluate("rig.npz", plant=Heater, settings=GOAL)
    policy, plant = rtpace.load_policy("rig.npz"), Heater()
    observation, powers, errors = plant.reset(), [0.0], []
    for _ in range(100):
        powers += policy.decide(observation)
        observation = plant.step(observation, powers[-1:])
        errors.append(abs(observation[0] - 35))
    assert result["episodes"] == 1
    assert result["goal"]["mean_error"] == pytest.approx({"degrees": np.mean(errors)})
    assert result["goal"]["travel"] == pytest.approx({"power": np.abs(np.diff(powers)).sum()})
    said = cli("evaluate", "rig.npz", "--plant", write_toml(Heater, GOAL)).out
    assert f"Mean error: degrees {np.mean(errors):.3g}. Travel in an episode: power" in said


def test_a_controller_restores_a_policy_that_still_probes(runs):
    record = read_run(runs[Heater])
    header, publisher = record.header, built_on(record.header.task, record.header.epoch, record.steps[:12])
    publisher.publish()
    for whole in (publisher.whole_snapshot(), Snapshot(1, 1, True, {}, 0, {}, header.epoch)):
        save_policy(Path(), header, whole)
        restore_policy(Path(), held := HeldPolicy(header.epoch))
        assert held.policy.outlook.is_exploring
        np.testing.assert_equal(held.policy.arrays(), whole.arrays)


def test_what_cannot_be_frozen_is_refused(runs):
    assert "another name" in refusal("freeze", runs[Heater], "loop.c")
    unplugged = type("Unplugged", (Heater,), {"share": lambda self, action: 0})
    assert "power has no measurable effect" in refusal("freeze", learn(unplugged(), "run", 130), "rig.npz")


def test_the_c_needs_no_library_and_fits_in_32_kb(runs, program):
    frozen_for_a_device(runs[Heater])
    Path("main.c").write_text('#include "rig.c"\nstruct rig_memory rig;\n')
    subprocess.run([program("cc"), *STRICT, "-Os", "-fno-stack-protector", "-c", "main.c"], check=True)
    needed = subprocess.check_output([program("nm"), "-uj", "main.o"], text=True).split()
    assert set(needed) <= {"memcpy", "memmove", "memset"}  # which a compiler may call by itself
    assert int(subprocess.check_output([program("size"), "main.o"], text=True).split()[9]) < 28_000


def test_a_file_whose_goal_does_not_fit_is_refused(runs):
    policy = rtpace.freeze(runs[Switch], "rig.npz")
    about, goal = policy.description, policy.description.spec.goal
    changes = [{"given": 1}, {"given": 3}, {"levels": ((0.0,),)}, {"period_s": 0}, {"tracks": ()}, {"outputs": ()}]
    changes += [{"tracks": (replace(goal.tracks[0], **one),)} for one in ({"to": math.nan}, {"to": 99}, {"reading": 9})]
    for other in [None, *(replace(goal, **change) for change in changes)]:
        write_policy(replace(policy, description=replace(about, spec=replace(about.spec, goal=other))), Path("rig.npz"))
        with pytest.raises(rtpace.InputError, match="damaged"):
            rtpace.load_policy("rig.npz")
