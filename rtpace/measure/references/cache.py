"""The user's cache of reference solutions. Losing it, or failing to write it, only costs time."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.host.whole_files import replacing

FORMAT = 1
MAX_BYTES = 256 * 2**20


class ReferenceCache:
    """Named arrays by key, one file for each key. Past `max_bytes`, the least recently used go."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        root = os.environ.get("RTPACE_CACHE_DIR") or platformdirs.user_cache_dir("rtpace", appauthor=False)
        self.folder = Path(root) / f"references-{FORMAT}"
        self._max_bytes = max_bytes

    def get(self, key: str) -> dict[str, Floats] | None:
        path = self._path(key)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                # A damaged array header can stop NumPy before the end of the data, where the checksum is tested.
                if archive.zip.testzip() is not None:
                    return None
                arrays = dict(archive)
        except Exception:  # zipfile and NumPy meet a damaged file with a dozen unrelated exceptions
            return None
        with suppress(OSError):
            os.utime(path)
        return arrays or None

    def put(self, key: str, arrays: Mapping[str, Floats]) -> None:
        if sum(array.nbytes for array in arrays.values()) > self._max_bytes:
            return
        named: dict[str, Any] = dict(arrays)
        with suppress(OSError, InputError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._path(key)) as scratch, scratch.open("wb") as file:
                np.savez(file, **named)
            self._evict()

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.npz"

    def _evict(self) -> None:
        files = {path: path.stat() for path in self.folder.glob("*.npz")}
        used = 0
        for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
            used += files[path].st_size
            if used > self._max_bytes:
                path.unlink(missing_ok=True)
