"""The costs of a journal that another process is writing. They lie beside it, until that writer takes them in."""

import contextlib
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.host.whole_files import put_in_place
from rtpace.journal.store.file import beside, draft_of, kind_of
from rtpace.journal.store.format import SqlRow

COSTS_SUFFIX = "-costs"
FORMAT = 1


def joined_costs(rows: Iterable[SqlRow]) -> dict[int, Floats]:
    """Each plant's costs, from the sorted rows of their table."""
    blocks: dict[int, list[bytes]] = {}
    for plant, _, block, *_ in rows:
        blocks.setdefault(plant, []).append(block)
    return {plant: np.frombuffer(b"".join(parts), "<f8") for plant, parts in blocks.items()}


def save_costs(journal: Path, per_plant: dict[int, Floats]) -> None:
    path = beside(journal, COSTS_SUFFIX)
    sizes = np.array([(plant, len(costs)) for plant, costs in per_plant.items()], np.int64).reshape(-1, 2)
    try:
        with draft_of(path) as draft:
            with draft.open("wb") as file:
                np.savez(file, format=FORMAT, sizes=sizes, tce=np.concatenate([np.empty(0), *per_plant.values()]))
            put_in_place(draft, path)
    except OSError as error:
        raise kind_of(error)(f"cannot write {path}: {error.strerror}") from None


def load_costs(journal: Path) -> dict[int, Floats] | None:
    path = beside(journal, COSTS_SUFFIX)
    try:
        with path.open("rb") as file:
            if zipfile.ZipFile(file).testzip():
                raise ValueError
            file.seek(0)
            archive = np.load(file, allow_pickle=False)
            if archive["format"] != FORMAT:
                raise ValueError
            plants, sizes = archive["sizes"].T
            return dict(zip(plants.tolist(), np.split(archive["tce"], sizes.cumsum())[:-1], strict=True))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        raise InputError(f"cannot read {path}, which may be damaged: `rtpace score` writes it again") from None


def remove_costs(journal: Path) -> None:
    with contextlib.suppress(OSError):
        beside(journal, COSTS_SUFFIX).unlink()
