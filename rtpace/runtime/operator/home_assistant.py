"""A controller as a device in Home Assistant, by MQTT discovery.

Every entity reads its state from `home` in the controller's status, so it costs no further message, and expires when
the status does. Ids and templates hold none of the user's text as it is.
"""

import json
import math
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from rtpace.config.setup import Setup
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Track
from rtpace.core.snapshot import Phase
from rtpace.runtime.operator.alarms import alarms_of
from rtpace.runtime.operator.status import MAX_LOOP_NAME, MAX_PLANTS_NOW, OrderMessage, Status, Wanted, decode
from rtpace.runtime.plants.holds import PAUSE, STOP
from rtpace.transport.topics import ANY, Topics
from rtpace.transport.wire import BadMessageError

ONLINE, OFFLINE = b"online", b"offline"
TOKEN = "home-"
"""Starts the token of a hold that was ordered from there."""
EXPIRE_AFTER_S = 5
MAX_STATE_CHARACTERS = 255
UNBOUNDED = 1e9
_BUTTONS = {"run": "start", "pause": PAUSE, "stop": STOP}


def may_end(token: str, cause: str) -> bool:
    """An automation must not end the stop of someone who is at work on the rig, or one that stands for a lost latch."""
    return cause == PAUSE or (cause == STOP and token.startswith(TOKEN))


class HomeAssistant:
    def __init__(self, setup: Setup, topics: Topics) -> None:
        setting, goal, plants = setup.config.mqtt.home_assistant, setup.header.spec.goal, range(len(setup.stations))
        if len(plants) > MAX_PLANTS_NOW:
            raise InputError(f"mqtt.home_assistant shows up to {MAX_PLANTS_NOW} plants, and there are {len(plants)}")
        self._discovery = setting if isinstance(setting, str) else "homeassistant"
        self._name, self._plants, self._topics = setup.header.spec.name, plants, topics
        self._rig = _id_of(topics.prefix)
        tracks = [track for track in (goal.tracks if goal else ()) if track.to is not None]
        self._set_points = {_set_point_key(plant, one.name): (plant, one) for plant in plants for one in tracks}
        self._configs = dict(self._entities())
        self._unsent: dict[str, bytes] = {}
        self.will = topics.availability, OFFLINE
        self.subscriptions = [
            *(topics.availability, topics.from_home(ANY)),
            *(f"{self._discovery}/status", self._config_topic(ANY, ANY)),
        ]

    def announce(self) -> None:
        self._unsent |= self._configs | {self._topics.availability: ONLINE}

    def flush(self, send_retained: Callable[[str, bytes], bool]) -> None:
        self._unsent = {topic: payload for topic, payload in self._unsent.items() if not send_retained(topic, payload)}

    def hear(self, topic: str, payload: bytes) -> bool:
        """Whether it was about discovery, and not an order."""
        if topic == f"{self._discovery}/status":
            if payload == ONLINE:  # it has restarted
                self.announce()
        elif topic == self._topics.availability:
            if payload != ONLINE:  # the will of a rival, or of our last connection
                self._unsent[topic] = ONLINE
        elif found := re.fullmatch(rf"{re.escape(self._discovery)}/[^/]*/rtpace/([^/]*)/config", topic):
            if payload and found[1].startswith(f"{self._rig}_") and topic not in self._configs:
                self._unsent[topic] = b""  # the goal had another set point then
        else:
            return False
        return True

    def order_in(self, key: str, payload: bytes) -> OrderMessage:
        if key in _BUTTONS and payload == b"PRESS":  # and not the empty message that clears a retained one
            return OrderMessage.model_validate({"order": _BUTTONS[key], "name": ""})
        if key not in self._set_points:
            raise BadMessageError("it is no set point, and no button with the payload PRESS")
        plant, track = self._set_points[key]
        try:
            wanted = decode(Wanted, json.dumps({track.name: float(payload)}).encode())
        except ValueError:
            raise BadMessageError(f"{payload!r:.80} is not a finite number") from None
        return OrderMessage(order="set", name="", set_points=wanted, only=plant)

    def states(self, status: Status) -> dict[str, Any]:
        alarms = alarms_of([(status, 0.0)])
        is_learning = status.phase is Phase.EXPLORING and status.figures.get("exploring", 1)
        wanted = {_set_point_key(loop.plant, loop.name): loop.set_point for loop in status.loops}
        acting = {now.plant: f"{now.actor} ({now.why})" for now in status.now}
        texts = {
            "state": status.state,
            "alarms": "; ".join(f"{alarm.kind}: {alarm.text}" for alarm in alarms) or "no alarm",
            **{f"acting_{plant}": acting.get(plant, "nobody") for plant in self._plants},
        }
        return {
            **{key: text[:MAX_STATE_CHARACTERS] for key, text in texts.items()},
            **{key: wanted.get(key) for key in self._set_points},
            "problem": "ON" if alarms else "OFF",
            "learning": "ON" if is_learning else "OFF",
        }

    def _entities(self) -> Iterator[tuple[str, bytes]]:
        for key in _BUTTONS:
            yield self._entity("button", key, key.title(), command_topic=self._topics.from_home(key))
        yield self._sensor("sensor", "state", "State")
        yield self._sensor("sensor", "alarms", "Alarms")
        yield self._sensor("binary_sensor", "problem", "Problem", device_class="problem")
        yield self._sensor("binary_sensor", "learning", "Learning")
        for plant in self._plants:
            yield self._sensor("sensor", f"acting_{plant}", self._of_plant("Acting", plant))
        for key, (plant, track) in self._set_points.items():
            name, command = self._of_plant(f"{track.name} set point", plant), self._topics.from_home(key)
            yield self._entity("number", key, name, command_topic=command, **self._state(key), **_span(track))

    def _sensor(self, component: str, key: str, name: str, **fields: Any) -> tuple[str, bytes]:
        return self._entity(component, key, name, expire_after=EXPIRE_AFTER_S, **self._state(key), **fields)

    def _state(self, key: str) -> dict[str, str]:
        template = f"{{{{ value_json.get('home', {{}}).get('{key}', '') }}}}"
        return {"state_topic": self._topics.status("controller"), "value_template": template}

    def _entity(self, component: str, key: str, name: str, **fields: Any) -> tuple[str, bytes]:
        config = {
            "name": name,
            "unique_id": f"{self._rig}_{key}",
            "availability_topic": self._topics.availability,
            "device": {"identifiers": [self._rig], "name": self._name, "manufacturer": "rtpace"},
            "origin": {"name": "rtpace"},
        }
        return self._config_topic(component, f"{self._rig}_{key}"), json.dumps(config | fields).encode()

    def _config_topic(self, component: str, entity: str) -> str:
        """The node is the same for every rig, so that an ACL can keep a controller from other makers' entities."""
        return f"{self._discovery}/{component}/rtpace/{entity}/config"

    def _of_plant(self, name: str, plant: int) -> str:
        return f"{name} of plant {plant}" if len(self._plants) > 1 else name


def _id_of(text: str) -> str:
    """The checksum keeps apart names that differ only in what an id cannot hold."""
    return f"{re.sub('[^A-Za-z0-9]+', '-', text):.40}-{zlib.crc32(text.encode()):08x}"


def _set_point_key(plant: int, name: str) -> str:
    return f"set_{plant}_{_id_of(name[:MAX_LOOP_NAME])}"


def _span(track: Track) -> dict[str, Any]:
    """Without ends of its own, a number there goes from 1 to 100. Its finest step is 0.001."""
    low, high = (sign * UNBOUNDED if end is None else end for end, sign in zip(track.allowed, (-1, 1), strict=True))
    step = 10.0 ** math.floor(math.log10(min(max((high - low) / 100, 0.001), 0.1)))
    return {"min": low, "max": high, "step": step, "mode": "box"}
