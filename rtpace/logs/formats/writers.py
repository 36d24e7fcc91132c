"""Writes a table of steps as CSV, Parquet, .npz or MCAP."""

import contextlib
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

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

_CELLS_AT_ONCE = 2**17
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


def writer_for(path: Path) -> Callable[[Iterator[StepArrays], PlantSpec], int]:
    """The file appears whole or not at all, and replaces only an earlier export.

    The writer takes at least one block of steps, all with the same columns, and returns how many steps there were.
    """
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

    def write(blocks: Iterator[StepArrays], spec: PlantSpec) -> int:
        first, count = next(blocks), 0

        def counted() -> Iterator[StepArrays]:
            nonlocal count
            for block in chain([first], blocks):
                count += len(block["step"])
                yield from [block] if len(block["step"]) else ()

        with replacing(path, kind) as scratch:
            write_to(first, counted(), spec, scratch)
        return count

    return write


def _is_our_parquet(path: Path) -> bool:
    return b"rtpace" in needs("pyarrow.parquet", "parquet").read_schema(path).metadata


def _description(spec: PlantSpec) -> str:
    about = {"format": FORMAT, "plant": spec.name, "observations": spec.observations, "actions": spec.actions}
    if spec.box:
        about |= {"format": CONTINUOUS_FORMAT, "action_range": (spec.box.low, spec.box.high)}
    return json.dumps(about)


def _pieces(block: StepArrays) -> Iterator[StepArrays]:
    """Small enough to be held as Python's objects."""
    size = max(_CELLS_AT_ONCE // sum(array[:1].size for array in block.values()), 1)
    for start in range(0, len(next(iter(block.values()))), size):
        yield {name: array[start : start + size] for name, array in block.items()}


def _cells(array: Records, missing: object) -> list[Any]:
    is_missing = np.isnan(array)
    cells: list[Any] = (np.where(is_missing, np.array(missing, object), array) if is_missing.any() else array).tolist()
    return cells


def _write_csv(like: StepArrays, blocks: Iterator[StepArrays], spec: PlantSpec, path: Path) -> None:
    """Numbers keep all their digits. None of the user's names is written, so a spreadsheet finds no formula."""
    names = list(flat_columns(like))
    row = ",".join(["%s"] * len(names)) + "\n"
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(",".join(names) + "\n")
        for piece in chain.from_iterable(map(_pieces, blocks)):
            columns = [_cells(column, "") for column in flat_columns(piece).values()]
            file.write("".join(map(row.__mod__, zip(*columns, strict=True))))


def _write_parquet(like: StepArrays, blocks: Iterator[StepArrays], spec: PlantSpec, path: Path) -> None:
    arrow, parquet = needs("pyarrow", "parquet"), needs("pyarrow.parquet", "parquet")

    def table(block: StepArrays) -> Any:
        columns = {name: arrow.array(column, from_pandas=True) for name, column in flat_columns(block).items()}
        return arrow.table(columns, metadata={"rtpace": _description(spec)})

    whole_numbers = [name for name, column in flat_columns(like).items() if column.dtype.kind != "f"]
    with parquet.ParquetWriter(path, table(like).schema, use_dictionary=whole_numbers) as writer:
        for block in blocks:
            writer.write_table(table(block))


def _write_npz(like: StepArrays, blocks: Iterator[StepArrays], spec: PlantSpec, path: Path) -> None:
    """It holds one array after another, each with its length in front. So they wait in scratch files beside it."""
    with contextlib.ExitStack() as stack:
        waiting, count = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in like}, 0
        for block in blocks:
            count += len(block["step"])
            for name, array in block.items():
                waiting[name].write(array.tobytes())
        archive = stack.enter_context(zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1))
        for name, array in like.items():
            kind = "|b1" if name in ("terminated", "truncated") else array.dtype.str
            with archive.open(f"{_OFFLINE_RL_NAMES.get(name, name)}.npy", "w", force_zip64=True) as member:
                about = {"descr": kind, "fortran_order": False, "shape": (count, *array.shape[1:])}
                np.lib.format.write_array_header_1_0(member, about)
                waiting[name].seek(0)
                shutil.copyfileobj(waiting[name], member)
            waiting[name].close()
        with archive.open("rtpace.npy", "w") as member:
            np.save(member, _description(spec))


def _write_mcap(like: StepArrays, blocks: Iterator[StepArrays], spec: PlantSpec, path: Path) -> None:
    """One JSON message for each step, on the topic /plant_N, with observations and continuous actions by name."""
    numbers = [name for name, array in like.items() if array.ndim == 1]
    number = {"type": "number"}
    vectors = {"obs": spec.observations, "next_obs": spec.observations} | ({"action": spec.actions} if spec.box else {})
    properties: dict[str, Any] = dict.fromkeys(numbers, number)
    for name, parts in vectors.items():
        properties[name] = {"type": "object", "properties": dict.fromkeys(parts, number)}
    if not spec.box:
        properties["action_name"] = {"type": "string"}
    names, channels, clocks_ns = (*numbers, *vectors), dict[int, int](), dict[int, tuple[int, int]]()
    with path.open("wb") as file:
        writer = needs("mcap.writer", "mcap").Writer(file)
        writer.start(library="rtpace")
        writer.add_metadata("rtpace", {"description": _description(spec)})
        schema = writer.register_schema(
            "rtpace.Step", "jsonschema", json.dumps({"type": "object", "properties": properties}).encode()
        )
        for piece in chain.from_iterable(map(_pieces, blocks)):
            for values in zip(*(_cells(piece[name], None) for name in names), strict=True):
                step = {name: value for name, value in zip(names, values, strict=True) if value is not None}
                if not spec.box:
                    step["action_name"] = spec.actions[step["action"]]
                for name, parts in vectors.items():
                    step[name] = dict(zip(parts, step[name], strict=True))
                if (plant := step["plant"]) not in channels:
                    channels[plant] = writer.register_channel(f"/plant_{plant}", "json", schema)
                # A clock that starts again, as it does at each boot, goes on from where it was.
                (before_ns, time_ns), own_ns = clocks_ns.get(plant, (0, 0)), round(step["time_s"] * 1e9)
                clocks_ns[plant] = own_ns, (time_ns := time_ns + max(own_ns - before_ns, 0))
                writer.add_message(channels[plant], time_ns, to_json(step), time_ns)
        writer.finish()
