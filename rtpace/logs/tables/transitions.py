"""From the blocks of any format to transitions, whichever of the three shapes of log they have."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from rtpace.config.schema.log import LogSection
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.logs.tables.block import Block, Ledger
from rtpace.logs.tables.events import ticks
from rtpace.logs.tables.resampling import series_steps
from rtpace.logs.tables.rows import RowReader, Target
from rtpace.logs.tables.series import paired

TRANSITIONS = "transitions"
_EXPORT_COLUMNS = {"snapshot", "updating", "delay_step", "tce"}


def transitions(blocks: Iterator[Block], target: Target, ledger: Ledger) -> Iterator[Records]:
    """Sets `ledger.kind` at once. The transitions of a time series or event log hold only the signals."""
    first = next(blocks, None)
    if first is None:
        raise InputError("it has no rows of data")
    blocks = itertools.chain([first], blocks)
    if set(first.names) >= _EXPORT_COLUMNS:
        target = for_our_own(target)
    if len(first.faults) == len(first.lines) and not first.names:  # such as JSON that is not one object to a line
        ledger.good_rows(first)
    if target.vocabulary.event_columns(first.names):
        ledger.kind = "event log"
        target = replace(target, settings=target.settings.model_copy(update={"action_row": "same"}))
        return paired(ticks(blocks, target, ledger), target, ledger)
    reader = RowReader(target, ledger, first)
    rows = map(reader.read, blocks)
    if reader.columns.next_obs:
        ledger.kind = TRANSITIONS
        return rows
    ledger.kind = "time series"
    return series_steps(rows, target, ledger)


def for_our_own(target: Target) -> Target:
    """What the configuration says about the rig's logs does not apply to a log whose layout is fixed."""
    settings = LogSection(
        actions_are="indices", **target.settings.model_dump(include={"skip_bad_rows", "action_tolerance"})
    )
    return replace(target, settings=settings, vocabulary=target.vocabulary.without_mapping(), is_our_own=True)
