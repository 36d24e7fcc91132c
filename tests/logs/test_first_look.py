"""From a log and the names of two columns to an answer and a starting file."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from support.commands import refusal, succeed
from support.journals import prior_of
from support.log_files import lines, read, write
from support.pages import report

import rtpace
from rtpace.config.safety import check_may_command
from rtpace.config.setup import prepare
from rtpace.logs.first_look.starting_file import starting_file
from rtpace.measure.goal.excitation import is_excited
from rtpace.measure.goal.held_out import data_of, held_out

GAIN, LAG_S, DEAD_S = 0.6, 150, 20
CHANGES = np.repeat([45, 51, 40, 48, 42, 50], 900)
STILL = np.full(len(CHANGES), 45)


def pi_loop(set_points, load=0.0):
    """A row a second, of an oven whose load wanders by about so much of the output."""
    rng, count = np.random.default_rng(0), len(set_points)
    loads = load * lfilter([0.063], [1, -0.998], rng.normal(size=count))
    temperature, integral, readings, outputs = 45.0, 40.0, [], [40.0] * DEAD_S
    for wanted, extra, noise in zip(set_points, loads, rng.normal(0, 0.05, count), strict=True):
        readings.append(round(temperature + noise, 2))
        outputs.append(round(min(max(integral + 3 * (wanted - readings[-1]), 0), 100), 1))
        integral += (outputs[-1] - integral) / LAG_S
        temperature += (21 + GAIN * (outputs[-1 - DEAD_S] + extra) - temperature) / LAG_S
    times = np.arange(count) + rng.uniform(0, 0.1, count)
    return {"time": times, "T": np.array(readings), "SP": set_points, "Q": np.array(outputs[DEAD_S:])}


def as_file(log, names=None):
    return write("oven.csv", lines([names or log, *np.column_stack(list(log.values())).round(3)]))


def chosen(log, readings=("T",), outputs=("Q",), **settings):
    return tomllib.loads(starting_file([log], readings, outputs, settings).text)


@pytest.mark.slow
def test_one_command_gives_the_response_the_check_and_a_file_that_works():
    log = as_file(pi_loop(CHANGES), ["Time (s)", "Temp (°C)", "Sollwert", "<b>Heater</b> [%]"])
    Path("out").mkdir()
    write("out/oven.toml", "mine")
    said = succeed("replay", log, "--reading", "Temp (°C)", "--output", "<b>Heater</b> [%]", "--out", "out")
    assert "yes" in said.splitlines()[-1] and "were resampled" in said and "from its column 'Sollwert'" in said
    assert Path("out/oven.toml").read_text() == "mine" and "out/oven-2.toml" in said

    summary = rtpace.load_run("out").summary
    (response,), check = summary["goal"]["responses"], summary["replay"]["readiness"]["held_out"]
    assert [response[key] for key in ("gain", "lag_s", "dead_time_s")] == pytest.approx([GAIN, LAG_S, DEAD_S], rel=0.15)
    page = report(Path("out"))
    assert "Yes. Probing is not needed" in page.text and "oven-2.toml" in page.text and "responses" in page.charts
    measured, predicted, naive = (
        np.array([value for value in page.series("held-out", name)[1] if value is not None])
        for name in ("measured", "predicted", "if it stayed where it was")
    )
    errors = [np.sqrt(np.mean((one - measured) ** 2)) for one in (predicted, naive)]
    assert errors == pytest.approx([check["readings"][0][key] for key in ("error", "naive_error")], rel=1e-3)
    assert errors[0] < errors[1] / 5

    file = Path("out/oven-2.toml")
    assert rtpace.replay(log, file).summary["goal"]["responses"] == [response]
    assert "has no limit" in refusal("run", file, "--prior", log)
    file.write_text(file.read_text().replace("# limits.", "limits."))
    setup = prepare(file, {"learner.prior": str(log.resolve())})
    check_may_command(setup.config)
    assert len(prior_of(setup)) == summary["replay"]["logs"][0]["used"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["noise", "still", "still under loads", "swapped", "swapped under loads", "short"])
def test_a_log_that_shows_nothing_of_the_plant_gets_no_yes(kind):
    log = pi_loop(CHANGES if kind in ("swapped", "short") else STILL, 5 * ("loads" in kind))
    if kind == "noise":
        log["T"], log["Q"] = np.random.default_rng(0).uniform(30, 60, (2, len(STILL)))
    if kind == "short":
        log = {name: values[890:915] for name, values in log.items()}
    reading, output = "QT" if "swapped" in kind else "TQ"
    readiness = rtpace.replay(log, reading=reading, output=output).summary["replay"]["readiness"]
    assert readiness["probes"] and not readiness["enough"]


@pytest.mark.parametrize(("reading", "output"), ["TQ", "QT"])
def test_a_sluggish_loop_with_a_gain_of_one_counts_only_the_right_way_round(reading, output):
    """Its output never jumps far, and both columns end up at the set point."""
    wanted, plant, controller = CHANGES[::20] - 45.0, ([0] * 6 + [0.5], [1, -0.5]), ([0.08, -0.02], [1, -1])
    loop = np.polynomial.polynomial.polyadd(np.convolve(plant[1], controller[1]), np.convolve(plant[0], controller[0]))
    outputs = lfilter(np.convolve(controller[0], plant[1]), loop, wanted)
    log = {"T": lfilter(*plant, outputs), "SP": wanted, "Q": outputs}
    file = write("rig.toml", starting_file([log], [reading], [output], {}).text)
    goal = prepare(file).header.spec.goal
    assert is_excited(goal, data_of(goal, read(log, file)[0])) == (reading == "T")


@pytest.mark.slow
def test_a_log_that_only_mirrors_its_controller_is_no_prior(caplog):
    log = as_file(pi_loop(STILL, 5))
    assert "no:" in succeed("replay", log, "--reading", "T", "--output", "Q", "--out", "out").splitlines()[-1]
    (check,) = rtpace.load_run("out").summary["replay"]["readiness"]["held_out"]["readings"]
    assert check["error"] < check["naive_error"] / 2, "prediction alone would not have told"
    assert "mirror image" in report(Path("out")).text
    assert not len(prior_of(prepare("out/oven.toml", {"learner.prior": str(log.resolve())})))
    assert "leaves it out" in caplog.text


def test_a_forecast_owes_nothing_to_the_readings_that_it_foretells():
    """The plant's gain doubles in the last part, and the model must go on as before."""
    outputs = np.tile([20, 60], 8).repeat(25)
    as_before, doubled = (
        lfilter([0, 0.05], [1, -0.9], (outputs - 20) * np.where(np.arange(400) >= 375, gain, 1)) for gain in (1, 2)
    )
    log = {"T": doubled, "Q": outputs}
    setup = prepare(file := write("rig.toml", starting_file([log], ["T"], ["Q"], {}).text))
    samples, spec = read(log, file)[0], setup.header.spec
    check = held_out(spec.goal, spec.observations, samples, data_of(spec.goal, samples))
    first, predicted = 400 - check["steps"], check["readings"][0]["predicted"]
    assert check["fitted_steps"] < first < 375 and check["readings"][0]["measured"] == pytest.approx(doubled[first:])
    unseen = next(start for start in check["starts"] if first + start > 376)
    assert first + unseen > 380 and predicted[:unseen] == pytest.approx(as_before[first : first + unseen], abs=0.05)


@pytest.mark.parametrize(("interval_s", "lag_s", "dead_s"), [(0.001, 0.2, 0), (1, 150, 20), (1, 30, 300), (60, 400, 0)])
def test_the_period_suits_the_lag_and_the_dead_time(interval_s, lag_s, dead_s):
    outputs = np.random.default_rng(0).uniform(0, 80, 12).repeat(round(5 * (lag_s + dead_s) / interval_s))
    pole = np.exp(-interval_s / lag_s)
    readings = lfilter([0] * round(1 + dead_s / interval_s) + [1 - pole], [1, -pole], outputs)
    log = {"time_s": np.arange(len(outputs)) * interval_s, "T": readings, "Q": outputs}
    period_s = 1 / chosen(log)["run"]["rate_hz"]
    assert period_s > 0.999 * max(interval_s, lag_s / 50, dead_s / 30) and period_s < 1.001 * max(
        lag_s / 5, dead_s / 10
    )


def test_each_reading_gets_its_own_set_point_and_ranges_cover_the_log():
    log = pi_loop(CHANGES)
    log |= {"U": log["T"] + 100, "dial": CHANGES + 100, "outside": np.full(len(CHANGES), 45), "R": -log["Q"] / 1000}
    file = chosen(log, ["U", "T"], ["Q", "R"], **{"run.rate_hz": 0.25, "log.skip_bad_rows": True})
    assert (file["log"]["columns"]["U_set_point"], file["log"]["columns"]["T_set_point"]) == ("dial", "SP")
    assert file["goal"]["track"]["U"]["to"] - 100 == file["goal"]["track"]["T"]["to"] in CHANGES
    ranges = [file["device"]["outputs"][name]["range"] for name in "QR"]
    assert ranges == [[0, log["Q"].max()], [pytest.approx(-log["Q"].max() / 1000), 0]]
    assert file["run"]["rate_hz"] == 0.25 and file["log"]["skip_bad_rows"]
    del log["SP"]
    assert "T_set_point" not in chosen(log)["log"]["columns"]


@pytest.mark.parametrize(
    "names",
    [('a"\n[device]\nno_limits = true #', "b\\\x7f\u202e"), ("温度", "加热"), ("last_Q", "Q"), ("1 x", "reward")],
)
def test_columns_may_have_any_name(names):
    log = dict(zip(names, ([1, 2, 4], [0, 5, 3]), strict=True))
    text = starting_file([log], names[:1], names[1:], {}).text
    assert text.replace("\n", "").isprintable() and "no_limits" not in tomllib.loads(text)["device"]
    samples, _ = read(log, write("rig.toml", text))
    assert (samples["obs"][:, 0].tolist(), samples["action_values"].tolist()) == ([1, 2], [[0], [5]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "'time', 'T', 'Q', 'mode'. For a loop's log, name its columns, as in `rtpace replay log.csv --reading"),
        (["--reading", "T"], "1 to 4 of --output"),
        (["--reading", "T", "--output", "P"], "'time', 'T', 'Q', 'mode'"),
        (["--reading", "T", "--output", "T"], "a column of its own"),
        (["--reading", "T", "--output", "mode"], "line 2, column 'mode': 'auto' is not a finite number"),
        (["--reading", "T", "--output", "Q", "--plant", "thermal"], "take the place of --plant"),
        (["--reading", "T", "--output", "Q"], "line 4, column 'T'"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_nothing(options, message):
    log = write("log.csv", "time,T,Q,mode\n0,20,0,auto\n1,21,50,auto\n2,x,50,auto\n")
    assert message in refusal("replay", log, *options, "--out", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize("out", [[], ["--out", "new/er/run"]])
def test_a_refusal_leaves_none_of_the_folders_that_were_made_for_it(out):
    log, before = write("log.csv", "T1,T2,Q1,Q2\n30,30,0,0\nx,30,0,0\n"), set(Path().iterdir())
    assert "line 3" in refusal("replay", log, "--plant", "thermal", *out)
    assert not {one.name for one in set(Path().iterdir()) - before} & {"runs", "new"}


def short_log(**more):
    return {"T": 40 + np.arange(20) % 7, "Q": np.arange(20) % 3, **more}


@pytest.mark.parametrize(
    ("name", "start", "step", "unit", "period_s"),
    [
        ("Timestamp", 4720, 20, "ms", 0.02),
        ("time", 2e9, 1000, "ms", 1),
        ("time", 0.5, 5 / 86400, "days", 5),
        ("time", 45720, 1 / 24, "days", 3600),
        ("Time [Std]", 0, 0.1, "h", 360),
    ],
)
def test_with_no_plant_the_unit_of_time_is_asked_for_unless_seconds_are_likely(name, start, step, unit, period_s):
    log = short_log(**{name: start + step * np.arange(20)})
    with pytest.raises(rtpace.InputError, match=r"--set log\.time_format="):
        chosen(log, **{"log.columns.time": name})
    file = chosen(log, **{"log.columns.time": name, "log.time_format": unit})
    assert file["run"]["rate_hz"] == pytest.approx(1 / period_s)


def test_a_table_with_no_header_needs_no_question_about_its_time():
    log = write("log.csv", lines([tick / 10, 20 + tick % 3, tick % 2] for tick in range(30) if tick != 9))
    said = succeed("replay", log, "--reading", "2", "--output", "3", "--dry-run")
    assert "27 steps" in said and "every 0.1 s" in said and "taken for seconds" in said


def test_a_time_that_cannot_be_read_is_named():
    log = write("log.csv", "Time,T,Q\n10h00,20,0\n10h01,21,5\n")
    for options in ([], ["--skip-bad-rows"]):
        assert "line 2, column 'Time': '10h00'" in refusal("replay", log, "--reading", "T", "--output", "Q", *options)


@pytest.mark.parametrize(
    ("more", "steps"),
    [
        ({"time": 5 * np.arange(20), "Step": np.arange(20) // 8}, 19),
        ({"time": 5 * np.arange(20), "Signal": [-60] * 20, "State": ["heating"] * 20}, 19),
        ({"Step": np.arange(20), "when": np.datetime64("2025-01-01", "s") + 5 * np.arange(20)}, 19),
        ({"time": 5 * (np.arange(20) // 2) + np.arange(20) % 2, "device": ["a", "b"] * 10}, 18),
    ],
)
def test_other_columns_do_not_spoil_the_period_or_the_steps(more, steps):
    file = write("rig.toml", starting_file([log := short_log(**more)], ["T"], ["Q"], {}).text)
    assert prepare(file).config.run.rate_hz == 0.2 and len(read(log, file)[0]) == steps


def test_a_numbered_reading_gets_the_set_point_with_its_number():
    log = short_log(T1=30 + np.arange(20), T2=31 + np.arange(20), TSP1=[44] * 20, TSP2=[39] * 20, time=range(20))
    columns = chosen(log, ["T1", "T2"])["log"]["columns"]
    assert (columns["T1_set_point"], columns["T2_set_point"]) == ("TSP1", "TSP2")
    assert "T_set_point" not in chosen(short_log(T=1000 * (20 + 9 * np.arange(20)), SP=[150] * 20))["log"]["columns"]


def test_an_event_log_is_sent_to_a_plant():
    log = write("log.csv", "signal,value,time\nT,20,0\nQ,5,0\n")
    for options in ([], ["--reading", "T", "--output", "Q"]):
        assert "for such a log, say what it is of with --plant" in refusal("replay", log, *options)
