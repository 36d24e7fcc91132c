import asyncio
import socket
import subprocess
import sys

import psutil
import pytest

from rtpace.core.errors import RtpaceError
from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.mqtt import Link


@pytest.fixture(scope="module")
def embedded():
    with EmbeddedBroker() as running:
        yield running


def test_it_listens_on_loopback_alone_and_keeps_its_password(embedded):
    broker, process = embedded.broker, psutil.Process(embedded.pid)
    listening = [tuple(c.laddr) for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", broker.port)]
    assert broker.password not in str((process.cmdline(), process.environ()))


@pytest.mark.parametrize(
    ("login", "admitted"),
    [
        ("", False),
        ("-u rtpace", False),
        ("-u rtpace -P wröng", False),
        ("-u other -P {}", False),
        ("-u rtpace -P {}", True),
    ],
)
def test_the_password_is_enforced(embedded, program, login, admitted):
    broker = embedded.broker
    arguments = f"-h {broker.host} -p {broker.port} -t t -E {login.format(broker.password)}".split()
    result = subprocess.run([program("mosquitto_sub"), *arguments], capture_output=True, text=True, timeout=30)
    assert (result.returncode == 0) == admitted
    assert ("not authorised" in result.stderr) != admitted


async def test_a_refused_login_leaves_the_holder_of_its_id_alone(embedded, program):
    broker, inbox = embedded.broker, asyncio.Queue()
    publish = [program("mosquitto_pub"), "-h", broker.host, "-p", str(broker.port), "-t", "t", "-u", broker.username]
    async with Link(broker, "learner", ["t"], lambda _topic, payload, _retained: inbox.put_nowait(payload)):
        assert subprocess.run([*publish, "-P", "wrong", "-i", "learner", "-m", "no"], capture_output=True).returncode
        subprocess.run([*publish, "-P", broker.password, "-m", "yes"], check=True)
        assert await asyncio.wait_for(inbox.get(), 30) == b"yes"


@pytest.mark.slow
async def test_a_stalled_subscriber_costs_bounded_memory_and_holds_nobody_up(embedded, program):
    broker, process = embedded.broker, psutil.Process(embedded.pid)
    answered = asyncio.Event()
    login = f"-h {broker.host} -p {broker.port} -u {broker.username} -P {broker.password}".split()
    # It stalls once its output pipe is full.
    with subprocess.Popen([program("mosquitto_sub"), *login, "-t", "bulk"], stdout=subprocess.PIPE) as stalled:
        try:
            async with asyncio.timeout(60), Link(broker, "sender", ["done"], lambda *_: answered.set()) as link:
                first_byte = asyncio.create_task(asyncio.to_thread(stalled.stdout.read, 1))
                while not first_byte.done():
                    link.send("bulk", b"hello")
                    await asyncio.sleep(0.01)
                before = process.memory_info().rss
                for _ in range(3000):  # 200 MB
                    assert link.send("bulk", bytes(1 << 16))
                    await link.drain()
                link.send("done", b"")
                await answered.wait()
                assert process.memory_info().rss - before < 80e6
        finally:
            stalled.kill()


def test_it_is_quiet_and_ends_with_its_context(embedded, capfd):
    with EmbeddedBroker() as second:
        assert second.broker.password != embedded.broker.password
        address = second.broker.host, second.broker.port
        with socket.create_connection(address) as browser:
            browser.sendall(b"GET / HTTP/1.1\r\n\r\n")
    with pytest.raises(RtpaceError, match="the broker exited"):
        second.raise_if_dead()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    assert capfd.readouterr() == ("", "")


def test_the_parent_never_imports_amqtt():
    check = "import sys, rtpace.transport.broker; sys.exit('amqtt' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
