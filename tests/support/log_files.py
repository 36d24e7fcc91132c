"""Small logs with known contents, and what rtpace makes of them."""

from pathlib import Path

import numpy as np

from rtpace.config.setup import prepare
from rtpace.logs.samples import Logs

HEADER = ["angle", "angular_speed", "action", "reward", "next_angle", "next_angular_speed", "terminated", "truncated"]
ROWS = [
    [3.125, -0.5, 0, 0, 2.75, -1.25, 0, 0],
    [2.75, -1.25, 2, 0.5, 1.5, -2.0625, 0, 0],
    [1.5, -2.0625, 1, 1, 0.25, 1e-05, 0, 1],
    [-3.0, 0.0, 2, 0, -2.5, 4.75, 0, 0],
]


def write(name, text):
    path = Path(name)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def read(source, plant="pendulum", settings=None):
    """The samples, and the account of the log."""
    setup = prepare(plant, settings)
    logs = Logs(setup, [source])
    records = setup.header.layout.records(b"".join(batch.tobytes() for batch in logs))
    account = logs.ledgers[0].account()
    assert account["rows"] == account["used"] + sum(account["dropped"].values()), account
    assert account["used"] == len(records)
    return records, account


def table(records):
    """In the columns of ROWS."""
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return np.column_stack([records[name] for name in names]).tolist()


def steps(source, plant="pendulum", settings=None):
    return table(read(source, plant, settings)[0])
