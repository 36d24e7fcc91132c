"""Writes a table of steps as CSV, Parquet, .npz or MCAP."""

import csv
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.spec import PlantSpec
from rtpace.host.extras import needs
from rtpace.host.whole_files import FileKind, check_replaceable, has_array, opens_with, replacing
from rtpace.logs.tables.block import flat_columns

FORMAT = 1
CONTINUOUS_FORMAT = 2
"""An action is a row of values, not an index."""

StepArrays = Mapping[str, Records]
"""Arrays by name, with one number or several for each step. NaN stands for a value that was not computed."""

_BLOCK_ROWS = 16_384
# A CSV has no room for a mark. With a column more or less, or as a spreadsheet saves it, it is the user's work.
_CSV_HEADER = (
    rb"plant,episode,step,(obs_\d+,)+(action(_\d+)?,)+reward,(next_obs_\d+,)+terminated,truncated,time_s,"
    rb"((context|mask|next_mask)_\d+,)*(missed,)?snapshot,updating,delay_step,tce(,boot)?(,chooser)?\n"
)
_MCAP_HEADER = rb"\x89MCAP0\r\n\x01\x0e\0{11}\x06\0{3}rtpace"  # no profile, and rtpace as the library
_OFFLINE_RL_NAMES = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "next_obs": "next_observations",
    "terminated": "terminals",
    "truncated": "timeouts",
}


def writer_for(path: Path) -> Callable[[StepArrays, PlantSpec], None]:
    """The file appears whole or not at all, and replaces only an earlier export."""
    formats = {
        ".csv": (_write_csv, opens_with(_CSV_HEADER)),
        ".parquet": (_write_parquet, _is_our_parquet),
        ".npz": (_write_npz, has_array("rtpace")),
        ".mcap": (_write_mcap, opens_with(_MCAP_HEADER)),
    }
    if path.suffix.lower() not in formats:
        raise InputError(f"cannot export to {path.name}: its extension must be one of {', '.join(formats)}")
    write_to, recognises = formats[path.suffix.lower()]
    if write_to is _write_parquet:
        needs("pyarrow.parquet", "parquet")
    kind = FileKind("an rtpace export", recognises)
    check_replaceable(path, kind)

    def write(table: StepArrays, spec: PlantSpec) -> None:
        with replacing(path, kind) as scratch:
            write_to(table, spec, scratch)

    return write


def _is_our_parquet(path: Path) -> bool:
    return b"rtpace" in needs("pyarrow.parquet", "parquet").read_schema(path).metadata


def _description(spec: PlantSpec) -> str:
    about = {"format": FORMAT, "plant": spec.name, "observations": spec.observations, "actions": spec.actions}
    if spec.box:
        about |= {"format": CONTINUOUS_FORMAT, "action_range": (spec.box.low, spec.box.high)}
    return json.dumps(about)


def _rows(table: StepArrays) -> Iterator[tuple[Any, ...]]:
    """With None for NaN."""
    for start in range(0, len(next(iter(table.values()))), _BLOCK_ROWS):
        block = (array[start : start + _BLOCK_ROWS] for array in table.values())
        cells = (np.where(np.isnan(part), np.array(None), part) if np.isnan(part).any() else part for part in block)
        yield from zip(*(part.tolist() for part in cells), strict=True)


def _write_csv(table: StepArrays, spec: PlantSpec, path: Path) -> None:
    """Numbers keep all their digits. None of the user's names is written, so a spreadsheet finds no formula."""
    columns = flat_columns(table)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(_rows(columns))


def _write_parquet(table: StepArrays, spec: PlantSpec, path: Path) -> None:
    arrow, parquet = needs("pyarrow", "parquet"), needs("pyarrow.parquet", "parquet")
    columns = {name: arrow.array(column, from_pandas=True) for name, column in flat_columns(table).items()}
    parquet.write_table(arrow.table(columns, metadata={"rtpace": _description(spec)}), path)


def _write_npz(table: StepArrays, spec: PlantSpec, path: Path) -> None:
    arrays: dict[str, Any] = {_OFFLINE_RL_NAMES.get(name, name): array for name, array in table.items()}
    arrays |= {name: arrays[name].view(bool) for name in ("terminals", "timeouts")}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays, rtpace=_description(spec))


def _write_mcap(table: StepArrays, spec: PlantSpec, path: Path) -> None:
    """One JSON message for each step, on the topic /plant_N, with observations and continuous actions by name."""
    numbers = [name for name, array in table.items() if array.ndim == 1 and not np.isnan(array).all()]
    number = {"type": "number"}
    vectors = {"obs": spec.observations, "next_obs": spec.observations} | ({"action": spec.actions} if spec.box else {})
    properties: dict[str, Any] = dict.fromkeys(numbers, number)
    for name, parts in vectors.items():
        properties[name] = {"type": "object", "properties": dict.fromkeys(parts, number)}
    if not spec.box:
        properties["action_name"] = {"type": "string"}
    times_ns = _unbroken_times_ns(table)
    with path.open("wb") as file:
        writer = needs("mcap.writer", "mcap").Writer(file)
        writer.start(library="rtpace")
        writer.add_metadata("rtpace", {"description": _description(spec)})
        schema = writer.register_schema(
            "rtpace.Step", "jsonschema", json.dumps({"type": "object", "properties": properties}).encode()
        )
        channels = {
            p: writer.register_channel(f"/plant_{p}", "json", schema) for p in np.unique(table["plant"]).tolist()
        }
        names = (*numbers, *vectors)
        for time_ns, *values in _rows({"ns": times_ns, **{name: table[name] for name in names}}):
            step = {name: value for name, value in zip(names, values, strict=True) if value is not None}
            if not spec.box:
                step["action_name"] = spec.actions[step["action"]]
            for name, parts in vectors.items():
                step[name] = dict(zip(parts, step[name], strict=True))
            writer.add_message(channels[step["plant"]], time_ns, json.dumps(step).encode(), time_ns)
        writer.finish()


def _unbroken_times_ns(table: StepArrays) -> Records:
    """A clock that starts again, as it does at each boot, goes on from where it was."""
    times_ns = np.round(table["time_s"] * 1e9).astype(np.int64)
    for plant in np.unique(table["plant"]):
        own = table["plant"] == plant
        times_ns[own] = np.cumsum(np.maximum(np.diff(times_ns[own], prepend=0), 0))
    return times_ns
