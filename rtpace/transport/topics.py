"""The topics between controllers, learners and the operator. deploy/mosquitto/acl says who may use each."""

import re
from dataclasses import dataclass

ANY = "+"


def default_prefix(name: str) -> str:
    return f"rtpace/{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)}"


@dataclass(frozen=True)
class Topics:
    """`process` is a random name that a process takes when it starts, so a message is never mistaken for another's."""

    prefix: str

    def samples(self, learner_process: str) -> str:
        return f"{self.prefix}/samples/{learner_process}"

    def from_learner(self, learner: int, process: str) -> str:
        """Snapshots and acknowledgements share a topic, because MQTT keeps order only within one."""
        return f"{self.prefix}/learner/{learner}/out/{process}"

    def request(self, learner: int, controller_process: str) -> str:
        return f"{self.prefix}/learner/{learner}/request/{controller_process}"

    def answer(self, learner: int, controller_process: str, process: str) -> str:
        return f"{self.prefix}/learner/{learner}/answer/{controller_process}/{process}"

    def status(self, role: str) -> str:
        return f"{self.prefix}/status/{role}"

    def holds(self, scope: str) -> str:
        """Retained, so that a stop or a latch reaches a controller that starts or returns later."""
        return f"{self.prefix}/holds/{scope}"

    @property
    def orders(self) -> str:
        return f"{self.prefix}/orders"

    def set_points(self, scope: str) -> str:
        """Apart from the other orders, so that an ACL can give a dial this and no `start`."""
        return f"{self.prefix}/set/{scope}"

    def from_home(self, entity: str) -> str:
        return f"{self.prefix}/home/order/{entity}"

    @property
    def availability(self) -> str:
        return f"{self.prefix}/home/availability"
