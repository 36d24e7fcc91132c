"""The learned policy of an automatic metric, as earlier versions planned it. It can be read, and no longer made."""

from dataclasses import dataclass
from typing import ClassVar, NoReturn

from rtpace.core.errors import InputError
from rtpace.core.learner import Task
from rtpace.learners.nearby.units import ReadingRecipe


@dataclass(frozen=True)
class Plan(ReadingRecipe):
    name: ClassVar = "plan"
    is_retired: ClassVar = True

    samples: int
    automatic: tuple[str, ...] = ()

    @classmethod
    def configure(cls, task: Task) -> NoReturn:
        raise InputError("a plan does not explore, so it is no algorithm: see learner.local_model")

    def learner(self, task: Task) -> NoReturn:
        raise InputError("another version of rtpace made this plan, and this one cannot make it again")
