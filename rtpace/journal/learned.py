"""What a run has learned, from its newest checkpoint and the steps since, or else from all of its steps."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.learner import Recipe, Task
from rtpace.core.policy import Policy
from rtpace.core.settings import LearnerSettings
from rtpace.core.snapshot import Epoch, last_explored
from rtpace.host.faults import log
from rtpace.host.progress import Meter
from rtpace.host.text import counted
from rtpace.journal.checkpoints import legacy_of, reader_of, restored_learner
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.walk import check_is_learners
from rtpace.learners.publisher import Publisher, built, learned_epoch
from rtpace.learners.stored import array_parts
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.references.store import stored_values

_PLANNED_ANEW = "this policy differs from the one that an earlier rtpace learned from the same run: it is planned anew"


def epoch_to_rebuild(task: Task, epochs: list[Epoch]) -> Epoch:
    """The last one or, if this version cannot make that, the learned policy of the same samples."""
    last = epochs[-1]
    if not last.recipe.is_retired:
        return last
    log.warning(_PLANNED_ANEW)
    return learned_epoch(task, last_explored(epochs), last.samples)


def on_stored_steps(journal: Journal, learner: int, epoch: Epoch) -> Epoch:
    """For building with no checkpoint. If the samples that a frozen policy came from have expired, later ones serve."""
    dropped = journal.tally.dropped
    if dropped.steps:
        log.warning("no checkpoint fits, so this is learned without the %s", counted(dropped.steps, "deleted step"))
    return replace(epoch, samples=journal.position(learner).samples) if epoch.exploits and dropped.expired else epoch


def stored_policy(journal: Journal) -> bytes:
    """The first learner's newest, packed. Empty if the learner is bit-exact, or has none yet."""
    if (stored := journal.stored_policy(0)) is not None:
        return stored
    legacy = legacy_of(journal)
    return legacy.stored if legacy else b""


def learned_policy(journal: Journal, settings: LearnerSettings | None = None) -> Publisher:
    """The best that its samples support, with no exploring.

    If the run ended while exploiting, this is the policy that it ran then, unless `settings` ask for another.
    """
    with journal.still():
        check_is_learners(journal)
        task, epochs = journal.header.task, journal.epochs(0, as_configured=False)
        last, explored = epoch_to_rebuild(task, epochs), last_explored(epochs)
        samples = last.samples if last.exploits else journal.position(0).samples
        epoch = own = learned_epoch(task, explored, samples)
        if settings is not None and type(settings) is type(task.settings):
            epoch = learned_epoch(replace(task, settings=settings), explored, samples)
        if not last.exploits and last.predates_screen and own.recipe.name != last.recipe.name:
            log.warning(_PLANNED_ANEW)
        if epoch != own:
            return _Sources(journal).built(epoch, b"")
        running = restored_learner(journal) if last.exploits and last.recipe.is_bit_exact else None
        if running and running.epoch == last and not running.update:  # the screen may have come to doubt its samples
            return running
        return _Sources(journal, running).built_once(last if last.exploits else own)


def policy_under(journal: Journal, recipe: Recipe) -> Policy:
    """What another recipe makes of the same samples."""
    with journal.still():
        explored = last_explored(journal.epochs(0, as_configured=False))
        epoch = replace(explored, recipe=recipe, samples=journal.position(0).samples)
        return _Sources(journal).built_once(epoch).learner.policy


class _Sources:
    """The first learner's samples: those that it remembers or, with no checkpoint, all."""

    def __init__(self, journal: Journal, learner: Publisher | None = None) -> None:
        self._journal, self._task = journal, journal.header.task
        self._legacy = learner.legacy() if learner else legacy_of(journal)

    def built(self, epoch: Epoch, stored: bytes) -> Publisher:
        if self._legacy:
            return self._legacy.built(epoch, stored)
        epoch = on_stored_steps(self._journal, 0, epoch)
        read = reader_of(self._journal, 0, Meter("learning again", epoch.samples).reach)
        return built(self._task, epoch, epoch.samples, read, stored)

    def built_once(self, epoch: Epoch) -> Publisher:
        """A plan that no journal holds is cached, since it takes seconds and need not repeat its bits."""
        stored = self._legacy.stored if self._legacy else stored_policy(self._journal)
        if stored or epoch.recipe.is_bit_exact:
            return self.built(epoch, b"" if epoch.recipe.is_bit_exact else stored)

        def plan() -> Floats:
            packed = b"".join(array_parts(self.built(epoch, b"").learner.policy.arrays()))
            return np.frombuffer(packed)  # its parts are padded to 8 bytes

        from importlib.metadata import version  # slow, and seldom needed

        task, terms = self._task, (epoch.recipe, epoch.samples, epoch.changes)
        given = task.seed, task.settings.gamma, task.episode_steps, task.echoes, task.spec, task.layout
        about = repr((version("rtpace"), epoch.recipe.arithmetic, terms, given)).encode()
        # Field by field, since a whole record has padding.
        samples = (steps[name] for steps in self._samples() for name in steps.dtype.names or ())
        packed = stored_values(ReferenceCache(), "plan", chain([np.frombuffer(about, np.uint8)], samples), plan)
        return self.built(epoch, packed.tobytes())

    def _samples(self) -> Iterator[Records]:
        if self._legacy and not self._legacy.epoch.recipe.remembers:
            return iter(self._legacy.memory.listing().parts)
        return (part.steps for part in self._journal.slices(waiting=False))
