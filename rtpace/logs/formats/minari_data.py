"""Minari data sets, through Minari's own reader."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.core.errors import InputError
from rtpace.host.extras import needs
from rtpace.logs.tables.block import Block, array_block

PREFIX = "minari:"


def data_folder(source: str | Path) -> Path | None:
    """Of a data set's folder, or of "minari:ID" among those already on this machine."""
    if str(source).startswith(PREFIX):
        root = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets"
        return Path(root, str(source).removeprefix(PREFIX), "data")
    return next((path for path in (Path(source, "data"), Path(source)) if (path / "metadata.json").is_file()), None)


def minari_blocks(folder: Path, flatten: Callable[[Any], Any] | None) -> Iterator[Block]:
    """One block for each episode. `flatten` is a Gymnasium plant's, for observations that are not a Box."""
    minari, spaces, vector = (
        needs(name, "minari") for name in ("minari", "gymnasium.spaces", "gymnasium.vector.utils")
    )
    try:
        # Without the spaces, Minari would import and run the environment that the file names.
        if not {"observation_space", "action_space"} <= set(json.loads((folder / "metadata.json").read_bytes())):
            raise InputError("it does not state its observation and action spaces: save it again with a newer Minari")
        data, start = minari.MinariDataset(folder), 0
        for episode in data.iterate_episodes():
            observations, count = episode.observations, len(episode.rewards)
            if flatten and not isinstance(data.observation_space, spaces.Box):
                stacked = vector.batch_space(data.observation_space, count + 1)
                observations = np.array([flatten(one) for one in vector.iterate(stacked, observations)])
            if not isinstance(observations, np.ndarray) or not isinstance(episode.actions, np.ndarray):
                raise InputError("its observations or actions have several parts: replay it with a gym: plant")
            arrays = {
                "episode": np.full(count, episode.id),
                "obs": observations[:-1],
                "action": episode.actions - getattr(data.action_space, "start", 0),
                "reward": episode.rewards,
                "next_obs": observations[1:],
                "terminated": episode.terminations,
                "truncated": episode.truncations,
            }
            if (masks := (episode.infos or {}).get("action_mask")) is not None:
                arrays |= {"mask": masks[:-1], "next_mask": masks[1:]}
            if count:
                yield array_block(arrays, start)
            start += count
    except (ImportError, LookupError, TypeError, ValueError, AssertionError) as error:
        raise InputError(f"Minari cannot read it: {error}") from None
