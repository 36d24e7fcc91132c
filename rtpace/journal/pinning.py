"""What a run chose for itself, as settings that fix the same choice."""

import json
from pathlib import Path
from typing import Any

from rtpace.config.header import Header
from rtpace.core.errors import InputError
from rtpace.core.snapshot import Epoch
from rtpace.host.faults import log
from rtpace.host.whole_files import replacing
from rtpace.journal.run_folder import METRIC_NAME, RUN_FILES


def write_pinned(folder: Path, header: Header, epoch: Epoch) -> None:
    """Writes nothing unless the epoch explores with settings that were chosen from samples."""
    if epoch.recipe.automatic and epoch.samples and not epoch.exploits:
        try:
            with replacing(folder / METRIC_NAME, RUN_FILES[METRIC_NAME]) as scratch:
                scratch.write_text(pinned_toml(header, epoch), "utf-8")
        except InputError as error:  # the journal has the epoch, so the run loses nothing
            log.warning("the chosen settings were not written: %s", error)


def pinned_toml(header: Header, epoch: Epoch) -> str:
    lines = [
        f"# Chosen from {epoch.samples:,} samples, with gamma = {header.gamma}. Copy these into your configuration."
    ]
    for table, settings in epoch.recipe.pinned(header.task).items():
        lines += ["", f"[{table}]", *(f"{key} = {_literal(value)}" for key, value in settings.items())]
    return "\n".join(lines) + "\n"


def _literal(value: Any) -> str:
    """Numbers keep every digit, so that the pinned recipe is the chosen one."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_literal(key)} = {_literal(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
