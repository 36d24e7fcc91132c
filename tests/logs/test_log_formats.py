"""Logs of ready transitions, in each format and as people save them."""

import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as arrow
import pytest
from pyarrow import parquet
from support.commands import refusal, succeed
from support.log_files import HEADER, ROWS, lines, read, steps, table, write

import rtpace
from rtpace.config.setup import prepare
from rtpace.logs.formats import text

CLEAN = lines([HEADER, *ROWS])
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def with_column(index, cells):
    return lines([HEADER, *([*row[:index], cell, *row[index + 1 :]] for row, cell in zip(ROWS, cells, strict=True))])


def message(content, *options, name="log.csv", plant="pendulum"):
    return refusal("replay", write(name, content), "--plant", plant, "--dry-run", *options)


SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lines([f'"{cell}"'.replace(".", ",") for cell in row] for row in [HEADER, *ROWS]),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "case and spaces": CLEAN.title().replace("_", " ").replace(",", ", "),
    "reordered, with extras": lines([*row[::-1], '"a, ""b""\nc"', "x"] for row in [HEADER, *ROWS]),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n"),
    "title": 'sep=,\nRig 7, "action" log\nTime,12:00\n\n' + CLEAN,
    "words for flags": with_column(7, ["FALSE", "false", "TRUE", "No"]),
    "action names": with_column(2, ["left", "RIGHT", " none", "right"]),
    "action values": with_column(2, [-50, "50.0", 0, 50.01]),
    "no final line break": CLEAN.rstrip(),
    "no line break after a number": lines(
        [*row, 10 + number] if number else [*row, "episode"] for number, row in enumerate([HEADER, *ROWS])
    ).rstrip(),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "gzip": gzip.compress(CLEAN.encode()),
    "Latin-1 in an unused column": lines([*row, "°C"] for row in [HEADER, *ROWS]).encode("latin-1"),
    "sample file": lines(
        [["obs_0", "obs_1", "action", "reward", "next_obs_0", "next_obs_1", "terminated", "truncated"], *ROWS]
    ),
    "brackets": lines([["obs[0]", "obs[1]", *HEADER[2:4], "next_obs[0]", "next_obs[1]", *HEADER[6:]], *ROWS]),
    "JSON above the header": '{"rig": 7}\n' + CLEAN,
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "aligned with spaces": "# " + lines([f"{cell:>20}" for cell in row] for row in [HEADER, *ROWS]).replace(",", " "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "remarks between rows": CLEAN.replace("\n1.5", "\n# door opened,3\n1.5"),
    "a row of units": lines([HEADER, ["rad", "rad/s", "", "-", "rad", "rad/s", "", ""], *ROWS]),
    "names of groups": lines([["Before", *[""] * 3, "After", *[""] * 3], HEADER, *ROWS]),
    "a separator after the data alone": lines([HEADER, *([*row, ""] for row in ROWS)]),
    "a comment on one row": lines([[*HEADER, "Comment"], *ROWS[:3], [*ROWS[3], "door opened"]], "\t"),
    "JSON Lines": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS),
    "JSON Lines with lists": "".join(
        json.dumps({"obs": r[:2], "action": r[2], "reward": r[3], "next_obs": r[4:6], "timeout": bool(r[7])}) + "\n"
        for r in ROWS
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(way):
    assert steps(write("log.txt", SAVED[way])) == ROWS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (with_column(0, [1, "abc", 1, 1]), "log.csv, line 3, column 'angle': 'abc' is not a finite number"),
        (with_column(1, [1, 1, "NaN", 1]), "line 4, column 'angular_speed': 'NaN'"),
        (with_column(4, [1, 1, 1, ""]), "line 5, column 'next_angle': it is empty"),
        (with_column(2, [0, 1, 2, 3]), "line 5, column 'action': '3' is not an action's index"),
        (with_column(2, [-50, 50, 0, 31]), "line 5, column 'action': '31' is not within log.action_tolerance"),
        (with_column(2, [0, 0, 0, 0]), "could be indices or values"),
        (with_column(3, [0, 7, 0, 0]), "line 3, column 'reward': '7' is outside the plant's reward_range [0, 1]"),
        (with_column(6, [0, 1, 0, 0]), "line 3, column 'terminated': '1' ends a plant that cannot terminate"),
        (with_column(7, [0, 2, 0, 0]), "line 3, column 'truncated': '2' is not 0, 1, true or false"),
        (with_column(0, [1, "2,5", 1, 1]), "line 3, after column 'truncated': the row has 9 cells"),
        (with_column(0, [1, '"2"5', 1, 1]), "line 3: its quotes do not match"),
        (CLEAN[:-12], "line 5, column 'next_angular_speed': the row has 5 cells"),
        (lines(row[::-1] for row in [HEADER, *ROWS])[:-2], "line 5, column 'angle': '-3.' may be cut off"),
        (SAVED["decimal commas"].replace("3,125", "3.125"), "line 2, column 'angle': '3.125' is not a finite number"),
        (lines([HEADER, ["1.250", 0, 1, 0, 0, 0, 0, 0]], ";"), "'1.250' could be a fraction or thousands"),
        (CLEAN.replace("angular_speed", "omega"), "no column for angular_speed"),
        (CLEAN.replace("next_angle", "x"), "no column for next_angle"),
        (lines([*row, row[3]] for row in [HEADER, *ROWS]), "2 columns for reward"),
        (SAVED["sample file"].replace("terminated", "obs_2"), "a column obs_2"),
        (bytes(range(256)) * 9, "it is not text"),
        (lines(ROWS), "it has no header row, and line 1 has 8 cells ('3.125', "),
        (lines([[*HEADER[:3], "torque", *HEADER[3:]], *ROWS]), "its header has 9 names"),
        (lines([HEADER, *([7, *row] for row in ROWS)]), "and line 2 has 9 cells"),
        (lines([HEADER]), "no rows"),
        (lines([HEADER]) + '"', "line 2: its quotes do not match"),
        ("", "empty"),
        (gzip.compress(CLEAN.encode())[:-12], "the gzip is cut off"),
        (SAVED["JSON Lines"][:-20], "line 4, column"),
        (SAVED["JSON Lines"].replace("0.5,", "null,"), "line 1"),
        ("# rig 7\n" + SAVED["JSON Lines"], "line 1, column 1: it is cut off, or not a JSON object"),
        (json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1), "one JSON document"),
        (CLEAN + lines([[*HEADER, "time"], [*ROWS[0], 0]]), "line 6, after column 'truncated'"),
        ("a,b\n" + "1" * 3_000_000, "line 2 is over the limit"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_for_certain_is_named(content, expected):
    assert expected in message(content)


def test_bad_rows_are_skipped_only_when_asked_and_then_counted():
    log = write("log.csv", with_column(0, [3.125, "?", 1.5, -3.0]) + "1,2")
    records, account = read(log, settings={"log.skip_bad_rows": True})
    assert records["obs"][:, 0].tolist() == [3.125, 1.5, -3.0]
    assert account["dropped"] == {"bad, and skipped": 2}
    printed = succeed("replay", log, "--plant", "pendulum", "--dry-run", "--skip-bad-rows")
    assert "3 steps, from 5 rows" in printed and "line 3, column 'angle'" in printed and "line 6" in printed


def test_rows_above_the_header_are_not_passed_over_in_silence():
    assert read(write("log.csv", CLEAN))[1]["notes"] == []
    assert "starts on line 5" in read(write("log.csv", lines(ROWS) + CLEAN))[1]["notes"][0]


def test_a_mapping_names_columns_and_actions():
    log = write("log.csv", with_column(2, "LRNR").replace("angle", "θ (rad)").replace("reward", "score"))
    mapping = {"log.columns": {"angle": "θ (rad)", "reward": "Score"}}
    assert steps(log, settings={**mapping, "log.actions": {"L": "left", "N": "none", "R": "right"}}) == ROWS
    assert "names 'rewrd', but it has no such column" in message(CLEAN, "--column", "reward=rewrd")
    assert "log.columns.angel" in message(CLEAN, "--column", "angel=angle")


class Signed(rtpace.Plant):
    observations, actions, reward_range = ("x",), ("go -1", "go 1"), (0, 1)

    def reset(self, rng):
        return [0]

    def step(self, observation, action, rng):
        return observation, 0, False


def test_a_sign_in_an_actions_name_is_part_of_it():
    log = write("log.csv", "x,action,reward,next_x\n0,GO -1,0,0\n0,GO 1,0,0\n")
    assert read(log, Signed)[0]["action"].tolist() == [0, 1]


def test_done_is_not_guessed_for_a_plant_that_can_terminate():
    pytest.importorskip("gymnasium")
    log = "obs,action,reward,next_obs,done\n14,2,1,15,1\n"
    assert "log.columns.terminated=done" in message(log, plant="gym:FrozenLake-v1")
    assert steps(write("a.csv", log), "gym:FrozenLake-v1", {"log.columns.terminated": "done"}) == [[14, 2, 1, 15, 1, 0]]
    assert "not a state's index" in message(
        log.replace("15", "16"), "--column", "terminated=done", plant="gym:FrozenLake-v1"
    )


def test_an_action_may_have_several_numbers():
    gymnasium = pytest.importorskip("gymnasium")

    class Hovercraft(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Box(-1, 1, (2,))

        def reset(self, seed=None, options=None):
            return np.zeros(1, np.float32), {}

    settings = {"plant.reward_range": [0, 1], "plant.episode_steps": 9, "metric.radius": 1, "metric.lipschitz": 1}
    pushes = [(-1, 1), (1, 1), (0, -1)]
    log = {"observations": [0, 1, 2], "actions": pushes, "rewards": [0, 0, 0], "next_observations": [1, 2, 3]}
    values = prepare(Hovercraft(), settings).header.spec.action_values
    assert [values[action] for action in read(log, Hovercraft(), settings)[0]["action"]] == pushes
    with pytest.raises(rtpace.InputError, match="'is_terminal' may mark where episodes end"):
        read({**log, "is_terminal": [0, 0, 1]}, Hovercraft(), settings)


def test_the_fast_reader_of_decimal_commas_keeps_names_and_refuses_points(monkeypatch):
    monkeypatch.setattr(text, "_PASSAGE_CHARACTERS", 600)
    monkeypatch.setattr(text, "_READ_CHARACTERS", 100)
    rows = [[*(str(cell).replace(".", ",") for cell in row), "a.b,c"] for row in ROWS * 50]
    records, account = read(write("log.csv", lines([[*HEADER, "plant"], *rows], ";")))
    assert table(records) == ROWS * 50 and account["plants"] == {"0": "a.b,c"}
    rows[150][0] = "1.250"
    assert "line 152, column 'angle'" in message(lines([[*HEADER, "plant"], *rows], ";"))


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_and_the_careful_reader_agree_on_values_and_line_numbers(seed, monkeypatch):
    monkeypatch.setattr(text, "_PASSAGE_CHARACTERS", 600)
    monkeypatch.setattr(text, "_READ_CHARACTERS", 100)
    rng = np.random.default_rng(seed)
    content, expected, bad_lines = lines([[*HEADER, "remark"]]), [], []
    for _ in range(400):
        row = [*rng.normal(size=2).tolist(), int(rng.integers(3)), 1, *rng.normal(size=2).tolist(), 0, 0]
        twist = rng.integers(120)
        if twist < 4:
            bad_lines.append(content.count("\n") + 1)
            content += lines([[[*row, "", ""], row, ["inf", *row[1:], ""], ['"2"5', *row[1:], ""]][twist]])
        else:
            content += lines([[*row, {4: '"two\nlines"', 5: '"a, b"'}.get(twist, "ok")]])
            content += {6: "\n", 7: ",,,,,,,,\n"}.get(twist, "")
            expected.append(row)
    log = write("log.csv", content)
    records, account = read(log, settings={"log.skip_bad_rows": True})
    assert table(records) == expected and account["rows"] == 400
    named = account["bad_rows"]
    assert [int(fault.split()[1].rstrip(",:")) for fault in named] == bad_lines[:5]


def arrays():
    table = np.array(ROWS)
    return {
        "observations": table[:, :2].copy(),
        "actions": table[:, 2:3].astype(np.int8),
        "rewards": table[:, 3].astype(np.float32),
        "next_observations": np.asfortranarray(table[:, 4:6]),
        "terminals": table[:, 6] > 0,
        "timeouts": table[:, 7],
    }


def test_arrays_and_npz():
    np.savez_compressed("log.npz", **arrays(), gamma=0.9, infos=np.array([{}], object))
    assert steps("log.npz") == steps(arrays()) == steps({name: a.tolist() for name, a in arrays().items()}) == ROWS
    with pytest.raises(rtpace.InputError, match="differ in length"):
        steps({**arrays(), "rewards": [0, 1]})
    with pytest.raises(rtpace.InputError, match="row 2, column 'rewards'"):
        steps({**arrays(), "rewards": [0, 1, np.nan, 0]})
    np.savez("pickled.npz", **{**arrays(), "rewards": np.array([0, 0, 0, 0], object)})
    assert "never loaded" in refusal("replay", "pickled.npz", "--plant", "pendulum")
    assert "cut off" in message(open("log.npz", "rb").read()[:-50], name="cut.npz")  # noqa: SIM115


def test_parquet_with_lists_names_and_nulls():
    columns = {name: array.tolist() for name, array in arrays().items()}
    columns["actions"] = arrow.array(["left", "right", "none", "right"]).dictionary_encode()
    parquet.write_table(arrow.table(columns), "log.parquet", row_group_size=3)
    assert steps("log.parquet") == ROWS
    parquet.write_table(arrow.table({**columns, "terminals": [False, None, False, False]}), "null.parquet")
    assert "row 1, column 'terminals': it is empty" in refusal("replay", "null.parquet", "--plant", "pendulum")
    assert "not Parquet" in message(CLEAN, name="text.parquet")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    assert "rtpace[minari]" in refusal("replay", "minari:rig-v0", "--plant", "pendulum")


def workbook(name, **sheets):
    """A tuple in a cell is a day number, which is shown as a date."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="1"><v>{value[0]}</v></c>' if isinstance(value, tuple) else f"<c><v>{value}</v></c>"

    with zipfile.ZipFile(name, "w") as book:
        listed, links = "", ""
        for title, rows in sheets.items():
            data = "".join(f'<row r="{r}">{"".join(map(cell, row))}</row>' for r, row in enumerate(rows, 1))
            book.writestr(f"xl/worksheets/{title}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
            listed += f'<sheet name="{title}" r:id="{title}"/>'
            links += f'<Relationship Id="{title}" Type="{OFFICE}/worksheet" Target="worksheets/{title}.xml"/>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{OFFICE}"><sheets>{listed}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr(
            "xl/styles.xml", '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>'
        )
        main = f'<Relationship Id="book" Type="{OFFICE}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
    return name


def test_a_workbook_is_read_from_the_sheet_that_has_the_log():
    records, account = read(workbook("log.xlsx", Notes=[["Rig", 7]] * 9, Empty=[], Data=[["Trial"], [], HEADER, *ROWS]))
    assert table(records) == ROWS and "only 'Data' is read" in account["notes"][0]
    bad = workbook("bad.xlsx", Data=[[], [], HEADER, *ROWS, ["?", *ROWS[0][1:]]])
    assert "row 8, column 'angle': '?'" in refusal("replay", bad, "--plant", "pendulum")
    assert "not a workbook" in message(CLEAN, name="text.xlsx")
    rows = [[(45720 + second / 86400,), second, 0, 1, 0] for second in (-10, 0, 10, 30, 40)]
    dated = workbook("dated.xlsx", Data=[["Wann", *HEADER[:4]], *rows])
    assert [step[0] for step in steps(dated, settings={"run.rate_hz": 0.1})] == [-10, 0, 30]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_names_keep_their_accents(encoding, pack):
    content = lines([[*HEADER, "plant"], *([*row, "Küche"] for row in ROWS * 80)]).replace("angle", "Höhe (°)")
    records, account = read(
        write("log.csv", pack(content.encode(encoding))), settings={"log.columns.angle": "Höhe (°)"}
    )
    assert table(records) == ROWS * 80 and account["plants"] == {"0": "küche"}


def test_columns_can_be_named_by_their_numbers():
    numbers = {"log.columns": {name: number for number, name in enumerate(HEADER, 1)}}
    for content in (lines(ROWS), "Booting\n" + lines(ROWS, " "), lines([["x"] * 8, *ROWS]), lines([HEADER[1:], *ROWS])):
        assert steps(write("log.csv", content), settings=numbers) == ROWS
    twice = lines([[*HEADER, "reward"], *([*row, 0.25] for row in ROWS)])
    assert "--set log.columns.reward=4 or --set log.columns.reward=9" in message(twice)
    assert [step[3] for step in steps("log.csv", settings={"log.columns.reward": 9})] == [0.25] * 4
    assert "no such column" in message(CLEAN, "--column", "reward=9")


@pytest.mark.parametrize(
    "above",
    [
        "Logger\t\nChannels\t2\t\nDate\t2025/03/24\t2025/03/24\nTime\t10:00:00.5\t10:00:00.5\n"
        "X_Dimension\tTime\tTime\nX0\t0.0\t0.0\nDelta_X\t1.0\t1.0\n***End***\t\t\nX\tProbe\tRelay\tComment\n",
        "Oven\tfirmware\tstarting\nX\tProbe\tRelay\ns\t°C\t-\n",
    ],
)
def test_a_message_about_columns_lists_the_real_ones(above):
    for count in (2, 9):
        assert "there are 'X', 'Probe', 'Relay'." in message(above + lines([[t, 20, 1] for t in range(count)], "\t"))


@pytest.mark.parametrize(
    ("others", "last", "is_cut"), [(100.5, 4.5, False), (4.25, 104.2, True), (255, 0, False), (255, 25, True)]
)
def test_a_last_number_is_doubted_only_if_it_may_have_lost_digits(others, last, is_cut):
    content = lines([HEADER[::-1], [*ROWS[1][:0:-1], others], [*ROWS[1][:0:-1], last]]).rstrip()
    assert len(steps(write("log.csv", content), settings={"log.skip_bad_rows": True})) == 2 - is_cut


@pytest.mark.slow
def test_gzip_on_stdin():
    command = [sys.executable, "-m", "rtpace", "replay", "-", "--plant", "pendulum", "--out", "run"]
    subprocess.run(command, input=SAVED["gzip"], check=True, capture_output=True)
    assert steps("run") == ROWS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "storage"), [("CartPole-v1", "hdf5"), ("CartPole-v1", "arrow"), ("Blackjack-v1", "hdf5"), ("Taxi", "hdf5")]
)
def test_a_data_set_that_minari_made(name, storage, tmp_path, monkeypatch):
    minari, gymnasium = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make(name, max_episode_steps=15)
    name, rng, expected, masks, buffers = env.spec.id, np.random.default_rng(0), [], [], []
    flat = (lambda o: [(o[0] * 11 + o[1]) * 2 + o[2]]) if "Black" in name else (lambda o: np.ravel(o).tolist())
    for episode in range(12):
        (before, info), ended, outcomes = env.reset(seed=episode), False, []
        seen, infos = [before], [info]
        while not ended:
            action = int(rng.choice(np.flatnonzero(info.get("action_mask", [1, 1]))))
            after, reward, terminated, truncated, info = env.step(action)
            expected.append([*flat(before), action, reward, *flat(after), terminated, truncated and not terminated])
            outcomes.append((action, reward, terminated, truncated))
            seen, infos, before, ended = [*seen, after], [*infos, info], after, terminated or truncated
        parts = dict(
            zip(
                ("actions", "rewards", "terminations", "truncations"),
                map(list, zip(*outcomes, strict=True)),
                strict=True,
            )
        )
        if "Taxi" in name:
            parts["infos"] = {"action_mask": np.array([info["action_mask"] for info in infos])}
            masks += parts["infos"]["action_mask"][1:].tolist()
        observations = tuple(map(list, zip(*seen, strict=True))) if "Black" in name else seen
        buffers.append(minari.data_collector.EpisodeBuffer(observations=observations, **parts))
    minari.create_dataset_from_buffers("tests/random-v0", buffers, env, data_format=storage)
    assert steps(tmp_path / "tests/random-v0", f"gym:{name}") == expected
    records, _ = read("minari:tests/random-v0", f"gym:{name}")
    assert records["episode"].max() == 11
    if "Taxi" in name:
        assert (np.unpackbits(records["next_mask"], axis=1, count=6, bitorder="little") == masks).all()
