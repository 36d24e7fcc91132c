"""The references that a page measures a run against, solved from the plants' models."""

import numpy as np

from rtpace.config.header import Header
from rtpace.config.setup import Setup, prepare_again
from rtpace.config.trust import is_trusted
from rtpace.core.arrays import Records
from rtpace.core.errors import RtpaceError
from rtpace.core.models import Model
from rtpace.host.user_code import failure
from rtpace.journal.scoring import plant_models
from rtpace.measure.references import Reference, reference_for
from rtpace.measure.references.cache import ReferenceCache
from rtpace.report.reference_return import reference_return

MAX_MODELS = 8
"""Plants with different parameters each need a solution."""


class References:
    """Whatever goes wrong with the plant's code costs only the reference, and `problem` then says why."""

    def __init__(self, header: Header, setup: Setup | None = None) -> None:
        self.kind: str | None = None
        """None if there is no reference."""
        self.problem: str | None = None
        self._solved: list[tuple[Model, Reference]] = []
        self._episode_steps: int | None = None
        if header.config.device or header.config.tce.reference == "learned":
            return
        try:
            if setup is None and not is_trusted(header):
                raise RtpaceError("the run names code that you have not run from here before, so it is not loaded")
            self._solve(setup or prepare_again(header), header.gamma)
        except Exception as error:
            self.give_up(error)

    def _solve(self, setup: Setup, gamma: float) -> None:
        kind, models = plant_models(setup)
        different = [model for model in models[: len(setup.config.plants) or 1] if model is not None]
        if len(different) > MAX_MODELS:
            raise RtpaceError(f"there are more than {MAX_MODELS} different plants")
        self._solved = [(model, reference_for(model, gamma, ReferenceCache())) for model in different]
        self._episode_steps = setup.stations[0].episode_steps
        self.kind = kind if different else None

    def give_up(self, error: Exception) -> None:
        self.kind, self.problem = None, f"There is no reference policy: {failure('its model', error)}."

    def of(self, plant: int) -> Reference:
        return self._solved[plant % len(self._solved)][1]

    def mean_return(self, starts: Records) -> float | None:
        """Of episodes that begin as these steps do."""
        if self.kind is None or not len(starts):
            return None
        total = 0.0
        try:
            for place, (model, reference) in enumerate(self._solved):
                if len(states := np.array(starts["obs"][starts["plant"] % len(self._solved) == place])):
                    if (earned := reference_return(model, reference, states, self._episode_steps)) is None:
                        return None
                    total += earned * len(states)
        except Exception as error:
            self.give_up(error)
            return None
        return total / len(starts)
