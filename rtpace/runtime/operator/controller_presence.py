"""A controller's presence, which also keeps its rigs' holds at the broker and on this computer.

It has a thread of its own, so that orders are obeyed and the status is true while a plant's code holds up the ticks.
"""

import asyncio
import contextlib
import functools
import re
import secrets
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future

from rtpace.config.safety import suspended_by_stop
from rtpace.config.setup import Setup
from rtpace.core.errors import InputError
from rtpace.host.faults import log
from rtpace.host.text import printable
from rtpace.runtime.operator.home_assistant import TOKEN, HomeAssistant, may_end
from rtpace.runtime.operator.loops import Loops
from rtpace.runtime.operator.presence import Presence
from rtpace.runtime.operator.status import Hold, OrderMessage, OwnStatus, Status, Wanted, decode
from rtpace.runtime.operator.status_text import holds_text
from rtpace.runtime.plants.hold_store import HoldFiles
from rtpace.runtime.plants.holds import ALL_PLANTS, PAUSE, STOP, Holds, SharedHolds, decode_holds, encode_holds
from rtpace.runtime.plants.stalls import Stalls
from rtpace.transport.address import Endpoint
from rtpace.transport.topics import ANY
from rtpace.transport.wire import BadMessageError

ROUNDS_TO_STORE = 20
"""If the broker has not taken a hold after this many tries, it is not going to."""
FROZEN_AFTER_S = 3.0
SLOWEST_REFRESH_S = 1.0


class ControllerPresence(Presence):
    """`report` is called only by `refresh`, on the loop that ticks. `on_idle_start` is called on the other thread."""

    def __init__(
        self,
        setup: Setup,
        endpoint: Endpoint,
        plants: list[int],
        holds: SharedHolds,
        loops: Loops,
        stalls: Stalls,
        report: Callable[[], OwnStatus],
        on_idle_start: Callable[[], None],
    ) -> None:
        self._holds = holds
        self._loops = loops
        self._stalls = stalls
        self._make_report = report
        self._on_idle_start = on_idle_start
        self._suspended = suspended_by_stop(setup.config)
        self._news: object = None
        self._is_device = setup.config.device is not None
        self._latest_report, self._refreshed_ns = report(), endpoint.clock_ns()
        home = self._home = HomeAssistant(setup, endpoint.topics) if setup.config.mqtt.home_assistant else None
        will = home.will if home else None
        super().__init__(setup, endpoint, "controller", plants, self._current_report, self._carry_out, will=will)
        self._files = HoldFiles(endpoint.broker, self._topics.prefix)
        for scope in holds.copies:
            holds.merge(scope, self._files.read(scope))
        self._filed: dict[str, Holds] = {}
        self._rounds_unstored = 0
        self._told = ""
        self._has_heard_status = False
        self._echoes_awaited = 0
        """If the broker has forgotten, a stand-in gets as long to bring its holds back as a rival gets to speak."""

    @contextlib.asynccontextmanager
    async def taking_part(self) -> AsyncIterator[None]:
        leaving: Future[None] = Future()
        self._apart = asyncio.create_task(asyncio.to_thread(asyncio.run, self._stay(leaving)))
        try:
            with self._noting_outcome():
                yield
        finally:
            leaving.set_result(None)
            await asyncio.wait([self._apart])
            self._apart.exception()  # or asyncio would log it, where an earlier failure is the one to tell
        self._apart.result()

    def raise_if_failed(self) -> None:
        super().raise_if_failed()
        if self._apart.done():
            self._apart.result()

    @property
    def is_current(self) -> bool:
        """Whether any hold that there is would have been heard by now."""
        return self._link.connected and not self._echoes_awaited

    def refresh(self, now_ns: int, news: object) -> None:
        """`news` is cheap to come by, and changes with what cannot wait."""
        idle_s = min(self._endpoint.tempo.beat_s, SLOWEST_REFRESH_S) if news == self._news else 0.0
        if now_ns - self._refreshed_ns >= max(self._endpoint.timeouts.status_every_s, idle_s) * 1e9:
            self._latest_report, self._refreshed_ns, self._news = self._make_report(), now_ns, news

    @property
    def _awaits_echoes(self) -> bool:
        return super()._awaits_echoes or bool(self._echoes_awaited)

    async def _stay(self, leaving: Future[None]) -> None:
        async with super().taking_part():
            await asyncio.wrap_future(leaving)
            await self._tend()
            if self._home and self.holding:
                self._link.send(*self._home.will, retain=True)
                self._home = None

    def _subscriptions(self) -> list[str]:
        """Each hold is named, since some brokers send nothing retained to a wildcard."""
        holds, home = map(self._topics.holds, self._holds.copies), self._home.subscriptions if self._home else ()
        return [*holds, *home, self._topics.set_points(ANY), *super()._subscriptions()]

    def _status(self, report: OwnStatus) -> Status:
        status = super()._status(report)
        return status.model_copy(update={"home": self._home.states(status)}) if self._home else status

    def _current_report(self) -> OwnStatus:
        holds, hung, stale_s = self._holds, self._stalls.hung, (self._endpoint.clock_ns() - self._refreshed_ns) / 1e9
        hold: Hold | None = "stopped" if holds.stopped else "paused" if holds.paused else None
        return self._latest_report._replace(
            state=", and ".join(filter(None, [hold and holds_text(holds), hung])) or self._latest_report.state,
            suspended=self._suspended if holds.stopped else (),
            loops=self._loops.figures(),
            hold=hold,
            is_frozen=bool(hung) or (self._is_device and stale_s > FROZEN_AFTER_S),  # a plant class may step slowly
            stale_s=round(stale_s, 3),
        )

    def _on_order(self, message: OrderMessage) -> None:
        if message.order in (STOP, PAUSE):  # under the order's name, so that all who hear it keep the same hold
            self._holds.merge(ALL_PLANTS, Holds({message.name: message.order}))
        super()._on_order(message)

    def _carry_out(self, message: OrderMessage) -> bool:
        if message.order == "set":
            if message.set_points is None:
                raise InputError("the order has no set_points")
            if message.only not in (None, *self._claims):
                return False
            self._loops.order(message.set_points.root, message.only)
            return True
        if message.order == "start" and self.holding:  # only then has it heard the holds that it is to end
            if not any(holds.causes for holds in self._holds.copies.values()):
                self._on_idle_start()
            self._holds.start()
            return True
        return message.order in (STOP, PAUSE)

    def _on_news(self, topic: str, payload: bytes) -> None:
        """Bare set points have no name to confirm. They come once, and the status shows what is in force."""
        if self._home and (entity := topic.removeprefix(self._topics.from_home(""))) != topic:
            return self._on_home_order(self._home.order_in(entity, payload))
        if (scope := topic.removeprefix(self._topics.set_points(""))) == topic:
            return super()._on_news(topic, payload)
        if not re.fullmatch(rf"{ALL_PLANTS}|[0-9]{{1,4}}", scope):
            raise BadMessageError(f"the topic must end in {ALL_PLANTS} or a plant's index")
        only = None if scope == ALL_PLANTS else int(scope)
        self._answer(OrderMessage(order="set", name="", set_points=decode(Wanted, payload), only=only))

    def _on_home_order(self, message: OrderMessage) -> None:
        holds = self._holds.copies[ALL_PLANTS]
        if message.order == "set":
            self._answer(message)
        elif message.order == "start":
            if self.holding:
                self._holds.merge(ALL_PLANTS, holds.after_start(may_end))
            if any(one.causes for one in self._holds.copies.values()):
                self._endpoint.faults.note("refused order", f"Home Assistant cannot end: {holds_text(self._holds)}")
        elif not any(token.startswith(TOKEN) and cause == message.order for token, cause in holds.causes.items()):
            self._holds.merge(ALL_PLANTS, Holds({TOKEN + secrets.token_hex(8): message.order}))
        self._is_asked = True

    def _on_connect(self) -> None:
        super()._on_connect()
        if self._home:
            self._home.announce()
        self._holds.doubt_broker()
        self._has_heard_status = False
        self._echoes_awaited = self._endpoint.timeouts.echoes_to_hold if self.holding else 0

    def _on_status(self, other: Status) -> None:
        if not self._has_heard_status and self._holds.is_known_at_broker:
            self._echoes_awaited = 0
        self._has_heard_status = True
        if other.process == self._process:
            self._echoes_awaited = max(0, self._echoes_awaited - 1)
        super()._on_status(other)

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if self._home and self._home.hear(topic, payload):
            return
        if topic == self._topics.availability:  # our own farewell to Home Assistant
            return
        if (scope := topic.removeprefix(self._topics.holds(""))) == topic:
            super()._on_message(topic, payload, retained)
        else:
            self._holds.hear(scope, decode_holds(payload))

    async def _tend(self) -> None:
        copies = self._holds.copies
        self._tell_of(copies)
        if self._home and self.holding:
            self._home.flush(functools.partial(self._link.send, retain=True))
        if self._has_heard_status:  # so the broker's own copies have come, and ours include them
            self._store_at_broker()
        if copies is not self._filed:
            await asyncio.to_thread(self._store_here, copies)

    def _store_at_broker(self) -> None:
        behind = self._holds.unstored()
        for scope, holds in behind.items():
            self._link.send(self._topics.holds(scope), encode_holds(holds), retain=True)
        self._rounds_unstored = self._rounds_unstored + 1 if behind else 0
        question = f"another computer would not see a stop or latch. Does the ACL allow {self._topics.holds(ANY)}?"
        self._endpoint.faults.track("the broker keeps no holds", self._rounds_unstored > ROUNDS_TO_STORE, question)

    def _store_here(self, copies: dict[str, Holds]) -> None:
        try:
            for scope, holds in copies.items():
                if holds != self._filed.get(scope, Holds()):
                    self._files.add(scope, holds)
        except (OSError, InputError) as error:
            self._endpoint.faults.note("cannot keep a hold on this computer", f"{self._files.folder}: {error}")
        self._filed = copies

    def _tell_of(self, copies: dict[str, Holds]) -> None:
        causes = {
            f"an operator has {'paused' if cause == PAUSE else 'stopped'} these plants"
            if scope == ALL_PLANTS
            else f"limit {cause} of plant {scope} was hit"
            for scope, holds in copies.items()
            for cause in holds.causes.values()
        }
        if (text := printable("; ".join(sorted(causes)))) and text != self._told:
            log.warning("%.400s: `rtpace start` ends that", text)
        self._told = text
