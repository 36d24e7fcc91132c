"""Logs whose rows have to be paired: time series, event logs and captures of a device."""

import json
import subprocess
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from support.commands import refusal, wait_until
from support.log_files import lines, read, steps, table, write

from rtpace import InputError
from rtpace.logs.formats import arrays

TEN_HZ = {"run.rate_hz": 10}
START = datetime(2025, 3, 1, 12, tzinfo=UTC)

ROOM = """
[plant]
reward_range = [-100, 0]
[run]
rate_hz = 0.016666666666666666
[device]
observations = ["temperature"]
actions = ["off", "on"]
safe_action = "off"
reward = "room.py:reward"
[metric]
lipschitz = 1
radius = 0.5
"""
WARMING = '[device.derived.warming]\nkind = "past"\nof = "temperature"\n'


def room(more=""):
    write(
        "room.py", "def reward(before, action, after):\n    return -abs(after['temperature'] - 21) - (action == 'on')\n"
    )
    return write("room.toml", ROOM + more)


def pairs(source, settings=TEN_HZ):
    """Each step as its first angle and its second."""
    records, account = read(source, settings=settings)
    return list(zip(records["obs"][:, 0].tolist(), records["next_obs"][:, 0].tolist(), strict=True)), account


def series(extra, rows):
    """A row's angle is its number."""
    body = ([number, 0, 1, 0, *row] for number, row in enumerate(rows))
    return write("log.csv", lines([["angle", "angular_speed", "action", "reward", *extra], *body]))


@pytest.mark.parametrize(
    "written",
    [
        lambda t: t,
        lambda t: START.timestamp() + t,
        lambda t: round((START.timestamp() + t) * 1e3),
        lambda t: round((START.timestamp() + t) * 1e6) * 1000,
        lambda t: (START + timedelta(seconds=t)).isoformat().replace("+00:00", "Z"),
        lambda t: (START + timedelta(seconds=t)).replace(tzinfo=None),
        lambda t: (START + timedelta(seconds=t)).astimezone(timezone(timedelta(hours=round(t * 10)))).isoformat(),
    ],
)
def test_rows_are_not_paired_across_a_gap_however_times_are_written(written):
    found, account = pairs(series(["Timestamp"], [[written(t)] for t in (0, 0.1, 0.21, 0.4, 0.5, 0.3, 0.4)]))
    assert found == [(0, 1), (1, 2), (3, 4), (5, 6)]
    assert account["dropped"]["followed by a gap in time"] == account["dropped"]["followed by an earlier time"] == 1


def test_times_that_cannot_be_used_are_explained():
    reply = refusal("replay", series(["time"], [["10:00:00"], ["ten past"], ["10:00:02"]]), "--plant", "pendulum")
    assert "line 3, column 'time'" in reply and "log.time_format" in reply
    with pytest.raises(InputError, match="--rate 10"):
        read(series(["time"], [[0], [0.1], [0.2]]))


@pytest.mark.parametrize(
    ("name", "period"),
    [("Time (s)", 0.1), ("t [ms]", 100), ("timestamp_us", 100_000), ("Time (sec)", 0.1), ("Time [min]", 0.1 / 60)],
)
def test_a_time_column_may_name_its_unit(name, period):
    assert pairs(series([name], [[period * tick] for tick in (0, 1, 3, 4)]))[0] == [(0, 1), (2, 3)]


def test_a_plant_or_episode_is_the_same_in_any_letter_case_and_plants_are_listed():
    rows = [["Café", "a"], ["hall", "a"], ["CAFE\u0301", "A"], ["Hall ", "a"]]
    found, account = pairs(series(["plant", "episode"], rows))
    assert found == [(0, 2), (1, 3)] and account["plants"] == {"0": "café", "1": "hall"}


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("episode_index", [0, 0, 1, 1], [(0, 1), (2, 3)]),
        ("Trial", ["a", "a", "b", "b"], [(0, 1), (2, 3)]),
        ("is_first", [1, 0, 1, 0], [(0, 1), (2, 3)]),
        ("timestep", [0, 1, 0, 1], [(0, 1), (2, 3)]),
        ("env_id", [0, 1, 0, 1], [(0, 2), (1, 3)]),
    ],
)
def test_other_tools_names_for_episodes_and_plants_keep_rows_apart(name, cells, expected):
    assert pairs(series([name], [[cell] for cell in cells]))[0] == expected


MOMENTS = [f"2025-01-31 10:00:{second:04.1f}" for second in (0, 0.1, 5, 5.1)]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Zeit", MOMENTS),
        ("", MOMENTS),
        ("millis", [0, 100, 5000, 5100]),
        ("t_sec", [0, 0.1, 5, 5.1]),
        ("elapsedMillis", [0, 100, 5000, 5100]),
        ("時間", [0, 0.1, 5, 5.1]),
        ("Tiempo [ms]", [0, 100, 5000, 5100]),
        ("index", [0, 1, 50, 51]),
    ],
)
def test_a_time_column_is_known_by_its_values(name, cells):
    log = series([name], [[cell] for cell in cells])
    assert pairs(log)[0] == [(0, 1), (2, 3)]
    assert len(pairs(log, {**TEN_HZ, "log.columns.time": ""})[0]) == 3


@pytest.mark.parametrize(
    ("columns", "answer"),
    [
        ({"Zeit": [0, 100, 5000, 5100]}, {"log.columns.time": "Zeit", "log.time_format": "ms"}),
        ({"sent": MOMENTS, "stored": MOMENTS}, {"log.columns.time": "stored"}),
        ({"TimeLimit.truncated": [0, 1, 0, 1]}, {"log.columns.truncated": "TimeLimit.truncated"}),
        ({"time": [0, 100, 5000, 5100]}, {"log.time_format": "ms"}),
    ],
)
def test_a_column_that_may_show_gaps_or_ends_is_not_passed_over(columns, answer):
    log = series(list(columns), zip(*columns.values(), strict=True))
    with pytest.raises(InputError, match="--set {}={}".format(*next(iter(answer.items())))):
        pairs(log)
    assert pairs(log, TEN_HZ | answer)[0] == [(0, 1), (2, 3)]


def test_a_reading_or_a_setting_is_not_taken_for_the_time():
    found, account = pairs(series(["T", "cook_time", "started"], [[t, 90, MOMENTS[0]] for t in (21, 20, 22, 21, 20)]))
    assert len(found) == 4 and "time" not in account["columns"]


def test_times_under_any_name_are_noticed_in_other_formats_too():
    log = {"angle": [0, 1, 2, 3], "angular_speed": [0] * 4, "action": [1] * 4, "reward": [0] * 4}
    objects = ({**{name: log[name][row] for name in log}, "at": {"when": MOMENTS[row]}} for row in range(4))
    write("log.jsonl", "".join(json.dumps(one) + "\n" for one in objects))
    np.savez("log.npz", **log, t_sec=[0, 0.1, 5, 5.1])
    parquet.write_table(pyarrow.table(log | {"Zeit": MOMENTS}), "log.parquet")
    for source in ("log.jsonl", "log.npz", "log.parquet", log | {"when": np.array(MOMENTS, "datetime64[ms]")}):
        assert pairs(source)[0] == [(0, 1), (2, 3)]


def test_two_plants_that_no_column_tells_apart_are_not_paired():
    with pytest.raises(InputError, match=r"(?s)no usable step.*name its plant column"):
        pairs(series(["time"], [[t // 2 / 10] for t in range(8)]))


@pytest.mark.parametrize("seed", range(6))
def test_pairing_equals_a_row_by_row_account(seed, monkeypatch):
    """Several plants, with gaps, episodes and bad rows, in blocks that cut anywhere."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(arrays, "BLOCK_ROWS", int(rng.integers(1, 40)))
    rows, expected, last, clocks, episodes = [], [], {}, dict.fromkeys("abc", 0.0), dict.fromkeys("abc", 0)
    for number in range(300):
        plant, (gap, reset, timeout, bad) = str(rng.choice(list("abc"))), rng.random(4) < [0.1, 0.1, 0.1, 0.02]
        clocks[plant] += 0.3 if gap else 0.1
        episodes[plant] += int(reset)
        rows.append([number, np.nan if bad else 0, "left", 1, plant, episodes[plant], clocks[plant], timeout])
        if bad:
            last.clear()
            continue
        if plant in last and not (gap or reset):
            expected.append((last[plant], number))
        last[plant] = number
        if timeout:
            del last[plant]
    names = ["angle", "angular_speed", "action", "reward", "plant", "episode", "time", "truncated"]
    log = dict(zip(names, zip(*rows, strict=True), strict=True))
    assert pairs(log, {**TEN_HZ, "log.skip_bad_rows": True})[0] == expected


def test_the_offline_rl_layout_keeps_terminal_steps_and_drops_timeouts():
    pytest.importorskip("gymnasium")
    log = {"observations": [0, 4, 0, 1, 2], "actions": [1, 2, 2, 2, 0], "rewards": [0, 1, 0, 0, 0]}
    np.savez("log.npz", **log, terminals=[0, 1, 0, 0, 0], timeouts=[0, 0, 0, 1, 0])
    assert steps("log.npz", "gym:FrozenLake-v1") == [[0, 1, 0, 4, 0, 0], [4, 2, 1, 4, 1, 0], [0, 2, 0, 1, 0, 0]]


def test_actions_and_rewards_may_stand_beside_the_state_reached():
    log = write(
        "log.csv", "angle,angular_speed,action,reward,truncated\n1,0,,,0\n2,0,left,0.5,0\n3,0,right,1,1\n9,0,,,0\n"
    )
    assert "line 2, column 'action': it is empty" in refusal("replay", log, "--plant", "pendulum")
    found = steps(log, settings={"log.action_row": "next", "log.outcome_row": "next"})
    assert found == [[1, 0, 0, 0.5, 2, 0, 0, 0], [2, 0, 2, 1, 3, 0, 0, 1]]


MINUTES = "time,temperature,action\n0,18,on\n60,19,on\n120,20,off\n180,19.5,off\n600,17,on\n660,18,off\n720,17.5,on\n"


@pytest.mark.parametrize(
    ("actions", "logged", "tolerance", "expected"),
    [
        (["off", "on"], ["True", "FALSE", "yes", "no"], 0, [1, 0, 1]),
        (["on", "off"], ["true", "false", "false", "true"], 0, [0, 1, 1]),
        (["0", "50", "100"], [93.4, 61.8, 4.9, 0], 0.5, [2, 1, 0]),
    ],
)
def test_a_devices_actions_as_a_relay_or_a_pid_logs_them(actions, logged, tolerance, expected):
    log = write("log.csv", lines([["temperature", "action"], *([20, action] for action in logged)]))
    settings = {"device.actions": actions, "device.safe_action": actions[0], "log.action_tolerance": tolerance}
    assert read(log, room(), settings)[0]["action"].tolist() == expected


def test_a_continuous_output_that_is_on_is_at_the_top_of_its_range():
    log = write("log.csv", "T1,T2,Q1,Q2\n30,30,True,off\n31,30,False,on\n30,31,False,on\n")
    assert read(log, "thermal")[0]["action_values"].tolist() == [[100, 0], [0, 100]]


def test_actions_with_only_names_have_no_values():
    with pytest.raises(InputError, match="the actions have only names: off, on"):
        read(write("log.csv", MINUTES), room(), {"log.actions_are": "values"})


def test_a_device_series_gets_the_devices_derived_state_and_reward():
    assert steps(write("log.csv", MINUTES), room(WARMING)) == [
        [19, 18, 1, -2, 20, 19, 0, 0],
        [20, 19, 0, -1.5, 19.5, 20, 0, 0],
        [18, 17, 0, -3.5, 17.5, 18, 0, 0],
    ]


def test_a_device_that_acts_at_the_next_tick_has_the_logged_action_as_its_pending_one():
    found = steps(write("log.csv", MINUTES), room(), {"device.apply": "next"})
    assert found == [[18, 1, 1, -3, 19, 1, 0, 0], [19, 1, 0, -2, 20, 0, 0, 0], [17, 1, 0, -4, 18, 0, 0, 0]]


CHANGES = {
    "temperature": [
        (0, 18),
        (50, 19),
        (170, 20),
        (250, "unavailable"),
        (260, 20.5),
        (370, "unknown"),
        (470, 22),
        (900, 23),
    ],
    "action": [(0, "on"), (120, "off"), (180, "on"), (510, "off"), (540, "on"), (900, "off")],
}
HELD = [
    [18, 1, -3, 19, 0, 0],
    [19, 1, -3, 19, 0, 0],
    [19, 0, -1, 20, 0, 0],
    [20, 1, -2, 20, 0, 0],
    [20.5, 1, -1.5, 20.5, 0, 0],
    [22, 1, -2, 22, 0, 0],
]
"""From 0, 60, 120, 180, 300 and 540 s. After 600 s the temperature is too old."""
AGES = {"log.max_age_s": {"temperature": 150}}


def iso(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}.000Z"


def home_assistant():
    entities = {
        "sensor.temperature": CHANGES["temperature"],
        "switch.heater": CHANGES["action"],
        "sun.sun": [(5, "up")],
    }
    rows = ([entity, value, iso(seconds)] for entity, changes in entities.items() for seconds, value in changes)
    return lines([["entity_id", "state", "last_changed"], *rows])


def influx(hosts="a"):
    text, number = "", 0
    for host in hosts:
        for field, kind, tags in (("temperature", "double", ["host"]), ("action", "string", ["room", "host"])):
            head = [
                ["#group", "false", "false", "false", "false", "true", *["true"] * len(tags)],
                ["#datatype", "string", "long", "dateTime:RFC3339", kind, "string", *["string"] * len(tags)],
                ["#default", "_result", "", "", "", "", *[""] * len(tags)],
                ["", "result", "table", "_time", "_value", "_field", *tags],
            ]
            values = ((at, "" if str(value).startswith("un") else value) for at, value in CHANGES[field])
            text += lines(
                [*head, *(["", "", number, iso(at), value, field, *[host] * len(tags)] for at, value in values)]
            )
            text, number = text + "\n", number + 1
    return text.replace("\n", "\r\n")


def test_home_assistants_history():
    log = write("history.csv", home_assistant())
    assert "no signal for action: it also has 'switch.heater'" in refusal("replay", log, "--plant", room())
    records, account = read(log, room(), {**AGES, "log.columns.action": "switch.heater"})
    assert table(records) == HELD
    assert account["dropped"]["the action changed in mid-period"] == 1
    assert account["dropped"]["temperature was unavailable"] == 1
    assert account["dropped"]["temperature was over 150 s old (log.max_age_s)"] == 4


def test_home_assistants_thermostat_has_its_readings_in_rows_of_any_length():
    rows = [
        ["entity_id", "state", "last_changed", "current_temperature", "hvac_action", "target_temp_high", "temperature"],
        ["climate.hall", "heat", iso(0), 18, "heating", "", 21],
        ["climate.hall", "heat", iso(60), 19, "idle", "", 21],
        ["climate.hall", "off", iso(120), 20, "idle"],
        ["climate.hall", "unavailable", iso(170)],
        ["climate.hall", "heat", iso(240), 17, "heating", "", 21],
        ["climate.hall", "heat", iso(300), 16, "heating", "", 21],
        ["sensor.outside", 4, iso(10)],
    ]
    settings = {
        "log.columns": {"temperature": "climate.hall.current_temperature", "action": "climate.hall.hvac_action"},
        "log.actions": {"heating": "on", "idle": "off"},
    }
    found = steps(write("history.csv", lines(rows)), room(), settings)
    assert found == [[18, 1, -3, 19, 0, 0], [19, 0, -1, 20, 0, 0], [17, 1, -6, 16, 0, 0]]
    with pytest.raises(InputError, match=r"line 7, .* may be cut off"):
        steps(write("cut.csv", lines(rows[:7])[:-15]), room(), settings)


def test_a_value_is_not_held_past_a_skipped_change():
    log = write("history.csv", home_assistant().replace(",19,", ",1 9,"))
    assert "line 3, column 'state'" in refusal("replay", log, "--plant", room(), "--column", "action=heater")
    assert steps(log, room(), {**AGES, "log.columns.action": "heater", "log.skip_bad_rows": True}) == HELD[3:]


def minutes(values, start_s=0, *more):
    """An event log's rows, with the heater on."""
    rows = [["temperature", value, start_s + 60 * minute, *more] for minute, value in enumerate(values)]
    return [row for one in rows for row in (one, ["action", "on", *one[2:]])]


def temperatures(rows, *more, settings=None):
    found = steps(write("log.csv", lines([["signal", "value", "time", *more], *rows])), room(), settings)
    return [(step[0], step[3]) for step in found]


def test_a_skipped_change_is_not_bridged_when_the_newest_row_comes_first():
    found = temperatures(minutes([20, 21, 22, "x", 24, 25])[::-1], settings={"log.skip_bad_rows": True})
    assert found == [(20, 21), (24, 25)]


def test_a_value_of_bad_quality_is_not_learned_from():
    rows = [[*row, "Bad: sensor failure" if row[1] == 0 else "Good"] for row in minutes([20, 21, 0, 23, 24])]
    assert temperatures(rows, "Quality") == [(20, 21), (23, 24)]
    with pytest.raises(InputError, match="line 3, column 'quality': 'BAD'"):
        pairs(series(["quality"], [["good"], ["BAD"]]))


def test_two_rooms_in_an_event_log_are_not_merged():
    hall, attic = minutes([18, 19, 20, 21], 0, "hall"), minutes([30, 31, 32, 33], 20, "attic")
    assert temperatures(sorted(hall + attic, key=lambda row: row[2]), "room")[2:4] == [(20, 21), (30, 31)]
    with pytest.raises(InputError, match="several series"):
        temperatures(hall + attic, "place")
    overlapping = minutes(range(10, 20)) + minutes(range(12, 22), 120)
    assert temperatures(overlapping) == [(value, value + 1) for value in range(10, 21)]


def test_an_outage_of_a_fast_rigs_logger_gives_no_steps():
    rows = [[name, value, time_s / 60] for name, value, time_s in minutes([18, 19]) + minutes([25, 26], 36_000)]
    assert temperatures(rows, settings={"run.rate_hz": 1}) == [(18, 19), (25, 26)]
    assert len(temperatures(rows, settings={"run.rate_hz": 1, "log.max_age_s": 3600})) == 601


def test_influxdbs_annotated_csv():
    assert steps(write("one.csv", influx()), room(), AGES) == HELD
    assert "several series" in refusal("replay", write("two.csv", influx("ab")), "--plant", room())
    records, _ = read("two.csv", room(), {**AGES, "log.columns.plant": "host"})
    assert table(records) == HELD * 2 and records["boot"].tolist() == [0] * 6 + [1] * 6


def test_influxdbs_fields_that_are_all_called_value_are_told_apart_by_their_entity():
    rows = [["", "_result", 0, iso(time), value, "value", name] for name, value, time in minutes([18, 19, 20])]
    log = write("log.csv", lines([["", "result", "table", "_time", "_value", "_field", "entity_id"], *rows]))
    assert steps(log, room()) == [[18, 1, -3, 19, 0, 0], [19, 1, -2, 20, 0, 0]]


def test_a_capture_that_mosquitto_sub_made(mosquitto, program):
    def report(plant, tick, temperature, action, **more):
        fields = {"v": 1, "boot": 1, "n": tick, "dt": 60_000_000, "obs": [temperature], "a": action, "lag": 1, **more}
        return f"rtpace/room/device/{plant}/obs", json.dumps(fields)

    def publish(topic, payload, *options):
        subprocess.run(
            [program("mosquitto_pub"), *address, "-q", "1", "-t", topic, "-m", payload, *options], check=True
        )

    messages = [
        report(0, 0, 18, 0),
        ("rtpace/room/device/0/cmd", '{"v":1,"boot":1,"n":0,"a":1,"ttl":1000}'),
        report(1, 7, 30, 0),
        report(0, 1, 19, 1),
        report(0, 1, 19, 1),
        report(1, 8, 29, 0),
        report(0, 3, 20, 1),
        report(0, 4, 21, 1, dt=90_000_000),
        report(0, 5, 20.5, 0),
        report(0, 0, 15, 0, boot=2),
    ]
    address, capture = ["-h", "127.0.0.1", "-p", str(mosquitto.port)], Path("capture.txt")
    publish("rtpace/room/status", "up", "-r")
    command = [program("mosquitto_sub"), *address, "-v", "-t", "rtpace/#", "-C", str(len(messages) + 1), "-W", "120"]
    with capture.open("wb") as file, subprocess.Popen(command, stdout=file):
        wait_until(capture.read_bytes)
        for topic, payload in messages:
            publish(topic, payload)
    records, account = read(capture, room())
    assert table(records) == [[18, 1, -3, 19, 0, 0], [30, 0, -8, 29, 0, 0], [21, 0, -0.5, 20.5, 0, 0]]
    assert records["boot"].tolist() == [0, 1, 0]
    once = ("repeated or out of order", "lost observation", "mistimed", "device reboot")
    assert account["dropped"] == {"not on a device's obs topic": 2, "first observation": 2, **dict.fromkeys(once, 1)}
    busy = write("busy.txt", b"rtpace/room/samples/x " + b'\0\xff,"\n' * 500 + capture.read_bytes())
    assert steps(busy, room()) == table(records)
    stamped = (f"2025-03-01T12:00:{n:02}+0100 {line}" for n, line in enumerate(capture.read_text().splitlines(True)))
    assert steps(write("stamped.txt", "".join(stamped)), room()) == table(records)
    cut = write("cut.txt", capture.read_bytes()[:-9])
    assert "cut.txt, line 11, column 26" in refusal("replay", cut, "--plant", room())
    assert "[device]" in refusal("replay", capture, "--plant", "pendulum")
