"""A command replaces only what rtpace wrote as that same kind, and a file is whole or absent."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, succeed

import rtpace
from rtpace.core.errors import InputError
from rtpace.host.whole_files import FileKind, expendable, replacing, write_bytes

MINE = b"my only copy\n"
QUICK = {"run.virtual": True, "run.steps": 30, "tce.enabled": False}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    fleet = {"plants": [{"context": [0]}, {"context": [1]}]}
    return rtpace.run_plant("chain", out=tmp_path_factory.mktemp("done"), settings=QUICK | fleet).folder


def is_kept(name, *command):
    before = Path(name).read_bytes()
    return name in refusal(*command) and Path(name).read_bytes() == before and not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.parquet", "a.mcap", "a.html"])
def test_only_an_earlier_one_is_replaced(done, name):
    if library := {"a.parquet": "pyarrow", "a.mcap": "mcap"}.get(name):
        pytest.importorskip(library)
    command = ("report", done, "--out", name) if name == "a.html" else ("export", done, name)
    Path(name).write_bytes(MINE)
    assert is_kept(name, *command)
    Path(name).write_bytes(b"")
    succeed(*command)
    Path(name).chmod(0o600)
    first = Path(name).stat()
    succeed(*command)
    assert Path(name).stat().st_ino != first.st_ino and Path(name).stat().st_mode == first.st_mode


def test_files_of_the_same_format_are_not_taken_for_exports(done):
    succeed("freeze", done, "policy.npz")
    np.savez("data.npz", observations=np.zeros(3), rewards=np.zeros(3))
    succeed("export", done, "steps.csv")
    header, rows = Path("steps.csv").read_text().split("\n", 1)
    Path("annotated.csv").write_text(f"{header},remark\n{rows}")
    Path("similar.csv").write_text("plant,episode,step,obs_0,action,reward,next_obs_0,terminated,truncated,time_s\n")
    for name in ("policy.npz", "data.npz", "annotated.csv", "similar.csv"):
        assert is_kept(name, "export", done, name)
    succeed("export", done, "steps.npz")
    assert is_kept("steps.npz", "freeze", done, "steps.npz")
    Path("notes.html").write_text('<!doctype html>\n<html lang="en">\n<head>\n<title>Notes · rtpace</title>\n<style>')
    assert is_kept("notes.html", "report", done, done, "--out", "notes.html")


def test_a_parquet_file_of_the_users_is_kept(done):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"reward": [1.0]}), "mine.parquet")
    assert is_kept("mine.parquet", "export", done, "mine.parquet")


def test_links_are_neither_cut_nor_followed(done):
    Path("link.csv").symlink_to("elsewhere.csv")
    Path("heater.py").symlink_to("elsewhere.py")
    assert "link to elsewhere.csv" in refusal("export", done, "link.csv")
    assert "heater.py" in refusal("init")
    assert sorted(os.listdir()) == ["heater.py", "link.csv"] and Path("link.csv").is_symlink()


@pytest.mark.parametrize("name", ["metric.toml", "summary.json", "last-snapshot.npz", "journal.sqlite"])
def test_a_run_does_not_start_where_it_would_overwrite(name):
    Path("out").mkdir()
    Path("out", name).write_bytes(MINE)
    assert "out" in refusal("run", "chain", "--virtual", "--out", "out")
    assert [path.read_bytes() for path in Path("out").iterdir()] == [MINE]


@pytest.mark.parametrize("name", ["journal", "checkpoints", "scores"])
def test_a_run_does_not_start_where_one_of_its_folders_is_in_use(name):
    Path("out", name).mkdir(parents=True)
    Path("out", name, "mine").write_bytes(MINE)
    assert "is in use" in refusal("run", "chain", "--virtual", "--steps", 5, "--out", "out")
    assert os.listdir("out") == [name]


def test_scoring_keeps_a_summary_of_the_users(done):
    shutil.copytree(done, "copy")
    Path("copy/summary.json").write_text('{"format": 1, "remark": "mine"}')
    assert is_kept("copy/summary.json", "score", "copy")


@pytest.mark.slow
def test_a_study_keeps_what_the_user_put_in_its_folder():
    command = ("study", "chain", "--episodes", 2, "--seeds", 1, "--jobs", 1, "--keep-runs", "--out", "study")
    Path("study/.running").mkdir(parents=True)
    assert "not empty" in refusal(*command)
    Path("study/.running").rmdir()
    succeed(*command)
    for name in ("study/study.html", "study/runs.csv", "study/study.json"):
        ours = Path(name).read_bytes()
        Path(name).write_bytes(MINE)
        assert is_kept(name, *command)
        Path(name).write_bytes(ours)
    (kept,), (result,) = Path("study/runs").iterdir(), Path("study/results").iterdir()
    (kept / "policy.npz").write_bytes(MINE)
    result.write_text("{")
    succeed(*command)
    assert (kept / "policy.npz").read_bytes() == MINE and rtpace.load_run(kept).summary


def test_content_is_on_the_disk_before_its_name_is(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, os.listdir())))
    with replacing(Path("new")) as scratch:
        scratch.write_bytes(b"whole")
    assert synced == [(Path("new").stat().st_ino, [scratch.name]), (Path().stat().st_ino, ["new"])]


def test_only_expendable_files_do_not_wait_for_the_disk(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    with expendable():
        write_bytes(Path("scratch"), b"whole")
    assert (synced, Path("scratch").read_bytes()) == ([], b"whole")
    write_bytes(Path("result"), b"whole")
    assert synced


def test_a_file_that_appears_meanwhile_is_kept():
    with (
        pytest.raises(InputError, match="not ours"),
        replacing(Path("a"), FileKind("ours", lambda _: False)) as scratch,
    ):
        scratch.write_bytes(b"ours")
        Path("a").write_bytes(MINE)
    assert [path.read_bytes() for path in Path().iterdir()] == [MINE]
