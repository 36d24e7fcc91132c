"""The clock and the time-outs, as values to pass in."""

import os
from collections.abc import Callable
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from rtpace.core.errors import InputError

VARIABLE = "RTPACE_TIMEOUTS"

Clock = Callable[[], int]
"""Nanoseconds that never go back, as from time.monotonic_ns."""


class Timeouts(BaseModel):
    """How long one process waits for another. A command reads them as it starts, and passes them down."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    status_every_s: PositiveFloat = 0.25
    echoes_to_hold: PositiveInt = 7
    """A newcomer listens for a rival until this many of its own statuses have come back.

    That takes longer on a slow link, and always longer than a rival takes to reconnect after a restart of the broker.
    """
    listen_s: PositiveFloat = 1.0
    """An operator's, after the first status, so that every process has spoken."""
    answer_s: PositiveFloat = 5.0
    """An operator's, for the first status and for an order to be confirmed."""
    believe_loss_s: PositiveFloat = 3.0
    """A learner that seems to have lost something must say so for this long, since a late message looks the same."""
    save_policy_every_s: PositiveFloat = 5.0
    stall_s: PositiveFloat = 3600.0
    """For a learner that is paused or busy, such as with a large prior or journal."""
    silence_s: PositiveFloat = 15.0
    """For a learner that is not heard: before a run's first tick, after its last, and while a replay feeds it."""
    convergence_s: PositiveFloat = 60.0
    """For the values to converge, once the learner has every sample."""
    scheduler_s: PositiveFloat = 10.0
    """For a connection to Dask."""

    @classmethod
    def from_environment(cls) -> Self:
        """The variable is JSON, such as {"listen_s": 0.3}. It is how a test hurries the processes that it starts."""
        try:
            return cls.model_validate_json(os.environ.get(VARIABLE) or "{}")
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(": ".join([VARIABLE, *map(str, first["loc"]), first["msg"]])) from None
