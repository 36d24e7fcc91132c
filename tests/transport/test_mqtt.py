import asyncio
import contextlib
import dataclasses
import gc
import json
import random
import signal
import socket
import ssl
import subprocess
import time

import pytest
from support.secure_broker import secure

from rtpace.config.setup import prepare
from rtpace.core.errors import InputError, RtpaceError
from rtpace.transport import mqtt
from rtpace.transport.address import Endpoint, broker_of
from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.mqtt import Broker, Link
from rtpace.transport.topics import Topics


class Inbox(list):
    def __call__(self, *message):
        self.append(message)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def refusal(broker, **options):
    with pytest.raises(RtpaceError) as caught:
        async with Link(broker, "refused", ["t"], Inbox(), **options):
            pass
    return str(caught.value)


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    gc.collect()  # asyncio reports a forgotten exception when its future is collected
    assert caplog.get_records("call") + caplog.records == []


@pytest.fixture(scope="module")
def embedded():
    with EmbeddedBroker() as running:
        yield running.broker


@pytest.fixture(params=["mosquitto", "embedded"])
def broker(request):
    running = request.getfixturevalue(request.param)
    return running if request.param == "embedded" else Broker.parse(running.url)


@pytest.mark.parametrize(
    ("url", "expected", "public_url"),
    [
        ("mqtt://rig.test", Broker("rig.test", 1883), "mqtt://rig.test:1883"),
        ("mqtts://rig.test/", Broker("rig.test", 8883, tls=True), "mqtts://rig.test:8883"),
        ("mqtt://a%40b:s%2Fecret@[::1]:7", Broker("::1", 7, "a@b", "s/ecret"), "mqtt://a%40b@[::1]:7"),
        ("mqtt://me@rig.test", Broker("rig.test", 1883, "me", "secret too"), "mqtt://me@rig.test:1883"),
    ],
)
def test_urls(url, expected, public_url, monkeypatch):
    monkeypatch.setenv("RTPACE_BROKER_PASSWORD", "secret too")
    broker = Broker.parse(url)
    assert (broker, broker.public_url) == (expected, public_url)
    assert "ecret" not in repr(broker)
    assert Broker(**json.loads(json.dumps(dataclasses.asdict(broker)))) == broker


@pytest.mark.slow
@pytest.mark.parametrize(
    "url",
    [
        "",
        "rig.test:1883",
        "me:secret@rig.test",
        "http://me:secret@rig.test",
        "mqtt://me:secret@",
        "mqtt://me:secret",
        "mqtt://:secret@rig.test",
        "mqtt://me:secret/x@rig.test",
        "mqtt://me:12#secret@rig.test",
        "mqtt://me:[secret]@rig.test:0",
        "mqtt://me:secret@rig..test",
        "mqtt://me:secret@rig.test:70000",
        "mqtt://me:secret@rig.test/topic",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="broker URL") as caught:
        Broker.parse(url)
    assert "secret" not in str(caught.value)


async def test_a_burst_arrives_whole_and_in_order(broker):
    generator = random.Random(0)
    payloads = [generator.randbytes(generator.choice([0, 1, 200, 1 << 16])) for _ in range(200)]
    inbox = Inbox()
    async with Link(broker, "in", ["a/+", "b"], inbox), Link(broker, "out", [], Inbox()) as link:
        assert link.send("unheard", b"")
        assert all(link.send("a/1", payload) for payload in payloads)
        await link.drain()
        assert link.unsent_bytes == 0
        await until(lambda: len(inbox) == len(payloads))
    assert inbox == [("a/1", payload, False) for payload in payloads]
    assert not link.connected
    assert not link.send("a/1", b"")


async def test_packets_of_every_length_of_length_arrive(broker):
    topic, inbox = "é/t", Inbox()
    payloads = [bytes(edge - len(topic.encode()) - 2 - short) for edge in (2**7, 2**14, 2**21) for short in (1, 0)]
    async with Link(broker, "edges", [topic], inbox) as link:
        assert all(link.send(topic, payload) for payload in payloads)
        await until(lambda: len(inbox) == len(payloads))
        with pytest.raises(ValueError, match="wildcard"):
            link.send("t/#", b"")
    assert inbox == [(topic, payload, False) for payload in payloads]


async def test_what_is_sent_just_before_leaving_arrives(broker):
    inbox = Inbox()
    async with Link(broker, "in", ["t"], inbox):
        async with Link(broker, "out", [], Inbox()) as link:
            for number in range(30):
                link.send("t", bytes([number]))
        await until(lambda: len(inbox) == 30)


async def test_callbacks_may_send(broker):
    seen = []

    def count_on(_topic, payload, _retained):
        seen.append(payload[0])
        if payload[0] < 20:
            link.send("count", bytes([payload[0] + 1]))

    link = Link(broker, "counter", ["count"], count_on, lambda: link.send("count", b"\0"))
    async with link:
        await until(lambda: len(seen) == 21)
    assert seen == list(range(21))


async def test_a_retained_message_is_marked(mosquitto, program):
    publish = [program("mosquitto_pub"), "-L", f"{mosquitto.url}/old", "-m", "stale", "-r", "-q", "1"]
    subprocess.run(publish, check=True)
    inbox = Inbox()
    async with Link(Broker.parse(mosquitto.url), "in", ["old"], inbox):
        await until(lambda: inbox)
    assert inbox == [("old", b"stale", True)]


async def test_a_callbacks_exception_surfaces(embedded):
    calls = []

    def fail(*message):
        calls.append(message)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        async with Link(embedded, "failing", ["t"], fail) as link:
            link.raise_if_failed()
            link.send("t", b"1")
            link.send("t", b"2")
            await until(lambda: calls)
    assert len(calls) == 1
    with pytest.raises(KeyError, match="mine"):
        link.raise_if_failed()


async def test_it_waits_for_a_broker_and_resubscribes_after_a_crash(mosquitto):
    mosquitto.stop()
    inbox = Inbox()
    link = Link(Broker.parse(mosquitto.url), "c", ["t"], inbox, lambda: link.send("t", b"up"), wait_for_broker=True)
    async with link:
        await until(lambda: link.problem)
        assert "connection refused" in link.problem
        for count in (1, 2):
            assert not link.send("t", b"down")
            mosquitto.start()
            await until(lambda count=count: len(inbox) == count)
            assert link.connected and link.problem is None
            mosquitto.stop()
            await until(lambda: not link.connected)
    assert inbox == [("t", b"up", False)] * 2


@pytest.mark.parametrize("ending", [signal.SIGCONT, signal.SIGKILL])
async def test_a_stalled_broker_meets_the_limit(mosquitto, ending):
    payload = bytes(1 << 16)
    async with Link(Broker.parse(mosquitto.url), "out", [], Inbox()) as link:
        mosquitto.process.send_signal(signal.SIGSTOP)
        assert not all(link.send("t", payload) for _ in range(1000))
        assert link.connected
        assert mqtt.MAX_UNSENT_BYTES - 2 * len(payload) < link.unsent_bytes <= mqtt.MAX_UNSENT_BYTES
        mosquitto.process.send_signal(ending)
        await asyncio.wait_for(link.drain(), 30)
        assert link.unsent_bytes == 0
        assert link.send("t", payload) == (ending == signal.SIGCONT)


async def test_refused_connection(free_port):
    assert f"127.0.0.1:{free_port}: connection refused" in await refusal(Broker("127.0.0.1", free_port))


async def test_unknown_host(monkeypatch):
    def resolve_nothing(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve_nothing)
    assert "unknown host" in await refusal(Broker("rig.test", 1883))


async def test_wrong_password(embedded):
    message = await refusal(dataclasses.replace(embedded, password="secret"))
    assert "user name or password" in message
    assert "secret" not in message


@pytest.mark.slow
@pytest.mark.parametrize("answer", [None, b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x20\x02\x00\x63", bytes(9)])
async def test_a_server_that_is_no_broker(answer):
    async def serve(reader, writer):
        if answer is None:
            await reader.read()
        else:
            writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        message = await refusal(
            Broker(*server.sockets[0].getsockname()), connect_timeout_s=0.2 if answer is None else 30
        )
        await asyncio.sleep(0.02)
    assert "cannot use the broker" in message
    assert "MQTT" in message or "refused" in message


async def test_tls_verifies_the_broker_and_shows_a_client_certificate(mosquitto, program, tmp_path):
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    untrusting = Broker("127.0.0.1", mosquitto.port, tls=True)
    assert "speak TLS" in await refusal(untrusting)
    mosquitto.stop()
    mosquitto.settings |= {"cafile": certificate, "certfile": certificate, "keyfile": key}
    mosquitto.settings["require_certificate"] = "true"
    mosquitto.start()
    assert "not trusted" in await refusal(untrusting)
    assert "mqtts://" in await refusal(Broker.parse(mosquitto.url))
    assert "missing.pem" in await refusal(dataclasses.replace(untrusting, ca_file=str(tmp_path / "missing.pem")))

    trusting = dataclasses.replace(untrusting, ca_file=certificate, certificate_file=certificate, key_file=key)
    payloads = [bytes([number]) * (1 << number % 17) for number in range(100)]
    inbox = Inbox()
    async with Link(trusting, "c", ["t"], inbox) as link:
        assert all(link.send("t", payload) for payload in payloads)
        await until(lambda: len(inbox) == len(payloads))
    assert [payload for _, payload, _ in inbox] == payloads


@pytest.mark.slow
async def test_a_websocket_carries_large_messages_on_many_subscriptions(mosquitto, free_port):
    mosquitto.stop()
    mosquitto.settings["listener "] = f"{free_port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4"
    mosquitto.start()
    broker, inbox = Broker.parse(f"ws://127.0.0.1:{free_port}"), Inbox()
    assert broker.public_url.endswith(f"{free_port}/mqtt")
    sent = [(f"t/{count}", bytes([count]) * 2**count, False) for count in range(14)]
    async with Link(broker, "in", [message[0] for message in sent], inbox, wait_for_broker=True) as link:
        await until(lambda: link.connected)
        assert all(link.send(*message) for message in sent)
        await until(lambda: len(inbox) == len(sent))
    assert inbox == sent


async def test_what_a_strict_broker_asks_for(deployment, program):
    """A server that reads the packets itself sees the protocol's name, the client's id and the size of a SUBSCRIBE."""
    secure(deployment, program)
    context, packets, protocols, closed = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), [], [], []
    context.load_cert_chain("broker.crt", "broker.key")
    context.set_alpn_protocols(["x-amzn-mqtt-ca"])

    async def serve(reader, writer):
        protocols.append(writer.get_extra_info("ssl_object").selected_alpn_protocol())
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                kind, size = await reader.readexactly(2)
                packets.append((kind, body := await reader.readexactly(size)))
                granted = body[:2] + bytes(body.count(b"t/"))
                writer.write({0x10: b"\x20\2\0\0", 0x82: bytes([0x90, len(granted)]) + granted}.get(kind, b""))
        closed.append(True)

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
        settings = {"ca_file": "ca.crt", "alpn": "x-amzn-mqtt-ca", "client_id": "oven", "max_messages_per_s": 100}
        url = f"mqtts://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        broker = broker_of(
            prepare("chain", {"run.broker": url, **{f"mqtt.{key}": x for key, x in settings.items()}}).config,
            deployment.folder,
        )
        async with Endpoint(broker, Topics("t")).link([f"t/{count}" for count in range(17)], Inbox()) as link:
            since_s = time.monotonic()
            for _ in range(5):
                link.send("u", b"")
                await link.drain()
            assert time.monotonic() - since_s >= 0.049
        await until(lambda: closed)
    assert protocols == ["x-amzn-mqtt-ca"] and b"oven-" in packets[0][1]
    assert [body.count(b"t/") for kind, body in packets if kind == 0x82] == [8, 8, 1]
