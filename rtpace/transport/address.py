"""Where a configuration's deployment is: its broker and its topics."""

import dataclasses
import os
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtpace.config.schema.whole import Config
from rtpace.core.errors import InputError
from rtpace.host.faults import FaultLog
from rtpace.host.timeouts import Clock, Timeouts
from rtpace.transport.mqtt import Broker, Link, OnMessage
from rtpace.transport.tempo import Tempo
from rtpace.transport.topics import Topics, default_prefix

if TYPE_CHECKING:  # an operator's commands make no plants
    from rtpace.config.setup import Setup

BROKER_VARIABLE = "RTPACE_BROKER"
MAX_PASSWORD_BYTES = 65_535


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """A process's end of a deployment: where it finds the others, how long it waits for them, and what went wrong."""

    broker: Broker
    topics: Topics
    faults: FaultLog = dataclasses.field(default_factory=FaultLog)
    timeouts: Timeouts = dataclasses.field(default_factory=Timeouts.from_environment)
    clock_ns: Clock = time.monotonic_ns
    tempo: Tempo = dataclasses.field(default_factory=Tempo)

    def link(self, subscriptions: Iterable[str], on_message: OnMessage, **options: Any) -> Link:
        client_id = f"{self.broker.client_id}-{secrets.token_hex(8)}"
        return Link(self.broker, client_id, subscriptions, on_message, ping_after_s=self.tempo.ping_after_s, **options)


def endpoint_of(setup: "Setup") -> Endpoint:
    return Endpoint(broker_of(setup.config, setup.folder), topics_of(setup.config, setup.header.spec.name))


def topics_of(config: Config, name: str) -> Topics:
    return Topics(config.mqtt.topic or default_prefix(name))


def broker_of(config: Config, folder: Path) -> Broker:
    """The user's own broker. Files are named relative to `folder`, the configuration's."""
    url = config.run.broker or os.environ.get(BROKER_VARIABLE)
    if not url:
        raise InputError(f"no broker is named: give --broker mqtt://HOST, run.broker or {BROKER_VARIABLE}")
    broker, mqtt = Broker.parse(url), config.mqtt
    given = {name: getattr(mqtt, name) for name in ("ca_file", "certificate_file", "key_file")}
    files: dict[str, Any] = {name: str((folder / path).resolve()) for name, path in given.items() if path}
    if (for_tls := [*files, *["alpn"] * bool(mqtt.alpn)]) and not broker.tls:
        raise InputError(f"mqtt.{for_tls[0]} is set, so the broker's URL must start with mqtts:// or wss://")
    if mqtt.key_file and not mqtt.certificate_file:
        raise InputError("mqtt.key_file needs mqtt.certificate_file")
    if mqtt.password_file and not broker.username:
        raise InputError("mqtt.password_file needs a user in the broker's URL, as in mqtt://user@host")
    password = _read_password(folder / mqtt.password_file) if mqtt.password_file else broker.password
    wishes = mqtt.model_dump(include={"client_id", "alpn", "max_messages_per_s"})
    return dataclasses.replace(broker, password=password, **files, **wishes)


def _read_password(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            password = file.readline(MAX_PASSWORD_BYTES).rstrip("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read mqtt.password_file {path}: {getattr(error, 'strerror', 'not UTF-8')}") from None
    if not password:
        raise InputError(f"the first line of mqtt.password_file {path} is empty")
    return password
