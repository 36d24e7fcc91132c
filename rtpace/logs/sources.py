"""Opens whatever the user named as a log, and gives its transitions between the plant's own observations."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rtpace.config.rig import Rig
from rtpace.config.schema.log import LogSection
from rtpace.config.setup import Setup
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.journal.store.journal import FILE_NAME
from rtpace.logs.device_log import from_reports, from_signals, rejudged
from rtpace.logs.formats import minari_data
from rtpace.logs.formats.arrays import array_blocks, npz_blocks
from rtpace.logs.formats.capture import CAPTURE, captured_reports, is_capture, is_timed_capture, timed_reports
from rtpace.logs.formats.delimited import delimited_blocks
from rtpace.logs.formats.json_lines import json_blocks
from rtpace.logs.formats.parquet import parquet_blocks
from rtpace.logs.formats.text import STDIN, Passage, passages
from rtpace.logs.formats.workbook import workbook_blocks
from rtpace.logs.run_log import run_blocks
from rtpace.logs.tables.block import BadRowError, Block, Ledger
from rtpace.logs.tables.columns import Vocabulary
from rtpace.logs.tables.resampling import stepwise_observations
from rtpace.logs.tables.rows import Target
from rtpace.logs.tables.transitions import TRANSITIONS, for_our_own, transitions

LogSource = str | Path | Mapping[str, Any]
"""A path, "-" for stdin, "minari:ID", or arrays by name."""

_ARRAY_FORMATS = {".parquet": parquet_blocks, ".pq": parquet_blocks, ".npz": npz_blocks}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def is_run(source: LogSource) -> bool:
    return isinstance(source, str | Path) and (Path(source, FILE_NAME).is_file() or Path(source).suffix == ".sqlite")


def is_stream(source: LogSource) -> bool:
    """It can be read only once."""
    return isinstance(source, str | Path) and (source == STDIN or Path(source).is_fifo())


def name_of(source: LogSource) -> str:
    return "the arrays" if not isinstance(source, str | Path) else "stdin" if source == STDIN else str(source)


@contextlib.contextmanager
def naming(source: LogSource) -> Iterator[None]:
    """Whatever goes wrong in reading it says which log it is."""
    try:
        yield
    except BadRowError:
        raise
    except InputError as error:
        raise InputError(f"{name_of(source)}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {name_of(source)}: {error.strerror or error}") from None


def table_blocks(source: LogSource, vocabulary: Vocabulary, settings: LogSection, ledger: Ledger) -> Iterator[Block]:
    """For a look at a table before there is a plant."""
    return _table(source, vocabulary, settings, ledger, *_text_of(source, ledger))


def read_transitions(source: LogSource, setup: Setup, ledger: Ledger, needs_times: bool) -> Iterator[Records]:
    target, plant = _target(setup, needs_times), setup.stations[0].plant
    if is_run(source):
        blocks, target = run_blocks(Path(str(source)), setup, ledger), for_our_own(target)
    elif isinstance(source, str | Path) and (folder := minari_data.data_folder(source)):
        blocks = minari_data.minari_blocks(folder, getattr(plant, "flatten", None))
        way = {"actions_are": "indices" if plant.action_range is None else "values"}
        target = replace(for_our_own(target), settings=target.settings.model_copy(update=way))
    else:
        head, text = _text_of(source, ledger)
        is_timed = isinstance(plant, Rig) and is_timed_capture(head.split("\n"), plant)
        if is_timed or is_capture([head]):
            if not isinstance(plant, Rig):
                raise InputError("it is a capture of a device: give a --plant whose configuration has [device]")
            ledger.kind = CAPTURE
            return from_reports((timed_reports if is_timed else captured_reports)(text, plant, ledger), plant, ledger)
        blocks = _table(source, target.vocabulary, target.settings, ledger, head, text)
    return _from_blocks(blocks, target, plant, ledger)


def _text_of(source: LogSource, ledger: Ledger) -> tuple[str, Iterator[Passage]]:
    """Its start, which tells the format so that stdin needs no name, and all of it. Both are empty if it is no text."""
    if not isinstance(source, str | Path) or Path(source).suffix.lower() in (*_ARRAY_FORMATS, *_WORKBOOKS):
        return "", iter(())
    if Path(source).is_dir():
        raise InputError(f"it is a folder, but neither a run (with a {FILE_NAME}) nor a Minari data set")
    ledger.position, text = "line", passages(source, ledger)
    first = list(itertools.islice(text, 4))  # a capture may open with a great deal of the learner's binary traffic
    if not (head := "".join(passage.text for passage in first).strip()):
        raise InputError("it is empty")
    return head, itertools.chain(iter(first), text)  # an iterator lets go of its list at the end


def _table(
    source: LogSource, vocabulary: Vocabulary, settings: LogSection, ledger: Ledger, head: str, text: Iterator[Passage]
) -> Iterator[Block]:
    if not isinstance(source, str | Path):
        return array_blocks(source, vocabulary)
    if read_arrays := _ARRAY_FORMATS.get(Path(source).suffix.lower()):
        return read_arrays(Path(source), vocabulary)
    if not (opening := [line.strip() for line in head.split("\n", 100)[:100] if line.strip()]):
        return workbook_blocks(Path(source), vocabulary, settings, ledger)
    if opening[0].startswith("[{") or opening[0] in ("[", "{"):
        raise InputError("it is one JSON document, not one object to a line: for a list, use jq -c '.[]'")
    if 2 * sum(line.startswith("{") for line in opening) >= len(opening):
        return json_blocks(text, vocabulary)
    return delimited_blocks(text, vocabulary, settings, ledger)


def _from_blocks(blocks: Iterator[Block], target: Target, plant: Plant, ledger: Ledger) -> Iterator[Records]:
    batches = transitions(blocks, target, ledger)
    if not isinstance(plant, Rig):
        return batches
    return (rejudged if ledger.kind == TRANSITIONS else from_signals)(batches, plant, ledger)


def _target(setup: Setup, needs_times: bool) -> Target:
    spec, station, settings = setup.header.spec, setup.stations[0], setup.config.log
    rig = station.plant if isinstance(station.plant, Rig) else None
    action_parts = station.plant.actions if station.plant.action_range is not None else ()
    if not action_parts and spec.action_values and len(spec.action_values[0]) > 1:
        action_parts = [f"action_{index}" for index in range(len(spec.action_values[0]))]
    own = spec.own_observations
    # A simulated plant may run faster than its own time, which is what a goal's model and a real log count in.
    own_period_s = station.plant.period_s if spec.goal and not rig else None
    if spec.goal and spec.box and not (settings.actions_are or settings.actions):
        settings = settings.model_copy(update={"actions_are": "values"})
    return Target(
        spec=spec,
        settings=settings,
        vocabulary=Vocabulary(
            own, len(rig.signals if rig else own), action_parts, settings.columns, spec.observations[len(own) :]
        ),
        period_s=own_period_s or 1 / station.rate_hz,
        is_period_fixed=own_period_s is not None,
        computes_reward=bool(spec.goal or (rig and rig.reward)),
        is_device=rig is not None,
        needs_times=needs_times,
        stepwise=stepwise_observations(setup),
    )
