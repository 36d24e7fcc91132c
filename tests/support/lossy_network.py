"""The real uplink and learner service on a simulated clock, with a broker that loses, repeats and reorders."""

import asyncio
import selectors

from paho.mqtt.client import topic_matches_sub

from rtpace.host.faults import FaultLog
from rtpace.host.timeouts import Timeouts
from rtpace.transport.tempo import Tempo
from rtpace.transport.topics import Topics


class _Jumping(selectors.SelectSelector):
    now_s = 1000.0

    def select(self, timeout=None):
        self.now_s += max(timeout or 0, 1e-6)
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Time jumps to the next timer, and an executor's job takes a few simulated milliseconds."""

    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now_s

    def run_in_executor(self, executor, job, *arguments):
        async def later():
            await asyncio.sleep(0.005)
            return job(*arguments)

        return self.create_task(later())


def loop_clock_ns():
    return round(asyncio.get_running_loop().time() * 1e9)


class Network:
    """Stands in for each process's Endpoint."""

    def __init__(self, rng):
        self.topics, self.faults, self.timeouts, self.clock_ns = Topics("test"), FaultLog(), Timeouts(), loop_clock_ns
        self.rng, self.tempo = rng, Tempo()
        self.loss, self.repeats, self.lateness = (rng.uniform(0, most) for most in (0.3, 0.3, 0.2))
        self.links = []

    def link(self, subscriptions, on_message, **_):
        return _Link(self, list(subscriptions), on_message)

    def publish(self, topic, payload):
        rng = self.rng
        for link in self.links:
            if any(topic_matches_sub(pattern, topic) for pattern in link.subscriptions):
                for _ in range((rng.random() > self.loss) + (rng.random() < self.repeats)):
                    delay_s = rng.uniform(0, 2.5) if rng.random() < self.lateness else 0.001
                    asyncio.get_running_loop().call_later(delay_s, link.deliver, topic, payload)


class _Link:
    connected = True
    is_behind = False

    def __init__(self, network, subscriptions, on_message):
        self.subscriptions = subscriptions
        self._network = network
        self._on_message = on_message
        self._failure = None

    async def __aenter__(self):
        self._network.links.append(self)

    async def __aexit__(self, *_):
        self._network.links.remove(self)

    def deliver(self, topic, payload):
        if self in self._network.links:
            try:
                self._on_message(topic, payload, False)
            except Exception as error:
                self._failure = error

    def send(self, topic, payload):
        self._network.publish(topic, payload)
        return True

    async def drain(self):
        pass

    def raise_if_failed(self):
        if self._failure:
            raise self._failure
