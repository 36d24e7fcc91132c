"""`rtpace salvage`: all that can be read from a damaged run, as a sound one."""

import os
from dataclasses import dataclass
from pathlib import Path

from rtpace.config.setup import PlantSource, prepare
from rtpace.core.errors import InputError
from rtpace.core.snapshot import last_explored
from rtpace.host.faults import log
from rtpace.host.text import counted
from rtpace.host.whole_files import put_in_place, write_bytes
from rtpace.journal.pinning import write_pinned
from rtpace.journal.run_folder import SAVED_POLICY_1_NAME, SAVED_POLICY_NAME, tentative_folder
from rtpace.journal.scoring import Scorer
from rtpace.journal.store.file import (
    CHECKPOINTS,
    SCORES,
    STRETCHES,
    draft_of,
    explaining_writes,
    is_running,
    journal_path,
    kind_of,
)
from rtpace.journal.store.journal import FILE_NAME, Journal
from rtpace.journal.store.rebuilding import Rebuilt, rebuild
from rtpace.journal.store.saves import remove_unusable
from rtpace.measure.summary import Summary


@dataclass(frozen=True)
class Salvaged:
    folder: Path
    summary: Summary
    """Its `salvage` has what was lost."""
    account: list[str]
    """The same in sentences."""


def salvage(run: str | Path, out: str | Path, plant: PlantSource | None = None) -> Salvaged:
    """Do what `rtpace salvage` does. `plant` is needed only if no copy of the run's header is left."""
    path = Path(run, FILE_NAME) if Path(run, STRETCHES).is_dir() else journal_path(Path(run))
    if Path(run).is_dir() and Path(out).resolve().is_relative_to(path.parent.resolve()):
        raise InputError(f"salvage never changes {run}: choose an --out outside it")
    if is_running(path.parent):
        raise InputError(f"an rtpace process is still writing {path}: end it first")
    stand_in = None if plant is None else prepare(plant, None).header
    try:
        with tentative_folder(Path(out), "salvaged") as folder, draft_of(folder / FILE_NAME) as draft:
            rebuilt = rebuild(path, draft.parent, stand_in)
            if stand_in and not rebuilt.steps and "header" in rebuilt.salvage.lost_facts:
                raise InputError(f"no step in {path} fits this plant: give --plant the settings that the run had")
            put_in_place(draft.with_name(STRETCHES), folder / STRETCHES)
            put_in_place(draft, folder / FILE_NAME)
    except OSError as error:
        raise kind_of(error)(f"cannot write to {Path(out)}: {error.strerror}") from None
    _copy_followers(path.parent, folder)
    with Journal(folder) as journal:
        remove_unusable(journal)
        write_pinned(folder, journal.header, last_explored(journal.epochs(0, as_configured=False)))
        return Salvaged(folder, Scorer(journal).write_without_tce(), account_of(rebuilt))


def _copy_followers(run: Path, folder: Path) -> None:
    """Each has its own checksums. One that cannot be written is an error, since a checkpoint may be the only record."""
    followers = [run / name for name in (SAVED_POLICY_NAME, SAVED_POLICY_1_NAME)]
    followers += [one for inner in (CHECKPOINTS, SCORES) for one in (run / inner).glob("[!.]*")]
    for one in filter(os.path.isfile, followers):
        try:
            content, copy = one.read_bytes(), folder / one.relative_to(run)
        except OSError as error:
            log.warning("%s is left out: %s", one, error.strerror)
            continue
        with explaining_writes(copy):
            copy.parent.mkdir(exist_ok=True)
            if not copy.exists():
                write_bytes(copy, content)


def account_of(rebuilt: Rebuilt) -> list[str]:
    lost = rebuilt.salvage
    count = f"{lost.lost_steps:,} {'lost' if lost.is_count_exact else 'known to be lost. More may be lost at the end'}"
    lines = [f"Saved {counted(rebuilt.steps, 'step')}, with {count}."]
    if not lost.had_checksums:
        lines.append("The journal had an earlier format, so a damaged value that looks right was kept.")
    if lost.lost_facts:
        lines.append(f"Lost or outdated facts: {', '.join(lost.lost_facts)}.")
    if rebuilt.is_stopped:
        lines.append(
            "Whether the plants were stopped, latched or exploiting is not known, so they are STOPPED. "
            "Check the rig, then give `rtpace start`."
        )
    return lines
