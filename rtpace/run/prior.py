"""Prior knowledge as samples, which the learner gets before the first step."""

from pathlib import Path

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.samples import PRIOR_PLANT
from rtpace.io.journal import read_run
from rtpace.run.setup import Setup


def load_prior(setup: Setup) -> Records:
    """The samples of the runs in `learner.prior`, each run as one boot of the prior's plant index."""
    parts = [_from_run(setup, setup.folder / source) for source in setup.config.learner.prior]
    for boot, part in enumerate(parts):
        part["plant"], part["boot"], part["sequence"] = PRIOR_PLANT, boot, np.arange(len(part))
    return setup.header.layout.records(b"".join(part.tobytes() for part in parts))


def _from_run(setup: Setup, run: Path) -> Records:
    record, ours = read_run(run), setup.header
    for part in ("observations", "actions"):
        if getattr(record.header.spec, part) != getattr(ours.spec, part):
            raise InputError(f"the prior {run} has other {part} than this plant")
    if record.header.layout != ours.layout:
        raise InputError(f"the prior {run} has other features, contexts or masks than this plant")
    return record.steps[record.full_order()]
