"""A process's place in a deployment: it says how it is, takes orders, and gives way to a rival that was there first."""

import asyncio
import contextlib
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator

from rtpace.config.reward_terms import reward_terms
from rtpace.config.setup import Setup
from rtpace.config.terms import Role, differences, fallback_terms, goal_terms, terms_of
from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.faults import log
from rtpace.host.text import printable
from rtpace.runtime.operator.roster import Hearsay, Roster
from rtpace.runtime.operator.status import OrderMessage, Outcome, OwnStatus, Status, decode
from rtpace.transport.address import Endpoint
from rtpace.transport.topics import ANY
from rtpace.transport.wire import BadMessageError

REMEMBERED_ORDERS = 64


class Presence:
    """Enter `taking_part()`. Do nothing to a plant before `holding`, or after `raise_if_failed` has raised.

    `obey` says whether it has carried an order out, and refuses one with an InputError.
    """

    def __init__(
        self,
        setup: Setup,
        endpoint: Endpoint,
        role: Role,
        claims: list[int],
        report: Callable[[], OwnStatus],
        obey: Callable[[OrderMessage], bool],
        hear: Callable[[Status], None] = lambda _: None,
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.holding = False
        self._role: Role = role
        self._claims = claims
        self._endpoint = endpoint
        self._report = report
        self._obey = obey
        self._hear = hear
        self._topics = endpoint.topics
        self._terms = terms_of(setup.header)
        self._further_terms = fallback_terms(setup.header) | goal_terms(setup.header) | reward_terms(setup)
        self._process = secrets.token_hex(8)
        self._where = f"process {os.getpid()} on {socket.gethostname()}"
        self._started = time.time()
        self._echoes = 0
        self._last_order = ""
        self._refusals = {"": ""}
        """For each recent order, by its name. It is empty for one that was carried out."""
        self._is_asked = False
        """Someone waits to hear from it."""
        self._outcome: Outcome | None = None
        self._error = ""
        self.latest = self._status(report())
        self._roster = Roster()
        self._speaking: asyncio.Task[None] | None = None
        self._has_connected = asyncio.Event()
        topics = self._subscriptions()
        self._link = endpoint.link(
            topics, self._on_message, on_connect=self._on_connect, wait_for_broker=True, will=will
        )

    @contextlib.asynccontextmanager
    async def taking_part(self) -> AsyncIterator[None]:
        async with self._link:
            self._speaking = asyncio.create_task(self._speak())
            try:
                with self._noting_outcome():
                    yield
            finally:
                self._speaking.cancel()
                self._say(self._report())

    @contextlib.contextmanager
    def _noting_outcome(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # only our own messages are known to hold no password
            self._outcome = "failed"
            self._error = f"{error!s:.400}" if isinstance(error, RtpaceError) else type(error).__name__
            raise
        finally:
            self._outcome = self._outcome or "ended"

    @property
    def problem(self) -> str:
        """Why it is not holding yet."""
        topic = self._topics.status(self._role)
        return self._link.problem or f"nothing comes back on {topic}; does the broker's ACL allow it?"

    def hearsay(self) -> Hearsay:
        return Hearsay(process=self._process, broker_problem=self._link.problem, heard=self._roster.heard())

    def raise_if_failed(self) -> None:
        self._link.raise_if_failed()
        if self._speaking and self._speaking.done():
            self._speaking.result()

    def _subscriptions(self) -> list[str]:
        return [self._topics.status(ANY), self._topics.orders]

    def _on_connect(self) -> None:
        """Called for each new connection."""
        self._has_connected.set()

    async def _tend(self) -> None:
        """Called several times a second."""

    @property
    def _awaits_echoes(self) -> bool:
        return not self.holding

    def _status(self, report: OwnStatus) -> Status:
        return Status(
            role=self._role,
            process=self._process,
            where=self._where,
            claims=self._claims,
            holding=self.holding,
            started=self._started,
            terms=self._terms,
            further_terms=self._further_terms,
            last_order=self._last_order,
            refusal=self._refusals[self._last_order],
            faults=dict(self._endpoint.faults.counts),
            period_s=self._endpoint.tempo.period_s,
            outcome=self._outcome,
            error=self._error,
            **report._asdict(),
        )

    async def _speak(self) -> None:
        unheard, faults, timeouts = 0, self._endpoint.faults, self._endpoint.timeouts
        said, due_s, beat_s = None, 0.0, max(self._endpoint.tempo.beat_s, timeouts.status_every_s)
        while True:
            report, had_connected = self._report(), self._has_connected.is_set()
            news = report.gist, self.holding, self._link.connected
            if news != said or self._is_asked or self._awaits_echoes or time.monotonic() >= due_s:
                said, self._is_asked, due_s = news, False, time.monotonic() + beat_s
                if self._say(report):
                    unheard = 0 if self.holding else unheard + 1
                elif not self.holding:
                    self._echoes = 0  # a rival may have spoken meanwhile
            faults.track("no broker", bool(self._link.problem) or unheard > 4 * timeouts.echoes_to_hold, self.problem)
            await self._tend()
            pause_s = min(timeouts.status_every_s, due_s - time.monotonic())
            if had_connected:
                await asyncio.sleep(pause_s)
            else:  # the listening for a rival counts from the first status that is sent
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await self._has_connected.wait()

    def _say(self, report: OwnStatus) -> bool:
        self.latest = self._status(report)
        self._roster.hear(self.latest)
        return self._link.send(self._topics.status(self._role), self.latest.model_dump_json().encode())

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            if retained:
                raise BadMessageError("retained, so it may be of any age")
            self._on_news(topic, payload)
        except BadMessageError as error:
            self._endpoint.faults.note("bad status or order", f"{topic}: {error}")

    def _on_news(self, topic: str, payload: bytes) -> None:
        if topic == self._topics.orders:
            self._on_order(decode(OrderMessage, payload))
            self._is_asked = True
        elif topic == self._topics.status((status := decode(Status, payload)).role):
            if not status.outcome:
                self._on_status(status)
            if status.role != self._role:
                self._roster.hear(status)
            self._hear(status)

    def _on_order(self, message: OrderMessage) -> None:
        """One that is repeated is only confirmed again, so that two operators at once both get their answer."""
        if message.name not in self._refusals:
            if (refusal := self._answer(message)) is None:
                return
            self._refusals = dict([*self._refusals.items(), (message.name, refusal)][-REMEMBERED_ORDERS:])
        self._last_order = message.name

    def _answer(self, message: OrderMessage) -> str | None:
        """Why it is refused, or empty once it is carried out. None if it is not for this process, or not yet."""
        try:
            if not self._obey(message):
                return None
        except InputError as error:
            self._endpoint.faults.note("refused order", str(error))
            return f"{error!s:.400}"
        values = (
            f" {name}={value:g}" for name, value in (message.set_points.root if message.set_points else {}).items()
        )
        log.info("an operator has ordered: %s%.400s", message.order, printable("".join(values)))
        return ""

    def _on_status(self, other: Status) -> None:
        who = printable(f"a {other.role} ({other.where:.200})")
        self._is_asked |= not other.holding
        if other.process == self._process:
            self._echoes += 1
            self.holding = self.holding or self._echoes >= self._endpoint.timeouts.echoes_to_hold
        elif other.role != self._role:
            if difference := differences(self._terms | self._further_terms, other.terms | other.further_terms):
                self._refuse(printable(f"{who} on {self._topics.prefix} differs in {difference}"), not self.holding)
        elif (shared := set(self._claims) & set(other.claims)) or self._role == "learner":
            what = f"plant {min(shared)} of {self._topics.prefix}" if shared else self._topics.prefix
            gives_way = other.rank < (not self.holding, self._started, self._process)
            self._refuse(f"{who} {'already serves' if gives_way else 'also asked for'} {what}", gives_way)

    def _refuse(self, reason: str, gives_way: bool) -> None:
        if gives_way:
            raise InputError(f"this {self._role} is refused: {reason}")
        self._is_asked = True
        self._endpoint.faults.note("refused another process", reason)
