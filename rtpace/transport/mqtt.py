"""The one adapter around paho: MQTT 3.1.1 at QoS 0, with reconnection and bounded memory."""

import asyncio
import contextlib
import fcntl
import functools
import itertools
import os
import re
import select
import socket
import ssl
import sys
import termios
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.faults import FaultLog
from rtpace.transport import packets
from rtpace.transport.liveness import CHECK_EVERY_S, PING_AFTER_S, Liveness, waited_s

PASSWORD_VARIABLE = "RTPACE_BROKER_PASSWORD"
MAX_UNSENT_BYTES = 8 << 20
MAX_UNSENT_MESSAGES = 10_000

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_RECONNECT_TIMEOUTS_S = (2.0, 2.0, 2.0, 5.0)  # in turn, so that a slow network gets its chance too
_FIRST_RETRY_S = 0.05
_LAST_RETRY_S = 1.0
_CLOSE_TIMEOUT_S = 1.0
_READ_SLICE_NS = 50_000  # a burst of messages gives way to a tick after this long
_TOPICS_AT_ONCE = 8  # AWS IoT hangs up on more
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_REFUSALS = {1: "Unsupported protocol version", 2: "Client identifier not valid", 3: "Server unavailable"}
_BAD_LOGIN = f"it refused the user name or password (give them in the URL, or the latter in {PASSWORD_VARIABLE})"

_faults = FaultLog()  # one for the process, whose links tend to die together

OnMessage = Callable[[str, bytes, bool], None]


@dataclass(frozen=True)
class Broker:
    """Where a broker is and how to log in. `Broker(**dataclasses.asdict(broker))` survives JSON."""

    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    ca_file: str | None = None
    """The authorities to trust, if not the system's."""
    certificate_file: str | None = None
    key_file: str | None = None
    websocket_path: str | None = None
    alpn: str | None = None
    client_id: str = "rtpace"
    """Each connection's begins with it."""
    max_messages_per_s: float | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read mqtt[s]://[user[:password]@]host[:port], or ws[s]:// with a path."""
        # No message quotes the URL: a badly escaped password can land in any part of it.
        form = "write mqtt://[user[:password]@]host[:port] or mqtts://..., with %XX for / ? # [ ] in a password"
        try:
            parts = urlsplit(url)
            port = parts.port
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise InputError(f"the broker URL has a bad host or port: {form}") from None
        if parts.scheme not in _DEFAULT_PORTS:
            raise InputError(f"the broker URL must start with mqtt://, mqtts://, ws:// or wss://: {form}")
        if not parts.hostname or port == 0:
            raise InputError(f"the broker URL has a bad host or port: {form}")
        path = (parts.path or "/mqtt") if parts.scheme.startswith("ws") else None
        is_plain = re.fullmatch(r"[A-Za-z0-9_.~/-]*", path) if path else parts.path in ("", "/")
        if not is_plain or parts.query or parts.fragment:
            raise InputError(f"the broker URL must end after its host and port, or a websocket's path: {form}")
        if parts.password and not parts.username:
            raise InputError(f"the broker URL has a password but no user: {form}")
        username = password = None  # a user without a password gets the environment's
        if parts.username:
            username = unquote(parts.username)
            password = unquote(parts.password) if parts.password else os.environ.get(PASSWORD_VARIABLE)
        port, tls = port or _DEFAULT_PORTS[parts.scheme], parts.scheme in ("mqtts", "wss")
        return cls(parts.hostname, port, username, password, tls, websocket_path=path)

    @property
    def public_url(self) -> str:
        """The URL without the password, for messages and journals."""
        user = f"{quote(self.username, safe='')}@" if self.username else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        scheme = ("ws" if self.websocket_path else "mqtt") + "s" * self.tls
        return f"{scheme}://{user}{host}:{self.port}{self.websocket_path or ''}"


class Link:
    """A connection that mends itself. Use it with `async with`, from one event loop.

    `on_message(topic, payload, retained)` runs as each message is read, so nothing queues up in this process: a slow
    reader holds the broker back through TCP. `on_connect()` runs whenever the subscriptions are in place again.
    Both may call `send`. After either raises, neither is called again, and `raise_if_failed` raises that exception.
    A first message can come just before `on_connect`, and so before entering has returned.
    A broker that has gone silent counts as lost within 3 s, unless `ping_after_s` is raised.
    """

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        subscriptions: Iterable[str],
        on_message: OnMessage,
        on_connect: Callable[[], None] | None = None,
        *,
        wait_for_broker: bool = False,
        connect_timeout_s: float = 5.0,
        ping_after_s: float = PING_AFTER_S,
        will: tuple[str, bytes] | None = None,
    ) -> None:
        """The broker publishes the `will`, retained, if the connection ends without a goodbye."""
        self._will = will
        self._paid_up_s = 0.0
        """When all that was sent is within the broker's `max_messages_per_s`."""
        self.broker = broker
        self.problem: str | None = None
        """Why the link is down, naming the broker. None while it is up, and before the first attempt has ended."""
        self._client_id = client_id
        self._subscriptions = list(subscriptions)
        self._deliver = functools.partial(self._call, on_message)
        self._on_connect = on_connect
        self._wait_for_broker = wait_for_broker
        self._connect_timeout_s = connect_timeout_s
        self._ping_after_s = ping_after_s
        self._tls_context = _tls_context(broker) if broker.tls else None
        self._connection: _Connection | None = None
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        if not self._wait_for_broker:
            await self._connect(self._connect_timeout_s)
        self._keeper = asyncio.create_task(self._stay_connected())
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._keeper.cancel()
        try:
            await asyncio.wait([self._keeper])
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self.drain()
                    if self._connection:  # an answer to a closed socket resets it, and loses what was still unread
                        await self._connection.answered.wait()
        finally:
            if self._connection:
                self._connection.close()
        if error_type is None:
            self.raise_if_failed()

    @property
    def connected(self) -> bool:
        return self._connection is not None and not self._connection.closed.is_set()

    @property
    def heard_ns(self) -> int:
        """time.monotonic_ns() when the broker last sent anything, or 0. A quiet link pings to keep it recent."""
        return self._connection.liveness.heard_ns if self._connection else 0

    @property
    def unsent_bytes(self) -> int:
        """The bytes of packets that `send` accepted and the operating system has not taken yet."""
        return self._connection.unsent_bytes if self._connection else 0

    @property
    def is_behind(self) -> bool:
        """Whether a sender that can wait should. One that cannot, as with a command, is never held back."""
        return bool(self.unsent_bytes) or time.monotonic() < self._paid_up_s

    def send(self, topic: str, payload: bytes, retain: bool = False) -> bool:
        """Publish without waiting. False if the link is down, or at MAX_UNSENT_BYTES or MAX_UNSENT_MESSAGES.

        True promises no delivery: brokers and broken connections drop messages.
        """
        if per_s := self.broker.max_messages_per_s:
            self._paid_up_s = max(self._paid_up_s, time.monotonic()) + 1 / per_s
        return self._connection is not None and self._connection.send(topic, payload, retain)

    async def drain(self) -> None:
        """Wait until nothing is unsent, or the connection is lost and what was unsent with it."""
        if self._connection:
            await self._connection.drained.wait()
        if (early_s := self._paid_up_s - time.monotonic()) > 0:
            await asyncio.sleep(early_s)

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure

    async def _connect(self, timeout_s: float) -> None:
        connection = _Connection(self.broker, self._client_id, self._tls_context, self._deliver, self._ping_after_s)
        try:
            await connection.open(self._subscriptions, self._will, timeout_s)
        except BaseException:
            connection.close()
            raise
        self._connection, self.problem = connection, None
        self._call(self._on_connect)

    async def _stay_connected(self) -> None:
        retry_s, timeouts_s = _FIRST_RETRY_S, itertools.cycle(_RECONNECT_TIMEOUTS_S)
        while True:
            since_s = time.monotonic()
            if self._connection and self.connected:
                timeouts_s = itertools.cycle(_RECONNECT_TIMEOUTS_S)
                await self._connection.closed.wait()
                self.problem = f"lost the connection to the broker at {self.broker.public_url}"
                if self._connection.liveness.is_dead:
                    self.problem += f", which was silent for {self._connection.liveness.dead_after_s:g} s"
                    _faults.note("dead link", self.problem)  # it may be mended before anyone reads `problem`
            else:
                try:
                    await self._connect(next(timeouts_s))
                    if self.connected:
                        continue
                except RtpaceError as error:
                    self.problem = str(error)
                except Exception as error:
                    self._failure = error
                    return
            if time.monotonic() - since_s > _LAST_RETRY_S:  # only what fails at once needs a pause
                retry_s = _FIRST_RETRY_S
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LAST_RETRY_S)

    def _call(self, callback: Callable[..., None] | None, *arguments: object) -> None:
        if callback is not None and self._failure is None:
            try:
                callback(*arguments)
            except Exception as error:
                self._failure = error


class _Connection:
    """One connection, used once. paho dials, over TLS or a websocket, and sends the login. We then use its socket."""

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        tls_context: ssl.SSLContext | None,
        deliver: OnMessage,
        ping_after_s: float,
    ) -> None:
        self.closed = asyncio.Event()
        self.drained = asyncio.Event()
        self.drained.set()
        self.answered = asyncio.Event()
        """Set while no ping awaits its answer."""
        self.answered.set()
        self.liveness = Liveness(time.monotonic_ns(), ping_after_s)
        self.unsent_bytes = 0
        self._loop = asyncio.get_running_loop()
        self._check_timer: asyncio.TimerHandle | None = None
        self._broker = broker
        self._deliver = deliver
        self._unsent: deque[bytes] = deque()
        self._received = packets.PacketStream()
        self._next_read: asyncio.Handle | None = None
        self._verdicts: asyncio.Queue[bytes] = asyncio.Queue()
        """The codes for the login, and then for the subscriptions. None at all say that the connection has closed."""
        self._socket: Any = None
        self._descriptor: int | None = None
        paho = self._client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            transport="websockets" if broker.websocket_path else "tcp",
            reconnect_on_failure=False,
        )
        if broker.websocket_path:
            paho.ws_set_options(broker.websocket_path)
        paho.username_pw_set(broker.username, broker.password)
        if tls_context:
            paho.tls_set_context(tls_context)
        paho.on_socket_open = _send_without_delay

    async def open(self, subscriptions: list[str], will: tuple[str, bytes] | None, timeout_s: float) -> None:
        if will:
            self._client.will_set(*will, retain=True)
        self._client.connect_timeout, url = timeout_s, self._broker.public_url
        try:
            granted = await _wait_while_awake(asyncio.create_task(self._log_in(subscriptions)), timeout_s)
        except OSError as error:
            raise RtpaceError(f"cannot use the broker at {url}: {_explain(error, timeout_s)}") from None
        for topic, code in zip(subscriptions, granted, strict=False):
            if code != 0:
                raise RtpaceError(f"the broker at {url} refused a subscription to {topic!r}")
        if not self.closed.is_set():
            self._check_timer = self._loop.call_later(self.liveness.check_every_s, self._check)

    async def _log_in(self, subscriptions: list[str]) -> list[int]:
        dialling = self._loop.run_in_executor(None, self._dial)
        dialling.add_done_callback(self._watch_socket)
        await asyncio.wait([dialling])  # which leaves it to finish if we give up, so that its socket is closed
        dialling.result()
        if code := (await self._verdict())[0]:
            refusal = f"it refused the connection ({_REFUSALS.get(code, code)})"
            raise ConnectionError(_BAD_LOGIN if code in (4, 5) else refusal)
        starts = range(0, len(subscriptions), _TOPICS_AT_ONCE)
        for number, start in enumerate(starts, 1):
            self._put(packets.subscription(number, subscriptions[start : start + _TOPICS_AT_ONCE]))
        return [code for _ in starts for code in await self._verdict()]

    def _dial(self) -> None:
        paho = self._client
        paho.connect(self._broker.host, self._broker.port, self.liveness.keepalive_s)
        while paho.want_write() and (sock := paho.socket()):  # a login that the socket did not take at once
            if not select.select([], [sock], [], paho.connect_timeout)[1]:
                raise TimeoutError
            paho.loop_write()

    async def _verdict(self) -> bytes:
        if codes := await self._verdicts.get():
            return codes
        wanted = "another client certificate (mqtt.certificate_file)" if self._broker.tls else "mqtts://"
        raise ConnectionError(f"it hung up; is it an MQTT broker, and does it want {wanted}?")

    def send(self, topic: str, payload: bytes, retain: bool) -> bool:
        packet, liveness = packets.publication(topic, payload, retain), self.liveness
        if self.unsent_bytes + len(packet) > MAX_UNSENT_BYTES or len(self._unsent) >= MAX_UNSENT_MESSAGES:
            return False
        liveness.sent_bytes += len(packet)
        return self._put(packet) if liveness.sent_bytes < liveness.ping_at_bytes else self._ping(packet)

    def _put(self, packet: bytes) -> bool:
        if self._descriptor is None:
            return False
        self._unsent.append(packet)
        self.unsent_bytes += len(packet)
        if len(self._unsent) == 1:
            self._write()
        return self._descriptor is not None

    def close(self) -> None:
        if self._descriptor is None:  # a thread may still be dialling
            return self._mark_closed()
        self._put(packets.DISCONNECT)
        self._drop_socket()  # it may have been too full for the goodbye

    def _watch_socket(self, dialling: asyncio.Future[None]) -> None:
        sock = self._socket = self._client.socket()
        if dialling.exception() or sock is None or self.closed.is_set():
            return self._drop_socket()
        self._descriptor = sock.fileno()
        self._loop.add_reader(self._descriptor, self._read)

    def _drop_socket(self) -> None:
        self._mark_closed()
        if self._socket:
            self._socket.close()

    def _mark_closed(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._descriptor = None
        if self._check_timer:
            self._check_timer.cancel()
        self._unsent.clear()
        self.unsent_bytes = 0
        for event in (self.closed, self.drained, self.answered):
            event.set()
        self._verdicts.put_nowait(b"")

    def _read(self) -> None:
        if self._next_read is not None:  # what was read before goes first
            return
        try:
            data = self._socket.recv(packets.READ_BYTES)
        except _WOULD_BLOCK:
            data = None  # a part of a record or a frame
        except OSError:
            data = b""
        if data == b"":
            return self._drop_socket()
        self._received.unread += data or b""
        self.liveness.heard_ns = time.monotonic_ns()
        self._hand_on()

    def _hand_on(self) -> None:
        received, give_way_ns, self._next_read = self._received, time.monotonic_ns() + _READ_SLICE_NS, None
        while self._descriptor is not None and received.unread:
            try:
                if not (taken := received.take()):
                    break
                self._on_packet(*taken)
            except (ValueError, IndexError):  # it is not MQTT
                return self.close()
            if received.unread and time.monotonic_ns() > give_way_ns:
                self._next_read = self._loop.call_soon(self._hand_on)
                return
        # Bytes that TLS has already decrypted do not make the socket readable.
        if self._broker.tls and self._descriptor is not None and self._socket.pending():
            self._loop.call_soon(self._read_decrypted)

    def _read_decrypted(self) -> None:
        if self._descriptor is not None:
            self._read()

    def _on_packet(self, packet: bytes, start: int) -> None:
        first = packet[0]
        if first & 0xF0 == packets.PUBLISH:
            topic, start = packets.topic_and_payload_start(packet, start)
            self._deliver(topic, packet[start:], bool(first & packets.RETAINED))
        elif packet == packets.PING_ANSWER:
            self.liveness.answered()
            if not self.liveness.awaits_answer:
                self.answered.set()
        elif first in (packets.CONNACK, packets.SUBACK) and self._check_timer is None:
            self._verdicts.put_nowait(packet[start + (1 if first == packets.CONNACK else 2) :])
        else:
            raise ValueError("a packet that no broker sends")

    def _write(self) -> None:
        assert self._descriptor is not None
        unsent = self._unsent
        while unsent:
            try:
                count = self._socket.send(unsent[0])  # a websocket gives 0 until it has sent all
            except _WOULD_BLOCK:
                count = 0
            except OSError:
                return self._drop_socket()
            self.unsent_bytes -= count
            if count < len(unsent[0]):
                unsent[0] = unsent[0][count:]
                if count:  # TLS may take one record at a time
                    continue
                if self.drained.is_set():
                    self._loop.add_writer(self._descriptor, self._write)
                    self.drained.clear()
                return
            unsent.popleft()
        if not self.drained.is_set():
            self._loop.remove_writer(self._descriptor)
            self.drained.set()

    def _check(self) -> None:
        assert self._descriptor is not None
        self._check_timer = self._loop.call_later(self.liveness.check_every_s, self._check)
        now_ns = time.monotonic_ns()
        self.liveness.check(now_ns, self.unsent_bytes + _unacknowledged_bytes(self._descriptor))
        if self.liveness.is_dead:
            self.close()
        elif self.liveness.wants_ping(now_ns):
            self._ping()

    def _ping(self, after: bytes = b"") -> bool:
        self.liveness.pinged(time.monotonic_ns())
        if self._descriptor is not None:
            self.answered.clear()
        return self._put(after + packets.PING)


def _send_without_delay(_client: Client, _data: None, sock: Any) -> None:
    with socket.socket(fileno=os.dup(sock.fileno())) as twin:  # a websocket has no options of its own
        twin.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _unacknowledged_bytes(descriptor: int) -> int:
    """What the operating system has taken and not yet delivered. Only Linux says."""
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0


async def _wait_while_awake(task: asyncio.Task[list[int]], left_s: float) -> list[int]:
    """A stall of this process does not use up the time."""
    try:
        while left_s > 0:
            since_s = time.monotonic()
            if (await asyncio.wait([task], timeout=min(left_s, CHECK_EVERY_S)))[0]:
                return task.result()
            left_s -= waited_s(time.monotonic() - since_s)
        raise TimeoutError
    finally:
        task.cancel()


def _tls_context(broker: Broker) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.ca_file:  # from Python 3.13, this refuses the CA of mosquitto's manual, which states no key usage
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if broker.alpn:
            context.set_alpn_protocols([broker.alpn])
        if broker.certificate_file:
            context.load_cert_chain(broker.certificate_file, broker.key_file, password="")  # never prompt
    except OSError as error:
        files = ", ".join(filter(None, (broker.ca_file, broker.certificate_file, broker.key_file)))
        raise InputError(f"cannot load the broker's TLS files ({files}): {error.strerror}") from None
    return context


def _explain(error: OSError, timeout_s: float) -> str:
    match error:
        case TimeoutError():
            return f"no MQTT answer within {timeout_s:g} s"
        case ConnectionRefusedError():
            return "connection refused; is a broker running there?"
        case socket.gaierror():
            return "unknown host"
        case ssl.SSLCertVerificationError(verify_message=reason):
            return f"its certificate is not trusted ({reason})"
        case ssl.SSLError() | ConnectionResetError():
            return "the TLS handshake failed; does that port speak TLS, and does it want a client certificate?"
        case _:
            return str(error)
