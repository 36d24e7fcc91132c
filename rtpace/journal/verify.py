"""`rtpace replay --verify`: rebuild every snapshot from the journal, and take every decision again.

The snapshots of a learner that is not bit-exact cannot be rebuilt. They are read, and checked against their digests.
Those of a retired recipe can be neither, so they and their actions are left out. So is the rest of an epoch that
another version began and this one cannot follow, in a run that this one has resumed. After a hole in the journal,
checking starts again at the next checkpoint.
"""

import zlib
from dataclasses import dataclass
from pathlib import Path

from rtpace.core.arrays import State
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.snapshot import Epoch, HeldPolicy, Publication
from rtpace.host.progress import Meter
from rtpace.journal.checkpoints import Checkpoint, Checkpoints, Taken, reader_of, schedule
from rtpace.journal.logged_actions import LoggedActions, step_name
from rtpace.journal.store.file import CHECKPOINTS
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.packing import pack_state
from rtpace.journal.store.rebuilding import Salvage
from rtpace.journal.store.saves import Save
from rtpace.journal.store.tally import Mark
from rtpace.journal.streaming.walk import check_is_learners
from rtpace.learners.publisher import Publisher


@dataclass
class Verified:
    actions: int = 0
    snapshots: int = 0
    unchecked_actions: int = 0
    unchecked_snapshots: int = 0
    """They are stored, but not all that led to them is."""
    stored_snapshots: int = 0
    """Those of `snapshots` that were read and not rebuilt."""
    retired_snapshots: int = 0
    """Those of `unchecked_snapshots` that only another version can make."""
    checkpoints: int = 0
    """Those that hold what was rebuilt."""
    foreign_checkpoints: int = 0
    """Those that checking could not go on from, since another version made them."""
    from_checkpoints: int = 0
    """How often checking began at one, which is then taken on trust."""


def verify(run: str | Path) -> Verified:
    """`run` is a run folder, or a checkpoint in one, to begin there.

    Raises an RtpaceError that names the first difference. It runs none of the user's code.
    """
    path, verified = Path(run), Verified()
    is_checkpoint = path.is_file() and path.resolve().parent.name == CHECKPOINTS
    with Journal(path.resolve().parents[1] if is_checkpoint else path) as journal, journal.still():
        check_is_learners(journal)
        checks = [_Check(journal, learner, verified) for learner in range(journal.header.learners)]
        if not is_checkpoint:
            for check in checks:
                check.from_start()
        elif not any(check.from_file(path.name) for check in checks):
            raise InputError(f"{path} is not a sound checkpoint of this run's learner")
    return verified


class _Check:
    """Of one learner."""

    def __init__(self, journal: Journal, index: int, verified: Verified) -> None:
        self._journal, self._index, self._verified = journal, index, verified
        self._checkpoints = Checkpoints(journal, index)
        self._saves = self._checkpoints.saves.usable()
        self._epoch = journal.header.epoch
        self._given_up: Epoch | None = None
        self._read = reader_of(journal, index)

    def from_start(self) -> None:
        header, salvage = self._journal.header, Salvage.of(self._journal)
        has_first_epoch = not (salvage and "header" in salvage.lost_facts)
        first = Checkpoint(Mark(), Publisher(header.task, header.epoch), {}, header.epoch) if has_first_epoch else None
        self._follow(first, Mark(), {})

    def from_file(self, name: str) -> bool:
        checkpoint = self._checkpoints.first_sound([save for save in self._saves if save.path.name == name])
        if checkpoint:
            self._verified.from_checkpoints += 1
            self._follow(checkpoint, checkpoint.mark, self._journal.counts_at(self._index, checkpoint.mark))
        return checkpoint is not None

    def _follow(self, checkpoint: Checkpoint | None, after: Mark, counts: dict[tuple[int, int], int]) -> None:
        journal, verified, reached = self._journal, self._verified, after
        actions = LoggedActions(journal, self._index, counts)
        meter = Meter("verifying", journal.position(self._index).samples - after.samples)
        while True:
            if checkpoint:
                checked = actions.checked
                reached = self._until_hole(checkpoint, actions, meter)
                has_helped = reached != checkpoint.mark or actions.checked > checked
                verified.from_checkpoints += has_helped and checkpoint.mark != after
            later = [save for save in self._saves if not reached.reaches(save.marks[self._index])]
            checkpoint = self._checkpoints.first_sound(later)
            stop = checkpoint.mark if checkpoint else journal.position(self._index)
            verified.unchecked_snapshots += self._stored_lines(reached.snapshots, stop.snapshots)
            if not checkpoint:
                break
        actions.finish()
        verified.actions += actions.checked
        verified.unchecked_actions += actions.unchecked

    def _stored_lines(self, after: int, last: int) -> int:
        starts = range(after, last, 2**16)
        return sum(len(self._journal.publications(self._index, one, min(one + 2**16, last))) for one in starts)

    def _until_hole(self, checkpoint: Checkpoint, actions: LoggedActions, meter: Meter) -> Mark:
        """Returns how far it came."""
        learner, reached = checkpoint.publisher, checkpoint.mark
        self._epoch, held = learner.epoch, HeldPolicy(learner.epoch)
        if not learner.is_exact:
            configured = checkpoint.configured
            self._verified.foreign_checkpoints += configured.arithmetic != configured.recipe.arithmetic
            return reached
        if reached.snapshots:
            held.adopt(learner.whole_snapshot())
        actions.check(held)
        saved = {save.marks[self._index]: save for save in self._saves}
        for done in schedule(self._journal, self._index, reached, [mark.samples for mark in saved]):
            if isinstance(done, Taken):
                if done.first != reached.samples:
                    break
                self._ingest(learner, done)
                reached = reached._replace(samples=done.first + len(done.steps))
                meter.add(len(done.steps))
            elif (done.processed, done.number) != (reached.samples, reached.snapshots + 1):
                break
            else:
                reached, self._epoch = reached._replace(snapshots=done.number), done.epoch or self._epoch
                if self._publish(learner, held, done):
                    actions.check(held)
            if reached in saved and not self._is_left_out:
                self._compare(saved[reached], learner)
        return reached

    @property
    def _is_left_out(self) -> bool:
        return self._epoch.recipe.is_retired or self._epoch is self._given_up

    def _note_difference(self, what: str) -> None:
        """It raises, unless an earlier version is the cause and this one has gone on with the run."""
        epoch, last = self._epoch, self._journal.epochs(self._index, as_configured=False)[-1]
        if epoch.arithmetic == (ours := epoch.recipe.arithmetic):
            raise RtpaceError(what)
        if epoch.arithmetic > ours or last.arithmetic != last.recipe.arithmetic:
            raise RtpaceError(
                f"another version of rtpace made this run, with arithmetic {epoch.arithmetic} where this one has "
                f"{ours}, so verify it with that version. Here, {what}"
            )
        self._given_up = epoch

    def _ingest(self, learner: Publisher, taken: Taken) -> None:
        recipe = self._epoch.recipe
        if self._is_left_out or not (recipe.is_bit_exact or self._epoch.exploits):
            learner.count(taken.steps)
            return
        try:
            differs = learner.ingest(taken.steps) != taken.updating
        except ValueError as error:
            stop = taken.first + len(taken.steps)
            raise RtpaceError(f"samples {taken.first} to {stop} cannot be learned from: {error}") from None
        if recipe.is_bit_exact and differs.any():
            self._note_difference(f"{step_name(taken.steps[differs.argmax()])} differs in whether it was updating")

    def _publish(self, learner: Publisher, held: HeldPolicy, line: Publication) -> bool:
        """False if only another version can."""
        recipe, name = self._epoch.recipe, f"snapshot {line.number} of learner {self._index}"
        try:
            if not self._is_left_out:
                snapshot, rebuilt = learner.follow(line, self._read)
                if rebuilt != line and recipe.is_bit_exact:
                    self._note_difference(f"{name} does not follow from the logged samples")
            if self._is_left_out:
                self._verified.retired_snapshots += 1
                self._verified.unchecked_snapshots += 1
                return False
            if rebuilt.digest != line.digest:
                raise ValueError("it does not match its digest")
            held.adopt(snapshot)
        except (ValueError, InputError) as error:
            if getattr(error, "path", None):  # the journal is damaged
                raise
            raise RtpaceError(f"{name} is not as it was published: {error}") from None
        self._verified.snapshots += 1
        self._verified.stored_snapshots += not recipe.is_bit_exact
        return True

    def _compare(self, save: Save, learner: Publisher) -> None:
        """`freeze` and a restart believe a checkpoint, so it must hold what follows from the samples."""

        def digests(state: State) -> list[int]:
            parts = ("learner", "memory") if self._epoch.recipe.is_bit_exact else ("stored",)
            return [zlib.crc32(pack_state({name: state[name]})) for name in parts]

        for _, theirs in self._checkpoints.saves.sound(lambda state: digests(state["publisher"]), [save]):
            if theirs != digests(learner.state()):
                self._note_difference(f"{save.path} does not hold what the learner had then")
            else:
                self._verified.checkpoints += 1
