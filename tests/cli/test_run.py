"""A run's files, and the commands that read them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import toy_plants as toys
from support.commands import cli, refusal, run, steps_of, succeed, write_toml
from support.journals import sql

import rtpace
from rtpace.journal.run_folder import make_run_folder

SHORT = ("--virtual", "--steps", 350)


def test_a_virtual_run_is_a_function_of_its_settings_and_seed():
    def outcome(seed):
        result = run("pendulum", *SHORT, "--plants", 2, "--delay", 5, "--seed", seed, "--set", "tce.reference=learned")
        succeed("export", result.folder, "steps.csv")
        return result.summary, Path("steps.csv").read_bytes()

    first, again, other = outcome(7), outcome(7), outcome(8)
    assert first == again
    assert first[1] != other[1]


def test_the_summary_says_what_the_steps_say():
    result = run("chain", *SHORT, "--delay", 4, "--set", "tce.epsilon=0.25")
    summary, steps = json.loads((result.folder / "summary.json").read_text()), steps_of(result.folder)
    assert summary == result.summary
    expected = {"format": 1, "status": "done", "steps": 350, "episodes": 3, "gamma": 0.95, "ticks": None}
    assert summary.items() >= expected.items()
    assert summary["episode_returns"] == pytest.approx(steps["reward"][:300].reshape(3, 100).sum(axis=1))
    updating = steps["updating"].sum()
    assert summary["samples"].items() >= {"produced": 350, "processed": 350, "updating": updating, "lost": 0}.items()
    pairs = set(zip(steps["obs_0"], steps["action"], strict=True))
    assert (summary["learner"]["units"], summary["learner"]["converged"]) == (len(pairs), True)
    assert steps["snapshot"].max() <= summary["learner"]["snapshots"] <= updating
    assert summary["delay"].keys() >= {"steps", "stale_steps", "per_sample"}
    assert summary["delay"]["per_sample"].keys() == {"p50", "mean", "p99", "max"}
    tce, delayed = summary["tce"], steps["delay_step"] == 1
    assert (tce["epsilon"], tce["reference"], tce["suboptimal_steps"]) == (0.25, "exact", (steps["tce"] > 0).sum())
    parts = [steps["tce"].sum(), steps["tce"][delayed].sum(), steps["tce"][~delayed].sum()]
    assert [tce["total"], tce["on_delay_steps"], tce["on_other_steps"]] == pytest.approx(parts)
    assert tce["standard_error"] > 0
    assert tce["delay_bound"] > tce["on_delay_steps"] > 0


def test_returns_are_in_order_of_completion_and_in_the_plants_own_reward():
    fleet = "plants=[{rate_hz=1}, {rate_hz=3.1}]"
    result = run("hiv", "--virtual", "--update-every", 100, "--episodes", 2, "--no-tce", "--set", fleet)
    steps = steps_of(result.folder)
    order = [(1, 0), (1, 1), (0, 0), (0, 1)]
    returns = [steps["reward"][(steps["plant"] == plant) & (steps["episode"] == n)].sum() for plant, n in order]
    assert result.summary["episode_returns"] == pytest.approx(returns)
    assert min(returns) > 1e6  # the learner was fed logarithms


def test_the_export_has_its_columns_with_whole_numbers_written_as_such():
    folder = run("chain", *SHORT, "--no-tce").folder
    succeed("export", folder, "steps.csv")
    names, *rows = (line.split(",") for line in Path("steps.csv").read_text().splitlines())
    assert ",".join(names) == (
        "plant,episode,step,obs_0,action,reward,next_obs_0,terminated,truncated,time_s,snapshot,updating,delay_step,tce"
    )
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    assert columns["step"] == tuple(str(t % 100) for t in range(350))
    assert columns["episode"] == tuple(str(t // 100) for t in range(350))
    assert columns["truncated"] == tuple("1" if t % 100 == 99 else "0" for t in range(350))
    assert columns["next_obs_0"][:99] == columns["obs_0"][1:100]
    assert set(columns["obs_0"]) <= set("01234567")
    assert set(columns["action"]) == set(columns["updating"]) == set(columns["delay_step"]) == {"0", "1"}
    assert (set(columns["terminated"]), set(columns["tce"])) == ({"0"}, {""})


def test_the_export_holds_the_plants_own_observations_to_the_last_digit():
    folder = run("hiv", "--virtual", "--steps", 20, "--no-tce").folder
    steps = steps_of(folder)
    assert [steps[f"obs_{index}"][0] for index in range(6)] == [163573, 5, 11945, 46, 63919, 24]
    assert [(value,) for value in steps["next_obs_4"]] == sql(folder, "SELECT next_obs_4 FROM steps ORDER BY sequence")


def test_the_plan_goes_to_stderr_and_the_result_to_stdout():
    reply = cli("run", "chain", *SHORT)
    assert "Horizon: 20 steps" in reply.err
    assert all(word in reply.out for word in ("350 steps", "stale policy", "TCE", "runs"))


def test_steps_replaces_a_presets_episodes_and_both_together_end_at_the_first():
    short = ("--virtual", "--no-tce", "--set", "plant.episode_steps=2")
    assert run("chain", *short, "--steps", 301).summary["steps"] == 301
    assert run("chain", *short, "--steps", 301, "--episodes", 4).summary["steps"] == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("UPDATE steps SET action = 1 - action WHERE sequence = 349", "episode 3, step 49 logged action"),
        ("UPDATE steps SET action = 1 - action WHERE sequence = 0", "episode 0, step 0 logged action"),
        ("UPDATE steps SET action = 9 WHERE sequence = 200", "logged action 9|cannot be learned from"),
        ("UPDATE steps SET reward = 1 - reward WHERE sequence = 0", "snapshot 1 "),
        ("UPDATE steps SET snapshot = 9999 WHERE sequence = 5", "never published"),
        ("UPDATE snapshots SET digest = digest + 1 WHERE number = 7", "snapshot 7 "),
    ],
)
def test_verify_names_what_was_altered(change, complaint):
    folder = run("chain", *SHORT, "--delay", 2, "--no-tce").folder
    assert "350 actions" in succeed("replay", folder, "--verify")
    sql(folder, change)
    assert any(text in refusal("replay", folder, "--verify", status=1) for text in complaint.split("|"))


def test_evaluate_runs_the_learned_policy_and_changes_nothing():
    folder = run("chain", "--virtual", "--update-every", 50, "--episodes", 30, "--no-tce").folder
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    result = json.loads(succeed("evaluate", folder, "--episodes", 50, "--json"))
    # Always going right is optimal. Its return is the expected number of steps spent in the last state.
    moves = 0.6 * np.eye(8, k=1) + 0.1 * np.eye(8, k=-1)
    moves += np.diag(1 - moves.sum(axis=1))
    optimal = sum(np.linalg.matrix_power(moves, t)[0, 7] for t in range(100))
    assert result["mean_return"] == pytest.approx(np.mean(result["episode_returns"]))
    assert abs(result["mean_return"] - optimal) < 4 * result["standard_error"] < 6
    assert result == rtpace.evaluate(folder, episodes=50) != rtpace.evaluate(folder, episodes=50, seed=1)
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_evaluate_does_not_explore():
    # After one step, one action has a unit. Optimism would now try any other.
    settings = {"run.virtual": True, "run.steps": 1, "metric.radius": 0.1, "metric.lipschitz": 1.0}
    result = run(write_toml(toys.Aim, settings))
    assert rtpace.evaluate(result.folder, episodes=5)["episode_returns"] == result.summary["episode_returns"] * 5


def test_score_gives_later_what_the_run_would_have():
    scored, unscored = run("chain", *SHORT), run("chain", *SHORT, "--no-tce")
    assert unscored.summary["tce"] is None
    assert json.loads(succeed("score", unscored.folder, "--json")) == scored.summary
    assert json.loads((unscored.folder / "summary.json").read_text()) == scored.summary
    assert steps_of(unscored.folder)["tce"].tolist() == steps_of(scored.folder)["tce"].tolist()


@pytest.mark.parametrize("kept", ["journal.sqlite", "summary.json"])
def test_out_never_overwrites_a_run(kept):
    Path("taken").mkdir()
    original = Path(shutil.copy(run("chain", *SHORT).folder / kept, "taken")).read_bytes()
    assert "already holds a run" in refusal("run", "chain", *SHORT, "--out", "taken")
    assert [path.read_bytes() for path in Path("taken").iterdir()] == [original]


def test_runs_started_in_the_same_second_get_their_own_folders():
    folders = [make_run_folder(None, "chain").as_posix() for _ in range(10)]
    assert len(set(folders)) == 10 and all(re.fullmatch(r"runs/chain-\d{8}-\d{6}(-\d+)?", name) for name in folders)
    assert any(f"{name}-3" in folders for name in folders)
