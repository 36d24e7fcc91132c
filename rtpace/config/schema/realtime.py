"""What to ask of the operating system for the thread that ticks. docs/configuration.md describes it."""

from typing import Annotated

from pydantic import Field

from rtpace.core.settings import Section


class RealtimeSection(Section):
    cpus: list[Annotated[int, Field(ge=0, lt=4096)]] = []
    priority: int | None = Field(default=None, ge=1, le=99)
    lock_memory: bool = False
