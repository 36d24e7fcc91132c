"""The interface of a learner, and the recipe by which one is made. docs/contributing.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Floats, Records, State
from rtpace.core.metric import Metric
from rtpace.core.policy import Policy
from rtpace.core.samples import Layout
from rtpace.core.settings import LearnerSettings, MetricSection
from rtpace.core.spec import PlantSpec

UNTIL_CONVERGED = 2**62


@dataclass(frozen=True)
class Task:
    """All that a learner is told, beside the samples."""

    spec: PlantSpec
    layout: Layout
    settings: LearnerSettings
    metric: MetricSection
    is_grouped: bool = False
    """The last context value is a group of plants."""
    echoes: tuple[int, ...] = ()
    """For each input, how many later states hold a value derived from its reading."""
    seed: int = 0
    episode_steps: int | None = None
    reward: Callable[[Floats, int, Floats], float] | None = None
    """What a step would be paid, from an observation, an action and the next observation.

    It is NaN where the user's function fails, and the lowest reward beyond a device's limit.
    """

    @property
    def input_names(self) -> tuple[str, ...]:
        """Without the context."""
        return tuple(f"feature_{index}" for index in range(self.layout.features)) or self.spec.observations


class Learner(ABC):
    """A bit-exact function of its recipe, the order of its samples, and the work allowed between them.

    So `--verify` builds it again from the journal. If its recipe is not bit-exact, its last snapshot takes the place
    of the work.
    """

    refused = 0
    """Samples that found no room."""
    kept: Flags | None = None
    """Which of the last samples had any effect. None if all may have."""

    def __init__(self, recipe: "Recipe", policy: Policy) -> None:
        self.recipe = recipe
        self.policy = policy

    def load_libraries(self) -> None:  # noqa: B027
        """Those that only `work` needs. A live learner is asked before it is first heard, so it never falls silent."""

    def take_up(self, arrays: Arrays) -> None:
        """Go on from the whole policy that an earlier learner published, before or between samples.

        Only a learner that is not bit-exact is given one. `policy` must be that one at once, since `work` may never
        be called.
        """
        self.policy.apply(arrays)

    @abstractmethod
    def ingest(self, records: Records) -> Flags:
        """Returns which samples are updating: those that call for a new snapshot."""

    @abstractmethod
    def work(self, budget: int) -> tuple[int, bool]:
        """Improve `policy`. Returns the work done, and whether it has converged. 100 million take about a second.

        It has converged only once `policy` takes account of every updating sample so far. The budget may be 0.
        If it is bit-exact, repeating a call with the work that it returned must do the same.
        """

    def changes(self) -> Arrays:
        """What turns the policy of the last call into the present one. Snapshots may queue, so never alter these."""
        return {name: array.copy() for name, array in self.policy.arrays().items()}

    def relearn(self) -> None:
        """The plant has changed: from now on, samples take the place of those so far. See `Recipe.relearns`."""
        raise NotImplementedError

    def state(self) -> State:
        """A copy of all that it needs to go on, but for the samples that it has `kept`, which its publisher holds.

        Later releases must read it. If it is empty, a restart builds the learner again from the samples remembered.
        """
        return {}

    def restore(self, state: State) -> None:
        """For a new learner of the same recipe, once it has ingested the samples that the other one `kept`.

        If it is bit-exact, it goes on as that one would. The state may be anyone's: raise a ValueError unless it fits.
        """
        raise ValueError("a state for a learner that saves none")


class Recipe(ABC):
    """An algorithm with its parameters fixed: a frozen dataclass of plain data, which is stored and sent as JSON."""

    name: ClassVar[str]
    """As it is registered."""
    settings: ClassVar[type[LearnerSettings]] = LearnerSettings
    arithmetic: ClassVar[int] = 1
    """Counts up whenever the same samples may give other snapshots."""
    is_bit_exact: ClassVar[bool] = True
    """If not, the journal keeps its snapshots. Its `changes` are then the whole policy, or empty if nothing changed."""
    screens_samples: ClassVar[bool] = False
    """Its learner leaves out bad readings by itself. So it gets every sample, and is never rebuilt to be rid of one."""
    remembers: ClassVar[bool] = False
    """Its learner is not bit-exact, and its state holds all that it needs of the samples, so its publisher holds none.

    `learned` and `reference` must then give recipes of this class, whose learners can restore that state.
    """
    relearns: ClassVar[bool] = False
    """Its learner has `relearn`. Any other is not given the samples from before a change."""
    takes_box: ClassVar[bool] = False
    """It can choose continuous values. Other learners get a grid of them."""
    is_retired: ClassVar[bool] = False
    """A learned policy that only an earlier version could make. It still decides, but has no learner."""

    automatic: tuple[str, ...] = ()
    """The settings that `tuned` chooses from the samples."""
    reward_log_floor: float = 0.0
    """Above 0, values are of log10 of the reward, which is first raised to this floor."""

    @classmethod
    @abstractmethod
    def configure(cls, task: Task) -> "Recipe":
        """Raise an InputError for settings that do not fit together."""

    @abstractmethod
    def policy(self) -> Policy: ...

    @abstractmethod
    def learner(self, task: Task) -> Learner: ...

    def learned(self, task: Task) -> "Recipe":
        """The recipe of the best policy that the samples support, with no exploring."""
        return self

    def reference(self, task: Task, value_range: tuple[float, float]) -> "Recipe":
        """The same with unbiased values in the plant's own reward, for measuring TCE where there is no model."""
        return self.learned(task)

    def tuned(self, task: Task, records: Records) -> "Recipe":
        return self

    def is_outgrown_by(self, units: int) -> bool:
        """Whether a policy of this size calls for a tuning before its time."""
        return False

    def pinned(self, task: Task) -> dict[str, dict[str, Any]]:
        """What was tuned, as the sections of a configuration that would fix the same choice."""
        return {}

    @property
    def metric(self) -> Metric | None:
        """If it has one. The screen for bad readings, the diagnosis and the report then look at states as it does."""
        return None

    def vouches_for(self, rewards: Floats, terminated: Flags) -> Flags:
        """The rewards that the user's settings allow for, and that are therefore never suspect."""
        return np.zeros(len(rewards), bool)
