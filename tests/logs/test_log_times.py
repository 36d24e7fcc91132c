"""Times as people write them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support.log_files import lines, read, write

from rtpace import InputError
from rtpace.logs.formats import text

EVE = datetime(2025, 3, 31, 23, 59, 40)
SECONDS = [0, 10, 20, 30, 60, 70]
BERLIN = ZoneInfo("Europe/Berlin")


def log(cells, header="time"):
    """A row's angle is its number."""
    rows = ([number, 0, 1, 0, cell] for number, cell in enumerate(cells))
    return write("log.csv", lines([["angle", "angular_speed", "action", "reward", header], *rows], "\t"))


def started(source, period_s=10, **settings):
    """The rows at which a step starts."""
    settings = {"run.rate_hz": 1 / period_s} | {f"log.{name}": value for name, value in settings.items()}
    return read(source, settings=settings)[0]["obs"][:, 0].tolist()


def written(form, start=EVE):
    return [f"{start + timedelta(seconds=second):{form}}" for second in SECONDS]


@pytest.mark.parametrize(
    "form",
    [
        "%H:%M:%S",
        "%H:%M:%S,%f",
        "%-H:%-M:%-S",
        "%I:%M:%S %p",
        "%I:%M:%S\N{NARROW NO-BREAK SPACE}%p",
        "%M:%S",
        "%M:%S.0",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%-m/%-d/%Y, %-I:%M:%S %p",
        "%d.%m.%y %H:%M:%S",
        "%d-%b-%Y %H:%M:%S:250",
        "%B %d, %Y %H:%M:%S",
        "%a %b %d %H:%M:%S CET %Y",
        "%a %b %d %Y %H:%M:%S GMT+0100 (CET)",
        "%H:%M:%S %d/%m/%Y",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_rows_are_paired_across_midnight_but_not_across_a_gap(form):
    assert started(log(written(form), "Uhrzeit")) == [0, 1, 2, 4]


@pytest.mark.parametrize(("header", "form"), [("Date\tTime", "%d/%m/%Y\t%H:%M:%S"), ("A\tB", "%I:%M:%S %p\t%d %b %Y")])
def test_a_date_and_a_time_in_two_columns(header, form):
    next_day = written(form, EVE + timedelta(days=1))
    assert started(log(written(form)[:3] + next_day[3:], header)) == [0, 1, 4]


def test_numbers_in_other_units():
    days = [f"{45720.9998 + second / 86400:.8f}" for second in SECONDS]
    assert started(log(days)) == [0, 1, 2, 4]
    assert started(log([second / 60 for second in SECONDS]), time_format="min") == [0, 1, 2, 4]
    units = lines([["angle", "angular_speed", "action", "reward", "time"], ["rad", "rad/s", "", "", "[ms]"]])
    assert started(write("log.csv", units + lines([n, 0, 1, 0, 1000 * s] for n, s in enumerate(SECONDS)))) == [
        0,
        1,
        2,
        4,
    ]


@pytest.mark.parametrize("bits", [16, 30, 32])
def test_a_counter_that_wraps_goes_on_and_one_that_restarts_does_not(bits):
    counts = [(100 * tick - 250) % 2**bits for tick in range(6)] + [5, 105]
    assert started(log(counts, "millis"), 0.1) == [0, 1, 2, 3, 4, 6]


@pytest.mark.parametrize(
    ("cells", "form"),
    [
        (written("%d/%m/%Y %H:%M:%S", datetime(2025, 2, 1, 23, 59, 40)), "%d/%m/%Y"),
        (written("%m-%d-%y %H:%M:%S", datetime(2025, 2, 1, 23, 59, 40)), "%m-%d-%y"),
        (written("%Y%m%d%H%M%S"), "%Y%m%d%H%M%S"),
        ([f"00:{second // 10:02}" for second in SECONDS], "%M:%S"),
    ],
)
def test_ambiguous_times_name_the_setting(cells, form):
    with pytest.raises(InputError, match=f"log.time_format={form}"):
        started(log(cells))
    assert started(log(cells), 1 if form == "%M:%S" else 10, time_format=form) == [0, 1, 2, 4]


def test_the_order_of_day_and_month_does_not_matter_within_one_day():
    assert started(log(written("%d/%m/%Y %H:%M:%S", datetime(2025, 2, 1, 10)))) == [0, 1, 2, 4]


def test_any_other_format_can_be_given():
    assert started(log(written("%Hh%Mm%S")), time_format="%Hh%Mm%S") == [0, 1, 2, 4]
    for name, value in (("time_format", "fortnights"), ("time_zone", "Mars/Olympus")):
        with pytest.raises(InputError, match=f"log.{name}"):
            started("log.csv", **{name: value})


@pytest.mark.parametrize("change", [datetime(2025, 3, 30, 1, tzinfo=UTC), datetime(2025, 10, 26, 1, tzinfo=UTC)])
@pytest.mark.parametrize("form", ["%d.%m.%Y %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S{}"])
def test_local_time_goes_on_across_a_change_of_the_clocks(change, form, monkeypatch):
    monkeypatch.setattr(text, "_PASSAGE_CHARACTERS", 300)
    monkeypatch.setattr(text, "_READ_CHARACTERS", 100)
    moments = [change + timedelta(minutes=5 * tick) for tick in range(-20, 20)]
    local = [moment.astimezone(BERLIN) for moment in moments]
    source = log(f"{moment:{form}}".format(moment.isoformat()[-6:]) for moment in local)
    assert started(source, 300) == [row for row in range(39) if row != 19 or "{}" in form]
    assert started(source, 300, time_zone="Europe/Berlin") == list(range(39))


def test_an_hour_that_comes_twice_gets_a_note():
    source = log(f"2025-10-26 02:{minute:02}" for minute in (58, 59, 0, 1))
    assert "log.time_zone" in " ".join(read(source, settings={"run.rate_hz": 1 / 60})[1]["notes"])


@pytest.mark.parametrize("form", ["%Y-%m-%d_%H-%M-%S", "%d/%m/%Y %H.%M.%S"])
def test_times_in_an_unknown_form_under_an_unknown_name_are_not_passed_over(form):
    source = log(written(form, datetime(2025, 2, 1, 10)), "Wann")
    with pytest.raises(InputError, match="'Wann' may hold the time"):
        started(source)
    assert started(source, columns={"time": "Wann"}, time_format=form) == [0, 1, 2, 4]
    assert len(started(log([f"frame_{second:04}.png" for second in SECONDS], "image"))) == 5


def test_the_seconds_of_a_clock_are_not_the_time():
    with pytest.raises(InputError, match="'Sec' may hold the time"):
        started(log([10 * tick % 60 for tick in range(20)], "Sec"))
