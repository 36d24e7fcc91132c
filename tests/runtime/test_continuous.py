"""Continuous actions, from the plant through the journal to exports, logs, frozen policies and the report."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from support.box_learner import Follow, Search, Valve, cells_of, overdo
from support.commands import install, refusal, run, steps_of, succeed, write_toml
from support.journals import read_run, sql
from support.pages import Page

import rtpace
from rtpace.config.setup import on_grid, prepare
from rtpace.core.samples import Chooser
from rtpace.device.simulator import SimulatedDevice, actuators_of
from rtpace.policy.serve import answers
from rtpace.transport.wire import BadMessageError, SampleDecoder

SEARCH = {"learner.algorithm": "search"}
GRID = {"learner.algorithm": "concurrent", "metric.radius": 0.5, "metric.lipschitz": 1.0}
GUARDED = {"fallback.controller": overdo, "fallback.limits": {"x": {"high": 0.6, "margin": 0.1}}}


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    install(Search, tmp_path, monkeypatch)


def ran(plant, settings=SEARCH, steps=120, out="run"):
    quick = {"run.virtual": True, "run.steps": steps, "run.update_every": 20, "tce.enabled": False}
    return rtpace.run_plant(plant, out=out, settings=quick | settings).folder


def values_of(folder):
    return read_run(Path(folder)).steps["action_values"]


def replayed(source, plant, settings=SEARCH):
    return read_run(rtpace.replay(source, plant, out=f"replay-{len(list(Path().iterdir()))}", settings=settings).folder)


class Wide(Follow):
    actions = tuple("abcde")
    action_range = ((0,) * 5, (1,) * 5)


class Masked(Valve):
    def allowed_actions(self, observation):
        return [True, True, False]


def test_a_box_needs_an_algorithm_that_takes_one_and_few_dimensions():
    assert prepare(Follow, SEARCH).header.spec.box.high == (2, 20)
    grids = [(Follow, GRID), (Follow, SEARCH | {"plant.action_levels": 3}), (Wide, SEARCH), (Masked, SEARCH)]
    specs = [prepare(*grid).header.spec for grid in grids]
    assert [(spec.box, len(spec.actions)) for spec in specs] == [(None, 9), (None, 9), (None, 243), (None, 3)]


@pytest.mark.slow
def test_the_journal_holds_what_the_plant_got_and_verify_compares_it():
    folder = ran(plant := Follow())
    assert values_of(folder).tolist() == plant.given and len(np.unique(plant.given)) > 150
    assert rtpace.verify(folder).actions == 120
    sql(folder, "UPDATE steps SET action_values_1 = action_values_1 + 1e-9 WHERE sequence = 50")
    with pytest.raises(rtpace.RtpaceError, match="episode 2, step 10 logged action"):
        rtpace.verify(folder)


@pytest.mark.parametrize("value", [np.nan, 20.1])
def test_the_wire_drops_a_value_outside_the_box(value):
    record = read_run(ran(Follow, GUARDED | SEARCH, 20))
    assert len(SampleDecoder(record.header).decode(record.steps.tobytes())) == 20
    steps = record.steps.copy()
    steps["action_values"][3, 1] = value
    with pytest.raises(BadMessageError, match="outside its range"):
        SampleDecoder(record.header).decode(steps.tobytes())


def test_a_fallback_is_clipped_and_not_rounded():
    folder = ran(Follow, GUARDED | SEARCH)
    steps = read_run(folder).steps
    near = steps["obs"][:, 0] > 0.5
    assert near.any() and np.array_equal(steps["chooser"] == Chooser.LIMIT, near)
    assert np.array_equal(steps["mask"][:, 0], ~near)
    assert steps["action_values"][near].tolist() == [[x / 3, 20] for x in steps["obs"][near, 0]]
    assert rtpace.verify(folder).actions == (~near).sum()
    policy = rtpace.freeze(folder, "guarded.npz")
    assert policy.decide([0.55, 0]) is None and len(policy.decide([0.0, 0])) == 2
    assert np.array_equal(replayed(folder, Follow, GUARDED | SEARCH).steps["next_mask"], steps["next_mask"])


@pytest.mark.parametrize("action", [[0.25, 11], "valve=0.25 heat=11"])
def test_a_constant_fallback_is_any_point_of_the_box(action):
    steps = read_run(ran(Follow, SEARCH | {"fallback.action": action, "fallback.when": lambda *_: True}, 5)).steps
    assert steps["action_values"].tolist() == [[0.25, 11]] * 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fallback.action": [0, 21]}, "continuous: valve from -2 to 2, heat from 10 to 20"),
        ({"fallback.action": "off"}, "fallback.action is 'off'"),
        ({"fallback.controller": lambda *_: 1, "fallback.when": lambda *_: True}, "a value for valve, heat"),
        ({"tce.enabled": True, "tce.reference": "grid"}, "plant.action_levels"),
    ],
)
def test_what_does_not_fit_a_box_is_named(settings, message):
    with pytest.raises(rtpace.RtpaceError, match=message):
        ran(Follow, SEARCH | settings)


def test_a_frozen_policy_gives_the_values():
    folder = ran(Follow)
    rtpace.freeze(folder, "best.npz")
    policy, steps = rtpace.load_policy("best.npz"), read_run(folder).steps
    own = steps[cells_of(steps["obs"]) == cells_of(steps["obs"])[0]]
    best, state = own["action_values"][own["reward"].argmax()].tolist(), own["obs"][0].tolist()
    assert policy.decide(state) == tuple(best) and policy.action_names == ("valve", "heat")
    requests = f"{state}\n{json.dumps({'observation': state, 'allowed': [1]})}\n"
    good, bad = json.loads(json.dumps(list(answers(policy, io.BytesIO(requests.encode())))))
    assert good == {"action": best, "values": best} and bad["action"] is None and "continuous" in bad["error"]
    other = write_toml(Follow, {"learner.algorithm": "concurrent"})
    assert rtpace.evaluate("best.npz", plant=other, episodes=2) == rtpace.evaluate(folder, plant=other, episodes=2)


def test_a_policy_on_a_grid_keeps_it_where_the_plant_would_now_get_a_box():
    folder = ran(Valve, GRID)
    rtpace.freeze(folder, "grid.npz")
    of_file = rtpace.evaluate("grid.npz", plant=write_toml(Valve, SEARCH), episodes=2)
    assert of_file == rtpace.evaluate(folder, plant=Valve, episodes=2)


@pytest.mark.parametrize("plant", [Valve, Follow])
@pytest.mark.parametrize("suffix", ["csv", "npz", pytest.param("parquet", marks=pytest.mark.slow)])
def test_an_export_carries_the_values_back(plant, suffix):
    folder = ran(plant := plant(), steps=40)
    for _ in range(2):  # it knows its own file again
        rtpace.export(folder, f"steps.{suffix}")
    assert steps_of(folder)["action_0"].tolist() == [values[0] for values in plant.given]
    assert replayed(f"steps.{suffix}", plant).steps["action_values"].tolist() == plant.given


def test_an_mcap_names_the_values():
    reader = pytest.importorskip("mcap.reader")
    rtpace.export(ran(plant := Follow(), steps=10), "steps.mcap")
    with Path("steps.mcap").open("rb") as file:
        messages = reader.make_reader(file).iter_messages()
        actions = [json.loads(message.data)["action"] for _, _, message in messages]
    assert actions == [{"valve": valve, "heat": heat} for valve, heat in plant.given]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Valve, Follow])
def test_a_run_on_a_grid_and_its_export_teach_a_box(kind):
    folder = ran(
        plant := kind(), GRID | {"fallback.action": kind.action_range[0], "fallback.when": lambda o, _: o[0] > 0}
    )
    rtpace.export(folder, "grid.csv")
    for source in (folder, "grid.csv"):
        assert replayed(source, kind).steps["action_values"].tolist() == plant.given
    primed = ran(kind, SEARCH | {"learner.prior": [str(folder.resolve())]}, 1, "primed")
    assert values_of(primed)[:120].tolist() == plant.given


def test_a_box_teaches_a_grid_only_within_the_tolerance():
    folder = ran(plant := Valve())
    with pytest.raises(rtpace.InputError, match=r"not within log\.action_tolerance of an action's value \(-2; 0; 2\)"):
        replayed(folder, Valve, GRID)
    rounded = replayed(folder, Valve, GRID | {"log.action_tolerance": 0.5}).steps["action"]
    assert rounded.tolist() == [round(valve / 2) + 1 for (valve,) in plant.given]
    with pytest.raises(rtpace.InputError, match="other actions"):
        replayed(folder, type("Valve", (Valve,), {"actions": ("fan",)}))


@pytest.mark.slow
def test_tables_and_event_logs_give_values():
    Path("series.csv").write_text("x,valve,reward\n0.1,-1,-1\n0.2,2.001,-1\n0.3,0.25,-1\n0.4,,\n")
    assert replayed("series.csv", Valve).steps["action_values"].tolist() == [[-1], [2], [0.25]]
    changes = [("x", "0.1 0.2 0.3"), ("action", "-1 0.5 0.75"), ("reward", "-1 -2 -3")]
    rows = [f"{name},{value},{time_s}\n" for name, own in changes for time_s, value in enumerate(own.split())]
    Path("events.csv").write_text("signal,value,time\n" + "".join(rows))
    assert replayed("events.csv", Valve, SEARCH | {"run.rate_hz": 1}).steps["action_values"].tolist() == [[-1], [0.5]]
    for actions, message in (("0.5 2.5 0", r"line 3.*valve from -2 to 2"), ("0 1 2", "could be indices or values")):
        Path("bad.csv").write_text("x,action,reward\n" + "".join(f"0,{action},-1\n" for action in actions.split()))
        with pytest.raises(rtpace.InputError, match=message):
            replayed("bad.csv", Valve)


def test_agreement_is_within_a_tenth_of_the_range():
    actions = np.array([1.0, 1.3, 1.5, -2.0])
    log = {"obs": np.zeros(4), "action": actions, "reward": -np.arange(4.0), "next_obs": np.zeros(4)}
    what_if = rtpace.replay(log, Valve, out="log", settings=SEARCH | {"run.delay": 0}).summary["replay"]["what_if"]
    assert what_if["agreement"] == 0.5
    assert what_if["actions"][3] == {"name": "valve≈1", "logged": 0.5, "picked": 1.0, "unknown": 0.0}


@pytest.mark.slow
def test_a_folder_keeps_its_kind_of_action():
    box, grid = (
        run(write_toml(Follow, own), "--steps", 40, "--rate", 1000, "--no-tce").folder for own in (SEARCH, GRID)
    )
    succeed("run", box, "--resume", "--steps", 140)
    assert rtpace.verify(box).actions == 140
    assert "actions are continuous" in refusal("run", box, "--resume", "--algorithm", "concurrent")
    fewer = write_toml(Follow, SEARCH | {"plant.action_levels": 2, "run.steps": 200})
    assert '"continuous, valve from' in refusal("run", fewer, "--resume", "--out", box)
    succeed("run", grid, "--resume", "--steps", 60, "--algorithm", "search")
    assert len(steps_of(grid)["action"]) == 60


def test_a_simulated_device_has_named_actions():
    setup = on_grid(prepare(plant := Valve(), SEARCH))
    device = SimulatedDevice(setup.stations[0], setup.header, actuators_of(setup, "valve=2", {}, {}))
    device.tick(0), device.tick(1)
    assert plant.given == [[2]]


@pytest.mark.slow
def test_it_runs_in_real_time_and_the_report_shows_values():
    result = run(write_toml(Follow, SEARCH | GUARDED), "--steps", 800, "--rate", 1000, "--explore-steps", 500)
    summary, values = result.summary, values_of(result.folder)
    assert (summary["samples"]["lost"], summary["tce"]["reference"]) == (0, "learned")
    assert rtpace.verify(result.folder).actions > 400
    page = Page.of_file(rtpace.write_report(result.folder))
    assert page.series("episodes", "heat")[1][:20] == pytest.approx(values[:20, 1])
    heat = np.array(page.charts["policy2"]["data"][0]["z"], float)[:, :12]  # where the fallback does not act
    assert np.nanmean(heat[:6]) < 13 and np.nanmean(heat[-6:]) > 17


def test_a_study_refuses_to_score_boxes_beside_grids():
    study = "study", write_toml(Valve, SEARCH), "--steps", 60, "--seeds", 1
    mixed = "--vary", "learner.algorithm=search,concurrent"
    assert "continuous actions and others a grid" in refusal(*study, *mixed)
