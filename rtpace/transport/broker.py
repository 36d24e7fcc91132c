"""The broker that `rtpace run` starts when the user names none."""

import secrets
from functools import cached_property

from rtpace.host.children import Child
from rtpace.transport.mqtt import Broker

_HOST = "127.0.0.1"
_USERNAME = "rtpace"
_NICENESS = 10  # on a shared processor, ticks go first


class EmbeddedBroker(Child):
    """Starts a broker on loopback, with a free port and a random password, and returns without waiting for it."""

    def __init__(self) -> None:
        self._password = secrets.token_hex(16)
        settings = {"host": _HOST, "username": _USERNAME, "password": self._password}
        super().__init__("rtpace.transport.broker_server", settings, "broker", _NICENESS)

    @cached_property
    def broker(self) -> Broker:
        """The first use blocks until the broker listens, so start other children before it."""
        return Broker(_HOST, self.wait_ready()["port"], _USERNAME, self._password)
