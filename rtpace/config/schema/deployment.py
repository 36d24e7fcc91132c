"""The settings of a deployment. docs/configuration.md describes them."""

from typing import Annotated

from pydantic import Field

from rtpace.core.settings import Section

Prefix = Annotated[str, Field(max_length=120, pattern=r"^[A-Za-z0-9_.-]+(/[A-Za-z0-9_.-]+)*$")]


class MqttSection(Section):
    topic: Prefix | None = None
    home_assistant: bool | Prefix = False
    client_id: str = Field(default="rtpace", pattern=r"^[A-Za-z0-9_.:-]{1,100}$")
    alpn: str | None = Field(default=None, pattern=r"^[!-~]{1,255}$")
    max_messages_per_s: float | None = Field(default=None, ge=40, le=1e6)
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    password_file: str | None = None


class JournalSection(Section):
    max_megabytes: float = Field(default=8000.0, ge=1, le=1e9)
    keep_days: float | None = Field(default=None, gt=0, le=1e6)

    @property
    def keep_s(self) -> float | None:
        return None if self.keep_days is None else self.keep_days * 86_400

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 1e6)


class RealtimeSection(Section):
    """What to ask of the operating system for the thread that ticks."""

    cpus: list[Annotated[int, Field(ge=0, lt=4096)]] = []
    priority: int | None = Field(default=None, ge=1, le=99)
    lock_memory: bool = False
