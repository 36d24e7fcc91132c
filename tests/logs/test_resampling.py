"""Time series whose rows are too close together, or uneven."""

import numpy as np
import pytest
from support.log_files import read, write

from rtpace import InputError
from rtpace.logs.formats import arrays
from rtpace.logs.tables import resampling

RIG = """
[run]
rate_hz = 0.1
[goal]
track.T = { to = 45 }
[device]
observations = ["T"]
"""
CONTINUOUS, NAMED = "outputs.Q = { range = [0, 100], safe = 0 }", 'actions = ["off", "on"]\nsafe_action = "off"'


def resampled(log, kind=CONTINUOUS, **settings):
    return read(log, write("rig.toml", RIG + kind), {f"log.{name}": value for name, value in settings.items()})


def by_hand(times, readings, outputs, wanted, origin):
    """Of one unbroken stretch: each step's reading, set point, output and next reading."""

    def reading(at):
        row = min(sum(times <= at), len(times) - 1)
        share = (at - times[row - 1]) / (times[row] - times[row - 1])
        return (1 - share) * readings[row - 1] + share * readings[row]

    for start in np.arange(origin, times[-1] - 10, 10):
        if start >= times[0]:
            mean = np.diff(times.clip(start, start + 10)) @ outputs[:-1] / 10
            yield reading(start), wanted[sum(times <= start) - 1], mean, reading(start + 10)


@pytest.mark.parametrize(("shortest", "longest", "block_rows"), [(0.7, 1.3, 37), (0.7, 1.3, 5000), (4, 16, 61)])
def test_steps_equal_those_worked_out_by_hand(shortest, longest, block_rows, monkeypatch):
    """Two plants, each with a gap, a bad row and a new episode."""
    monkeypatch.setattr(arrays, "BLOCK_ROWS", block_rows)
    rng, tables, expected = np.random.default_rng(0), [], []
    for plant in (0, 1):
        intervals = rng.uniform(shortest, longest, 400)
        intervals[100] = 43
        times, readings, outputs = intervals.cumsum(), rng.normal(40, 3, 400), rng.uniform(0, 100, 400)
        wanted, readings[200] = rng.integers(30, 50, 400), np.nan
        own = [np.arange(400), np.full(400, plant), np.arange(400) >= 300, times, readings, wanted, outputs]
        tables.append(np.column_stack(own))
        for start, stop, first in ((0, 100, 0), (100, 200, 0), (201, 300, 0), (300, 400, 300)):
            expected += by_hand(*(one[start:stop] for one in (times, readings, outputs, wanted)), times[first])
    table = np.stack(tables, axis=1).reshape(800, -1)
    log = dict(zip(("row", "plant", "episode", "time", "T", "T_set_point", "Q"), table.T, strict=True))
    samples, account = resampled(log, skip_bad_rows=True)
    samples = samples[np.argsort(samples["boot"], kind="stable")]
    found = np.column_stack([samples["obs"][:, :2], samples["action_values"], samples["next_obs"][:, 0]])
    assert found == pytest.approx(np.array(expected))
    assert account["dropped"]["followed by a gap in time"] == 2
    assert np.count_nonzero(samples["missed"]) == 4, "the gaps and the bad rows are short enough to bridge"
    assert "798 rows" in (notes := " ".join(account["notes"])) and "its mean over each period" in notes


def test_a_relay_counts_with_its_duty_however_short_its_pulse():
    times = 1.8e9 + np.arange(301) / 10
    log = {"time": times, "T": times % 100, "Q": 100 * (np.arange(301) % 100 < np.repeat([3, 50, 100, 0], 100)[:301])}
    assert resampled(log)[0]["action_values"].ravel() == pytest.approx([3, 50, 100], abs=1e-3)


def test_an_output_may_stand_beside_the_state_reached():
    log = {"time": [0, 5, 10, 15, 20], "T": [1, 2, 3, 4, 5], "Q": [None, 10, 20, 40, 60]}
    assert resampled(log, action_row="next")[0]["action_values"].tolist() == [[15], [50]]
    with pytest.raises(InputError, match=r"row \d, column '\w+': it is empty"):
        resampled(log)
    assert resampled(log, skip_bad_rows=True)[0]["action_values"].tolist() == [[30]]


def test_ticks_fall_where_a_named_action_changes_and_a_period_with_two_is_dropped():
    times = np.arange(70)
    is_on = ((times + 7) // 10 % 2 == 1) | ((times > 36) & (times < 39))
    samples, account = resampled({"time": times, "T": times, "action": np.where(is_on, "on", "off")}, NAMED)
    assert samples["obs"][:, 0] == pytest.approx([3, 13, 23, 43, 53], abs=0.3)
    assert samples["action"].tolist() == [1, 0, 1, 1, 0]
    assert account["dropped"]["the action changed in mid-period"] == 1


def test_a_dials_set_point_is_not_interpolated():
    rig = write("dial.toml", RIG.replace("45", '"dial"').replace('["T"]', '["T", "dial"]') + CONTINUOUS)
    log = {"time": [0, 4, 8, 12, 16, 20], "T": [0, 4, 8, 12, 16, 20], "dial": [30, 30, 30, 50, 50, 50], "Q": [0] * 6}
    assert read(log, rig)[0]["obs"][:, :2].tolist() == [[0, 30], [10, 30]]


def test_of_rows_that_a_coarse_clock_gives_one_time_the_last_counts():
    rows = np.arange(12)
    samples, account = resampled({"time": rows // 3 * 10, "T": rows, "Q": rows})
    assert samples["obs"][:, 0].tolist() == samples["action_values"].ravel().tolist() == [2, 5, 8]
    assert "only the last counts" in " ".join(account["notes"])


def test_rows_at_the_period_are_left_as_they_are():
    times = 10 * np.delete(np.arange(40), [7, 20, 21]) + np.random.default_rng(0).uniform(-1, 1, 37)
    samples, account = resampled({"time": times, "T": np.arange(37), "Q": np.arange(37)})
    assert samples["obs"][:, 0].tolist() == samples["action_values"].ravel().tolist() == [*{*range(36)} - {6, 18}]
    assert not any("resampled" in note for note in account["notes"])


def test_what_cannot_be_resampled_is_refused_with_the_cause(monkeypatch):
    times = np.arange(100)
    with pytest.raises(InputError, match="several plants in turn"):
        resampled({"time": times, "T": 20 + 30 * (times % 2) + times / 50, "Q": times})
    paid = {"time": times / 1e4, "angle": times, "angular_speed": times, "action": ["left"] * 100, "reward": 0 * times}
    with pytest.raises(InputError, match="not resampled, since a logged reward"):
        read(paid)
    monkeypatch.setattr(resampling, "MAX_WAITING_ROWS", 50)
    with pytest.raises(InputError, match="over 50 rows in one period"):
        resampled({"time": times / 100, "T": times, "Q": times})
