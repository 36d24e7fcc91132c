"""`rtpace status`, and the operator's orders. None of it loads the plant's code."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

from rtpace.config.documents import read_document
from rtpace.config.schema.loading import make_config
from rtpace.config.terms import Role
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.snapshot import ORDERED_PHASES
from rtpace.host.text import printable
from rtpace.runtime.operator.status import Order, OrderMessage, Status, decode
from rtpace.runtime.plants.holds import ALL_PLANTS, PAUSE, STOP, Holds, decode_holds, encode_holds
from rtpace.transport.address import Endpoint, broker_of, topics_of
from rtpace.transport.tempo import LATE_BEAT_S, Tempo
from rtpace.transport.topics import ANY
from rtpace.transport.wire import BadMessageError

SWITCH_TIMEOUT_S = 600.0
"""A change of phase builds the learner again."""
REPEAT_EVERY_S = 0.1
MAX_PROCESSES = 2048


class Operator:
    def __init__(self, plant: str, settings: Mapping[str, Any]) -> None:
        document = read_document(plant)
        config = self._config = make_config(document.tree, settings)
        self._topics = topics_of(config, config.plant.name or document.name)
        self._endpoint = Endpoint(broker_of(config, document.folder), self._topics)
        self._is_hold_stored = False

    def statuses(self) -> list[Status]:
        return asyncio.run(self._listen(None, None, lambda status: True, self._endpoint.timeouts.answer_s))

    def order(self, order: Order) -> list[Status]:
        return self._give(OrderMessage(order=order, name=secrets.token_hex(8)))

    def set(self, wanted: Mapping[str, float], only: int | None) -> list[Status]:
        """The controllers judge it, since the goal that counts is the one that they run."""
        fields = {"order": "set", "name": secrets.token_hex(8), "set_points": wanted, "only": only}
        try:
            message = decode(OrderMessage, json.dumps(fields).encode())
        except BadMessageError as error:
            raise InputError(printable(f"the order cannot be sent: {error!s:.200}")) from None
        statuses = self._give(message)
        if refused := next((status for status in statuses if status.refusal), None):
            others = "".join(f". One with another goal ({one.where}) took it" for one in statuses if not one.refusal)
            raise InputError(printable(f"the controller ({refused.where}) refuses: {refused.refusal}{others}"))
        return statuses

    def _give(self, message: OrderMessage) -> list[Status]:
        """Returns once every process that it is for has answered."""
        from rtpace.config.safety import suspended_by_stop  # `status` goes without these two
        from rtpace.runtime.plants.hold_store import HoldFiles

        phase, suspended = ORDERED_PHASES.get(message.order), suspended_by_stop(self._config)

        def has_obeyed(status: Status) -> bool:
            return status.last_order == message.name and phase in (None, status.phase)

        timeout_s = SWITCH_TIMEOUT_S if phase else self._endpoint.timeouts.answer_s
        try:
            return asyncio.run(self._listen("learner" if phase else "controller", message, has_obeyed, timeout_s))
        except RtpaceError as error:
            if not self._is_hold_stored:
                raise
            with contextlib.suppress(OSError, InputError):  # it outlasts the broker for a controller that starts here
                files = HoldFiles(self._endpoint.broker, self._topics.prefix)
                files.add(ALL_PLANTS, Holds({message.name: message.order}))
            suspends = f". It suspends {'; '.join(suspended)}" * bool(suspended and message.order == STOP)
            kept = "is kept at the broker and on this computer, for a controller that starts or returns"
            raise RtpaceError(printable(f"{error}. The {message.order} {kept}{suspends}")) from None

    async def _listen(
        self, role: Role | None, message: OrderMessage | None, is_done: Callable[[Status], bool], timeout_s: float
    ) -> list[Status]:
        heard: dict[str, Status] = {}
        hold = Holds({message.name: message.order}) if message and message.order in (STOP, PAUSE) else None
        only = message.only if message else None
        holds_topic, stored = self._topics.holds(ALL_PLANTS), Holds()

        def on_message(topic: str, payload: bytes, retained: bool) -> None:
            nonlocal stored
            if hold and topic == holds_topic:
                stored = stored.merged(holds := decode_holds(payload))
                self._is_hold_stored = holds.merged(hold) == holds
                return
            with contextlib.suppress(BadMessageError):  # the daemons count these
                if not retained and len(heard) < MAX_PROCESSES:
                    status = decode(Status, payload)
                    before = heard.get(status.process)  # another operator's order may have followed ours
                    if status.outcome and message:
                        return
                    if only in (None, *status.claims) and (is_done(status) or not (before and is_done(before))):
                        heard[status.process] = status

        topics = [*[holds_topic] * bool(hold), self._topics.status(role or ANY)]
        async with self._endpoint.link(topics, on_message) as link:
            started_s = silent_until_s = time.monotonic()
            while True:
                if message:
                    link.send(self._topics.orders, message.model_dump_json().encode())
                await asyncio.sleep(REPEAT_EVERY_S)
                if hold and not self._is_hold_stored:  # for a controller that is cut off, or has yet to start
                    link.send(holds_topic, encode_holds(stored.merged(hold)), retain=True)
                now_s, waited_for = time.monotonic(), [status for status in heard.values() if not is_done(status)]
                # An order is answered at once. Unasked, the processes of a slow plant speak only once a beat.
                beat_s = 0 if message else max((Tempo(one.period_s).beat_s for one in heard.values()), default=0)
                is_early = beat_s > self._endpoint.timeouts.listen_s / 2 and now_s - started_s < beat_s + LATE_BEAT_S
                if not heard:
                    silent_until_s = now_s
                    if now_s - started_s > self._endpoint.timeouts.answer_s:
                        where = f"{self._topics.prefix} at {link.broker.public_url}"
                        who = (role or "controller or learner") + f" of plant {only}" * (only is not None)
                        hint = ". A simulated plant is heard under `rtpace controller`, and not under `rtpace run`"
                        is_simulated = self._config.device is None and role != "learner"
                        raise RtpaceError(f"no {who} is heard on {where}{hint * is_simulated}")
                elif not (waited_for or is_early) and now_s - silent_until_s > self._endpoint.timeouts.listen_s:
                    return sorted(heard.values(), key=lambda status: (status.role, status.claims))
                elif waited_for and now_s - started_s > timeout_s:
                    late = waited_for[0]
                    raise RtpaceError(
                        printable(f"the {late.role} ({late.where}, {late.state}) has not confirmed the order")
                        + f": may this user publish on {self._topics.orders}?"
                    )
